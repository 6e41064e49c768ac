"""The method for repeated points, such as pixel colours: each becomes one bin with all its mass."""

import numpy as np

from fastot._kernels.base import status
from fastot._kernels.base.types import Floats, Ints, Records, frozen
from fastot._kernels.exact.lines.forest import share_out, write_forest
from fastot._kernels.exact.lines.line import Steps
from fastot._kernels.model.ground import Side
from fastot._kernels.model.solvers import Entropic, Exact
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

    def spread(self, of_groups: Floats) -> Floats:
        """For each bin, the value of its group."""
        out = np.empty(self.mass.size)
        out[self.order] = of_groups.repeat(np.diff(self.starts))
        return out

    def read(self, nodes: Records, field: str) -> Floats:
        """`spread` from the groups' nodes, which may be in any order."""
        return self.spread(nodes[field][self.of(nodes["bin"]).argsort()])


class Merged(Method[Exact | Entropic]):
    """Many repeated points, such as pixel colours, which would also tie and slow the simplex."""

    name, solvers, forms = "merged", (Exact, Entropic), ("points",)
    cancels = False

    BINS = 256  # on the larger side
    SHARE = 0.9  # of the entries. A pair that keeps more is declined.

    def serves(self, solver: Exact | Entropic, geometry: Geometry) -> bool:
        is_resumed = isinstance(solver, Exact) and solver.warm
        prices = geometry.prices or ()  # Equal points must have equal ones.
        return solver.converges and not is_resumed and all((own == own[:1]).all() for own in prices)

    def pays(self, solver: Exact | Entropic, geometry: Geometry, n: Sizes, m: Sizes) -> Verdicts:
        is_large = (n >= self.BINS) | (m >= self.BINS)
        is_any = is_large is True or (is_large is not False and np.any(is_large))
        return is_large if is_any and geometry.has_repeats else False

    def solve(self, task: Task) -> Answer:
        solver, (geometry, a, b, totals) = task.solver, task.problem
        x, y = _Groups(geometry.ground.x, a), _Groups(geometry.ground.y, b)
        n, m = x.side.bins.size, y.side.bins.size
        if n * m > self.SHARE * a.bins.size * b.bins.size:
            return DECLINED
        start = task.start[y.order[y.starts[:-1]]] if isinstance(task.start, np.ndarray) else None
        solver = solver._replace(cancel=False) if isinstance(solver, Exact) else solver
        distinct = Task(
            solver, task.team, Problem(geometry, x.side, y.side, totals), start, task.spare_entries
        )
        account, merged, _ = answer = as_own(self.solve_below(distinct))
        if account.status > status.STALLED:
            return answer
        nodes = task.new_nodes()
        if isinstance(solver, Exact):
            _write_plan(x, y, merged, task, nodes)
        else:  # Equal points share a row or a column of the plan in proportion to their masses.
            rows, columns = a.mass / x.spread(x.side.mass), b.mass / y.spread(y.side.mass)
            sent, h = x.read(merged[:n], "weight"), y.read(merged[n:], "weight")
            nodes["weight"] = np.r_[sent * rows, h + solver.reg * np.log(columns)]
            nodes["bin"] = np.r_[a.bins, b.bins]
        nodes["potential"] = np.r_[x.read(merged[:n], "potential"), y.read(merged[n:], "potential")]
        return Answer(account._replace(n_rows=a.bins.size, n_columns=b.bins.size), nodes)


def _write_plan(x: _Groups, y: _Groups, merged: Records, task: Task[Exact], out: Records) -> None:
    """Share the arcs between the groups out among their bins."""
    _, a, b, totals = task.problem
    is_row, used = np.arange(merged.size) < x.side.bins.size, merged["flow"] > 0
    rows = x.of(np.where(is_row, merged["bin"], merged["parent"])[used])
    columns = y.of(np.where(is_row, merged["parent"], merged["bin"])[used])
    scales = (
        (1.0, 1.0) if task.solver.balanced else np.divide(totals, task.solver.unit_mass(totals))
    )
    rows, arcs, flow = x.split(rows, merged["flow"][used], scales[0])
    columns, arcs, flow = y.split(columns[arcs], flow, scales[1])
    write_forest(rows[arcs], columns, flow, (frozen(a.bins), frozen(b.bins)), out)
