"""The boundary for input: every array and option passes through here once, on its way in.

Kernels get read-only, aligned, C-ordered, native arrays only, so that no layout or dtype of the
caller's compiles anything anew, and no kernel can change an input.
"""

import math
import numbers
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from fastot._kernels.base.types import Floats, frozen
from fastot._model import labelling

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

_DEEPEST_NESTING = 33  # one more than the axes that every NumPy allows
_ABSENT_IS_A_NUMBER = (
    "pass a dense array with the value that they stand for, such as {name}.toarray() for zeros "
    "in a sparse one, a tensor's .to_dense(), or {name}.filled(value) for a masked one"
)
ABSENT_MOVES = (
    "pass Moves({name}) if its entries are the only moves, or Graph({name}) if they are edges that "
    "mass may travel along. Where those do not serve, pass a dense array with np.inf for no move"
)
_MISSING = "drop what is missing with .dropna(), or give it a value with .fillna()"
ABSENT_DISTANCES = "pass all the distances as a dense array, since an absent one is not 0"


def is_sparse(value: object) -> TypeGuard["sparray"]:
    """Whether this is a SciPy sparse matrix, without importing SciPy to find out."""
    if type(value) is np.ndarray:  # SciPy's own test takes a twentieth of a tiny solve's time.
        return False
    # The function is also absent while another thread is importing the module.
    test = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return test is not None and test(value)


def _converts_itself(value: object) -> bool:
    """Whether NumPy reads `value` whole, rather than item by item."""
    protocols = "__array__", "__array_interface__", "__array_struct__"
    return isinstance(value, memoryview) or any(hasattr(value, name) for name in protocols)


def require_array_like(value: object, name: str) -> None:
    """Refuse a container whose first item does not lead to a number.

    NumPy would visit all of its items first, and never ends if these are containers of the same
    kind, as those of an AnnData are.
    """
    item: Any = value
    foreign = None
    for _ in range(_DEEPEST_NESTING):
        if type(item) not in (list, tuple):
            if (
                getattr(item, "requires_grad", False) is True
                and sys.modules["torch"].is_grad_enabled()
            ):
                raise ValueError(
                    f"{name} needs gradients, which this call would lose; they come from "
                    "fastot.torch.paired(x, y, metric=metric) and fastot.torch.solve. For the "
                    "value alone, use detach()"
                )
            if isinstance(item, float | int) or _converts_itself(item) or is_sparse(item):
                return
            if isinstance(item, str | bytes) or not hasattr(item, "__len__"):
                if foreign is None or isinstance(item, numbers.Number):
                    return
                break
            foreign = item if foreign is None else foreign
            if isinstance(item, Mapping):
                break
        try:
            if not len(item):
                return
            item = item[0]
        except (TypeError, LookupError, ValueError):
            break
    raise TypeError(
        f"{name} must be an array of real numbers, which this "
        f"{type(value if foreign is None else foreign).__name__} is not; pass the array that it "
        "holds, such as an AnnData's .X, or a list of its numbers"
    )


def real_array(value: object, name: str, absent: str = _ABSENT_IS_A_NUMBER) -> np.ndarray:
    """`value` as an array of real numbers in its own dtype and layout, copied only if need be.

    `absent` is the remedy for a sparse or masked array, with {name} for the argument.
    """
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    array = _converted(value, name, absent)
    if array.dtype.kind == "O":  # mixed or nullable DataFrame columns, Decimal, huge integers
        for position, entry in np.ndenumerate(array):
            if not isinstance(entry, numbers.Number | np.bool_) or isinstance(entry, complex):
                raise TypeError(
                    f"{name}{_subscript(position)} is {entry!r}, not a real number"
                    + labelling.place(value, position)
                )
        array = array.astype(np.float64)
    elif array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}; convert it first")
    if array.dtype.kind == "f" and labelling.own(value):
        refuse_first(array, np.isnan(array), name, _MISSING, value)
    return array


