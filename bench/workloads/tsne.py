"""t-SNE.

Every library runs on all cores, its neighbour search included, and at its defaults unless stated.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

import fastot
from bench import data, record
from bench.measure import Footprint, footprint
from bench.spec import Figure, Peer, Race, Steps, workload
from fastot._tsne.vectors import Vectors

_NEIGHBOURS = 90
_MODES = {"Barnes-Hut": "bh", "FFT": "fft"}  # of openTSNE


@functools.cache
def _components(n: int) -> np.ndarray:
    """The first n digits on their 50 principal axes."""
    return data.digit_components(n, 50)


def _graph(X: np.ndarray, k: int) -> sparse.csr_array:
    return Vectors(X, False, "exact", 0).neighbors(None, k, None, False)


def _recall(true: np.ndarray, coords: np.ndarray) -> float:
    kept = KDTree(coords).query(coords, true.shape[1] + 1)[1]  # with the point itself
    return float((true[:, :, None] == kept[:, None, :]).any(axis=2).mean())


def _scikit_learn(library: Any, X: np.ndarray, n_components: int = 2, **options: Any) -> np.ndarray:
    model = library.TSNE(n_components, n_jobs=record.cores(), random_state=0, **options)
    return model.fit_transform(X)


def _open_tsne(X: np.ndarray, mode: str) -> Peer:
    def fit(library: Any) -> np.ndarray:
        model = library.TSNE(
            negative_gradient_method=_MODES[mode], n_jobs=record.cores(), random_state=0
        )
        return np.asarray(model.fit(X))

    return Peer(f"openTSNE ({mode})", "openTSNE", fit, 5)


def _race_and_judge(X: np.ndarray, n_components: int, peers: list[Peer]) -> Steps:
    """Time the maps, then hold fastot's quality against the best of the first peer's library."""
    outcome = yield Race(
        lambda: fastot.tsne(X, n_components=n_components).coords,
        peers,
        error=None,
        warm_up=lambda: fastot.tsne(X[:600], n_components=n_components),
    )
    true, P = _graph(X, 10).indices.reshape(-1, 10), fastot.affinities(X)
    recall = {name: _recall(true, coords) for name, coords in outcome.answers.items()}
    kl = {name: fastot.kl_divergence(P, coords) for name, coords in outcome.answers.items()}
    judges = [peer.name for peer in peers if peer.module == peers[0].module and peer.name in kl]
    least = max((recall[name] - 0.005 for name in judges), default=None)
    most = min((1.01 * kl[name] for name in judges), default=None)
    for name, value in recall.items():
        yield Figure(f"recall, {name}", value, at_least=least if name == "fastot" else None)
    for name, value in kl.items():
        yield Figure(f"KL, {name}", value, at_most=most if name == "fastot" else None)


def _plane(n: int, *modes: str) -> Steps:
    X = _components(n)
    peers = [
        *(_open_tsne(X, mode) for mode in modes),
        Peer("tsne-h2pack", "tsne_h2pack", lambda lib: _scikit_learn(lib, X, knn_method="exact")),
        Peer("scikit-learn-intelex", "sklearnex.manifold", lambda lib: _scikit_learn(lib, X), 2),
    ]
    yield from _race_and_judge(X, 2, peers)


@workload("perplexity", sizes=[20_000], tracked=[2000, 20_000], digits=True)
def perplexity(n: int) -> Steps:
    """The bandwidths at perplexity 30 for 20,000 digits (50 principal components), each with the
    squared distances to its 90 nearest. The probabilities differ by an absolute amount."""
    squared = _graph(_components(n), _NEIGHBOURS).data.reshape(n, -1) ** 2
    squared /= squared.mean()  # scikit-learn starts its search at a scale of 1
    singles = squared.astype(np.float32)

    def search(library: Any) -> np.ndarray:
        return library._binary_search_perplexity(singles, 30.0, 0)

    yield Race(
        lambda: fastot.perplexity_search(squared, 30, squared=True, n_jobs=1).probabilities,
        [Peer("scikit-learn", "sklearn.manifold._utils", search, 8)],
        error=lambda ours, theirs: float(np.abs(ours - theirs).max()),
        tolerance=1e-4,
    )


@workload("affinities-outlier", sizes=[20_000], tracked=[2000])
def affinities_outlier(n: int) -> Steps:
    """`affinities` of 20,000 normal points in five dimensions and one more row of 1e9, against the
    same call without that row. The other points' affinities must agree to 1e-5 in L1."""
    X = np.random.default_rng(0).normal(size=(n, 5))
    with_outlier = np.vstack([X, np.full(5, 1e9)])

    def difference(ours: Any, theirs: Any) -> float:
        kept = ours[:n, :n]
        return abs(kept / kept.sum() - theirs).sum()

    yield Race(
        lambda: fastot.affinities(with_outlier, n_jobs=1),
        [Peer("without the row", "fastot", lambda _: fastot.affinities(X, n_jobs=1), 0.7)],
        error=difference,
        tolerance=1e-5,
    )


