"""Gromov-Wasserstein on graphs, which needs the shortest paths among their non-empty nodes only."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fastot._gromov.dense import solve_dense
from fastot._gromov.posing import ABSENT_BETWEEN, GromovRequest, read_space, require_shape
from fastot._gromov.solution import Coupling, Stationary
from fastot._model import inputs
from fastot._model.costs import Structured
from fastot._model.networks import MoveGeometry
from fastot._model.problem import Problem, read_side
from fastot._model.sparse_costs import Graph
from fastot._runtime import threads


class _FilledSide(NamedTuple):
    """One side, without a graph's empty nodes. The first two are arguments of `gromov`."""

    weights: object
    costs: object
    bins: np.ndarray  # that are kept
    size: int  # of all bins


def _filled(weights: object, cost: object, name: str, n_jobs: int | None) -> _FilledSide:
    if not isinstance(cost, Graph):
        n = read_space(weights, cost, name, f"cost_{name}").weights.shares.size
        return _FilledSide(weights, cost, np.arange(n), n)
    graph, n = cost._geometry, cost._size[0]
    given = np.full(n, 1 / n) if weights is None else inputs.real_array(weights, name)
    if given.shape != (n,):
        raise ValueError(f"{name} has shape {given.shape}, but cost_{name} has {n} bins")
    nodes = read_side(given, name)[0].bins
    paths = threads.run(lambda team: graph.costs(team, nodes, nodes), n_jobs) * graph.unit
    return _FilledSide(
        given[nodes], paths if cost.directed else np.minimum(paths, paths.T), nodes, n
    )


def _part(table: Any, name: str, a: _FilledSide, b: _FilledSide) -> object:
    """Of costs or a plan between all bins."""
    if table is None:
        return None
    if not isinstance(table, Structured) and not inputs.is_sparse(table):
        table = inputs.real_array(table, name, ABSENT_BETWEEN)
    require_shape(table, name, (a.size, b.size))
    if isinstance(table, Structured):
        return table._geometry.costs(threads.SOLO, a.bins, b.bins) * table._geometry.unit
    return (table.tocsr() if inputs.is_sparse(table) else table)[np.ix_(a.bins, b.bins)]


def _whole(found: Coupling, a: _FilledSide, b: _FilledSide) -> Coupling:
    """The plan between all bins. No move leads from or to an empty node."""
    from scipy.sparse import csr_array

    part, rows, columns = found.problem, a.bins.astype(np.int64), b.bins.astype(np.int64)
    tails, heads = rows.repeat(columns.size), np.tile(columns, rows.size)
    moves = csr_array((part.geometry.ground.x.ravel(), (tails, heads)), (a.size, b.size))
    sources = part.a._replace(bins=rows[part.a.bins].astype(np.uint32))
    targets = part.b._replace(bins=columns[part.b.bins].astype(np.uint32))
    problem = Problem(MoveGeometry(moves), sources, targets, part.totals)
    return dataclasses.replace(
        found, problem=problem, places=(tails * b.size + heads)[found.places]
    )


def solve_on_filled_nodes(request: GromovRequest, method: str) -> Stationary:
    a = _filled(request.a, request.cost_a, "a", request.stepping.n_jobs)
    b = _filled(request.b, request.cost_b, "b", request.stepping.n_jobs)
    part = dataclasses.replace(
        request, a=a.weights, b=b.weights, cost_a=a.costs, cost_b=b.costs,
        between=_part(request.between, "between", a, b), init=_part(request.init, "init", a, b),
    )  # fmt: skip
    found = solve_dense(part.problem, part.stepping, method)
    solution = found.result._solution
    assert isinstance(solution, Coupling)
    if solution.shape == (a.size, b.size):
        return found
    return found._replace(
        result=dataclasses.replace(found.result, _solution=_whole(solution, a, b))
    )
