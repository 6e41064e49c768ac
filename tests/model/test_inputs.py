import pickle
from array import array as typed_array
from collections import deque
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pytest import approx
from scipy import sparse
from scipy.sparse import csgraph

import fastot
import fastot.compat
from fastot import EMD, Grid, Points, Sinkhorn, emd, pairwise, sinkhorn
from fastot._model.cost_arrays import matrix_geometry
from fastot.estimators import TSNE, KernelSVC, NeighborsClassifier
from tests.hosts.calls import signature_counts
from tests.naive.transport import A, B, L, random_problem

SOLVERS = [emd, lambda *args, **options: sinkhorn(*args, 1.0, **options)]


class Tensor:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def mapped(x, folder):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", x)
    return np.load(path, mmap_mode="r")


FORMS = {
    "list": np.ndarray.tolist,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "pandas": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x),
    "nullable": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x).astype("Int64"),
    "decimal": np.vectorize(Decimal),
    "tensor": Tensor,
    "mapped": mapped,
} | {
    dtype: lambda x, dtype=dtype: x.astype(dtype)
    for dtype in (">f8", "float16", "float32", "longdouble", "int64", "uint8", ">i2")
}


def everything(a, b, costs, items):
    return np.r_[
        emd(a, b, costs).cost,
        sinkhorn(a, b, costs, 2.0).cost,
        emd(a, b, Points(costs)).plan.ravel(),
        pairwise(items, metric=EMD(costs)).ravel(),
        fastot.affinities(items, 2.0).data,
    ]


@pytest.mark.parametrize("form", FORMS)
def test_any_array_like_is_as_a_plain_copy_and_compiles_nothing(form, tmp_path):
    rng = np.random.default_rng(0)
    a, costs, items = (rng.integers(1, 200, shape).astype(float) for shape in (9, (9, 9), (8, 9)))
    plain = a, a[::-1].copy(), costs, items
    expected, compiled = everything(*plain), signature_counts()
    given = [mapped(x, tmp_path) if form == "mapped" else FORMS[form](x.copy()) for x in plain]
    assert_array_equal(everything(*given), expected)
    assert signature_counts() == compiled
    for x, original in zip(given, plain, strict=True):
        assert_array_equal(np.asarray(x).astype(float), original)


def test_narrow_dtypes_and_distant_points():
    assert emd([True, False], [False, True], np.array([[0, 200], [9, 0]], np.uint8)).cost == 200
    assert emd(None, None, Points(np.uint8([10]), np.uint8([30]))).cost == 20
    assert emd(None, None, Points([[1e8, 0]], [[1e8 + 1, 0]])).cost == 1
    for scale in (1e-200, 1e200):
        cost = Points([[0, 0]], [[3 * scale, 4 * scale]])
        assert emd(None, None, cost).cost == approx(5 * scale, rel=1e-15, abs=0)
        assert sinkhorn(None, None, cost, scale).cost == approx(5 * scale, rel=1e-14, abs=0)
    assert emd(np.float32(A * 1001), np.float32(B * 1001), L).cost == approx(800.8, rel=1e-6)
    assert emd(np.float16([1 / 3] * 3), np.float16(B), L).cost == approx(0.5, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "near", "far", "expected"),
    [
        ("euclidean", 1, 1e170, 5),
        ("euclidean", 1, 1e300, 5),
        ("euclidean", 1e-200, 1, 5e-200),
        ("euclidean", 1e-300, 1e-110, 5e-300),
        ("sqeuclidean", 1e-20, 1e150, 25e-40),
        ("cityblock", 1e-30, 1e300, 7e-30),
    ],
)
def test_a_far_point_changes_no_other_distance(name, near, far, expected):
    points, items = np.array([[0, 0], [3 * near, 4 * near], [far, 0]]), np.eye(3)
    cost, clouds = Points(points, metric=name), list(points[:, None])
    found = [
        emd(items[0], items[1], cost).cost,
        emd([1], [0, 1, 0], Points(points[:1], points, name)).cost,
        sinkhorn(items[0], items[1], cost, expected).cost,
        cost.matrix()[0, 1],
        fastot.compat.dist(points, metric=name)[0, 1],
        pairwise(clouds, metric=EMD(name))[0, 1],
        fastot.NeighborIndex(clouds, metric=EMD(name)).query(k=1).distances[0, 0],
    ]
    assert found == approx([expected] * len(found), rel=1e-14, abs=0)
    assert emd(items[0], items[2], cost).cost == approx(far ** (2 if name[0] == "s" else 1), abs=0)
    sliced = fastot.Sliced(name)
    assert pairwise(clouds, metric=sliced)[0, 1] == approx(sliced(*clouds[:2]), rel=1e-14, abs=0)


