"""The geometries of sparse costs. Only a method that needs all costs makes them dense."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from fastot._kernels.base.types import Floats, Indices, Ints, frozen
from fastot._kernels.exact.large.paths import (
    SOURCES_A_SWEEP,
    SWEEPS_A_SEARCH,
    Requests,
    cheapest_arcs,
    count_sweeps,
    nearest_starts,
    search_length,
    shortest_paths,
)
from fastot._kernels.model.formulas import CITYBLOCK
from fastot._kernels.model.ground import MATRIX, Ground, of_matrix
from fastot._kernels.model.network import Network
from fastot._model.distances import BY_KIND
from fastot._model.geometry import Geometry, survey_matrix
from fastot._model.value import are_same
from fastot._runtime import memory, threads
from fastot._runtime.team import Stopped, Team
from fastot._stored import State

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BYTES_A_BIN = 1500
KEPT_NODES = 4096  # Up to so many, a graph keeps the shortest paths that it has found.
_StoredMatrix = tuple[tuple[int, int], np.ndarray, np.ndarray, np.ndarray]


def network_of(matrix: "csr_array", unit: float = 1.0) -> Network:
    """From a matrix with sorted indices."""
    starts = matrix.indptr.astype(np.int64)
    return Network(starts[:-1], starts[1:], matrix.indices.astype(np.uint32), matrix.data / unit)


def of_entries(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> "csr_array":
    """A matrix with sorted indices. SciPy 1.13.0 sorts only on the way through COO format."""
    from scipy.sparse import coo_array

    return coo_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape).tocsr()


def stored_matrix(matrix: "csr_array") -> _StoredMatrix:
    """For a pickle or a digest: the shape, and the arrays of the compressed rows."""
    return matrix.shape, matrix.indptr, matrix.indices, matrix.data


def restored_matrix(stored: _StoredMatrix) -> "csr_array":
    from scipy.sparse import csr_array

    shape, starts, columns, values = stored
    return csr_array((values, columns, starts), shape)


class SparseGeometry(Geometry):
    """Its `matrix` has finite entries, with sorted indices and none twice."""

    _version = 1
    offsets = None

    def __init__(self, matrix: "csr_array") -> None:
        self.matrix, self.shape, self.axes, self.gap_cost = matrix, matrix.shape, 0, None
        self.record, self.largest = BY_KIND[MATRIX], float(np.abs(matrix.data).max(initial=0.0))
        self.unit = survey_matrix(frozen(matrix.data[None]), 1)[0] if matrix.nnz else 1.0
        self.largest /= self.unit

    @functools.cached_property
    def ground(self) -> Ground:  # type: ignore[override]
        rows, columns = (np.arange(size, dtype=np.uint32) for size in self.shape)
        costs = threads.run(lambda team: self.costs(team, rows, columns), 1)
        costs = frozen(np.minimum(costs, costs.T) if self.is_symmetric else costs)
        return Geometry(of_matrix(costs, 1.0)).priced(self.prices).ground

    @functools.cached_property
    def forth(self) -> Network:
        return network_of(self.matrix, self.unit)

    @functools.cached_property
    def back(self) -> Network:
        return self.forth if self.is_symmetric else network_of(self.matrix.T.tocsr(), self.unit)

    def in_own_unit(self) -> Geometry:
        if self.unit == 1:
            return self
        twin = object.__new__(type(self))
        twin._restore(self._state() | {"matrix": stored_matrix(self.matrix * (1 / self.unit))})
        return twin

    def restricted(
        self, team: Team, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[Ground, np.ndarray, np.ndarray]:
        places = (np.arange(bins.size, dtype=np.uint32) for bins in (rows, columns))
        return of_matrix(frozen(self.costs(team, rows, columns)), 1.0), *places  # type: ignore[return-value]

    def cheapest(self, others: np.ndarray, g: Floats, backwards: bool) -> tuple[Floats, Indices]:
        """`_exact.c_transform.cheapest`, for all bins."""
        raise NotImplementedError

    def _state(self) -> State:
        return {"matrix": stored_matrix(self.matrix), "labels": self._state_of_labels()}

    def _restore(self, state: State) -> None:
        options = {name: state[name] for name in state.keys() - {"matrix", "labels"}}
        type(self).__init__(self, restored_matrix(state["matrix"]), **options)
        self.labels = state["labels"]

    __repr__ = object.__repr__


def _require_room(n: int, m: int, what: str, instead: str) -> None:
    memory.require(16 * n * m, f"a table of the {what} between {n:,} and {m:,} bins", instead)


class MoveGeometry(SparseGeometry):
    """The entries are the only moves."""

    _stored_as, form = "moves", "moves"
    is_metric = False

    def __init__(self, matrix: "csr_array") -> None:
        super().__init__(matrix)
        self.forbids = matrix.nnz < math.prod(self.shape)

    @functools.cached_property
    def has_same_bins(self) -> bool:
        entries = self.matrix.tocoo()
        free = np.count_nonzero((entries.row == entries.col) & (entries.data == 0))
        return self.shape[0] == self.shape[1] == free

    @functools.cached_property
    def is_symmetric(self) -> bool:
        return are_same(self.matrix, self.matrix.T.tocsr())

    def among(self, rows: np.ndarray, columns: np.ndarray) -> "csr_array":
        """The moves between two lists of bins, over `unit`."""
        part = self.matrix
        if not np.array_equal(rows, np.arange(self.shape[0])):
            part = part[rows]
        if not np.array_equal(columns, np.arange(self.shape[1])):
            part = part[:, columns].sorted_indices()
        return part if self.unit == 1 else part * (1 / self.unit)

    def costs(self, team: Team, rows: Indices, columns: Indices) -> Floats:
        _require_room(
            rows.size, columns.size, "costs", "emd, and sinkhorn without sweeps=, need none"
        )
        entries, out = self.among(rows, columns).tocoo(), np.full((rows.size, columns.size), np.inf)
        out[entries.row, entries.col] = entries.data
        return out

    def cheapest(self, others: np.ndarray, g: Floats, backwards: bool) -> tuple[Floats, Indices]:
        n, m = self.shape[::-1] if backwards else self.shape
        least, where, whole = np.full(n, np.inf), np.zeros(n, np.uint32), np.full(m, -np.inf)
        whole[others] = g
        cheapest_arcs(self.back if backwards else self.forth, whole, least, where)
        return least, where


def undirected(edges: "csr_array") -> "csr_array":
    """Each edge in both directions, with the shorter length where both are given."""
    from scipy.sparse import csr_array

    places = csr_array((np.arange(1, edges.nnz + 1), edges.indices, edges.indptr), edges.shape)
    both = (places + 1j * places.T).tocsr()  # Sums of places drop no length of 0.
    lengths = np.r_[np.inf, edges.data]
    forth, back = (lengths[part.astype(np.int64)] for part in (both.data.real, both.data.imag))
    return csr_array((np.minimum(forth, back), both.indices, both.indptr), edges.shape)


class GraphGeometry(SparseGeometry):
    """The entries are edges, and a move costs its shortest path."""

    _stored_as, form = "graph", "graph"
    has_same_bins = True

    def __init__(self, matrix: "csr_array", directed: bool) -> None:
        super().__init__(matrix)
        self.directed, self.is_symmetric = directed, not directed
        self._rows: dict[tuple[int, bool], Floats] = {}

    @functools.cached_property
    def forbids(self) -> bool:  # type: ignore[override]
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.matrix, True, "strong", False) > 1

    @property
    def is_distance(self) -> bool:
        return not (self.directed or self.forbids)

    is_metric = is_distance

    def costs(self, team: Team, rows: Indices, columns: Indices) -> Floats:
        _require_room(rows.size, columns.size, "shortest paths", "emd without mass= needs none")
        if columns.size < rows.size:
            return np.ascontiguousarray(self._paths(team, columns, rows, self.directed).T)
        return self._paths(team, rows, columns, False)

    @functools.cached_property
    def sweeps(self) -> int:
        """Where paths have few edges, so many sweeps find them from several sources. Else 0."""
        return count_sweeps(
            self.back, np.linspace(0, self.shape[0] - 1, SOURCES_A_SWEEP).astype("u4")
        )

    def takes_fewer_searches(self, rows: Indices, columns: Indices, allowed: float) -> bool:
        """Whether `costs` is quicker than so many searches of the whole graph, to judge by one."""
        few, many, graph = (
            (columns, rows, self.back) if columns.size < rows.size else (rows, columns, self.forth)
        )
        if 0 < few.size * self.sweeps / (SOURCES_A_SWEEP * SWEEPS_A_SEARCH) < allowed:
            return True
        settled = search_length(graph, int(few[few.size // 2]), np.array(many, "u4"))
        return few.size * settled < allowed * self.shape[0]

    def write_paths(
        self,
        team: Team,
        sources: np.ndarray,
        targets: np.ndarray,
        rows: Ints,
        out: Floats,
        backwards: bool,
    ) -> None:
        """Answer `Requests`, whose `rows` each have a source. No source is searched twice."""
        order = sources.argsort(kind="stable")
        starts = np.flatnonzero(np.diff(sources[order].astype(np.int64), prepend=-1, append=-1))
        distinct = sources[order[starts[:-1]]].astype("u4")
        wanted = Requests(distinct, starts, np.array(targets, "u4"), rows[order], out.reshape(-1))
        graphs = (self.back, self.forth) if backwards else (self.forth, self.back)
        if not shortest_paths(
            team, *graphs, wanted, self.sweeps if distinct.size > 2 * SOURCES_A_SWEEP else 0
        ):
            raise Stopped

    def _paths(self, team: Team, sources: Indices, targets: Indices, backwards: bool) -> Floats:
        def find(tails: np.ndarray, heads: np.ndarray) -> Floats:
            out, rows = np.empty((tails.size, heads.size)), np.zeros((tails.size, 4), np.int64)
            rows[:, 1], rows[:, 2], rows[:, 3] = heads.size, heads.size * np.arange(tails.size), 1
            self.write_paths(team, tails, heads, rows, out, backwards)
            return out

        if self.shape[0] > KEPT_NODES or not sources.size:
            return find(sources, targets)
        if new := [node for node in sources.tolist() if (node, backwards) not in self._rows]:
            for node, row in zip(new, find(np.array(new), np.arange(self.shape[0])), strict=True):
                self._rows[node, backwards] = row
        return np.array([self._rows[node, backwards][targets] for node in sources.tolist()])

    def cheapest(self, others: np.ndarray, g: Floats, backwards: bool) -> tuple[Floats, Indices]:
        least, where = np.full(self.shape[0], np.inf), np.zeros(self.shape[0], np.uint32)
        graph = self.forth if backwards else self.back
        nearest_starts(graph, others.astype(np.uint32), -g, least, where)
        return least, where

    def _state(self) -> State:
        return super()._state() | {"directed": self.directed}


def is_lattice(geometry: Geometry) -> bool:
    """Whether the costs are the shortest paths between a grid's neighbouring bins."""
    if geometry.grid is None:
        return False
    ground = geometry.ground
    return ground.kind == CITYBLOCK and ground.power == 1 and not ground.periods.size


def lattice(geometry: Geometry) -> GraphGeometry:
    """That graph, with lengths over the geometry's `unit`."""

    def build() -> GraphGeometry:
        grid, profiles = geometry.grid or (), geometry.profiles or []
        size = _BYTES_A_BIN * geometry.shape[0]
        memory.require(size, f"a flow on a grid of shape {grid}", "use a coarser one")
        bins = np.arange(geometry.shape[0]).reshape([profile.size for profile in profiles])
        lines = [np.moveaxis(bins, axis, 0) for axis in range(bins.ndim)]
        tails = np.concatenate([line[:-1].ravel() for line in lines])
        heads = np.concatenate([line[1:].ravel() for line in lines])
        steps = [profile[-1] / max(profile.size - 1, 1) for profile in profiles]
        lengths = np.tile(np.repeat(steps, [line[1:].size for line in lines]), 2)
        edges = of_entries(lengths, np.r_[tails, heads], np.r_[heads, tails], geometry.shape)
        graph = GraphGeometry(edges, False)
        graph.largest, graph.unit = graph.largest * graph.unit, 1.0
        return graph

    return geometry.kept("_lattice", None, build)
