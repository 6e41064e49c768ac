"""A user's own distance: compiled once, recognised by its code, and kept for the whole process."""

import contextlib
import ctypes
import dis
import hashlib
import inspect
import pickle
import threading
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import NumbaError

from fastot._kernels.base.types import Floats, frozen
from fastot._kernels.model import own
from fastot._kernels.model.ground import FLAGS
from fastot._runtime.emit import instruction
from fastot._runtime.symbols import read_only
from fastot._stored import State, Stored

_POINT = types.Array(types.float64, 1, "C", readonly=True)
_OPTIONS = "fastmath", "error_model"  # of a function that comes compiled, which are kept
_CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
_lock = threading.Lock()
_by_digest: dict[str, "Function"] = {}
_by_address: dict[int, "Function"] = {}


@instruction(lambda _: types.CPointer(types.float64)(types.int64))
def _floats_at(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, ir.DoubleType().as_pointer())


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def _contents(value: Any, names: frozenset[str], seen: set[int]) -> Iterator[bytes]:
    """All that Numba would compile into a function from this value, of which it uses `names`."""
    value = getattr(value, "py_func", value)
    if isinstance(value, np.ndarray):
        yield from (repr((value.dtype, value.shape)).encode(), value.tobytes())
    elif isinstance(value, tuple):
        yield from (part for one in (len(value), *value) for part in _contents(one, names, seen))
    elif inspect.isfunction(value) and id(value) not in seen:
        codes, scope = list(_codes(value.__code__)), value.__globals__
        used = frozenset(name for code in codes for name in code.co_names)
        steps = [step for code in codes for step in dis.get_instructions(code)]
        read = sorted(
            {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & scope.keys()
        )
        for code in codes:
            constants = [one for one in code.co_consts if not isinstance(one, CodeType)]
            yield from (code.co_code, repr((constants, code.co_names)).encode())
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        parts = value.__defaults__, *cells, *map(scope.get, read)
        yield from _contents(parts, used, seen | {id(value)})
    elif isinstance(value, ModuleType) and id(value) not in seen:
        yield value.__name__.encode()
        if value.__name__.partition(".")[0] not in ("numpy", "math", "numba"):
            parts = tuple(vars(value).get(name) for name in sorted(names))
            yield from _contents(parts, names, seen | {id(value)})
    else:
        yield repr(getattr(value, "__name__", value)).encode()


def _compile(python: Callable[..., Any], options: dict[str, Any]) -> tuple[Any, Any]:
    """The function, and the loop of `own` over it, in which an exception leaves NaN."""
    try:
        function = numba.njit(boundscheck=True, **options)(python)
        function.compile((_POINT, _POINT))
    except (NumbaError, TypeError, AssertionError) as error:
        raise TypeError(
            f"Numba cannot compile the distance {python.__name__}(x, y) for two read-only 1-D "
            f"arrays of float64; mend it, or pass an array of costs. Its reason is:\n{error}"
        ) from None
    returned = function.nopython_signatures[0].return_type
    if not isinstance(returned, types.Float | types.Integer | types.Boolean):
        raise TypeError(f"the distance {python.__name__} must return one number, not {returned}")

    def loop(one: int, others: int, count: int, axes: int, is_target: int, values: int) -> None:
        x, out = read_only(numba.carray(_floats_at(one), axes)), _floats_at(values)
        for j in range(count):
            y = read_only(numba.carray(_floats_at(others + 8 * axes * j), axes))
            source, target = (y, x) if is_target else (x, y)
            try:
                out[j] = function(source, target)
            except Exception:
                out[j] = np.nan

    return function, numba.cfunc(own.SIGNATURE)(loop)


class Function(Stored):
    """Equal functions have the same code, and read the same constants, arrays and functions."""

    _stored_as = "function"

    def __init__(self, python: Callable[..., Any], options: dict[str, Any], digest: str) -> None:
        self.digest, self.name, self._options = digest, python.__name__, options
        self.compiled, self._loop = _compile(python, options)
        self._callback, self._pickled = _CALLBACK(self._explain), b""
        with contextlib.suppress(TypeError, ValueError, pickle.PicklingError):
            self._pickled = pickle.dumps(self.compiled)  # now, since its globals may change
        callback = ctypes.cast(self._callback, ctypes.c_void_p).value
        self._table = np.array([self._loop.address, callback], np.int64)
        self.address: int = self._table.ctypes.data

    @staticmethod
    def of(given: Any) -> "Function":
        if isinstance(given, Function):
            return given
        if not inspect.isfunction(python := getattr(given, "py_func", given)):
            raise TypeError(
                f"a distance of your own must be a function f(x, y), which {given!r} is not; "
                "wrap it in one that Numba can compile"
            )
        known = getattr(given, "targetoptions", {})
        options = {name: known[name] for name in _OPTIONS if name in known}
        parts = _contents(python, frozenset(), set())
        digest = hashlib.sha256(b"\0".join([*parts, repr(sorted(options)).encode()])).hexdigest()
        return Function._found(digest, lambda: python, options)

    @staticmethod
    def _found(digest: str, python: Callable[[], Any], options: dict[str, Any]) -> "Function":
        with _lock:
            if digest not in _by_digest:
                new = _by_digest[digest] = Function(python(), options, digest)
                _by_address[new.address] = new
            return _by_digest[digest]

    @staticmethod
    def of_kind(kind: int) -> "Function":
        return _by_address[kind & ~FLAGS]

    def _explain(self, one: int, other: int, _: int, axes: int, is_target: int, __: int) -> None:
        both = [np.frombuffer(ctypes.string_at(address, 8 * axes)) for address in (one, other)]
        x, y = both[::-1] if is_target else both
        try:
            outcome = (
                f"is {self(x, y)}; it must be below {own.LARGEST_COST:g} in size, also after its "
                "power, and not negative if it has one; return inf to forbid a move"
            )
        except Exception as error:
            outcome = f"raises {error!r}"
        points = (np.array2string(point, separator=", ", threshold=12) for point in (x, y))
        own.latest_failure[0] = f"the distance {self.name}({', '.join(points)}) {outcome}"

    def __call__(self, x: Floats, y: Floats) -> float:
        return float(self.compiled(frozen(np.array(x, float)), frozen(np.array(y, float))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return self.name

    def _state(self) -> State:
        pickled = self._pickled or pickle.dumps(self.compiled)  # which then says why it cannot
        return {"digest": self.digest, "pickled": pickled, "options": self._options}

    def _restore(self, state: State) -> None:
        python = lambda: pickle.loads(state["pickled"]).py_func  # noqa: E731
        vars(self).update(vars(Function._found(state["digest"], python, state["options"])))


def require_metric_axioms(name: str, distances: Floats) -> None:
    """Raise unless these distances within a sample are those of a metric, up to their rounding."""
    finite = distances[np.isfinite(distances)]
    margin = 1e-6 * np.median(np.abs(finite)) if finite.size else 0.0
    with np.errstate(invalid="ignore"):
        detours = (distances[:, :, None] + distances).min(axis=1) * (1 + 1e-9) + margin
        broken = {
            "is not always finite": finite.size < distances.size,
            "is not 0 from a point to itself": (np.abs(distances.diagonal()) > margin).any(),
            "is not symmetric": not np.allclose(distances, distances.T, 1e-9, margin),
            "breaks the triangle inequality": (distances > detours).any(),
        }
    for words, is_broken in broken.items():
        if is_broken:
            raise ValueError(f"the distance {name} {words} on these points; leave is_metric out")
