"""Compiled kernels on disk: those that came with the package, and a cache of the others.

Numba's own cache goes stale when a callee in another file changes, raises on a damaged file or an
unwritable folder, and shares one index between racing processes. This one keeps a checksummed
file for each kernel and signature, named after everything that the machine code depends on.
Any failure to read or write it merely costs a compilation.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import pickle
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numba
from numba.core.base import BaseContext
from numba.core.typing import Signature

from fastot._runtime import progress, target
from fastot._runtime.pipelines import without_collections

if TYPE_CHECKING:
    from numba.core.compiler import CompileResult

_PACKAGE = Path(__file__).parent.parent
SHIPPED = _PACKAGE / "_compiled"  # Only a platform wheel has it.
TARGET_FILE = "target.json"  # what `precompile` filled a folder for
_OWN_FOLDER = _PACKAGE / "__pycache__" / "kernels"
_IMPORT = re.compile(rb"^from (fastot[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = 32
_log = logging.getLogger("fastot")


def user_cache() -> Path | None:
    """The folder for this user's fastot files, or None for a user without a home."""
    import platformdirs

    with contextlib.suppress(RuntimeError):
        folder = platformdirs.user_cache_path("fastot", appauthor=False, opinion=False)
        return folder if folder.is_absolute() else None
    return None


def folders() -> list[Path]:
    """Where cached kernels are looked for. The first writable folder receives new ones."""
    if chosen := os.environ.get("FASTOT_CACHE_DIR"):
        return [Path(chosen)]
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "fastot"]
    return [_OWN_FOLDER, home / "kernels"] if (home := user_cache()) else [_OWN_FOLDER]


def store(name: str, content: bytes) -> Path | None:
    """Write a file atomically, to the first folder that takes it. Return that folder."""
    for folder in folders():
        draft = folder / f"{uuid.uuid4().hex}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
        else:
            return folder
    return None


def refusal() -> str:
    """What to say when `store` finds no folder."""
    names = " or ".join(map(str, folders()))
    return f"{names} cannot be written; set FASTOT_CACHE_DIR to a folder that can"


def store_target() -> bool:
    """Label the cache with this process's target. Return whether a folder took the label."""
    return store(TARGET_FILE, json.dumps(target.here()).encode()) is not None


def built_for() -> target.Target | None:
    """The target of the kernels that came with the package, if any did."""
    try:
        built = target.Target(*json.loads((SHIPPED / TARGET_FILE).read_bytes()))
    except OSError:
        return None
    return built._replace(options=tuple(built.options))


def has_shipped_kernels() -> bool:
    """Whether the package came with kernels that suit this process."""
    return (built := built_for()) is not None and built == target.portable()


@functools.cache
def _report_unwritable() -> None:
    progress.tell(f"fastot will have to compile again in the next process: {refusal()}.")


@functools.cache
def _source(module: str) -> tuple[bytes, frozenset[str]]:
    """The hash of a module's source, and every name that its imports of ours could mean."""
    try:
        text = _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    except OSError:
        return b"", frozenset()
    imported = []
    for parent, names in _IMPORT.findall(text):
        imported.append(parent.decode())
        imported += [f"{parent.decode()}.{name}" for name in re.findall(r"\w+", names.decode())]
    return hashlib.sha256(text).digest(), frozenset(imported)


@functools.cache
def _sources_digest(module: str) -> str | None:
    """A hash of a module and of all that it imports from this package; None without sources."""
    if not _source(module)[0]:
        return None
    seen, pending = {module}, [module]
    while pending:
        found = _source(pending.pop())[1] - seen
        seen |= found
        pending += found
    return hashlib.sha256(b"".join(_source(name)[0] for name in sorted(seen))).hexdigest()[:16]


class KernelCache:
    """The cache of one kernel. It takes the place of a dispatcher's own, which caches nothing."""

    def __init__(self, function: Callable[..., object], replaced: object) -> None:
        self._stem, self._replaced = f"{function.__module__}.{function.__qualname__}", replaced
        # Hashed at import: an upgrade under a running process must not relabel the old code.
        self._sources = _sources_digest(function.__module__)

    def __getattr__(self, name: str) -> object:
        return getattr(self._replaced, name)

    def _file_name(self, signature: Signature, built: target.Target) -> str:
        key = repr((built, [str(kind) for kind in getattr(signature, "args", signature)]))
        return f"{self._stem}-{self._sources}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def _paths(self, signature: Signature) -> Iterator[Path]:
        if portable := target.portable():
            yield SHIPPED / self._file_name(signature, portable)
        yield from (folder / self._file_name(signature, target.here()) for folder in folders())

    def _read(self, signature: Signature) -> bytes | None:
        for path in self._paths(signature) if self._sources else ():
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    return payload
        return None

    def _write(self, signature: Signature, payload: bytes) -> None:
        name = self._file_name(signature, target.here())
        if (folder := store(name, hashlib.sha256(payload).digest() + payload)) is None:
            return _report_unwritable()
        # Other folders may serve other installed versions too.
        for path in _OWN_FOLDER.glob(f"{self._stem}-*.bin") if folder == _OWN_FOLDER else ():
            if f"-{self._sources}-" not in path.name:
                path.unlink(missing_ok=True)

    @without_collections()
    def load_overload(self, signature: Signature, context: BaseContext) -> "CompileResult | None":
        try:
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            if (payload := self._read(signature)) is None:
                return None
            rtsys.initialize(context)  # the allocator, without the slow imports of the compiler
            return CompileResult._rebuild(context, *pickle.loads(payload))
        except Exception:
            _log.info("%s could not be loaded, so it is compiled", self._stem, exc_info=True)
            return None

    def save_overload(self, signature: Signature, result: "CompileResult") -> None:
        try:
            from numba.core import serialize

            is_as_named = result.codegen.magic_tuple()[1:] == target.here()[-2:]
            if self._sources and is_as_named and not result.library.has_dynamic_globals:
                self._write(signature, serialize.dumps(result._reduce()))
        except Exception:
            _log.info("%s could not be cached", self._stem, exc_info=True)
