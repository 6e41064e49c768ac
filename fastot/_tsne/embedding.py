"""`tsne`, which joins the stages, and its result."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats
from fastot._metrics.metrics import Metric
from fastot._model import inputs, labelling
from fastot._model.distances import GivenDistance
from fastot._runtime import memory, threads
from fastot._stored import State, Stored
from fastot._tsne import affinity, matrices, starts
from fastot._tsne.affinity import Neighborhoods, Perplexity
from fastot._tsne.descent import Callback, MapDescent, Schedule
from fastot._tsne.divergence import checked_dof
from fastot._tsne.fast import LARGEST_DOF, TreeForces
from fastot._tsne.forces import ExactForces
from fastot._tsne.matrices import Csr
from fastot._tsne.placement import Placement
from fastot._tsne.recovery import recovered

Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"

_MOST_POINTS_FOR_EXACT = 500
_BYTES_A_COORDINATE = 80  # the start, the descent's state, the forces and their copies


@dataclass(frozen=True, eq=False, repr=False)
class Embedding(Stored):
    """A t-SNE map. It pickles, and keeps its own copy of whatever its methods need.

    Attributes
    ----------
    coords : ndarray of shape (n, n_components)
    kl : float
        KL(P‖Q) of `coords`, without exaggeration.
    sigma : ndarray of shape (n,) or (n_perplexities, n), or None
        The bandwidths. None for ``metric="affinity"``.
    n_iter : int
        The iterations done, in both phases and in any `optimize`.
    """

    _stored_as, _version = "Embedding", 2

    coords: Floats
    kl: float
    sigma: Floats | None
    n_iter: int
    _neighborhoods: Neighborhoods | None
    _placement: Placement
    _columns: labelling.Labels = ()  # of the affinities, if the map was made from a table of them
    _P: "Csr | None" = None  # A map that was stored without it finds it again on first use.

    def _state(self) -> State:
        P = self._P
        return super()._state() | {"P": P if P is None else (P.data, P.indices, P.indptr)}

    def _restore(self, state: State) -> None:
        P = state["P"] and matrices.csr(*state["P"], len(state["coords"]))  # type: ignore[call-arg]
        super()._restore(state | {"P": P})

    def _affinities(self, n_jobs: int | None) -> Csr:
        if self._P is None:
            vars(self)["_P"] = recovered(self._neighborhoods, self.sigma, n_jobs)
        return self._P

    @property
    def affinities(self) -> Csr:
        """A copy of the map's P, as `fastot.affinities` gives it."""
        return self._affinities(None).copy()

    def optimize(
        self,
        n_iter: int,
        *,
        exaggeration: float = 1.0,
        learning_rate: float | None = None,
        dof: float | None = None,
        callback: Callback | None = None,
        callback_every: int = 25,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Embedding":
        """A new map that goes on from this one for `n_iter` iterations, with no early phase.

        The options are those of `tsne`, and `dof` is by default the map's own. A callback counts
        the iterations of this call.

        Examples
        --------
        >>> import fastot, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(60, 5))
        >>> fastot.tsne(X, perplexity=10, n_iter=50).optimize(100).n_iter
        300
        """
        schedule = Schedule.of(1.0, 0, exaggeration, n_iter, learning_rate)
        every, old = _read_callback(callback, callback_every), self._placement
        dof, n = old.dof if dof is None else checked_dof(dof), len(self.coords)
        start = inputs.floats(self.coords, "coords", own=True)
        inputs.require_finite(start, "coords")
        is_fast = old.with_tree or (old.dof > LARGEST_DOF and n > _MOST_POINTS_FOR_EXACT)
        descent, placement = _descent(self._affinities(n_jobs), start, dof, is_fast, schedule)
        coords, kl = descent.run(callback, every, n_jobs, progress)
        done = self.n_iter + descent.iteration
        return replace(self, coords=coords, kl=kl, n_iter=done, _placement=placement)

    def __repr__(self) -> str:
        return f"Embedding(shape={self.coords.shape}, kl={self.kl:.4f}, n_iter={self.n_iter})"

    def _require_room(self, X_new: object) -> None:
        memory.require(
            8 * matrices.count_rows(X_new) * self.coords.shape[1],
            "the places of X_new",
            "transform a part at a time, which gives the same places",
        )

    def transform(
        self,
        X_new: object,
        *,
        perplexity: float | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Floats:
        """Place new items into the map, which stays as it is.

        Each item minimises its own KL(p(·|i)‖q(·|i)) over its 3·perplexity nearest items of the
        map, so its place is the same alone as in any batch.

        Parameters
        ----------
        X_new : array-like, sparse matrix or list
            m items of the same kind as X. For a precomputed metric or affinities, an (m, n) matrix
            from the new items to the map's.
        perplexity : float, optional
            By default 5, or n for a smaller map. Not used with affinities.
        n_jobs, progress
            As in `tsne`.

        Returns
        -------
        ndarray of shape (m, n_components)

        Examples
        --------
        >>> import fastot, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(60, 5))
        >>> fastot.tsne(X[:50], perplexity=10).transform(X[50:]).shape
        (10, 2)
        """
        coords = inputs.floats(self.coords, "coords", own=True)
        inputs.require_finite(coords, "coords")
        self._require_room(X_new)
        if self._neighborhoods is None:
            P = affinity.ready_rows(X_new, len(coords))
            labelling.require_order(self._columns, "X", labelling.of(X_new, "X_new"), "X_new")
        else:
            P = self._neighborhoods.rows(X_new, perplexity, n_jobs, progress)
        return threads.run(lambda team: self._placement(team, coords, P), n_jobs)


def _read_callback(callback: object, every: int) -> int:
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable or None, not {callback!r}")
    return inputs.integer(every, "callback_every")


def _descent(
    P: Csr, start: Floats, dof: float, is_fast: bool, schedule: Schedule
) -> tuple[MapDescent, Placement]:
    with_tree = is_fast and start.shape[1] <= 3 and dof <= LARGEST_DOF
    forces = TreeForces(P, dof, start.shape[1]) if with_tree else ExactForces(P, dof)
    return MapDescent(P, start, dof, forces, schedule), Placement(
        dof, schedule.exaggeration, with_tree
    )


def tsne(
    X: object,
    *,
    n_components: int = 2,
    perplexity: Perplexity = 30.0,
    metric: GivenDistance | Metric = "euclidean",
    squared: bool | None = None,
    k: int | None = None,
    method: str = "auto",
    dof: float = 1.0,
    init: str | ArrayLike = "auto",
    random_state: Seed = 0,
    callback: Callback | None = None,
    callback_every: int = 25,
    early_exaggeration: float = 12.0,
    early_iter: int = 150,
    exaggeration: float = 1.0,
    n_iter: int = 400,
    learning_rate: float | None = None,
    neighbors: str = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Embedding:
    """Map items to a few dimensions, so that neighbours stay neighbours.

    Minimises KL(P‖Q), where P is as in `affinities` and qᵢⱼ ∝ (1 + |yᵢ − yⱼ|²/dof)^(−dof).

    Parameters
    ----------
    X : array-like, sparse matrix or list
        The n items along the first axis, or their (n, n) distances or affinities.
    n_components : int
        The map's dimension.
    perplexity, metric, squared, k, neighbors
        As in `affinities`.
    method : {"auto", "exact", "fast"}
        ``"exact"`` sums over all pairs, in P too unless `k` is given. ``"fast"`` takes k
        neighbours, and the repulsion from a tree in O(n log n), in up to 3 dimensions. ``"auto"``
        is exact up to 500 points and fast beyond, with exact repulsion above 3 dimensions.
    dof : float
        Below 1 for heavier tails and finer clusters; inf for symmetric SNE.
    init : {"auto", "pca", "spectral", "random"} or array-like of shape (n, n_components)
        ``"auto"`` is PCA for vectors and spectral otherwise. An array is used as it is.
    random_state : int, numpy Generator or None
        Seeds the start. The same seed gives the same map for every `n_jobs`.
    callback : callable, optional
        Called as ``callback(iteration, kl, coords)`` every `callback_every` iterations and after
        the last. A true result stops the run.
    early_exaggeration, early_iter : float, int
        The factor on P in the first phase, and that phase's iterations. Its last third eases
        over to `exaggeration`.
    exaggeration, n_iter : float, int
        The same for the main phase, which follows it.
    learning_rate : float, optional
        For the gradient without its factor 4. By default, n over each phase's exaggeration.
    n_jobs : int, optional
        Threads. All cores by default.
    progress : bool, optional
        Whether to show bars. By default, on a terminal once the work proves long.

    Returns
    -------
    Embedding
        With ``coords``, ``kl``, ``sigma``, ``n_iter``, ``affinities``, ``transform`` and
        ``optimize``.

    Examples
    --------
    >>> import fastot, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(60, 5)) + np.repeat([0, 20], 30)[:, None]
    >>> coords = fastot.tsne(X, perplexity=10).coords
    >>> bool(np.linalg.norm(coords[0] - coords[1]) < np.linalg.norm(coords[0] - coords[-1]))
    True
    """
    n_components = inputs.integer(n_components, "n_components")
    if inputs.choice(method, "method", ("auto", "exact", "fast")) == "fast" and n_components > 3:
        raise ValueError(
            f'method="fast" maps to 1, 2 or 3 dimensions; use method="exact" for {n_components}'
        )
    dof, rng = checked_dof(dof), inputs.generator(random_state)
    schedule = Schedule.of(early_exaggeration, early_iter, exaggeration, n_iter, learning_rate)
    callback_every = _read_callback(callback, callback_every)
    threads.count(n_jobs)

    if affinity.is_affinity(metric):
        P, sigma = affinity.affinities(X, metric=metric), None
        neighborhoods, points, n = None, None, P.shape[0]
    else:
        neighborhoods = Neighborhoods.of(X, metric, squared, neighbors, int(rng.integers(2**31)))
        points, n = getattr(neighborhoods.source, "points", None), neighborhoods.source.n
    memory.require(
        _BYTES_A_COORDINATE * n * n_components,
        f"a map of {n:,} points with n_components={n_components:,}",
        "lower n_components",
    )
    start = starts.checked(init, (n, n_components), points is not None)
    labelling.require_same_rows(X, "the rows of X", init, "those of init")
    exact = method == "exact" or (method == "auto" and n <= _MOST_POINTS_FOR_EXACT)
    if neighborhoods is not None:
        P, sigma = neighborhoods.fit(perplexity, k, exact, n_jobs, progress)
    if isinstance(start, str):
        start = starts.make(start, points, P, n_components, rng, n_jobs)
    descent, placement = _descent(P, start, dof, not exact, schedule)
    coords, kl = descent.run(callback, callback_every, n_jobs, progress)
    columns = labelling.kept(labelling.of(X, "X")[-1:]) if neighborhoods is None else ()
    return Embedding(coords, kl, sigma, descent.iteration, neighborhoods, placement, columns, P)
