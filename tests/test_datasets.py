import gzip
import hashlib
import http.server
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastot import datasets
from fastot.datasets import load_mnist

NAMES = list(datasets._SHA256)
TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS = NAMES
ARRAYS = [
    np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    for seed, shape in enumerate([(5, 28, 28), (5,), (3, 28, 28), (3,)])
]


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


FILES = dict(zip(NAMES, map(idx, ARRAYS), strict=True))


def write(folder, spell=str, pack=bytes):
    for name, content in FILES.items():
        file = folder / spell(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pack(content))


def assert_is_sample(loaded):
    for array, expected in zip(loaded, ARRAYS, strict=True):
        np.testing.assert_array_equal(array, expected, strict=True)
        assert array.flags.writeable


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets, "_MIRRORS", ())
    monkeypatch.setattr(datasets, "user_cache", lambda: tmp_path / "cache")


@pytest.mark.parametrize(
    ("spell", "pack"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (str, gzip.compress),
        ("{}.gz".format, lambda content: gzip.compress(gzip.compress(content))),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (lambda name: name.replace("-", "_"), bytes),
        (lambda name: f"{name}.gz".upper(), gzip.compress),
        ("raw/{}".format, bytes),
        ("MNIST/raw/{}.gz".format, gzip.compress),
        ("{0}/{0}".format, bytes),
        ("FashionMNIST/raw/{}".format, bytes),
        (lambda name: f"emnist-digits-{name}.gz".replace("t10k", "test"), gzip.compress),
    ],
)
def test_usual_spellings(tmp_path, spell, pack):
    folder = tmp_path / "my data [1]"
    write(folder, spell, pack)
    assert_is_sample(load_mnist(folder))


def test_path_comes_before_the_environment(tmp_path, monkeypatch):
    write(tmp_path)
    monkeypatch.setenv("FASTOT_MNIST", str(tmp_path))
    assert_is_sample(load_mnist())
    monkeypatch.setenv("FASTOT_MNIST", str(tmp_path / "absent"))
    assert_is_sample(load_mnist(str(tmp_path)))
    with pytest.raises(FileNotFoundError, match="FASTOT_MNIST is .*absent.*not a folder"):
        load_mnist()


def test_a_missing_file_is_named_and_not_taken_from_another_set(tmp_path):
    write(tmp_path)
    (tmp_path / "raw").mkdir()
    (tmp_path / TEST_LABELS).rename(tmp_path / "raw" / TEST_LABELS)
    with pytest.raises(FileNotFoundError, match=f"lacks {TEST_LABELS} "):
        load_mnist(tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("MNIST/raw/{}", "FashionMNIST/raw/{}"),
        ("{}", "raw/{}"),
        ("{}", "{}.gz"),
        ("emnist-digits-{}", "emnist-letters-{}"),
    ],
)
def test_copies_load_but_two_sets_are_named(tmp_path, first, second):
    write(tmp_path, first.format)
    write(tmp_path, second.format, gzip.compress)
    write(tmp_path, "._{}".format, lambda _: b"what macOS leaves on a stick")
    assert_is_sample(load_mnist(tmp_path))
    (tmp_path / second.format(TEST_LABELS)).write_bytes(idx(ARRAYS[3][::-1]))
    with pytest.raises(ValueError, match="more than one data set") as caught:
        load_mnist(tmp_path)
    assert all(spell.format(TEST_LABELS) in str(caught.value) for spell in (first, second))


def test_a_wrong_folder_says_what_it_holds(tmp_path):
    (tmp_path / "mnist_train.csv").touch()
    with pytest.raises(FileNotFoundError, match="holds mnist_train.csv"):
        load_mnist(tmp_path)


