"""The on-disk cache of compiled kernels.

Numba's own cache goes stale when a callee in another file changes, raises on a damaged file or an
unwritable folder, and shares one index between racing processes. This one keeps a checksummed
file for each kernel and signature, named after everything that the machine code depends on.
Any failure to read or write it merely costs a compilation.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parent.parent
_OWN_FOLDER = _PACKAGE / "__pycache__" / "kernels"
_IMPORT = re.compile(rb"^from (fastot[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 32


def user_cache() -> Path:
    """The folder for this user's fastot files, by the platform's convention."""
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(base)) / "fastot"


def folders() -> list[Path]:
    """Where compiled kernels are looked for. The first writable folder receives new ones."""
    if chosen := os.environ.get("FASTOT_CACHE_DIR"):
        return [Path(chosen)]
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "fastot"]
    return [_OWN_FOLDER, user_cache() / "kernels"]


@functools.cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A module's source, and every dotted name that its imports from this package could mean."""
    try:
        text = _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    except OSError:
        return b"", []
    imported = []
    for parent, names in _IMPORT.findall(text):
        imported.append(parent.decode())
        imported += [f"{parent.decode()}.{name}" for name in re.findall(r"\w+", names.decode())]
    return text, imported


@functools.cache
def _sources_digest(module: str) -> str | None:
    """A hash of a module and of all that it imports from this package; None without sources."""
    if not _source(module)[0]:
        return None
    seen, pending = {module}, [module]
    while pending:
        found = set(_source(pending.pop())[1]) - seen
        seen |= found
        pending += found
    return hashlib.sha256(b"".join(_source(name)[0] for name in sorted(seen))).hexdigest()[:16]


class KernelCache(NullCache):
    """The cache of one kernel, behind the interface that a Numba dispatcher expects."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._stem = f"{function.__module__}.{function.__qualname__}"
        # Hashed at import: an upgrade under a running process must not relabel the old code.
        self._sources = _sources_digest(function.__module__)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        config = numba.config
        versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
        options = (config.BOUNDSCHECK, int(config.OPT), config.LOOP_VECTORIZE, config.SLP_VECTORIZE)
        arguments = tuple(getattr(signature, "args", signature))
        key = repr((versions, options, codegen.magic_tuple(), [str(a) for a in arguments]))
        return f"{self._stem}-{self._sources}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self._sources is None:
            return None
        name = self._file_name(signature, context.codegen())
        for folder in folders():
            with contextlib.suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    # Machine code needs Numba's allocator, not the slow imports of its compiler.
                    rtsys.initialize(context)
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if self._sources is None or result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        name = self._file_name(signature, result.codegen)
        for folder in folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / name)
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
                continue
            if folder == _OWN_FOLDER:  # Other folders may serve other installed versions too.
                self._drop_outdated()
            return

    def _drop_outdated(self) -> None:
        for path in _OWN_FOLDER.glob(f"{self._stem}-*.bin"):
            if f"-{self._sources}-" not in path.name:
                with contextlib.suppress(OSError):
                    path.unlink()