@pytest.mark.parametrize(("name", "far"), [("euclidean", 1e290), ("sqeuclidean", 1e150)])
def test_a_far_point_changes_no_large_solve(name, far):
    x, y = np.random.default_rng(0).normal(size=(2, 2100, 2)) * 1e-6
    a, wide = np.r_[np.full(2100, 1 / 2100), 0], Points(np.r_[x, [[far, 0]]], y, name)
    reg = 1e-6 if name == "euclidean" else 1e-12
    for solve in (emd, lambda *problem: sinkhorn(*problem, reg, tol=1e-9)):
        expected = solve(None, None, Points(x, y, name)).cost
        assert solve(a, None, wide).cost == approx(expected, rel=1e-7, abs=0)


def test_only_a_range_beyond_float64_is_refused():
    with pytest.raises(ValueError, match="drop the farthest points"):
        Points([[0, 0], [0, 1e-10], [1e300, 0]])
    line = np.r_[np.arange(9.0), 1e170][:, None]
    for form in (np.array, sparse.csr_array):
        with pytest.raises(ValueError, match="drop the farthest points"):
            fastot.affinities(form(line), 2)
    assert Points([[1, 1e-300], [1e-250, 1]])._geometry.unit == 1  # which the index needs to prune
    assert emd(None, None, Points([0, 5e-324, 1], [1, 1, 1])).cost == approx(2 / 3)


def spoilt(array, position, value):
    array = np.array(array)
    array[position] = value
    return array


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(
    ("a", "b", "cost", "error", "message"),
    [
        (A, B, spoilt(L, (1, 2), np.nan), ValueError, r"cost\[1, 2\] is nan"),
        (A, B, spoilt(L, (2, 0), -np.inf), ValueError, r"cost\[2, 0\] is -inf"),
        (spoilt(A, 1, -1e-300), B, L, ValueError, r"a\[1\] is -1e-300"),
        (A, spoilt(B, 2, np.nan), L, ValueError, r"b\[2\] is nan"),
        (A, spoilt(B, 0, np.inf), L, ValueError, r"b\[0\] is inf"),
        (0 * A, B, L, ValueError, "a is all zeros"),
        (A * 1e-7, B * 5e-7, L, ValueError, "normalize"),
        (A, 2 * B, L, ValueError, "normalize"),
        ([1e308] * 3, [1e308] * 3, L, ValueError, "normalize"),
        (A * 1e300, B * 1e300, L + 1e100, ValueError, "overflow"),
        (A[:2], B, L, ValueError, r"a has shape \(2,\)"),
        ([], [], L, ValueError, "a has shape"),
        (np.ones((3, 2)), None, Grid((2, 3)), ValueError, r"\(6,\) or \(2, 3\)"),
        (A, B[:2], Grid(-1), ValueError, "b has shape"),
        (None, None, Grid(-1), ValueError, "no length"),
        (A, B, L[0], ValueError, "2-D array"),
        (A, B, "euclidean", TypeError, "Grid"),
        (A, B, np.ma.masked_equal(L, 0), TypeError, "cost is a masked array"),
        (np.ma.masked_equal(A, 0.5), B, L, TypeError, "a is a masked array"),
        (A, B, sparse.csr_array(L), TypeError, "cost is a sparse array"),
        (A + 0j, B, L, TypeError, "complex"),
        (["1", "2", "3"], B, L, TypeError, "real numbers"),
        ([0.5, None, 0.5], B, L, TypeError, r"a\[1\] is None"),
        (A, B, [[1, 2, 3], [1]], ValueError, "rectangular"),
    ],
)
def test_bad_problems_are_named(solve, a, b, cost, error, message):
    with pytest.raises(error, match=message):
        solve(a, b, cost)


