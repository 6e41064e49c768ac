"""Fill the compile cache ahead of time."""

import contextlib
import functools
from collections.abc import Callable
from typing import cast

import numpy as np

import fastot
from fastot._entropic.solution import GibbsPlan
from fastot._gradients.refine import refined
from fastot._kernels.base.methods import STREAMED
from fastot._kernels.base.types import frozen
from fastot._kernels.model.solvers import Entropic
from fastot._model.networks import GraphGeometry
from fastot._model.problem import pose
from fastot._runtime import cache, notice, threads
from fastot._runtime import progress as bars
from fastot._runtime.pipelines import without_collections
from fastot._solvers.sinkhorn import solve_entropic

_ITEMS = np.eye(8)[:2] + 1
_COSTS = np.abs(np.arange(8.0)[:, None] - np.arange(8))


def _exact() -> None:
    (a, b), line, image = _ITEMS, fastot.Grid(8), fastot.Grid((48, 48))
    _ = fastot.emd(a, b, _COSTS).plan
    fastot.emd(a - 1, b, line, normalize=True).map(a)
    fastot.emd(np.eye(48) + 1, None, image, normalize=True).map(np.eye(48))  # a large problem
    fastot.solve_batch(a, b, [_COSTS])
    fastot.emd(a, b, _COSTS)._solution.detached()


def _rare_branches() -> None:
    rng = np.random.default_rng(0)
    fastot.emd(None, None, rng.random((1000, 1000)))  # an assignment, on lists
    fastot.emd(None, None, rng.random((301, 302)))  # whose start depends on the data
    fastot.emd(None, None, rng.random((2, 1200)))  # stars, which start from a coarser problem
    embeddings = fastot.Points(rng.random((3, 32)))
    fastot.emd(None, None, embeddings)
    embeddings.matrix()


def _exact_collections() -> None:
    for cost in (_COSTS, fastot.Grid(8), fastot.Grid((2, 4))):
        fastot.NeighborIndex(_ITEMS, metric=fastot.EMD(cost)).query(k=1)
        fastot.pairwise(_ITEMS, metric=fastot.EMD(cost))
    fastot.pairwise(_ITEMS, metric=fastot.Sliced(fastot.Grid(8)))
    fastot.linearize([_COSTS], _COSTS)


def _distances() -> None:
    torus, circle = fastot.Distance(power=3, period=48), fastot.Distance(period=8)
    fastot.emd(np.eye(48) + 1, None, fastot.Grid((48, 48), torus), normalize=True)
    fastot.Grid(8, torus).matrix()
    fastot.Points(_ITEMS, None, lambda x, y: x[0] - y[0]).matrix()
    _ = fastot.emd(None, _ITEMS[0] / 9, fastot.Grid(8, circle)).potentials


def _entropic(sweeps: int | None) -> None:
    a, b = _ITEMS
    fastot.sinkhorn(a, b, _COSTS, 1.0, sweeps=sweeps).map(a)


def _streamed() -> None:
    """With no room for tiles. A little mass must pay a huge cost, which takes Newton's method."""
    problem = pose([0.501, 0.499], None, 1e6 - 1e6 * np.eye(2), normalize=False)
    solve_entropic(problem, Entropic(1.0, np.inf, np.inf, 1e-6, 1000, method=STREAMED), None, 1)


def _shortlisted() -> None:
    x, y = np.random.default_rng(0).random((2, 4096, 7))
    fastot.emd(None, None, fastot.Points(x, y))


def _large_exact() -> None:
    x = np.arange(2100.0)
    fastot.emd(None, None, fastot.Points(np.c_[x % 3, x % 2], [[0, 0], [1, 1]]))  # repeated points
    fastot.emd(None, None, fastot.Points(x, x + 0.5), mass=0.5)
    fastot.emd(x + 1, None, fastot.Points(x, x + 0.5), mass=0.5)
    fastot.emd(None, None, fastot.Points(np.c_[x, np.sin(x)], np.c_[x / 2, np.cos(x)]), mass=0.5)
    fastot.emd(None, None, fastot.Points(x, x + 0.5), unmatched=1.0)


def _sparse() -> None:
    from scipy.sparse import csr_array

    n = 300
    path = csr_array(
        (
            np.ones(2 * n),
            np.sort((np.arange(n)[:, None] + [0, 1]) % n).ravel(),
            2 * np.arange(n + 1),
        )
    )
    moves, graph, ramp = fastot.Moves(path), fastot.Graph(path), np.arange(n) / (n * (n - 1) / 2)
    fastot.emd(None, None, moves)
    _ = fastot.emd(ramp, None, moves, mass=0.1).potentials
    with contextlib.suppress(fastot.InfeasibleError):
        fastot.emd(ramp, None, moves)
    _ = fastot.emd(ramp, None, graph).plan
    few = fastot.emd(np.eye(n)[0], ramp, graph)
    _ = few.flow, few.potentials
    geometry, a, b, _ = few._solution.problem
    cast(GraphGeometry, geometry).takes_fewer_searches(a.bins, b.bins, 0)  # as a larger one does
    fastot.sinkhorn(None, None, moves, 1.0)
    fastot.pairwise(np.eye(n)[:9], metric=fastot.EMD(graph))


