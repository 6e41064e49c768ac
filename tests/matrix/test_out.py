import errno
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import fastot
from fastot import EMD, Grid, Sinkhorn, Sliced, gram, pairwise
from fastot._matrix import file
from tests.matrix.watch import interrupted, solved_pairs

X = np.random.default_rng(0).random((30, 9))
METRIC = EMD(Grid((3, 3)))
SKEWED = EMD(METRIC.cost.matrix() + np.triu(np.ones((9, 9))))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "D.npy"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_refused(out, message, *inputs, call=pairwise, **options):
    before = contents(out.parent)
    with pytest.raises(ValueError, match=message):
        call(*inputs or [X], **{"metric": METRIC, "out": out} | options)
    assert contents(out.parent) == before


def assert_unfinished(out):
    assert not out.exists()
    with pytest.raises((ValueError, EOFError)):
        np.load(f"{out}.part")


@pytest.mark.parametrize("Y", [None, X[:7], X[:0]], ids=["self", "other", "empty"])
@pytest.mark.parametrize(
    "metric", [METRIC, SKEWED, Sliced(METRIC.cost)], ids=["symmetric", "skewed", "sliced"]
)
def test_a_path_gets_a_standard_file_and_is_not_solved_again(out, metric, Y):
    expected = pairwise(X, Y, metric=metric)
    result = pairwise(X, Y, metric=metric, out=str(out))
    assert isinstance(result, np.memmap) and not result.flags.writeable
    assert_array_equal(result, expected)
    assert set(contents(out.parent)) == {"D.npy", "D.npy.progress"}
    np.save(out.parent / "plain.npy", expected)
    assert out.read_bytes() == (out.parent / "plain.npy").read_bytes()
    with solved_pairs() as counts:
        assert_array_equal(pairwise(X, Y, metric=metric, out=out), expected)
    assert counts == []


@settings(max_examples=30)
@given(
    st.integers(1, 30),
    st.integers(1, 200),
    st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=5),
)
def test_any_interruptions_end_in_the_same_bits(tmp_path_factory, n, band, stops):
    out, items = tmp_path_factory.mktemp("any") / "K.npy", X[:n]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file, "_BAND_ENTRIES", band)
        for tiles, same in stops:  # A copy as Y is the same call, but is not mirrored.
            with interrupted(tiles, surely=False):
                gram(items, None if same else items.copy(), metric=METRIC, gamma=2, out=out)
        result = gram(items, metric=METRIC, gamma=2, out=out, n_jobs=1)
    assert_array_equal(result, np.exp(-2 * pairwise(items, metric=METRIC)))


def test_ctrl_c_loses_no_finished_tile(out):
    with solved_pairs() as counts:
        with interrupted(2):
            pairwise(X, metric=METRIC, out=out)
        assert_unfinished(out)
        result = pairwise(sparse.csr_array(X), metric=METRIC, out=out)
    assert sum(counts) == 30 * 31 // 2
    assert_array_equal(result, pairwise(X, metric=METRIC))


def start(out, prelude):
    """The same call in another process, which first runs `prelude`."""
    code = (
        "import sys, resource, numpy as np, fastot\n"
        "from fastot._matrix import file, work\n"
        "X, metric = np.random.default_rng(0).random((30, 9)), fastot.EMD(fastot.Grid((3, 3)))\n"
        f"{prelude}\n"
        "fastot.pairwise(X, metric=metric, out=sys.argv[1], n_jobs=1)"
    )
    root, pipe = Path(fastot.__file__).parent.parent, subprocess.PIPE
    command = [sys.executable, "-c", code, out]
    return subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


HANG = """
file._WORK_PER_SYNC, write = 0, file._write
def hang(stream, offset, content):  # halfway through writing a tile
    if offset > 300:
        write(stream, offset, bytes(13))
        print("writing", flush=True)
        sys.stdin.read()
    write(stream, offset, content)
file._write = hang
"""


