"""The dual of a large entropic problem, measured by passes that store nothing of size n·m."""

import math
from typing import NamedTuple

import numpy as np

from fastot._kernels.base.elementary import LOG2_E
from fastot._kernels.base.matmul import PANEL_BYTES
from fastot._kernels.base.types import Floats, Singles
from fastot._kernels.entropic.soft import BAND, CHUNK, in_chunks
from fastot._kernels.entropic.stream import SLOTS, Costs, Pass, Sample, run_pass
from fastot._kernels.exact.boxes import Stopped
from fastot._kernels.model.ground import Ground, Side
from fastot._kernels.model.solvers import Entropic
from fastot._model.geometry import Geometry
from fastot._runtime.team import Team

_GROUPS = 32
_LIGHTEST_SINGLE = 1e-15  # the share of the mass, below which a bin needs float64


def product_power(geometry: Geometry) -> int:
    """1 or 2 if the costs are that power of the Euclidean distance, so that products give them."""
    record, ground = geometry.record, geometry.ground
    return record.degree * (record.norm == 2 and ground.power == 1 and not ground.periods.size)


def _factors(x: Floats, y: Floats, scale: float) -> tuple[Singles, Singles, float]:
    """Those of the squared distances times scale², and the mean size of the terms that cancel."""
    centre = (x.mean(axis=0) + y.mean(axis=0)) / 2
    x, y = (x - centre) * scale, (y - centre) * scale
    x_norms, y_norms = (np.einsum("id,id->i", points, points) for points in (x, y))
    left = np.column_stack([-2 * x, x_norms, np.ones(len(x))]).astype(np.float32)
    right = np.column_stack([y, np.ones(len(y)), y_norms]).astype(np.float32)
    chunks = in_chunks(right, CHUNK, 0.0).reshape(-1, PANEL_BYTES // 4, right.shape[1])
    panels = np.ascontiguousarray(chunks.transpose(0, 2, 1)).reshape(-1, CHUNK * right.shape[1])
    return left, panels, float(x_norms.mean() + y_norms.mean())


class Point(NamedTuple):
    """The plan a⊗b·exp(f ⊕ g - C/reg) at unit masses. Vectors have the rows, then the columns."""

    potentials: Floats  # f and g, over reg
    wanted: Floats  # marginals
    got: Floats
    value: float  # of the dual over reg, up to a constant
    error: float  # the larger of the two sides', in L1 and relative to the mass
    cost: float  # NaN after a pass in float32

    @property
    def gradient(self) -> Floats:
        return self.wanted - self.got


class Passes:
    """It counts them. `noise` is about the least error that float32 can steer to."""

    def __init__(
        self, team: Team, solver: Entropic, ground: Ground, sides: tuple[Side, Side], power: int
    ) -> None:
        (a, b), rate = sides, LOG2_E / solver.reg
        self.team, self.n, self.count = team, a.bins.size, 0
        self.mass = np.r_[a.mass, b.mass]
        self.softness = np.repeat(np.divide(solver.reg, solver.rho), [a.bins.size, b.bins.size])
        x = panels = np.empty((0, 0), np.float32)
        self.noise = math.inf
        if power:
            scale = (rate * ground.scale) ** (1 / power)
            x, panels, size = _factors(ground.x[a.bins], ground.y[b.bins], scale)
            self.noise = 2.0**-24 * (4 + size ** (power / 2))
        columns = in_chunks(b.bins, CHUNK, b.bins[0])
        self.costs = Costs(ground, a.bins, columns, rate, x, panels, power == 1)

    def _balanced(self, potentials: Floats) -> Floats:
        """Shift f up and g down, which keeps the plan, until both sides want the same mass."""
        n, softness = self.n, self.softness[0] + self.softness[-1]
        if not softness:
            shift = np.einsum("j,j", self.mass[n:], potentials[n:])  # to keep their digits
        else:
            wanted = self.mass * np.exp(-self.softness * potentials)
            shift = np.log(wanted[:n].sum() / wanted[n:].sum()) / softness
        return np.r_[potentials[:n] + shift, potentials[n:] - shift]

    def measure(self, potentials: Floats, single: bool, sample: Sample, draws: bool) -> Point:
        """One pass, which also `draws` the sample anew if asked.

        The kernel sees the plan over the product of the wanted marginals, so its sums are near 1.
        """
        n, potentials = self.n, self._balanced(potentials)
        tilts = self.softness * potentials
        wanted = self.mass * np.exp(-tilts)
        total = wanted[:n].sum()
        shares, exponents = wanted / total, LOG2_E * (potentials + tilts + np.log(total) / 2)
        groups = min(_GROUPS, -(-n // BAND))
        io = Pass(
            single and bool(shares.min() > _LIGHTEST_SINGLE),
            exponents[:n],
            shares[:n],
            in_chunks(exponents[n:], CHUNK, -np.inf),
            in_chunks(shares[n:], CHUNK, 0.0),
            np.zeros(n),
            np.zeros((groups, *self.costs.columns.shape)),
            np.zeros(groups),
        )
        self.count += 1
        if draws:
            growth = np.where(sample.counts < SLOTS // 3, 16.0, 1.5)
            sample.rates[:], sample.counts[:] = np.clip(sample.rates * growth, 64, 1e9), 0
        if not run_pass(self.team, self.costs, io, sample, self.count % 64 << 56 if draws else -1):
            raise Stopped
        got = wanted * np.r_[io.row_sums, io.column_sums.sum(axis=0).reshape(-1)[: wanted.size - n]]
        gains = np.where(self.softness > 0, -np.expm1(-tilts) / self.softness, potentials)
        value, gaps = np.einsum("k,k", self.mass, gains) - got[:n].sum(), np.abs(wanted - got)
        error = np.maximum(gaps[:n].sum(), gaps[n:].sum()) / total
        return Point(
            potentials, wanted, got, value, error, math.nan if io.single else total * io.paid.sum()
        )