def _gradients() -> None:
    apart = fastot.sinkhorn(None, None, _COSTS, 0.01)._solution
    refined(cast(GibbsPlan, apart))


def _entropic_collections() -> None:
    full = np.eye(36)[:2] + 1
    for items, sweeps in (full, None), (full, 1), (full - 1, None):
        fastot.pairwise(items, metric=fastot.Sinkhorn(fastot.Grid((6, 6)), 1.0, sweeps=sweeps))


def _entropic_grids() -> None:
    fastot.barycenter(_ITEMS, fastot.Grid(8), 0.5)
    image = fastot.Grid((48, 48), "sqeuclidean")
    _ = fastot.sinkhorn(None, None, image, 1.0, tol=0.1).sparse_plan


def _gromov() -> None:
    fastot.gromov(None, None, _COSTS, _COSTS[:5, :5])
    fastot.gromov(None, None, _COSTS, _COSTS[:5, :5], reg=10.0)
    fastot.pairwise([_COSTS, _COSTS[:5, :5]], metric=fastot.Gromov())


def _maps() -> None:
    from scipy import sparse

    points = np.arange(8.0).reshape(4, 2) ** 2
    fastot.affinities(sparse.diags_array(np.arange(1.0, 5) ** 2, shape=(4, 999)), 2)
    fastot.affinities(points, 2, metric="cityblock")
    fastot.affinities(points, 2, neighbors="approximate")
    fastot.tsne(points, perplexity=2, method="fast", init="spectral").transform(points)


def _embedded() -> None:
    """Strided arrays have the types that the adapters pass. Those themselves are never cached."""
    from fastot._kernels import embedded

    even, costs = frozen(np.ones(16))[::2], frozen(_COSTS.copy())[:, ::-1]
    embedded.exact_cost(even, even, costs)
    embedded.exact_plan(even, even, costs, np.empty((8, 8))[:, ::-1])
    embedded.exact_small(np.ones(8), np.ones(8), _COSTS.copy(), np.empty((8, 8)))
    embedded.entropic_cost(even, even, costs, 1.0, 1e-6, 100)
    embedded.entropic_plan(even, even, costs, 1.0, np.empty((8, 8))[:, ::-1])
    embedded.row_bandwidth(even, 2.0, np.empty(8)[::-1])


# Between them, these small calls reach every kernel. Those that need another's kernels come last.
STEPS: list[Callable[[], object]] = [
    functools.partial(_entropic, None),
    _exact,
    _maps,
    _entropic_grids,
    _entropic_collections,
    functools.partial(_entropic, 1),
    _exact_collections,
    _rare_branches,
    _distances,
    _gromov,
    _gradients,
    _streamed,
    _shortlisted,
    _sparse,
    _large_exact,
    _embedded,
    threads.driver_address,
]


def _run_in_worker(step: int) -> None:
    notice.is_due = False
    with without_collections():
        STEPS[step]()


def precompile(*, n_jobs: int | None = None, progress: bool | None = None) -> None:
    """Compile every kernel into the on-disk cache, so that later processes start at once.

    ``python -m fastot precompile`` does the same. Run it when building a container image or
    preparing cluster workers, on the type of CPU that will do the work. ``FASTOT_CACHE_DIR``
    chooses the folder. A platform wheel comes with its kernels, and leaves nothing to do.

    Parameters
    ----------
    n_jobs : int, optional
        The processes that compile; by default one for each core. Each needs up to 1 GB.
    progress : bool, optional
        Whether to show a progress bar; by default on a terminal or in a notebook.

    Examples
    --------
    >>> import fastot
    >>> fastot.precompile()
    """
    workers = min(threads.count(n_jobs), len(STEPS))
    # Workers hand their kernels over through the cache.
    is_shared = not cache.has_shipped_kernels() and cache.store_target() and workers > 1
    with bars.bar(len(STEPS), "step", progress) as advance, without_collections():
        if is_shared:
            import joblib

            with joblib.parallel_config("loky", idle_worker_timeout=1):
                pool = joblib.Parallel(workers, batch_size=1, return_as="generator_unordered")
                for _ in pool(map(joblib.delayed(_run_in_worker), range(len(STEPS)))):
                    advance(1)
        for step in STEPS:
            step()
            advance(0 if is_shared else 1)