def test_the_advice_for_absent_costs_never_makes_them_free():
    edges = sparse.csr_array(np.where(L == 1, L, 0))
    for cost in (edges, np.ma.masked_equal(L, 2)):
        for call in (
            lambda cost: emd(A, B, cost),
            lambda cost: sinkhorn(A, B, cost, 1.0),
            lambda cost: fastot.solve_batch(A, B, cost),
            lambda cost: fastot.barycenter([A, B], cost, 1.0),
            lambda cost: fastot.compat.emd2(A, B, np.ma.masked_equal(L, 2)),  # It takes `edges`.
            EMD,
        ):
            with pytest.raises(TypeError, match=r"Moves.*Graph.*np.inf") as caught:
                call(cost)
            assert "toarray" not in str(caught.value)
    assert emd(A, B, csgraph.shortest_path(edges)).cost == approx(0.8)
    for call in (fastot.perplexity_search, lambda D: KernelSVC("precomputed").fit(D, [0, 1, 1])):
        with pytest.raises(TypeError, match="an absent one is not 0"):
            call(edges)


class Container:
    """Many items behind `len` and indexing. Reading more than a few fails the test."""

    def __init__(self, item, size=10**6):
        self.item, self.size, self.reads = item, size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, k):
        if k >= self.size:
            raise IndexError(k)
        self.reads += 1
        if self.reads > 100:
            pytest.fail("the container is being read item by item")
        return self if self.item is None else self.item


@pytest.mark.parametrize("item", [None, {"text": "a record"}, "a path", object()], ids=type)
@pytest.mark.parametrize(
    "call",
    [
        fastot.tsne,
        lambda X: fastot.tsne(X, metric="precomputed"),
        lambda X: pairwise(X, metric=EMD(L)),
        lambda X: pairwise([X], metric=EMD("euclidean")),
        lambda X: fastot.NeighborIndex([X], metric=EMD(L)),
        lambda X: fastot.barycenter(X, L, 1.0),
        lambda X: fastot.solve_batch(None, None, X),
        lambda X: emd(X, B, L),
        lambda X: emd(A, B, X),
        lambda X: TSNE().fit(X),
        Points,
    ],
)
def test_a_container_that_is_no_array_is_refused_unread(call, item):
    with pytest.raises(TypeError, match="this Container is not; pass the array"):
        call(Container(item))


def test_any_sequence_of_numbers_is_still_an_array():
    rows = [Container(1.0, 3), range(3), deque(A), typed_array("d", B), memoryview(A)]
    expected = pairwise([np.ones(3), np.arange(3), A, B, A], metric=EMD(L))
    assert_array_equal(pairwise(Container(A, 2), metric=EMD(L)), np.zeros((2, 2)))
    for row, values in zip(rows, expected, strict=True):
        assert EMD(L)(row, B) == values[3]


@pytest.mark.parametrize("name", ["reg", "tol", "unbalanced", "max_iter", "sweeps"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", True])
def test_bad_options_are_named(name, value):
    for call in (lambda **kw: sinkhorn(A, B, L, **kw), lambda **kw: Sinkhorn(L, **kw)):
        with pytest.raises((TypeError, ValueError), match=name):
            call(**{"reg": 1.0, name: value})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Grid((3, 0)), "shape"),
        (lambda: Grid((3, -1)), "shape"),
        (lambda: Grid(2.5), "shape"),
        (lambda: Grid((2**16, 2**16)), "more than"),
        (lambda: Grid(3, "cosine"), "metric"),
        (lambda: Grid((3, 3), spacing=(1, 2, 3)), "spacing"),
        (lambda: Grid(3, spacing=0), "spacing"),
        (lambda: Points([[0, 1], [np.nan, 1]]), r"x\[1, 0\]"),
        (lambda: Points([[0, 1]], [[1, 2, 3]]), "coordinates"),
        (lambda: Points([[1, 1], [0, 0]], metric="cosine"), "row 1 of x"),
        (lambda: Points([1, 2], "cityblock"), "did you mean"),
        (lambda: EMD("taxicab"), "cityblock.*of your own"),
        (lambda: emd(A, B, L, normalize="no"), "normalize"),
        (lambda: pairwise([A, 0 * A], metric=EMD(L)), r"X\[1\] is all zeros"),
        (lambda: pairwise([A], [A, B, -A], metric=EMD(L)), r"Y\[2\]\[0\] is -0.5"),
        (lambda: pairwise(A, metric=EMD(L)), "one item in each row"),
        (lambda: pairwise([[1, 2]], metric=EMD(L)), r"each item of X has shape \(2,\)"),
        (lambda: pairwise(sparse.csr_array([A, -B]), metric=EMD(L)), r"X\[1, 0\] is -0.1"),
        (lambda: pairwise([np.ones((2, 2)), np.ones((2, 3))], metric=EMD("euclidean")), r"X\[1\]"),
        (lambda: pairwise([(np.ones((2, 2)), [1])], metric=EMD("euclidean")), "2 points"),
        (lambda: fastot.gram([A], metric=EMD(L), gamma=-1), "gamma"),
    ],
)
def test_bad_costs_and_collections_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("index", [-1, 3, 10**9])
def test_out_of_range_indices_reach_no_kernel(kind, index):
    rows = kind(np.array([A, B]))
    (rows.col if kind is sparse.coo_array else rows.indices)[2] = index
    with pytest.raises(ValueError, match="X is a damaged sparse matrix"):
        pairwise(rows, metric=EMD(L))


