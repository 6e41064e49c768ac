"""The MNIST digits (LeCun, Cortes and Burges), and data sets stored like them."""

import gzip
import hashlib
import math
import os
import re
import struct
import uuid
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastot._runtime.cache import user_cache

__all__ = ["load_mnist"]

_Bytes = NDArray[np.uint8]

_MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
# In the order of the result. The hashes are of the unpacked bytes, which no recompression changes.
_SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
_SUBFOLDERS = (".", "raw", "MNIST/raw")  # the last two are torchvision's
_GZIP_MAGIC = b"\x1f\x8b"
_IMAGE_SHAPE = (28, 28)
_TIMEOUT_SECONDS = 60


def load_mnist(path: str | os.PathLike[str] | None = None) -> tuple[_Bytes, _Bytes, _Bytes, _Bytes]:
    """Read MNIST, or a data set in the same four IDX files, such as Fashion-MNIST.

    Parameters
    ----------
    path : path-like, optional
        A folder with the files, gzipped or not, spelled ``train-images-idx3-ubyte`` or
        ``train-images.idx3-ubyte``. They may lie in its subfolder ``raw`` or ``MNIST/raw``, as
        torchvision leaves them. The default is ``$FASTOT_MNIST``. With neither, MNIST (11 MB) is
        downloaded once into the user's cache folder, and checked against its SHA-256 hashes.

    Returns
    -------
    train_images : (n, 28, 28) ndarray of uint8
    train_labels : (n,) ndarray of uint8
    test_images : (m, 28, 28) ndarray of uint8
    test_labels : (m,) ndarray of uint8

    Raises
    ------
    FileNotFoundError
        If the folder or one of the files is missing.
    ValueError
        If a file is truncated, damaged or of another kind.
    OSError
        If the download fails.

    Examples
    --------
    >>> images, labels, _, _ = load_mnist("data/mnist")  # doctest: +SKIP
    >>> images.shape, labels[:3].tolist()  # doctest: +SKIP
    ((60000, 28, 28), [5, 0, 4])
    """
    if path is not None:
        files = _find(path, "path")
    elif folder := os.environ.get("FASTOT_MNIST"):
        files = _find(folder, "FASTOT_MNIST")
    else:
        files = [_cached(name) for name in _SHA256]
    return *_read_split(*files[:2]), *_read_split(*files[2:])


def _find(path: str | os.PathLike[str], source: str) -> list[Path]:
    """The four files, all from one folder, so that two data sets are never mixed."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a folder's name or None, not {path!r}")
    root = Path(path).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(
            f"{source} is {str(root)!r}, which is not a folder; "
            "name the folder that holds the four IDX files"
        )
    candidates = [_idx_files(root / subfolder) for subfolder in _SUBFOLDERS]
    found = max(candidates, key=len)
    if missing := [name for name in _SHA256 if name not in found]:
        raise FileNotFoundError(
            f"{source} is {str(root)!r}, which lacks {', '.join(missing)} (gzipped or not); "
            "name the folder that holds all four IDX files"
        )
    return [found[name] for name in _SHA256]


def _idx_files(folder: Path) -> dict[str, Path]:
    """The folder's IDX files by their standard names. Of several spellings, the first counts."""
    found: dict[str, Path] = {}
    # Some archivers unpack each file into a folder of the same name.
    for file in sorted(folder.glob("*")) + sorted(folder.glob("*ubyte/*")):
        name = re.sub(r"[._]", "-", file.name.lower().removesuffix(".gz"))
        if name in _SHA256 and file.is_file():
            found.setdefault(name, file)
    return found


def _read_split(images_file: Path, labels_file: Path) -> tuple[_Bytes, _Bytes]:
    images = _read_idx(images_file, "images", _IMAGE_SHAPE)
    labels = _read_idx(labels_file, "labels", ())
    if len(images) != len(labels):
        raise ValueError(
            f"{images_file} holds {len(images):,} images, but {labels_file} holds "
            f"{len(labels):,} labels; replace the one that belongs to another set"
        )
    return images, labels


def _read_idx(file: Path, kind: str, item_shape: tuple[int, ...]) -> _Bytes:
    """An IDX file is 0, 0, a type (8 for bytes), a rank, its big-endian sizes, and the data."""
    content = _unpacked(file.read_bytes(), file)
    rank = 1 + len(item_shape)
    header = struct.Struct(f">4s{rank}I")
    if len(content) < header.size or not content.startswith(bytes([0, 0, 8, rank])):
        raise ValueError(
            f"{file} is not an IDX file of {kind}: it starts with {content[:16]!r}; fetch it again"
        )
    shape = header.unpack_from(content)[1:]
    if shape[1:] != item_shape:
        raise ValueError(f"{file} holds {kind} of shape {shape[1:]}, not {item_shape}")
    present, promised = len(content) - header.size, math.prod(shape)
    if present != promised:
        raise ValueError(
            f"{file} is {'truncated' if present < promised else 'too long'}: its header promises "
            f"{promised:,} bytes of {kind}, but {present:,} follow; fetch it again"
        )
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape).copy()


def _unpacked(content: bytes, origin: Path | str) -> bytes:
    """Go by the content, not the name: browsers unpack a .gz, or pack it twice, and keep that."""
    try:
        for _ in range(2):
            if content.startswith(_GZIP_MAGIC):
                content = gzip.decompress(content)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{origin} is truncated or damaged ({error}); fetch it again") from error
    return content


def _is_genuine(content: bytes, name: str) -> bool:
    try:
        return hashlib.sha256(_unpacked(content, name)).hexdigest() == _SHA256[name]
    except ValueError:
        return False


def _cached(name: str) -> Path:
    """The cache's copy of a file, downloaded first if it is missing or damaged."""
    file = user_cache() / "mnist" / f"{name}.gz"
    if not (file.is_file() and _is_genuine(file.read_bytes(), name)):
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(_download(name))
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
    return file


def _download(name: str) -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen

    failures = []
    for mirror in _MIRRORS:
        url = f"{mirror}{name}.gz"
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            failures.append(f"{url}: {error}")
            continue
        if _is_genuine(content, name):
            return content
        failures.append(f"{url}: wrong checksum")
    raise OSError(
        f"could not download {name}.gz ({'; '.join(failures)}); put the four MNIST files in a "
        "folder, and pass it as path or set FASTOT_MNIST to it"
    )