@posix
@pytest.mark.parametrize("blow", ["SIGKILL", "SIGINT"])
def test_a_live_writer_is_respected_and_a_dead_one_is_resumed(out, blow):
    expected = pairwise(X, metric=METRIC)
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with start(out, handler + HANG) as writer:
        assert writer.stdout.readline() == "writing\n", writer.stderr.read()
        assert_refused(out, "another call is writing")
        writer.send_signal(getattr(signal, blow))
        assert writer.wait() != 0
    assert_unfinished(out)
    with solved_pairs() as counts:
        assert_array_equal(pairwise(X, metric=METRIC, out=out), expected)
    assert 0 < sum(counts) < 30 * 31 // 2 - 20


@posix
@pytest.mark.parametrize("limit", [100, 3001])
def test_a_real_write_failure_raises_and_is_resumed(out, limit):
    prelude = f"metric(X[0], X[1]); resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    with start(out, prelude) as writer:
        _, errors = writer.communicate()
    assert writer.returncode == 1 and "OSError" in errors and "Make room" in errors
    assert not out.exists()
    with solved_pairs() as counts:
        result = pairwise(X, metric=METRIC, out=out)
    assert (sum(counts) < 30 * 31 // 2) == (limit > 512)
    assert_array_equal(result, pairwise(X, metric=METRIC))


@pytest.mark.parametrize("syncs", range(5))
def test_a_disk_that_fills_up_at_any_sync(out, syncs, monkeypatch):
    allowed = iter(range(syncs))

    def sync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(file, "_WORK_PER_SYNC", 0)
        patch.setattr(os, "fsync", sync)
        pairwise(X, metric=METRIC, out=out)
    assert not out.exists()
    assert_array_equal(pairwise(X, metric=METRIC, out=out), pairwise(X, metric=METRIC))


@posix
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(out, code, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="refuses to lock.*flock"):
        patch.setattr("fcntl.flock", flock)
        pairwise(X, metric=METRIC, out=out)
    assert_array_equal(pairwise(X, metric=METRIC, out=out), pairwise(X, metric=METRIC))


def test_a_locked_record_is_read_through_its_own_descriptor(out, monkeypatch):
    """Where locks are mandatory, as on Windows and SMB, any other is denied."""
    path_open = Path.open

    def deny(path, *arguments):
        if path.suffix == ".progress":
            raise PermissionError
        return path_open(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", deny)
        with interrupted(2):
            pairwise(X, metric=METRIC, out=out)
        result = pairwise(X, metric=METRIC, out=out)
    assert_array_equal(result, pairwise(X, metric=METRIC))


def test_a_matrix_that_cannot_fit_the_disk_is_refused_at_once(out):
    with pytest.raises(OSError, match="72,000,000.0 MB"), solved_pairs() as counts:
        pairwise(sparse.csr_array(np.ones((3_000_000, 1))), metric=EMD(Grid(1)), out=out)
    assert counts == []


@pytest.mark.parametrize("finished", [False, True])
def test_other_calls_are_refused(out, finished):
    with interrupted(99 if finished else 2, surely=not finished):
        pairwise(X, metric=METRIC, out=out)
    nudged = X.copy()
    nudged[29, 8] = np.nextafter(nudged[29, 8], 1)
    assert_refused(out, "another X and Y", nudged)
    assert_refused(out, "another X and Y", X[::-1])
    assert_refused(out, "another Y", X, X[:5])
    assert_refused(out, "another gamma", call=gram, gamma=1.0)
    for metric in (SKEWED, EMD(Grid((3, 3), spacing=2)), EMD(Grid(9)), Sinkhorn(METRIC.cost, 1)):
        assert_refused(out, "another metric", metric=metric)


@pytest.mark.parametrize("name", ["D.npy", "D.npy.part", "D.npy.progress"])
def test_unrelated_files_are_refused(out, name):
    (out.parent / name).write_bytes(b"precious")
    assert_refused(out, f"{name} (exists|is not a progress record)")


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    "harm",
    [lambda old: old[:150], lambda old: old[:140] + b"?" + old[141:], lambda old: b""],
    ids=["cut", "changed", "emptied"],
)
def test_a_matrix_that_was_tampered_with_is_refused(out, finished, harm):
    with interrupted(99 if finished else 2, surely=not finished):
        pairwise(X, metric=METRIC, out=out)
    path = out if finished else Path(f"{out}.part")
    path.write_bytes(harm(path.read_bytes()))
    assert_refused(out, "changed or replaced")
    path.unlink()  # As the message says. The record that is left then binds nobody.
    assert_array_equal(pairwise(X[:4], metric=METRIC, out=out), pairwise(X[:4], metric=METRIC))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*later fastot"),
        ({"done": "all"}, "damaged"),
        ({"done": 900}, "changed or replaced"),
        ({"done": -1}, "changed or replaced"),
    ],
)
def test_a_strange_record_is_refused(out, change, message):
    with interrupted(2):
        pairwise(X, metric=METRIC, out=out)
    record = Path(f"{out}.progress")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    assert_refused(out, message)


