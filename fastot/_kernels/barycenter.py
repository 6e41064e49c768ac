"""Iterated Bregman projections for a barycenter, in the log domain and with momentum.

Plan k is exp((h[k, i] + g[k, j] - C[i, j]) / reg). A sweep chooses g so that its columns are item
k, and then moves h so that the rows of all plans become their weighted geometric mean. That keeps
the weighted sum of the h[k], which is 0 for plain entropy. Debiasing makes that sum the potential
of the barycenter's transport onto itself, and gives it the symmetric Sinkhorn update.

Each step is lengthened a little, and followed by Nesterov's extrapolation unless that points
downhill. The error is measured against the mean that the weighted sum should give, so it also shows
whether these liberties have upset that sum. The debiased problem is a saddle, around which bold
steps can circle for ever. So its steps stay plain, a bad one costs all the momentum, and each
window without progress caps the momentum lower, until that has proved to be of no use.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels import simd, status
from fastot._kernels.elementary import exp
from fastot._kernels.ground import aligned
from fastot._kernels.nesterov import lengthened, momentum
from fastot._kernels.product import VOID, Axes, Scratch, multiply, new_scratch, temper
from fastot._kernels.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.types import Floats
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.lanes import Team, report, share, spread, stopped

_PARTS = 16  # The bins are summed in this many parts, whatever the number of threads.
_WINDOW = 400  # sweeps
_SLOPE, _OWN_ERROR, _MAGNITUDE, _ITEM_ERRORS = range(4)  # the vectors of a part's sums


class Blend(NamedTuple):
    """The items, and the current point. Items lie end to end, each padded with VOID."""

    log_items: Floats
    weights: Floats
    h: Floats  # one more than there are items: the last is the barycenter's own potential
    mean: Floats  # the barycenter
    reg: float
    debias: bool


class _Work(NamedTuple):
    earlier: Floats  # h after the last plain step
    pull: Floats  # reg·log of the row sums, less h; then h after the plain step
    g: Floats
    sums: Floats
    scratch: Scratch


@helper
def _columns_lane(team: Team, lane: int, blend: Blend, work: _Work, flags: Floats) -> None:
    first, last = share(team, lane, work.g.size // WIDTH)
    for at in range(WIDTH * first, WIDTH * last, WIDTH):
        wanted, soft = load(blend.log_items, at), load(work.g, at)
        g = simd.where_less(wanted, 0.5 * VOID, VOID, fma(wanted, blend.reg, 0.0 - soft))
        if simd.mask_less(-0.25 * VOID, g):
            flags[0] = status.INFEASIBLE
        store(work.g, at, g)


@inline
def _measure(blend: Blend, work: _Work, at: int, sums: Floats, mean: Vector) -> Vector:
    """How far the row sums at `at` fall short of `mean`. Its size is added to `sums`."""
    gap = mean - exp((load(blend.h, at) + load(work.pull, at)) * (1 / blend.reg))
    store(sums, 0, load(sums, 0) + simd.absolute(gap))
    return gap


@inline
def _step(blend: Blend, at: int, goal: Vector, level: Vector) -> Vector:
    """h at `at`, moved to `goal` or a little past. A bin that an item cannot reach stays empty."""
    if not blend.debias:
        goal = load(blend.h, at) + lengthened(goal - load(blend.h, at), blend.reg)
    return simd.where_less(level, 0.5 * VOID, VOID, goal)


@helper
def _rows_lane(team: Team, lane: int, blend: Blend, work: _Work) -> None:
    h, pull, stride, count = blend.h, work.pull, blend.mean.size, blend.weights.size
    first, last = share(team, lane, _PARTS)
    length, vectors, own = work.sums.size // _PARTS, stride // WIDTH, count * stride
    for part in range(first, last):
        sums = work.sums[part * length : (part + 1) * length]
        for at in range(0, length, WIDTH):
            store(sums, at, 0.0)
        slope, magnitude = simd.double(0.0), simd.double(0.0)
        for vector in range(vectors * part // _PARTS, vectors * (part + 1) // _PARTS):
            i = WIDTH * vector
            level, least = load(h, own + i), simd.double(np.inf)
            for k in range(count):
                level = fma(load(pull, k * stride + i), blend.weights[k], level)
                least = simd.minimum(load(pull, k * stride + i), least)
            level = simd.where_less(least, 0.5 * VOID, VOID, level)
            mean, shift = exp(level / blend.reg), simd.double(0.0)
            store(blend.mean, i, mean)
            if blend.debias:
                gap = _measure(blend, work, own + i, sums[WIDTH * _OWN_ERROR :], mean)
                shift = (level - load(h, own + i) - load(pull, own + i)) * 0.5
                moved = _step(blend, own + i, load(h, own + i) + shift, level)
                slope = fma(gap, moved - load(work.earlier, own + i), slope)
                store(pull, own + i, moved)
            for k in range(count):
                at = k * stride + i
                gap = _measure(blend, work, at, sums[WIDTH * (_ITEM_ERRORS + k) :], mean)
                moved = _step(blend, at, level - load(pull, at) + shift, level)
                slope = fma(gap * blend.weights[k], moved - load(work.earlier, at), slope)
                magnitude = fma(mean * blend.weights[k], simd.absolute(moved), magnitude)
                store(pull, at, moved)
        store(sums, WIDTH * _SLOPE, slope)
        store(sums, WIDTH * _MAGNITUDE, magnitude)


@helper
def _advance_lane(team: Team, lane: int, blend: Blend, work: _Work, carried: float) -> None:
    size = blend.h.size if blend.debias else work.g.size
    first, last = share(team, lane, size // WIDTH)
    for at in range(WIDTH * first, WIDTH * last, WIDTH):
        moved = load(work.pull, at)
        store(blend.h, at, fma(moved - load(work.earlier, at), carried, moved))
        store(work.earlier, at, moved)


@inline
def _total(sums: Floats, which: int) -> float:
    total = simd.double(0.0)
    for at in range(WIDTH * which, sums.size, sums.size // _PARTS):
        total += load(sums, at)
    return simd.total(total)


@helper
def _iterate(
    team: Team, ways: tuple[Axes, Axes], blend: Blend, work: _Work, tol: float, budget: int
) -> tuple[int, float, int]:
    (forward, backward), reg, own = ways, blend.reg, work.g.size
    flags, sweeps, run = work.sums[:1], 0, 0.0
    best, earlier_best, longest, cap = np.inf, np.inf, 0.0, np.inf
    while True:
        flags[0] = status.SOLVED
        multiply(team, backward, reg, blend.h[:own], work.g, work.scratch)
        spread(team, _columns_lane, (blend, work, flags))
        if flags[0] == status.INFEASIBLE:
            return status.INFEASIBLE, np.inf, sweeps
        multiply(team, forward, reg, work.g, work.pull[:own], work.scratch)
        if blend.debias:
            multiply(team, forward, reg, blend.h[own:], work.pull[own:], work.scratch)
        spread(team, _rows_lane, (blend, work))
        sweeps += 1
        report(team, 1)

        error = _total(work.sums, _OWN_ERROR)
        for k in range(blend.weights.size):
            error = max(_total(work.sums, _ITEM_ERRORS + k), error)
        # Storing the potentials in float64 puts this relative error on the plans' entries.
        rounding = 2.0**-52 * _total(work.sums, _MAGNITUDE) / reg
        if stopped(team):
            return status.STOPPED, error, sweeps
        if error <= max(tol, rounding) or sweeps >= budget:
            error = max(error, rounding)
            return status.SOLVED if error <= tol else status.NOT_CONVERGED, error, sweeps
        slope = _total(work.sums, _SLOPE)
        best, longest = min(best, error), max(longest, run)
        if blend.debias and sweeps % _WINDOW == 0:
            if best >= earlier_best:
                cap = longest / 3 if cap > 4 else np.inf
            best, earlier_best, longest = np.inf, best, 0.0
        carried, run = momentum(0.0 if blend.debias and slope < 0 else min(run, cap), slope)
        spread(team, _advance_lane, (blend, work, carried))


@kernel
def solve_blend(
    team: Team, ways: tuple[Axes, Axes], blend: Blend, tol: float, budget: int
) -> tuple[int, float, int]:
    """Sweep from `blend.h`. Return the status, the largest L1 error of a plan, and the sweeps.

    `ways` are the cost and its transpose.
    """
    temper(ways[0], blend.reg)
    if ways[1].costs.ctypes.data != ways[0].costs.ctypes.data:
        temper(ways[1], blend.reg)
    size, sums = blend.h.size, _PARTS * WIDTH * (_ITEM_ERRORS + blend.weights.size)
    scratch = new_scratch(ways[0], team.n_lanes)
    work = _Work(
        aligned(size), aligned(size), aligned(blend.log_items.size), aligned(sums), scratch
    )
    for at in range(0, size, WIDTH):
        store(work.earlier, at, load(blend.h, at))
        store(work.pull, at, VOID)
    return _iterate(team, ways, blend, work, tol, budget)
