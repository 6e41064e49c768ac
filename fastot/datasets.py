"""The MNIST digits (LeCun, Cortes and Burges), and data sets stored like them."""

import gzip
import hashlib
import math
import os
import re
import struct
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
_SUBFOLDERS = ("", "raw/", "*/raw/")  # the last two are torchvision's
_FILE_NAME = re.compile(r"(.*)(train|t10k|test)(-images-idx3-ubyte|-labels-idx1-ubyte)")
_GZIP_MAGIC = b"\x1f\x8b"
_IMAGE_SHAPE = (28, 28)
_TIMEOUT_SECONDS = 60


def load_mnist(path: str | os.PathLike[str] | None = None) -> tuple[_Bytes, _Bytes, _Bytes, _Bytes]:
    """Read MNIST, or a data set in the same four IDX files, such as Fashion-MNIST.

    Parameters
    ----------
    path : path-like, optional
        A folder with the files, gzipped or not, spelled ``train-images-idx3-ubyte`` or
        ``train-images.idx3-ubyte``, or with a common prefix and ``test`` for ``t10k`` as in EMNIST.
        They may lie in its subfolder ``raw`` or ``<name>/raw``, as torchvision leaves them. The
        default is ``$FASTOT_MNIST``. With neither, MNIST (11 MB) is downloaded once into the
        user's cache folder, and checked against its SHA-256 hashes.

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
        If a file is truncated, damaged or of another kind, or the folder holds two data sets.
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
    """The four files, from one folder and with one prefix, so that no two sets are mixed."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a folder's name or None, not {path!r}")
    root = Path(path).expanduser()
    if not root.is_dir():
        raise FileNotFoundError(
            f"{source} is {str(root)!r}, which is not a folder; "
            "name the folder that holds the four IDX files"
        )
    sets = _data_sets(root)
    whole = [files for files in sets if len(files) == len(_SHA256)]
    if not whole:
        best = max(sets, key=len, default={})
        seen = sorted(file for files in sets for copies in files.values() for file in copies)
        raise FileNotFoundError(
            f"{source} is {str(root)!r}, which lacks "
            f"{', '.join(name for name in _SHA256 if name not in best)} (gzipped or not) and holds "
            f"{_listed(seen or sorted(root.glob('*')), root)}; "
            "name the folder that holds all four IDX files"
        )
    for name in _SHA256:
        copies = [file for files in whole for file in files[name]]
        if len(copies) > 1 and len({_digest(file.read_bytes(), file) for file in copies}) > 1:
            raise ValueError(
                f"{source} is {str(root)!r}, which holds more than one data set: "
                f"{_listed(copies, root)} are not the same; name a folder that holds only one"
            )
    return [whole[0][name][0] for name in _SHA256]


def _listed(files: list[Path], root: Path) -> str:
    names = [file.relative_to(root).as_posix() for file in files]
    return ", ".join(names[:8] + ["..."] * (len(names) > 8)) or "nothing"


def _data_sets(root: Path) -> list[dict[str, list[Path]]]:
    """For each folder and prefix, the IDX files that go by each standard name."""
    sets: dict[tuple[Path, str], dict[str, list[Path]]] = {}
    for subfolder in _SUBFOLDERS:
        # Some archivers unpack each file into a folder of the same name.
        for level, pattern in enumerate(["*", "*ubyte/*"]):
            for file in sorted(root.glob(subfolder + pattern)):
                spelt = re.sub(r"[._]", "-", file.name.lower().removesuffix(".gz"))
                match = _FILE_NAME.fullmatch(spelt)
                # macOS keeps a file's attributes in a hidden twin, named ._<file>.
                if match and file.is_file() and not file.name.startswith("."):
                    prefix, split, kind = match.groups()
                    files = sets.setdefault((file.parents[level], prefix), {})
                    files.setdefault(split.replace("test", "t10k") + kind, []).append(file)
    return list(sets.values())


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


def _digest(content: bytes, origin: Path | str) -> str:
    return hashlib.sha256(_unpacked(content, origin)).hexdigest()


def _is_genuine(file: Path, name: str) -> bool:
    try:
        return _digest(file.read_bytes(), name) == _SHA256[name]
    except ValueError:
        return False


def _cached(name: str) -> Path:
    """The cache's copy of a file, downloaded first if it is missing or damaged."""
    if (folder := user_cache()) is None:
        raise OSError(
            "this user has no home folder to download MNIST to; set XDG_CACHE_HOME, or put the "
            "four MNIST files in a folder, and pass it as path or set FASTOT_MNIST to it"
        )
    file = folder / "mnist" / f"{name}.gz"
    if file.is_file():
        if _is_genuine(file, name):
            return file
        file.unlink(missing_ok=True)
    _download(file, name)
    return file


def _download(file: Path, name: str) -> None:
    import pooch

    def checked(url: str, draft: str, owner: object) -> None:
        """Pooch could only check the packed bytes."""
        pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, draft, owner)
        if not _is_genuine(Path(draft), name):
            raise OSError("wrong checksum")

    failures = []
    for mirror in _MIRRORS:
        try:
            pooch.Pooch(file.parent, mirror, {file.name: None}).fetch(file.name, downloader=checked)
        except OSError as error:
            failures.append(f"{mirror}{file.name}: {error}")
        else:
            return
    raise OSError(
        f"could not download {name}.gz ({'; '.join(failures)}); put the four MNIST files in a "
        "folder, and pass it as path or set FASTOT_MNIST to it"
    )
