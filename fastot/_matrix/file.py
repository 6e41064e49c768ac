"""A matrix that is filled on disk, and survives any interruption.

``<out>.part`` grows at its end only, so it is always a prefix of the finished ``.npy`` file, and is
renamed to ``<out>`` when whole. ``<out>.progress`` says how much of it has reached the disk, and
carries the writer's lock. Writes are plain system calls: on a full disk those raise, where a
memory map would kill the process.
"""

import contextlib
import errno
import math
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import NoReturn

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._matrix.order import Order
from fastot._matrix.record import SIZE, SUFFIX, ProgressRecord
from fastot._metrics.pairs import Shortfall

_HEADER_BYTES = 128
_BAND_ENTRIES = 1 << 22
_READ_BYTES = 1 << 22
_WORK_PER_SYNC = 20  # So waiting for the disk takes at most a twentieth of the time.
_OTHER_DEFAULTS = ", or with the same one under other defaults (see the changelog)"


def _header(shape: tuple[int, int]) -> bytes:
    """Version 1.0 of the .npy format, spelt out since the record's checksum covers it."""
    text = f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape[0]}, {shape[1]}), }}"
    size = _HEADER_BYTES - 10
    return b"\x93NUMPY\x01\x00" + size.to_bytes(2, "little") + text.encode().ljust(size - 1) + b"\n"


def _offset(entries: int) -> int:
    return _HEADER_BYTES + 8 * entries


def _write(file: FileIO, offset: int, content: bytes | memoryview) -> None:
    file.seek(offset)
    rest = memoryview(content).cast("B")
    while rest:  # A disk that is filling up takes a part, and fails at the next call.
        rest = rest[file.write(rest) :]


def _open(path: Path) -> FileIO:
    """Open for reading and writing, creating but never emptying."""
    return FileIO(path, "r+", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666))


def _lock(file: FileIO, files: contextlib.ExitStack) -> bool:
    """Lock until `files` closes or the process ends, in any way. False if another has the lock."""
    import filelock

    try:
        locked = filelock.lock_descriptor(file.fileno(), blocking=False)
    except OSError as error:
        raise OSError(
            error.errno,
            f"out cannot be used: its file system refuses to lock {file.name} ({error.strerror}), "
            "and two writers would spoil the matrix. Choose a path on another file system, or "
            "mount this one with locks (on Lustre, -o flock)",
        ) from error
    if locked:
        files.callback(filelock.unlock_descriptor, file.fileno())  # A forked child would keep it.
    return locked


def _matches(path: Path, record: ProgressRecord, whole: bool) -> bool:
    """Whether the file holds what the record says. An unfinished one may hold more."""
    total, size, crc = math.prod(record.shape), _offset(record.done), 0
    with path.open("rb") as file:
        if not whole and not record.done:
            return _header(record.shape).startswith(file.read(_HEADER_BYTES))
        if not 0 <= record.done <= total or path.stat().st_size < size:
            return False
        for first in range(0, size, _READ_BYTES):
            crc = zlib.crc32(file.read(min(_READ_BYTES, size - first)), crc)
        return crc == record.crc32 and (not whole or (record.done == total and not file.read(1)))


