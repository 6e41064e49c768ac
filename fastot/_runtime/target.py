"""What machine code depends on, apart from its source. Code for another target may crash."""

import functools
import importlib.machinery
from typing import NamedTuple

import llvmlite
import numba
import numpy as np
from llvmlite import binding

# By architecture: the level of CPU that wheels are compiled for, and the features that it implies.
_X86_64_V2 = "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
_X86_64_V3 = f"{_X86_64_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
LEVELS = {"x86_64": ("x86-64-v3", _X86_64_V3), "aarch64": ("generic", ""), "arm64": ("generic", "")}
_IN_WORDS = {
    "architecture": "the architecture",
    "python": "Python",
    "numba": "Numba",
    "llvmlite": "llvmlite",
    "numpy": "NumPy",
    "options": "Numba's (BOUNDSCHECK, OPT, LOOP_VECTORIZE, SLP_VECTORIZE) at",
}


class Target(NamedTuple):
    architecture: str
    python: str  # its binary interface and system, which are those of an extension module
    numba: str
    llvmlite: str
    numpy: str  # its major version
    options: tuple[int, ...]
    cpu: str
    features: str

    def __str__(self) -> str:
        libraries = f"Numba {self.numba}, llvmlite {self.llvmlite}, NumPy {self.numpy}"
        return f"{self.python}, {libraries}, options {self.options}, CPU {self.cpu}"


@functools.cache
def _cpu() -> tuple[str, str]:
    """Its name and its features, which Numba fixes at its first use."""
    config, features = numba.config, numba.config.CPU_FEATURES
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on this system.
            features = ""
        features = features if config.ENABLE_AVX else features.replace("+avx", "-avx")
    return config.CPU_NAME or binding.get_host_cpu_name(), features


def here() -> Target:
    """What Numba compiles for in this process."""
    config = numba.config
    options = config.BOUNDSCHECK or 0, config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE
    return Target(
        binding.get_process_triple().partition("-")[0],
        importlib.machinery.EXTENSION_SUFFIXES[0].split(".")[1],
        numba.__version__,
        llvmlite.__version__,
        np.__version__.partition(".")[0],
        tuple(map(int, options)),
        *_cpu(),
    )


def portable() -> Target | None:
    """The target of a wheel that suits this process, or None if the CPU is below that level."""
    own = here()
    if own.architecture not in LEVELS:
        return None
    level, implied = LEVELS[own.architecture]
    has_all = {f"+{feature}" for feature in implied.split()} <= set(own.features.split(","))
    return own._replace(cpu=level, features="") if has_all else None


def mismatch(built: Target) -> str:
    """Why code that was `built` for a wheel cannot run here, in words; empty if it can."""
    own = portable()
    if own is None:
        return f"they need a CPU of level {built.cpu}, with all its features enabled in Numba"
    return "; ".join(
        f"they need {name} {getattr(built, field)}, not {getattr(own, field)}"
        for field, name in _IN_WORDS.items()
        if getattr(built, field) != getattr(own, field)
    )