def test_an_unfinished_matrix_cannot_be_renamed_into_a_finished_one(out):
    with interrupted(2):
        pairwise(X, metric=METRIC, out=out)
    Path(f"{out}.part").rename(out)
    assert_refused(out, "changed or replaced")


def test_a_file_that_appears_meanwhile_is_kept(out, monkeypatch):
    finish = file.MatrixFile.finish
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="has appeared"):
        patch.setattr(file.MatrixFile, "finish", lambda self: (out.write_text("!"), finish(self)))
        pairwise(X, metric=METRIC, out=out)
    assert out.read_text() == "!"
    out.unlink()
    with solved_pairs() as counts:
        result = pairwise(X, metric=METRIC, out=out)
    assert counts == []
    assert_array_equal(result, pairwise(X, metric=METRIC))


def test_a_call_that_fails_at_once_can_be_corrected(out):
    with pytest.raises(ValueError, match="normalize"):
        pairwise(X, metric=METRIC.replace(normalize=False), out=out)
    assert pairwise(X, metric=METRIC, out=out).shape == (30, 30)


@pytest.mark.parametrize("debias", [False, True])
def test_one_warning_covers_the_tiles_of_earlier_calls(out, debias):
    metric = Sinkhorn(METRIC.cost, 0.02, max_iter=4, debias=debias)
    with interrupted(2):
        pairwise(X, metric=metric, out=out)
    with pytest.warns(fastot.ConvergenceWarning) as caught:
        for target in (None, out, out):  # in memory, resumed, and found finished
            pairwise(X, metric=metric, out=target)
    assert len(caught) == 3 and len({str(warning.message) for warning in caught}) == 1


def test_memory_does_not_follow_the_size_of_the_matrix(out, monkeypatch):
    monkeypatch.setattr("fastot._matrix.pairwise.LARGEST_TILE", 1 << 12)
    monkeypatch.setattr(file, "_BAND_ENTRIES", 1 << 15)
    places = np.random.default_rng(0).integers(8, size=800)
    items, metric = np.eye(8)[places], EMD(Grid(8))
    pairwise(items[:2], metric=metric, n_jobs=1)
    tracemalloc.start()
    try:
        result = pairwise(items, metric=metric, out=out, n_jobs=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < result.nbytes / 3
    assert_array_equal(result, np.abs(places[:, None] - places))


@pytest.mark.parametrize("make", [np.zeros, lambda shape: np.zeros((30, 60), ">f8")[::-1, ::2]])
def test_an_array_is_filled_in_place(make):
    out = make((30, 30))
    assert pairwise(X, metric=METRIC, out=out) is out
    assert_array_equal(out, pairwise(X, metric=METRIC))
    with interrupted(0):
        pairwise(X, metric=METRIC, out=out)
    assert np.isnan(out).all()


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros((30, 29)), ValueError, "shape"),
        (np.zeros((30, 30), np.float32), TypeError, "float64"),
        (np.broadcast_to(0.0, (30, 30)), ValueError, "read-only"),
        (np.ma.zeros((30, 30)), TypeError, "plain"),
        ([[0.0] * 30] * 30, TypeError, "path"),
    ],
)
def test_unfit_arrays_are_refused(out, error, message):
    with pytest.raises(error, match=message):
        pairwise(X, metric=METRIC, out=out)


def test_out_may_not_be_an_input():
    items = X[:9].copy()
    with pytest.raises(ValueError, match="shares memory"):
        pairwise(items, metric=METRIC, out=items.T)
    assert_array_equal(items, X[:9])