class MatrixFile:
    """See `open_matrix`."""

    def __init__(self, out: str | os.PathLike[str], wanted: ProgressRecord, order: Order) -> None:
        self._path = Path(os.path.realpath(os.fsdecode(out)))
        self._part_path = Path(f"{self._path}.part")
        self._record_path = Path(f"{self._path}.progress")
        self._order, self._record, self._saved = order, wanted, wanted
        self._next_sync = 0.0
        self._part: FileIO | None = None
        self._band, self._top = np.empty((0, order.shape[1]), "<f8"), 0

    @property
    def done(self) -> int:
        """The number of leading entries that are stored."""
        return self._record.done

    @property
    def shortfall(self) -> Shortfall:
        return Shortfall(*self._record.shortfall)

    def _refuse(self, path: Path, reason: str) -> NoReturn:
        raise ValueError(
            f"out cannot be used: {path} {reason}. Nothing was changed; "
            "choose another path, or remove that file to start anew"
        )

    def _read_record(self, content: bytes) -> ProgressRecord:
        try:
            return ProgressRecord.decode(content)
        except ValueError as error:
            self._refuse(self._record_path, str(error))

    def _adopt(self, path: Path, content: bytes) -> None:
        """Take over the matrix in `path`, if the record proves that it belongs to this call."""
        if not content or not path.is_file():
            self._refuse(path, "exists, and has no progress record from fastot")
        stored = self._read_record(content)
        if stored.metric + SUFFIX == self._record.metric:
            self._refuse(path, "is from an earlier fastot, which could get this matrix wrong")
        if differences := stored.differences(self._record):
            reason = f"belongs to a call with another {' and '.join(differences)}"
            self._refuse(path, reason + _OTHER_DEFAULTS * (differences == ["metric"]))
        if not _matches(path, stored, whole=path == self._path):
            self._refuse(path, "has been changed or replaced since fastot wrote it")
        self._record = self._saved = stored

    def start(self, files: contextlib.ExitStack) -> None:
        """Find out how far the work has got, and be its only writer until `files` closes."""
        # A writer makes its record first, so what is there without one is not a writer's.
        for path in (self._path, self._part_path):
            if path.exists() and not self._record_path.exists():
                self._adopt(path, b"")
        if self._path.exists():
            with self._record_path.open("rb") as file:
                content = file.read(2 * SIZE)
        else:
            self._log = files.enter_context(_open(self._record_path))
            if not _lock(self._log, files):
                raise ValueError(
                    f"out cannot be used: another call is writing {self._path} right now; "
                    "wait for it, or choose another path"
                )
            content = self._log.read(2 * SIZE)  # Windows and SMB deny it to other descriptors.
        if self._path.exists():  # Asked again, since a writer may have finished before the lock.
            self._adopt(self._path, content)
            return
        if self._part_path.exists():
            self._adopt(self._part_path, content)
        elif content:  # Only a record, whose matrix has been removed, may be replaced.
            self._read_record(content)
        self._require_room()
        header = _header(self._order.shape)
        if not self.done:
            self._record = self._record.grown(0, zlib.crc32(header), Shortfall())
            self._save_first(len(content))
        self._part = files.enter_context(_open(self._part_path))
        _write(self._part, 0, header)
        self._part.truncate(_offset(self.done))

    def _require_room(self) -> None:
        n, m = self._order.shape
        held = self._part_path.stat().st_size if self._part_path.exists() else 0
        needed, disk = _offset(n * m) - held, shutil.disk_usage(self._path.parent)
        if disk.total and needed > disk.free:  # Some network file systems report no sizes.
            sizes = (
                f"{needed / 1e6:,.1f} MB more on its disk, but {disk.free / 1e6:,.1f} MB is free"
            )
            raise OSError(errno.ENOSPC, f"out needs {sizes}")

    def _save_first(self, earlier_size: int) -> None:
        try:
            self._save()
        except OSError:
            self._log.truncate(earlier_size)  # Half a record would read as a stranger's file.
            raise

    def _save(self) -> None:
        record, start = self._record, time.monotonic()
        if self._part is not None:
            os.fsync(self._part.fileno())  # The record never promises more than the disk has.
        _write(self._log, 0, record.encode())
        os.fsync(self._log.fileno())
        self._saved, end = record, time.monotonic()
        self._next_sync = end + _WORK_PER_SYNC * (end - start)

    def write(self, rows: Ints, columns: Ints, values: Floats, shortfall: Shortfall) -> None:
        """Append the next pairs of the order."""
        assert self._part is not None
        done, crc = self.done, self._record.crc32
        pieces = self._mirrored(rows, columns, values) if self._order.mirror else [values]
        for piece in pieces:
            entries = np.ascontiguousarray(piece, "<f8")
            _write(self._part, _offset(done), entries.data)
            done, crc = done + entries.size, zlib.crc32(entries.data, crc)
        # One assignment, so that Ctrl-C finds the record either before this tile or after it.
        self._record = self._record.grown(done, crc, shortfall)
        if time.monotonic() >= self._next_sync:
            self._save()

    def _mirrored(self, rows: Ints, columns: Ints, values: Floats) -> Iterator[Floats]:
        """Yield the next entries, with those below the diagonal between the pairs' own."""
        m, done = self._order.shape[1], self.done
        while rows.size:
            if rows[0] >= self._top + len(self._band):
                self._open_band(int(rows[0]))
            band, top = self._band, self._top
            count = int(np.searchsorted(rows, top + len(band)))
            i, j, own = rows[:count], columns[:count], values[:count]
            inside = j < top + len(band)
            band[i - top, j], band[j[inside] - top, i[inside]] = own, own[inside]
            stop = int(i[-1] * m + j[-1] + 1)
            yield band.reshape(-1)[done - top * m : stop - top * m]
            done, rows, columns, values = stop, rows[count:], columns[count:], values[count:]

    def _open_band(self, top: int) -> None:
        """Start on some rows. Their first entries are columns of the rows that are on disk."""
        assert self._part is not None
        m = self._order.shape[1]
        height = min(max(1, _BAND_ENTRIES // m), m - top)
        if len(self._band) < height:
            self._band = np.empty((height, m), "<f8")
        self._band, self._top, column = self._band[:height], top, np.empty(height, "<f8")
        for row in range(top + 1):  # Row `top` may be short; its remaining pairs fill in the rest.
            self._part.seek(_offset(row * m + top))
            rest = column.data.cast("B")
            while rest and (count := self._part.readinto(rest)):
                rest = rest[count:]
            self._band[:, row] = column

    def finish(self) -> Floats:
        """Give the whole matrix its name, and map it."""
        if self._part is not None:
            self._save()
            self._part.close()
            if self._path.exists():
                self._refuse(self._path, "has appeared while the matrix was being computed")
            self._part_path.rename(self._path)
        return np.load(self._path, mmap_mode="r")

    def abandon(self, error: BaseException) -> None:
        """Keep all finished work. If there is none, let the call be corrected and tried again."""
        if self._part is None or self._part.closed:
            return
        if not self.done and isinstance(error, ValueError):
            self._part.close()
            self._part_path.unlink()
        elif self._saved is not self._record:
            self._save()


@contextlib.contextmanager
def open_matrix(
    out: str | os.PathLike[str], wanted: ProgressRecord, order: Order
) -> Iterator[MatrixFile]:
    """The matrix at the path `out`: new, partly done or finished. Any other file is refused."""
    matrix = MatrixFile(out, wanted, order)
    with contextlib.ExitStack() as files:
        try:
            matrix.start(files)
            yield matrix
        except BaseException as error:
            with contextlib.suppress(OSError):
                matrix.abandon(error)
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                error.add_note(f"Make room for out={out}; the same call then goes on from here.")
            raise