def _converted(value: object, name: str, absent: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray) or is_sparse(value):
        raise TypeError(
            f"{name} is a {'sparse' if is_sparse(value) else 'masked'} array, whose absent "
            f"entries are ambiguous; {absent.format(name=name)}"
        )
    require_array_like(value, name)
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error


def floats(value: object, name: str, *, ndim: int | None = None, own: bool = False) -> Floats:
    """`value` as kernels take it. With `own`, it shares no memory with the caller's."""
    array = real_array(value, name)
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, but has shape {array.shape}")
    return for_kernels(array, own)


def for_kernels(array: np.ndarray, own: bool) -> Floats:
    """`floats`, for a `real_array`."""
    if own or not array.flags.aligned:
        array = array.astype(float, "C")
        array.setflags(False)  # type: ignore[call-arg]  # Tiny solves notice the keyword `write`.
        return array
    return frozen(np.asarray(array, np.float64, order="C"))


def checked_csr(value: "sparray", name: str) -> "csr_array":
    """A float64 CSR copy of a 2-D sparse matrix, which may still repeat entries."""
    real_array(np.empty(0, value.dtype), name)
    try:  # SciPy's conversions trust the indices, so they are checked first.
        if value.format in ("csr", "csc", "bsr"):
            rows = type(value)((value.data.astype(float), value.indices, value.indptr), value.shape)
            rows.check_format(full_check=True)
        else:
            listed = value.tocoo()
            rows = type(listed)((listed.data.astype(float), (listed.row, listed.col)), value.shape)
    except ValueError as error:
        raise ValueError(f"{name} is a damaged sparse matrix: {error}") from error
    return rows.tocsr(copy=True)


def _subscript(position: tuple[int | np.integer, ...]) -> str:
    return f"[{', '.join(map(str, position))}]" if position else ""


def refuse_first(
    array: np.ndarray, bad: np.ndarray, name: str, remedy: str, table: object = None
) -> None:
    """Raise for the first entry of `array` where `bad` holds, with its labels in a `table`."""
    if bad.any():
        position = np.unravel_index(int(bad.argmax()), bad.shape)
        entry = f"{name}{_subscript(position)} is {array[position]}"
        raise ValueError(f"{entry}{labelling.place(table, position)}; {remedy}")


def refuse_stored(matrix: "csr_array", bad: np.ndarray, name: str, remedy: str) -> None:
    """Raise for the first stored entry of a CSR matrix where `bad` holds, if there is one."""
    if bad.any():
        at = int(bad.argmax())
        row = np.searchsorted(matrix.indptr, at, side="right") - 1
        raise ValueError(f"{name}[{row}, {matrix.indices[at]}] is {matrix.data[at]}; {remedy}")


def require_finite(array: np.ndarray, name: str, table: object = None) -> None:
    """Raise for the first NaN or infinity."""
    if array.size and not (math.isfinite(array.min()) and math.isfinite(array.max())):
        remedy = "drop or replace values that are not finite"
        refuse_first(array, ~np.isfinite(array), name, remedy, table)


def real(value: object, name: str) -> float:
    """A real scalar that is not NaN."""
    if type(value) is not float:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a real number, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def positive(value: object, name: str) -> float:
    """A finite scalar above 0."""
    number = real(value, name)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return number


def integer(value: object, name: str, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) < 2**62:
        raise ValueError(f"{name} must be at least {least} (and below 2**62), not {value}")
    return int(value)


def flag(value: object, name: str) -> bool:
    """True or False, and nothing that merely converts to one."""
    if value is True or value is False or isinstance(value, np.bool_):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}")


def choice(value: object, name: str, allowed: tuple[str, ...]) -> str:
    """One of the `allowed` strings."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def generator(random_state: object) -> np.random.Generator:
    """From a seed, None, or either of NumPy's generators."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31, dtype=np.int64)
    elif random_state is not None and not isinstance(random_state, np.random.Generator):
        random_state = integer(random_state, "random_state", 0)
    return np.random.default_rng(random_state)
