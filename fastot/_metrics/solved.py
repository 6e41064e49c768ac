"""A run of the engine that can give each pair's solution, and not only its value."""

import functools
from dataclasses import replace

import numpy as np

from fastot._exact.solution import Vertex
from fastot._kernels.base.types import Floats, Ints, Records
from fastot._kernels.model.ground import Side
from fastot._kernels.model.items import Items
from fastot._kernels.model.solvers import TREE_NODE, Account, Entropic
from fastot._metrics.engine import Engine
from fastot._model.problem import Problem
from fastot._model.transport import Solution
from fastot._runtime import memory, threads
from fastot._runtime.progress import Advance
from fastot._solvers.method import Answer, Task
from fastot._solvers.table import BY_CODE, choose, solve

Spans = tuple[slice, slice]  # of the source bins and of the target bins


class Solved:
    """The `accounts` are those of any other run. Solutions that it leaves out follow on demand."""

    def __init__(self, engine: Engine, pairs: Ints, n_jobs: int | None, advance: Advance) -> None:
        count, kind, widest = pairs.shape[1], engine.solver.node, (engine.x.widest, engine.y.widest)
        self.has_nodes = choose(engine.solver, engine.geometry, *widest).leaves_nodes
        width = sum(widest) * self.has_nodes
        memory.require(count * width * kind.itemsize, "the solutions", "use a smaller batch")
        self.engine, self._n_jobs = replace(engine, nodes=np.zeros((count, width), kind)), n_jobs
        self.pairs = np.vstack([pairs, np.arange(count)])
        self.accounts = replace(self.engine, needs_nodes=False).solve(self.pairs, n_jobs, advance)

    @functools.cached_property
    def _complete(self) -> tuple[Records, Records]:
        """The accounts and the nodes, once the pairs that shared a Gibbs kernel have theirs too."""
        accounts, nodes = self.accounts.copy(), self.engine.nodes
        assert nodes is not None
        if isinstance(self.engine.solver, Entropic) and (bare := accounts["n_rows"] == 0).any():
            accounts[bare] = self.engine.solve(self.pairs.compress(bare, 1), self._n_jobs, None)
        return accounts, nodes

    def solution(self, k: int, within: Spans | None = None) -> tuple[Solution, bool]:
        """That of pair k, and whether it leads from y to x.

        With `within`, its geometry has only those points, which must hold the two items.
        """
        (accounts, nodes), engine, (i, j, _) = self._complete, self.engine, self.pairs[:, k]
        *fields, turned = accounts[k].item()
        spans = within or (slice(0, None), slice(0, None))
        both = _item(engine.x, i, spans[0]), _item(engine.y, j, spans[1])
        (a, a_total, rows), (b, b_total, columns) = both[::-1] if turned else both
        geometry = engine.geometry.between(rows, columns) if within else engine.geometry
        solver, account = engine.solver.in_units(geometry.unit), Account(*fields)
        problem = Problem(geometry, a, b, (a_total, a_total if solver.balanced else b_total))
        if not self.has_nodes:
            first = choose(solver, geometry, a.bins.size, b.bins.size)
            answer = solve(first, Task(solver, threads.SOLO, problem))
            return BY_CODE[answer.account.method].solution(solver, problem, answer), turned
        sizes = account.n_rows, account.n_columns
        own = nodes[k, : sum(sizes)].copy()
        if within and own.dtype == TREE_NODE:
            own["bin"] -= np.repeat([rows.start, columns.start], sizes).astype(np.uint32)
            own["parent"] -= np.repeat([columns.start, rows.start], sizes).astype(np.uint32)
        return BY_CODE[account.method].solution(solver, problem, Answer(account, own)), turned

    def arcs(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Of all exact plans: the pair, both ends in any order, and the share of the mass."""
        if self.has_nodes:
            nodes = self._complete[1]
            used = nodes["flow"] > 0
            own, parent = (nodes[field][used].astype(np.int64) for field in ("bin", "parent"))
            return used.nonzero()[0], own, parent, nodes["flow"][used]
        found = []
        for k in range(self.accounts.size):
            solution = self.solution(k)[0]
            assert isinstance(solution, Vertex)
            rows, columns, flow = solution.arcs()
            found.append(
                (np.full(flow.size, k), rows.astype(np.int64), columns.astype(np.int64), flow)
            )
        owners, tails, heads, shares = map(np.concatenate, zip(*found, strict=True))
        return owners, tails, heads, shares


def _item(items: Items, k: int, span: slice) -> tuple[Side, float, slice]:
    bins, shares = items.side(k)
    return Side(bins - np.uint32(span.start), shares.copy()), float(items.totals[k]), span
