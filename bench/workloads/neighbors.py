"""Neighbours and word mover's distance."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import fastot
from bench import data
from bench.measure import footprint, footprint_here
from bench.peers import pot_exact
from bench.spec import Figure, Peer, Race, Steps, workload

_W1 = fastot.EMD(fastot.Grid((data.SIDE, data.SIDE)))
_TRAINING, _TEST = 60_000, 10_000
_WORDS, _DIMENSIONS, _TOPICS = 100_000, 300, 200


def _classify() -> Callable[[], fastot.Neighbors]:
    train, test = data.digits(_TRAINING)[0], data.digits(_TEST, test=True)[0]
    fastot.NeighborIndex(train[:50], metric=_W1).query(test[:2])
    return lambda: fastot.NeighborIndex(train, metric=_W1).query(test, k=1)


def _nearest_by_pixels(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    train = train.reshape(len(train), -1).astype(float)
    half_norms = np.einsum("ij,ij->i", train, train) / 2
    parts = np.array_split(test.reshape(len(test), -1), 20)
    return np.concatenate([(half_norms - part @ train.T).argmin(axis=1) for part in parts])


@workload("knn-mnist", threads=None, digits=True)
def knn_mnist() -> Steps:
    """All 10,000 test digits against all 60,000 training digits, under exact W1. The time includes
    building the index. POT's time for one query by brute force is 60,000 times its mean over 1,000
    random pairs. The solves at k = 10 are the mean of the first 500 queries."""
    (train, known), (test, truth) = data.digits(_TRAINING), data.digits(_TEST, test=True)
    rng, cost = np.random.default_rng(0), data.pixel_costs("euclidean")
    a, b = test[rng.integers(_TEST, size=1000)], train[rng.integers(_TRAINING, size=1000)]
    problems = [data.trimmed(*pair, cost) for pair in zip(a, b, strict=True)]
    pot = Peer("POT", "ot", lambda ot: [pot_exact(ot, *problem) for problem in problems])
    sample = yield Race(
        lambda: fastot.paired(a, b, metric=_W1, n_jobs=1), [pot], "one pair, one thread", len(a)
    )
    allowed = sample.seconds["POT"] / len(a) * _TRAINING if "POT" in sample.seconds else None

    run = footprint(_classify)
    near = run.answer
    yield Figure("all queries, k = 1 (target: POT's one query)", run.seconds, "s", at_most=allowed)
    yield Figure("peak memory of the process", run.peak, "B", at_most=2e9)
    yield Figure("solves a query, k = 1", near.n_solved / _TEST, at_most=30)
    ten = fastot.NeighborIndex(train, metric=_W1).query(test[:500], k=10)
    yield Figure("solves a query, k = 10", ten.n_solved / 500, at_most=100)
    for name, nearest in ("W1", near.indices[:, 0]), ("Euclidean", _nearest_by_pixels(train, test)):
        yield Figure(f"accuracy of {name} 1-NN", 100 * np.mean(known[nearest] == truth), "%")


@workload("knn-graph", threads=None, sizes=[10_000], digits=True)
def knn_graph(n: int) -> Steps:
    """The 90-neighbour graph of the first 10,000 training digits, under exact W1."""
    images = data.digits(n)[0]
    fastot.NeighborIndex(images[:50], metric=_W1).query(k=2)
    run = footprint_here(lambda: fastot.NeighborIndex(images, metric=_W1).query(k=90))
    near = run.answer
    yield Figure("time", run.seconds, "s")
    yield Figure("pairs solved", 100 * near.n_solved / (n * (n - 1) / 2), "%", at_most=5)


@workload("knn-digits", sizes=[], tracked=[2000], digits=True, counts="solves")
def knn_digits(n: int) -> Steps:
    """The 5 nearest of n digits, for 20 others."""
    index, test = fastot.NeighborIndex(data.digits(n)[0], metric=_W1), data.digits(20, test=True)[0]
    yield Race(lambda: index.query(test, n_jobs=1), count=lambda: index.query(test).n_solved)


def _corpus(count: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Embeddings, and the word counts of documents that each mix two topics with common words."""
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(_WORDS, _DIMENSIONS))
    by_topic = embeddings.reshape(-1, _TOPICS, _DIMENSIONS)  # word w is of topic w % _TOPICS
    by_topic += 0.5 * rng.normal(size=(_TOPICS, _DIMENSIONS))

    def zipf(ranks: int, length: int) -> np.ndarray:
        return (ranks ** rng.random((count, length))).astype(int) - 1

    topics = np.repeat(rng.integers(_TOPICS, size=(count, 2)), [25, 13], axis=1)
    words = np.c_[zipf(_WORDS // _TOPICS, 38) * _TOPICS + topics, zipf(_WORDS, 22)]
    places = np.repeat(np.arange(count), words.shape[1]), words.ravel()
    return embeddings, sparse.csr_array((np.ones(words.size), places), (count, _WORDS))


@workload("wmd")
def wmd() -> Steps:
    """Word mover's distance between made-up documents of about 50 distinct words, out of 100,000
    with 300 dimensions. Words cluster in 200 topics, and follow Zipf's gap_cost. POT gets each
    document's embeddings cut out beforehand, and calls `ot.dist` and `emd2` for each pair. The
    search has 10 queries among 10,000 documents, at k = 10."""
    embeddings, texts = _corpus(10_010)
    metric = fastot.EMD(fastot.Points(embeddings))
    X, Y, rows = texts[:30], texts[30:60], (texts[[i]] for i in range(60))
    bags = [(row.data / row.sum(), embeddings[row.indices]) for row in rows]

    def loop(ot: Any) -> list[float]:
        pairs = itertools.product(bags[:30], bags[30:])
        return [pot_exact(ot, a, b, ot.dist(x, y, "euclidean")) for (a, x), (b, y) in pairs]

    yield Race(
        lambda: fastot.pairwise(X, Y, metric=metric, n_jobs=1).ravel(),
        [Peer("POT", "ot", loop, 5)],
        label="`pairwise`, a pair",
        per=900,
        tolerance=1e-7,  # `ot.dist` puts a word up to 1e-6 from itself.
    )

    items, queries = texts[:10_000], texts[10_000:]
    index = fastot.NeighborIndex(items, metric=metric)

    def brute_force(_: Any) -> np.ndarray:
        return np.sort(fastot.pairwise(queries, items, metric=metric, n_jobs=1))[:, :10]

    yield Race(
        lambda: index.query(queries, k=10, n_jobs=1).distances,
        [Peer("sorting `pairwise`", "fastot", brute_force)],
        label="search, a query",
        per=10,
        tolerance=0,
    )
    yield Figure("solves a query", index.query(queries, k=10, n_jobs=1).n_solved / 10)