def test_duplicate_sparse_entries_add_up_without_wrapping_or_changing_the_input():
    rows = sparse.csr_array((np.uint8([200, 100, 200]), [2, 0, 2], [0, 3]), (1, 3))
    assert pairwise(rows, [[1, 0, 0]], metric=EMD(L))[0, 0] == approx(1.6)
    assert rows.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize("solve", SOLVERS)
def test_refilling_inputs_changes_no_result(solve):
    a, b, costs = random_problem(0, 12, 12, empty=0.3)
    points = costs.copy()
    expected = [solve(a.copy(), b.copy(), cost) for cost in (costs.copy(), Points(costs.copy()))]
    results, metric = [solve(a, b, cost) for cost in (costs, Points(points))], EMD(costs)
    value = metric(A.repeat(4), B.repeat(4))
    for array in (a, b, costs, points):
        array[:] = 1
    for result, kept in zip(results, expected, strict=True):
        assert_array_equal(result.plan, kept.plan)
        assert_array_equal(result.potentials, kept.potentials)
    assert metric(A.repeat(4), B.repeat(4)) == value


def test_a_result_notices_when_its_borrowed_cost_changes():
    a, b, costs = random_problem(1, 600, 600)
    result = sinkhorn(a, b, costs, 0.1)
    copy = pickle.loads(pickle.dumps(result))
    costs[17, [3, 5]] = costs[17, [5, 3]]
    with pytest.raises(RuntimeError, match="cost array has changed"):
        result.plan  # noqa: B018
    assert copy.plan.sum() == approx(1)


EDITS = {
    "rows swapped": lambda C, k: C[np.r_[k, 1:k, 0, k + 1 : len(C)]],
    "columns swapped": lambda C, k: C[:, np.r_[k, 1:k, 0, k + 1 : len(C)]],
    "rows rolled": lambda C, k: np.roll(C, k, axis=0),
    "entries rolled": lambda C, k: np.roll(C, k),
    "mirrored": lambda C, k: np.r_[C[k::-1], C[k + 1 :]],
    "signs flipped": lambda C, k: np.r_[-C[:k], C[k:]],
    "doubled and halved": lambda C, k: np.r_[2 * C[:k], C[k : 2 * k] / 2, C[2 * k :]],
    "last bit": lambda C, k: np.where(np.eye(len(C), k=k), np.nextafter(C, np.inf), C),
}


@pytest.mark.parametrize("n", [600, 1024])
@pytest.mark.parametrize("kind", ["discrete", "line", "diagonal"])
def test_structured_edits_change_the_digest(kind, n):
    costs = {"discrete": 1 - np.eye(n), "line": Grid(n).matrix(), "diagonal": np.eye(n)}[kind]
    digest = matrix_geometry(costs, own=False).digest
    for name, edit in EDITS.items():
        for k in (1, 2, 3, 4, 8, 64, 256):
            assert matrix_geometry(edit(costs, k), own=False).digest != digest, (name, k)


def test_a_swap_of_rows_is_noticed_by_a_result_and_by_a_batch():
    costs = np.repeat(1 - np.eye(600)[None], 6, axis=0)
    results = sinkhorn(None, None, costs[1], 0.05), fastot.solve_batch(None, None, costs, 0.05)
    costs[1, [0, 2]] = costs[1, [2, 0]]
    for result in results:
        with pytest.raises(RuntimeError, match="cost array has changed"):
            result.plan  # noqa: B018


