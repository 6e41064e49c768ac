"""The progress record is a stored format. Never regenerate its fixture or these digests."""

import hashlib
import json
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastot import EMD, Grid, Points, Sinkhorn, pairwise
from fastot._matrix.fingerprint import of_items, of_value
from fastot._matrix.record import SIZE, SUFFIX, ProgressRecord
from fastot._metrics.pairs import remedy
from tests.matrix.watch import solved_pairs

FIXTURE = Path(__file__).parent / "format-1"
ITEMS = (np.arange(48).reshape(8, 6) ** 2) % 7
METRIC = EMD(Grid((2, 3)))


def test_a_matrix_begun_under_format_1_is_resumed(tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    with solved_pairs() as counts:
        result = pairwise(ITEMS, metric=METRIC, out=tmp_path / "D.npy")
    assert sum(counts) == 36 - 20
    assert_allclose(result, pairwise(ITEMS, metric=METRIC), rtol=1e-12)
    assert_array_equal(result, result.T)


def test_the_fixture_is_as_the_manual_says():
    def tag(letter, count):
        return letter + struct.pack("<q", count)

    def text(letter, value):
        return tag(letter, len(value)) + value.encode()

    def sequence(*parts):
        return tag(b"l", len(parts)) + b"".join(parts)

    def named(name, **arguments):
        pairs = (sequence(text(b"s", key), arguments[key]) for key in sorted(arguments))
        return sequence(text(b"s", name), *pairs)

    grid = named(
        "Grid",
        shape=sequence(text(b"i", "2"), text(b"i", "3")),
        metric=text(b"s", "euclidean"),
        spacing=tag(b"a", 0) + struct.pack("<d", 1.0),
    )
    metric = named("EMD", cost=grid, normalize=text(b"i", "1"))
    items = sequence(text(b"i", "8"), text(b"i", "6"))
    items += b"".join(struct.pack("<qd", k, w) for k, w in enumerate(ITEMS.flat) if w)
    content = (FIXTURE / "D.npy.progress").read_bytes()
    assert len(content) == 512
    assert json.loads(content) == {
        "format": "fastot-progress",
        "version": 1,
        "shape": [8, 8],
        "x": hashlib.sha256(items).hexdigest()[:32],
        "y": hashlib.sha256(items).hexdigest()[:32],
        "metric": hashlib.sha256(metric).hexdigest()[:32],
        "gamma": None,
        "done": 23,
        "crc32": zlib.crc32((FIXTURE / "D.npy.part").read_bytes()[: 128 + 8 * 23]),
        "shortfall": [0, 0.0, ""],
    }


def store_a_prefix(path, X, Y, metric, entries):
    """The files of a call that stopped after these entries, under the metric's plain digest."""
    np.save(path, np.resize(np.asarray(entries, float), (len(X), len(Y))))
    content = path.read_bytes()[: 128 + 8 * len(entries)]
    path.unlink()
    call = (len(X), len(Y)), digest(X, metric), digest(Y, metric), of_value(metric), None
    Path(f"{path}.part").write_bytes(content)
    Path(f"{path}.progress").write_bytes(
        ProgressRecord(*call, len(entries), zlib.crc32(content)).encode()
    )


def test_a_wrongly_mirrored_matrix_is_refused_and_a_sound_one_resumed(tmp_path):
    metric = Sinkhorn(Points([0, 1], [10, 20]), 1.0, debias=True)
    X, path = np.eye(2), tmp_path / "D.npy"
    store_a_prefix(path, X, X, metric, [10, 20, 20])
    for Y in (None, X.copy()):
        with pytest.raises(ValueError, match=r"earlier fastot.*remove that file"):
            pairwise(X, Y, metric=metric, out=path)
    Path(f"{path}.part").unlink()
    for expected_pairs in (4, 0):
        with solved_pairs() as counts:
            assert_allclose(pairwise(X, metric=metric, out=path), [[10, 20], [9, 19]])
        assert sum(counts) == expected_pairs

    store_a_prefix(path := tmp_path / "E.npy", X, X[::-1], metric, [20, 10, 19])
    with solved_pairs() as counts:
        assert_allclose(pairwise(X, X[::-1], metric=metric, out=path), [[20, 10], [19, 9]])
    assert sum(counts) == 1


def digest(items, metric=METRIC):
    return of_items(items, metric._collect(items, "X"))


def test_other_kinds_of_argument_keep_their_digests():
    clouds = [np.eye(2), ([[0, 1], [2, 3], [4, 5]], [1, 0, 2])]
    assert [
        digest(clouds, EMD("euclidean")),
        of_value(EMD(np.eye(2))),
        of_value(Sinkhorn(Points([1, 2], [3], "cityblock"), 0.5)),
        of_value(Sinkhorn("cosine", 2, debias=True, unbalanced=3, sweeps=17, normalize=False)),
    ] == [
        "031c9b74663f695be6d4fb42e56325be",
        "92b1d1e0fcaee4dd589b663b4181f88a",
        "3fe3c2d3952d5641b464caa3f5ad10d6",
        "32cda456455faf64ad3c265d8ef568b2",
    ]


def test_a_digest_follows_the_numbers_and_not_their_container(monkeypatch):
    expected = digest(ITEMS)
    monkeypatch.setattr("fastot._matrix.fingerprint._CHUNK_ENTRIES", 13)
    rows, columns = np.indices(ITEMS.shape).reshape(2, -1).repeat(2, axis=1)
    halves = sparse.coo_array((ITEMS.repeat(2) / 2, (rows, columns)))
    for form in (ITEMS.astype(">f4"), ITEMS.tolist(), ITEMS.reshape(8, 2, 3), pd.DataFrame(ITEMS)):
        assert digest(form) == expected
    assert digest(sparse.csc_matrix(ITEMS)) == digest(halves) == expected
    assert len({expected, digest(ITEMS.reshape(6, 8)), digest(2 * ITEMS)}) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"reg": 2.0},
        {"debias": True},
        {"unbalanced": 1.0},
        {"tol": 1e-7},
        {"max_iter": 9},
        {"sweeps": 9},
        {"normalize": False},
        {"cost": Points([0, 1, 2])},
    ],
    ids=str,
)
def test_every_argument_counts(change):
    metric = Sinkhorn(Grid(3), 1.0)
    assert of_value(metric.replace(**change)) != of_value(metric) == of_value(metric.replace(reg=1))


def test_the_longest_record_fits():
    big, long = 2**31, 1.2345678901234567e-100
    shortfall = big**2, long, f"X[{big}] to Y[{big}]; {remedy(Sinkhorn(Grid(3), 1)._solver, True)}"
    record = ProgressRecord(
        (big, big), *["f" * 32] * 2, "f" * 32 + SUFFIX, long, big**2, 2**32, shortfall
    )
    assert len(record.encode()) == SIZE and ProgressRecord.decode(record.encode()) == record


def test_an_unbalanced_metric_has_the_digest_of_the_values_that_it_gives():
    balanced = Sinkhorn(Grid((3, 3)), 0.5)
    assert of_value(balanced) == "a3ea190107ceefd4a4727cad0b83e5fb"
    assert of_value(balanced.replace(debias=False)) == of_value(balanced)
    unbalanced = balanced.replace(unbalanced=5)
    assert of_value(unbalanced.replace(debias=False)) == "ba6ff0ffc85ff5041ee30a309489239e"
    assert of_value(unbalanced) == of_value(unbalanced.replace(debias=True))
    assert of_value(unbalanced) != of_value(unbalanced.replace(debias=False))
