"""The method for repeated points, such as pixel colours: each becomes one bin with all its mass."""

import math

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.exact.lines.forest import share_out, write_forest
from fastot._kernels.exact.lines.line import Steps
from fastot._kernels.model.ground import Side
from fastot._kernels.model.solvers import Exact
from fastot._model.geometry import Geometry, point_keys
from fastot._model.problem import Problem
from fastot._solvers.method import DECLINED, Answer, Method, Sizes, Task, Verdicts, as_own


class _Groups:
    """One side's equal points. In `order`, group k has the places from ``starts[k]`` on."""

    def __init__(self, points: Floats, side: Side) -> None:
        own = points[side.bins]
        self.order = point_keys(own).argsort(kind="stable")
        own, self.mass = own[self.order], side.mass[self.order]
        self.starts = np.flatnonzero(np.r_[True, (own[1:] != own[:-1]).any(axis=1), True])
        self.side = Side(
            side.bins[self.order[self.starts[:-1]]], np.add.reduceat(self.mass, self.starts[:-1])
        )

    def of(self, bins: np.ndarray) -> Ints:
        """The groups that these bins stand for."""
        rising = self.side.bins.argsort()
        return rising[self.side.bins.searchsorted(bins, sorter=rising)]

    def split(self, groups: Ints, flow: Floats, scale: float) -> tuple[Ints, Ints, Floats]:
        """Arcs at these `groups`, in pieces: the place of each one's bin, its arc and its flow."""
        arcs, room = groups.argsort(kind="stable"), self.mass.size + flow.size + self.starts.size
        starts = groups[arcs].searchsorted(np.arange(self.starts.size))
        out = Steps(np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))
        count = share_out(self.mass * scale, self.starts, flow[arcs], starts, out)
        return self.order[out.row[:count]], arcs[out.column[:count]], out.flow[:count]

    def spread(self, merged: Records) -> Floats:
        """The potential of each bin, from the nodes of the groups."""
        of_groups, out = np.empty(merged.size), np.empty(self.mass.size)
        of_groups[self.of(merged["bin"])] = merged["potential"]
        out[self.order] = of_groups.repeat(np.diff(self.starts))
        return out


class Merged(Method[Exact]):
    """Many repeated points, which would tie in every move and slow the simplex down."""

    name, solvers, forms = "merged", (Exact,), ("points",)
    cancels = False

    BINS = 512  # on the larger side
    SHARE = 0.9  # of the bins. A pair that keeps more is declined.

    def serves(self, solver: Exact, geometry: Geometry) -> bool:
        return not solver.warm

    def pays(self, solver: Exact, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        is_large = (n >= self.BINS) | (m >= self.BINS)
        is_any = is_large is True or (is_large is not False and np.any(is_large))
        return is_large if is_any and geometry.has_repeats else False

    def solve(self, task: Task[Exact]) -> Answer:
        solver, (geometry, a, b, totals) = task.solver._replace(cancel=False), task.problem
        x, y = _Groups(geometry.ground.x, a), _Groups(geometry.ground.y, b)
        n, m = x.side.bins.size, y.side.bins.size
        if n * m > self.SHARE * a.bins.size * b.bins.size:
            return DECLINED
        answer = as_own(
            self.solve_below(Task(solver, task.team, Problem(geometry, x.side, y.side, totals)))
        )
        account, merged, nodes = answer.account, answer.nodes, task.new_nodes()
        if account.status != status.SOLVED:
            return answer
        is_row, used = np.arange(n + m) < n, merged["flow"] > 0
        rows = x.of(np.where(is_row, merged["bin"], merged["parent"])[used])
        columns = y.of(np.where(is_row, merged["parent"], merged["bin"])[used])
        scales = (
            (1.0, 1.0) if solver.mass == math.inf else np.divide(totals, min(solver.mass, *totals))
        )
        rows, arcs, flow = x.split(rows, merged["flow"][used], scales[0])
        columns, arcs, flow = y.split(columns[arcs], flow, scales[1])
        write_forest(rows[arcs], columns, flow, (frozen(a.bins), frozen(b.bins)), nodes)
        nodes["potential"] = np.concatenate([x.spread(merged[:n]), y.spread(merged[n:])])
        return Answer(account._replace(n_rows=a.bins.size, n_columns=b.bins.size), nodes)