def test_a_digest_depends_on_no_lane_count():
    costs = np.random.default_rng(0).random((2903, 2903))
    assert len({matrix_geometry(costs, own=False, n_jobs=k).digest for k in (1, 2, -1)}) == 1


def test_what_cannot_fit_is_refused_at_once():
    a, b = np.zeros((2, 1000, 1000))
    a[0, 0] = b[3, 4] = 1
    for solve in SOLVERS:
        result = solve(a, b, Grid((1000, 1000)))
        assert result.cost == approx(5) and result.sparse_plan.nnz == 1
        with pytest.raises(MemoryError, match=r"8,000.0 GB.*sparse_plan"):
            result.plan  # noqa: B018
    with pytest.raises(MemoryError, match="pass the Grid itself"):
        Grid((1000, 1000)).matrix()
    with pytest.raises(MemoryError, match=r"8,000.0 GB.*NeighborIndex"):
        pairwise(np.ones((10**6, 3)), metric=EMD(L))


def test_too_many_projections_components_or_new_items_are_refused_at_once():
    for axes in (2, 3):
        with pytest.raises(MemoryError, match=r"n_projections.*use fewer"):
            fastot.Sliced("euclidean", n_projections=10**13)(np.eye(axes), np.eye(axes))
    X = np.random.default_rng(0).random((20, 3))
    for make in (fastot.tsne, lambda X, **options: TSNE(**options).fit(X)):
        with pytest.raises(MemoryError, match="lower n_components"):
            make(X, perplexity=5, n_components=10**12)
        for metric in ("euclidean", EMD(L)):
            fitted = make(X, perplexity=5, metric=metric, early_iter=0, n_iter=1)
            with pytest.raises(MemoryError, match="a part at a time"):
                fitted.transform(np.broadcast_to(A, (10**12, 3)))
    line = np.random.default_rng(0).random((30_000, 1))
    large = fastot.tsne(line, perplexity=2, init=line, n_components=1, early_iter=0, n_iter=0)
    with pytest.raises(MemoryError, match="lower perplexity"):
        large.transform(np.zeros((10**7, 1)), perplexity=10_000)


@pytest.mark.parametrize(
    "call",
    [
        lambda grid: emd(A, B, grid),
        lambda grid: sinkhorn(None, B, grid, 1.0),
        lambda grid: fastot.sinkhorn_constrained(A, None, grid, 0.1),
        lambda grid: fastot.barycenter([A, B], grid, 1.0),
        lambda grid: pairwise([A, B], metric=EMD(grid)),
        lambda grid: Sinkhorn(grid, 1.0)(None, B),
        lambda grid: fastot.Sliced(grid)(A, B),
        lambda grid: fastot.NeighborIndex([A, B], metric=EMD(grid)),
    ],
)
def test_shapes_are_checked_before_a_grid_is_built(call):
    grid = Grid((2000, 2000))
    with pytest.raises(ValueError, match=r"must have shape \(4000000,\) or \(2000, 2000\)"):
        call(grid)
    with pytest.raises(MemoryError, match="pass the Grid itself"):
        grid.matrix()
    assert "_geometry" not in vars(grid)