@workload("tsne-exact", threads=None, sizes=[], tracked=[200, 800], digits=True)
def tsne_exact(n: int) -> Steps:
    """Exact t-SNE of n digits."""
    X = _components(n)
    yield Race(lambda: fastot.tsne(X, method="exact"))


@workload("tsne-10k", threads=None, sizes=[10_000], tracked=[1000, 4000], digits=True)
def tsne_10k(n: int) -> Steps:
    """10,000 MNIST digits on 50 principal components. Recall is the share of each point's 10
    nearest neighbours that the map keeps, and KL is recomputed exactly from one shared P. The
    targets allow 0.005 less recall and 1% more KL than openTSNE's best. Each library runs its
    default number of iterations: fastot 550, openTSNE 750, and scikit-learn, scikit-learn-intelex
    and tsne-h2pack at most 1,000. tsne-h2pack searches for exact neighbours, as fastot does."""
    yield from _plane(n, "Barnes-Hut", "FFT")


@workload("tsne-70k", threads=None, sizes=[70_000], digits=True)
def tsne_70k(n: int) -> Steps:
    """The same for all 70,000 digits, with the same numbers of iterations."""
    yield from _plane(n, "FFT")


@workload("tsne-3d", threads=None, sizes=[10_000], digits=True)
def tsne_3d(n: int) -> Steps:
    """tsne-10k in three dimensions, with the targets for quality set by scikit-learn. Its kernel
    has a lighter tail there, which helps its recall and harms the KL, recomputed with fastot's.
    `dof=1.5` gives fastot that kernel."""
    X = _components(n)
    peer = Peer("scikit-learn", "sklearn.manifold", lambda lib: _scikit_learn(lib, X, 3), 10)
    yield from _race_and_judge(X, 3, [peer])
    coords = fastot.tsne(X, n_components=3, dof=1.5).coords
    yield Figure(
        "recall, fastot at `dof=1.5`", _recall(_graph(X, 10).indices.reshape(-1, 10), coords)
    )


def _whole_run(X: np.ndarray) -> Callable[[], float]:
    fastot.tsne(X[:600])
    return lambda: fastot.tsne(X).kl


@workload("tsne-memory", threads=None, sizes=[70_000], digits=True)
def tsne_memory(n: int) -> Steps:
    """The peak memory of a fresh process that runs tsne-70k, interpreter and libraries included."""
    yield Figure("70,000 digits", footprint(_whole_run, _components(n)).peak, "B", at_most=1e9)


def _from_graph(n: int) -> Callable[[], float]:
    """A run on a given graph, which returns the seconds of an iteration."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5)) + 4 * rng.normal(size=(10, 5))[rng.integers(10, size=n)]
    graph = _graph(X, _NEIGHBOURS)
    fastot.tsne(_graph(X[:600], _NEIGHBOURS), metric="precomputed")
    start = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, :2]
    call = functools.partial(
        fastot.tsne, graph, metric="precomputed", init=start / start.std() / 1e4
    )

    def run() -> float:
        begin = time.perf_counter()
        call(early_iter=0, n_iter=0)
        middle = time.perf_counter()
        iterations = call().n_iter
        return (time.perf_counter() - middle - (middle - begin)) / iterations

    return run


@workload("tsne-scaling", threads=None, sizes=[70_000])
def tsne_scaling(n: int) -> Steps:
    """70,000 and 700,000 points from ten normal clusters in five dimensions, with their graph of
    90 neighbours and their PCA start given. An iteration's time is the mean over a default run,
    less a run of no iterations; memory is what the call adds to a fresh process."""
    runs: list[Footprint] = []
    for size in (n, 10 * n):
        runs.append(footprint(_from_graph, size))
        yield Figure(f"an iteration, {size:,} points", runs[-1].answer, "s")
        yield Figure(f"memory, {size:,} points", runs[-1].added, "B")
    yield Figure("growth of an iteration", runs[1].answer / runs[0].answer, "×", at_most=14)
    yield Figure("growth of memory", runs[1].added / runs[0].added, "×", at_most=11)