def test_path_must_be_a_path():
    with pytest.raises(TypeError, match="path must be"):
        load_mnist(True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (TRAIN_IMAGES, FILES[TRAIN_IMAGES][:-1], "truncated"),
        (TRAIN_IMAGES, FILES[TRAIN_IMAGES][:10], "not an IDX file of images"),
        (TRAIN_IMAGES, gzip.compress(FILES[TRAIN_IMAGES])[:-20], "truncated or damaged"),
        (TRAIN_IMAGES, gzip.compress(FILES[TRAIN_IMAGES])[:-8] + bytes(8), "damaged"),
        (TRAIN_IMAGES, FILES[TRAIN_LABELS], "not an IDX file of images"),
        (TRAIN_LABELS, FILES[TRAIN_IMAGES], "not an IDX file of labels"),
        (TRAIN_LABELS, FILES[TEST_LABELS], "holds 3 labels"),
        (TEST_LABELS, FILES[TEST_LABELS] + b"\r\n", "too long"),
        (TEST_LABELS, b"", "not an IDX file"),
        (TEST_IMAGES, b"<!DOCTYPE html><title>403 Forbidden</title>", "DOCTYPE"),
        (TEST_IMAGES, idx(np.zeros((3, 32, 32), np.uint8)), r"\(32, 32\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    write(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} .*{message}"):
        load_mnist(tmp_path)


class Mirror(http.server.BaseHTTPRequestHandler):
    """Serves /good/NAME.gz, and fails in the way that another first folder names."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, behaviour, name = self.path.removesuffix(".gz").split("/")
        if behaviour == "absent":
            return self.send_error(404)
        body = gzip.compress(FILES[name] + (b"!" if behaviour == "altered" else b""))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:-9] if behaviour == "cut" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def mirrors(monkeypatch):
    """Point the download at a loopback server. Returns the list of its requests."""
    monkeypatch.delenv("FASTOT_MNIST", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
    monkeypatch.setattr(datasets, "_SHA256", hashes)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def use(*behaviours):
            urls = [f"http://127.0.0.1:{server.server_port}/{name}/" for name in behaviours]
            monkeypatch.setattr(datasets, "_MIRRORS", urls)
            return server.requests

        yield use
        server.shutdown()


def test_downloads_once_and_replaces_a_damaged_file(mirrors, tmp_path):
    requests = mirrors("good")
    assert_is_sample(load_mnist())
    assert_is_sample(load_mnist())
    assert len(requests) == 4
    (tmp_path / "cache" / "mnist" / f"{TEST_LABELS}.gz").write_bytes(idx(ARRAYS[3][::-1]))
    assert_is_sample(load_mnist())
    assert requests[4:] == [f"/good/{TEST_LABELS}.gz"]


@pytest.mark.parametrize(
    ("behaviour", "message"), [("absent", "404"), ("altered", "checksum"), ("cut", "Incomplete")]
)
def test_a_failed_download_leaves_nothing_and_the_next_mirror_serves(
    mirrors, tmp_path, behaviour, message
):
    mirrors(behaviour)
    with pytest.raises(OSError, match=f"{TRAIN_IMAGES}.*{message}.*FASTOT_MNIST"):
        load_mnist()
    assert not list((tmp_path / "cache" / "mnist").iterdir())
    mirrors(behaviour, "good")
    assert_is_sample(load_mnist())


@pytest.mark.parametrize("pack", [gzip.compress, bytes])
def test_an_earlier_download_is_kept_however_it_is_packed(mirrors, tmp_path, pack):
    requests = mirrors("good")
    write(tmp_path / "cache" / "mnist", "{}.gz".format, pack)
    assert_is_sample(load_mnist())
    assert not requests


@pytest.mark.skipif(sys.platform == "win32", reason="pooch replaces a file atomically only on Unix")
def test_simultaneous_downloads(mirrors, tmp_path):
    mirrors("good")
    with ThreadPoolExecutor(4) as pool:
        for loaded in pool.map(load_mnist, [None] * 4):
            assert_is_sample(loaded)
    assert len(list((tmp_path / "cache" / "mnist").iterdir())) == 4


def test_the_real_files_match_the_hashes_that_guard_the_download(mnist):
    assert [len(array) for array in mnist] == [60_000, 60_000, 10_000, 10_000]
    assert mnist[1][[27, 12, 32]].tolist() == [3, 3, 6]
    hashes = [hashlib.sha256(idx(array)).hexdigest() for array in mnist]
    assert hashes == list(datasets._SHA256.values())