COUNTS = pd.Series(list("aaaaabbbcc")).value_counts()
CLOUD = pd.DataFrame([[0.0, 1], [2, 5], [3, 4]], index=list("abc"), columns=["lon", "lat"])
TABLE = pd.DataFrame(L, index=list("abc"), columns=list("abc"))
ROWS = pd.DataFrame([[0, 1, 3], [1, 0, 2], [3, 2, 0]])
SMALL_MAP = {"perplexity": 1.5, "early_iter": 0, "n_iter": 1}
BINS, COLUMNS = (lambda x: x.iloc[::-1]), (lambda x: x.iloc[:, ::-1])
LABELLED = [
    (COUNTS, BINS, lambda b: emd(COUNTS, b, Grid(3))),
    (COUNTS, BINS, lambda b: emd(COUNTS, b, Points([0, 1, 2]))),
    (COUNTS, BINS, lambda b: sinkhorn(COUNTS, b, L, 1.0)),
    (COUNTS, BINS, lambda b: emd(None, b, TABLE, normalize=True)),
    (COUNTS, BINS, lambda b: emd(None, b, Points(CLOUD), normalize=True)),
    (COUNTS, BINS, lambda b: EMD(Grid(-1))(COUNTS, b)),
    (COUNTS, BINS, lambda b: EMD(TABLE)(A, b)),
    (COUNTS, BINS, lambda b: EMD(TABLE).transport(A, b)),
    (COUNTS, BINS, lambda b: EMD("euclidean")(CLOUD, (CLOUD, b))),
    (COUNTS, BINS, lambda b: pairwise([COUNTS, b], metric=EMD(L))),
    (COUNTS, BINS, lambda b: fastot.paired([COUNTS], [b], metric=fastot.Sliced(Grid(3)))),
    (COUNTS, BINS, lambda b: fastot.NeighborIndex([COUNTS], metric=EMD(L)).query([b], k=1)),
    (COUNTS, BINS, lambda b: fastot.barycenter([COUNTS, b], L, 1.0)),
    (COUNTS, BINS, lambda b: fastot.barycenter(TABLE, L, 1.0, weights=b)),
    (COUNTS, BINS, lambda b: fastot.solve_batch(COUNTS, b, [L])),
    (COUNTS, BINS, lambda b: fastot.compat.emd2(COUNTS, b, L)),
    (COUNTS, BINS, lambda b: fastot.compat.emd2([5, 3, 2], b, TABLE)),
    (COUNTS, BINS, lambda b: fastot.affinities([COUNTS, b + 1, COUNTS + 3], 1.5)),
    (CLOUD, BINS, lambda image: emd(CLOUD, image, Grid((3, 2)))),
    (CLOUD, COLUMNS, lambda y: Points(CLOUD, y)),
    (CLOUD, COLUMNS, lambda y: EMD("euclidean")(CLOUD, y)),
    (CLOUD, COLUMNS, lambda y: Sinkhorn("euclidean", 1.0).transport(CLOUD, (y, A))),
    (CLOUD, COLUMNS, lambda y: pairwise([CLOUD, y], metric=fastot.Sliced("euclidean"))),
    (CLOUD, COLUMNS, lambda y: fastot.compat.dist(CLOUD, y)),
    (TABLE, COLUMNS, lambda X: pairwise(X, metric=EMD(TABLE))),
    (TABLE, COLUMNS, lambda D: fastot.affinities(D, 2, metric="precomputed")),
    (TABLE, COLUMNS, lambda P: fastot.affinities(P, metric="affinity")),
    (TABLE, COLUMNS, lambda D: fastot.perplexity_search(D, 2, exclude_diagonal=True)),
    (TABLE, COLUMNS, lambda P: fastot.tsne(TABLE, metric="affinity", n_iter=1).transform(P)),
    (TABLE, COLUMNS, lambda D: KernelSVC("precomputed").fit(D, [0, 1, 1])),
    (TABLE, COLUMNS, lambda X: NeighborsClassifier(EMD(TABLE)).fit(X, [0, 1, 1])),
    (ROWS, COLUMNS, lambda X: KernelSVC(EMD(L)).fit(ROWS, [0, 1, 1]).predict(X)),
    (ROWS, COLUMNS, lambda D: fastot.tsne(ROWS, metric="precomputed", **SMALL_MAP).transform(D)),
]


@pytest.mark.parametrize(("value", "reorder", "call"), LABELLED)
def test_the_same_labels_in_another_order_are_refused(value, reorder, call):
    call(value)
    with pytest.raises(ValueError, match="same labels in another order"):
        call(reorder(value))


def test_labels_of_axes_that_mean_different_things_may_differ():
    turned, shuffled = BINS(COUNTS), BINS(CLOUD)
    assert emd(COUNTS, turned, COLUMNS(TABLE)).cost == 0
    assert emd(COUNTS, turned, L[:, ::-1]).cost == 0
    assert emd(COUNTS, turned, Points(CLOUD, shuffled)).cost == 0
    assert EMD("euclidean")(CLOUD, shuffled.set_axis(["x", "y"], axis=1)) == 0
    series = pd.Series([1, 2, 1, 2])
    assert EMD(Grid(3))(series[:3], series[1:]) == EMD(Grid(3))([1, 2, 1], [2, 1, 2])
    assert b"pandas" not in pickle.dumps(
        (emd(COUNTS, COUNTS, TABLE), fastot.NeighborIndex([CLOUD], metric=EMD("euclidean")))
    )
