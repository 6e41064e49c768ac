"""Gromov-Wasserstein on graphs, which needs the shortest paths among their non-empty nodes only."""

import dataclasses
from typing import Any

import numpy as np

from fastot._gromov.posing import ABSENT_BETWEEN, read_space
from fastot._gromov.solution import Coupling
from fastot._model import inputs
from fastot._model.costs import Structured
from fastot._model.networks import MoveGeometry
from fastot._model.problem import Problem, read_side
from fastot._model.sparse_costs import Graph
from fastot._model.transport import Transport
from fastot._runtime import threads


def _filled(
    weights: Any, cost: Any, name: str, n_jobs: int | None
) -> tuple[Any, Any, np.ndarray, int]:
    """One side's weights and costs without a graph's empty nodes, the bins kept, and all bins."""
    if not isinstance(cost, Graph):
        n = read_space(weights, cost, (name, f"cost_{name}"))[0].shares.size
        return weights, cost, np.arange(n), n
    graph, n = cost._geometry, cost._size[0]
    given = np.full(n, 1 / n) if weights is None else inputs.real_array(weights, name)
    if given.shape != (n,):
        raise ValueError(f"{name} has shape {given.shape}, but cost_{name} has {n} bins")
    nodes = read_side(given, name)[0].bins
    paths = threads.run(lambda team: graph.costs(team, nodes, nodes), n_jobs) * graph.unit
    return given[nodes], paths if cost.directed else np.minimum(paths, paths.T), nodes, n


class FilledNodes:
    """`sides` has the first four arguments of `gromov`, for the non-empty nodes."""

    def __init__(self, a: Any, b: Any, cost_a: Any, cost_b: Any, n_jobs: int | None) -> None:
        both = _filled(a, cost_a, "a", n_jobs), _filled(b, cost_b, "b", n_jobs)
        (a, cost_a, rows, n), (b, cost_b, columns, m) = both
        self.sides, self.bins, self.shape = (a, b, cost_a, cost_b), (rows, columns), (n, m)

    def part(self, table: Any, name: str) -> Any:
        """Of costs or a plan between all bins."""
        if table is None:
            return None
        if not isinstance(table, Structured) and not inputs.is_sparse(table):
            table = inputs.real_array(table, name, ABSENT_BETWEEN)
        if (shape := table._size if isinstance(table, Structured) else table.shape) != self.shape:
            raise ValueError(f"{name} has shape {shape}, but the two sides have {self.shape} bins")
        if isinstance(table, Structured):
            return table._geometry.costs(threads.SOLO, *self.bins) * table._geometry.unit
        return (table.tocsr() if inputs.is_sparse(table) else table)[np.ix_(*self.bins)]

    def whole(self, result: Transport) -> Transport:
        """The result between all bins. No move leads from or to an empty node."""
        from scipy.sparse import csr_array

        found, (rows, columns) = result._solution, (bins.astype(np.int64) for bins in self.bins)
        assert isinstance(found, Coupling)
        if found.shape == self.shape:
            return result
        geometry, a, b, totals = found.problem
        ends = rows.repeat(columns.size), np.tile(columns, rows.size)
        moves = MoveGeometry(csr_array((geometry.ground.x.ravel(), ends), self.shape))
        a, b = (
            side._replace(bins=bins[side.bins].astype(np.uint32))
            for side, bins in ((a, rows), (b, columns))
        )
        places = (ends[0] * self.shape[1] + ends[1])[found.places]
        whole = dataclasses.replace(found, problem=Problem(moves, a, b, totals), places=places)
        return dataclasses.replace(result, _solution=whole)
