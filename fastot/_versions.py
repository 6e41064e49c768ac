"""What a bug report needs."""

import importlib.metadata
import platform

import numba

import fastot
from fastot._runtime import cache, target, threads

_NEEDED = "numba", "llvmlite", "numpy", "scipy", "joblib"
_OPTIONAL = "tbb", "scikit-learn", "distributed", "pynndescent"


def _version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _kernels() -> str:
    if numba.config.DISABLE_JIT:
        return "none, because NUMBA_DISABLE_JIT is set"
    if (built := cache.built_for()) is None:
        return "compiled here; this installation came with none"
    if why := target.mismatch(built):
        return f"compiled here; the wheel's go unused, because {why}"
    return f"from the wheel, for {built}"


def show_versions() -> None:
    """Print the versions, the CPU, the threading layer and where the kernels come from.

    ``python -m fastot versions`` does the same. Please include it in a bug report.

    Examples
    --------
    >>> import fastot
    >>> fastot.show_versions()  # doctest: +ELLIPSIS
    fastot: ...
    """
    here = target.here()
    features = [name for name in ("avx2", "avx512f", "neon", "sve") if f"+{name}" in here.features]
    unstarted = f"not started yet (NUMBA_THREADING_LAYER is {numba.config.THREADING_LAYER!r})"
    facts = {
        "fastot": f"{fastot.__version__} in {fastot.__path__[0]}",
        "Python": f"{platform.python_version()} ({platform.python_implementation()})",
        **{library: _version(library) for library in _NEEDED + _OPTIONAL},
        "system": platform.platform(),
        "CPU": " ".join([here.architecture, here.cpu, *features]),
        "threads": threads.count(None),
        "threading layer": threads.layer() or unstarted,
        "kernels": _kernels(),
        "cache": " or ".join(map(str, cache.folders())),
    }
    print(*(f"{name}: {fact}" for name, fact in facts.items()), sep="\n")
