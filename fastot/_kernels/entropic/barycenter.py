"""Iterated Bregman projections for a barycenter, in the log domain and with momentum.

See Benamou et al. 2015, and for debiasing Janati, Cuturi and Gramfort 2020.

Plan k is exp((h[k, i] + g[k, j] - C[i, j]) / reg). A sweep chooses g so that its columns are item
k, and then moves h so that the rows of all plans become their weighted geometric mean. That keeps
the weighted sum of the h[k], which is 0 for plain entropy. Debiasing makes that sum the potential
of the barycenter's transport onto itself, and gives it the symmetric Sinkhorn update.

An item's step is lengthened a little, and followed by Nesterov's extrapolation unless that points
downhill. The error is measured against the mean that the weighted sum should give, so it also shows
whether these liberties have upset that sum.

The debiased problem is a saddle, around which momentum on the own potential would circle for ever.
So the items' momentum is on their differences from it. It has momentum of its own only while it is
holding the solve up, and only on the detail that the kernel blurs, which plain steps hardly move.
Each window without progress caps the items' momentum lower, until that has proved to be of no use.
"""

from typing import NamedTuple

import numpy as np

from fastot._kernels.base import simd, status
from fastot._kernels.base.elementary import exp
from fastot._kernels.base.simd import WIDTH, Vector, fma, load, store
from fastot._kernels.base.types import Floats
from fastot._kernels.base.vectors import aligned
from fastot._kernels.entropic.ascent.nesterov import lengthened, momentum
from fastot._kernels.entropic.gibbs.product import (
    VOID,
    Axes,
    LineBuffers,
    exponentiate,
    multiply,
    new_line_buffers,
)
from fastot._runtime.compile import helper, inline, kernel
from fastot._runtime.team import Team, report, share, spread, stopped

_PARTS = 16  # The bins are summed in this many parts, whatever the number of threads.
_WINDOW = 400  # sweeps
_LAG = 2.0  # The own potential holds the solve up if its error is this many times the items'.
_SLOPE, _OWN_SLOPE, _OWN_ERROR, _MAGNITUDE, _ITEM_ERRORS = range(5)  # the vectors of a part's sums


class Barycenter(NamedTuple):
    """The items, and the current point. Items lie end to end, each padded with VOID."""

    log_items: Floats
    weights: Floats
    h: Floats  # one more than there are items: the last is the barycenter's own potential
    mean: Floats  # the barycenter
    reg: float
    debias: bool


class _Projections(NamedTuple):
    earlier: Floats  # each item's h less the own, after the last plain step; then the own's detail
    pull: Floats  # reg·log of the row sums, less h; then the items' next `earlier`, and the own h
    g: Floats
    sums: Floats
    scratch: LineBuffers


@helper
def _columns_worker(
    team: Team, thread: int, problem: Barycenter, work: _Projections, flags: Floats
) -> None:
    for vector in share(team, thread, work.g.size // WIDTH):
        at = WIDTH * vector
        wanted, soft = load(problem.log_items, at), load(work.g, at)
        g = simd.where_less(wanted, 0.5 * VOID, VOID, fma(wanted, problem.reg, 0.0 - soft))
        if simd.mask_less(-0.25 * VOID, g):
            flags[0] = status.INFEASIBLE
        store(work.g, at, g)


@inline
def _measure(
    problem: Barycenter, work: _Projections, at: int, sums: Floats, mean: Vector
) -> Vector:
    """How far the row sums at `at` fall short of `mean`. Its size is added to `sums`."""
    gap = mean - exp((load(problem.h, at) + load(work.pull, at)) * (1 / problem.reg))
    store(sums, 0, load(sums, 0) + simd.absolute(gap))
    return gap


@helper
def _rows_worker(
    team: Team, thread: int, problem: Barycenter, work: _Projections, carried: float
) -> None:
    """Measure and step. `carried` is the own potential's momentum."""
    h, pull, stride, count = problem.h, work.pull, problem.mean.size, problem.weights.size
    length, vectors, own = work.sums.size // _PARTS, stride // WIDTH, count * stride
    for part in share(team, thread, _PARTS):
        sums = work.sums[part * length : (part + 1) * length]
        for at in range(0, length, WIDTH):
            store(sums, at, 0.0)
        slope = own_slope = magnitude = simd.double(0.0)
        for vector in range(vectors * part // _PARTS, vectors * (part + 1) // _PARTS):
            i = WIDTH * vector
            base = load(h, own + i)
            level, least = base, simd.double(np.inf)
            for k in range(count):
                level = fma(load(pull, k * stride + i), problem.weights[k], level)
                least = simd.minimum(load(pull, k * stride + i), least)
            # A bin that an item cannot reach stays empty.
            level = simd.where_less(least, 0.5 * VOID, VOID, level)
            mean = exp(level / problem.reg)
            store(problem.mean, i, mean)
            for k in range(count):
                at = k * stride + i
                gap = _measure(problem, work, at, sums[WIDTH * (_ITEM_ERRORS + k) :], mean)
                step = lengthened(level - load(pull, at) - load(h, at), problem.reg)
                moved = simd.where_less(level, 0.5 * VOID, VOID, load(h, at) + step - base)
                slope = fma(gap * problem.weights[k], moved - load(work.earlier, at), slope)
                magnitude = fma(mean * problem.weights[k], simd.absolute(moved + base), magnitude)
                store(pull, at, moved)
            if problem.debias:
                gap = _measure(problem, work, own + i, sums[WIDTH * _OWN_ERROR :], mean)
                detail = base - load(pull, own + i)  # what the kernel blurs away
                step = (level - base - load(pull, own + i)) * 0.5
                step = fma(detail - load(work.earlier, own + i), carried, step)
                own_slope = fma(gap, step, own_slope)
                store(work.earlier, own + i, detail)
                base = simd.where_less(level, 0.5 * VOID, VOID, base + step)
            store(pull, own + i, base)
        store(sums, WIDTH * _SLOPE, slope)
        store(sums, WIDTH * _OWN_SLOPE, own_slope)
        store(sums, WIDTH * _MAGNITUDE, magnitude)


@helper
def _advance_worker(
    team: Team, thread: int, problem: Barycenter, work: _Projections, carried: float
) -> None:
    stride, own = problem.mean.size, work.g.size
    for first in range(0, own, stride):
        for vector in share(team, thread, stride // WIDTH):
            at, base = first + WIDTH * vector, load(work.pull, own + WIDTH * vector)
            moved = load(work.pull, at)
            store(problem.h, at, fma(moved - load(work.earlier, at), carried, moved) + base)
            store(work.earlier, at, moved)
    for vector in share(team, thread, stride // WIDTH):
        store(problem.h, own + WIDTH * vector, load(work.pull, own + WIDTH * vector))


@inline
def _total(sums: Floats, which: int) -> float:
    total = simd.double(0.0)
    for at in range(WIDTH * which, sums.size, sums.size // _PARTS):
        total += load(sums, at)
    return simd.total(total)


@helper
def _iterate(
    team: Team,
    ways: tuple[Axes, Axes],
    problem: Barycenter,
    work: _Projections,
    tol: float,
    budget: int,
) -> tuple[int, float, int]:
    (forward, backward), reg, own = ways, problem.reg, work.g.size
    flags, sweeps, run, own_run = work.sums[:1], 0, 0.0, 0.0
    best, earlier_best, worst, longest, cap = np.inf, np.inf, 0.0, 0.0, np.inf
    while True:
        flags[0] = status.SOLVED
        multiply(team, backward, reg, problem.h[:own], work.g, work.scratch)
        spread(team, _columns_worker, (problem, work, flags))
        if flags[0] == status.INFEASIBLE:
            return status.INFEASIBLE, np.inf, sweeps
        multiply(team, forward, reg, work.g, work.pull[:own], work.scratch)
        if problem.debias:
            multiply(team, forward, reg, problem.h[own:], work.pull[own:], work.scratch)
        spread(team, _rows_worker, (problem, work, own_run / (own_run + 3)))
        sweeps += 1
        report(team, 1)

        own_error, error = _total(work.sums, _OWN_ERROR), 0.0
        for k in range(problem.weights.size):
            error = max(_total(work.sums, _ITEM_ERRORS + k), error)
        lags, error = own_error > _LAG * error, max(own_error, error)
        # Storing the potentials in float64 puts this relative error on the plans' entries.
        rounding = 2.0**-52 * _total(work.sums, _MAGNITUDE) / reg
        if stopped(team):
            return status.STOPPED, error, sweeps
        if error <= max(tol, rounding) or sweeps >= budget:
            error = max(error, rounding)
            return status.SOLVED if error <= tol else status.NOT_CONVERGED, error, sweeps
        own_run = own_run + 1 if lags and _total(work.sums, _OWN_SLOPE) >= 0 else 0.0
        best, worst, longest = min(best, error), max(worst, error), max(longest, run)
        if problem.debias and sweeps % _WINDOW == 0:
            if worst < 1.1 * best:  # The potentials drift across a gap, which takes momentum.
                cap = np.inf
            elif best >= earlier_best:
                cap = longest / 3 if cap > 4 else np.inf
            best, earlier_best, worst, longest = np.inf, best, 0.0, 0.0
        carried, run = momentum(min(run, cap), _total(work.sums, _SLOPE))
        spread(team, _advance_worker, (problem, work, carried))


@kernel
def solve_barycenter(
    team: Team, ways: tuple[Axes, Axes], problem: Barycenter, tol: float, budget: int
) -> tuple[int, float, int]:
    """Sweep from `problem.h`. Return the status, the largest L1 error of a plan, and the sweeps.

    `ways` are the cost and its transpose.
    """
    exponentiate(ways[0], problem.reg)
    if ways[1].costs.ctypes.data != ways[0].costs.ctypes.data:
        exponentiate(ways[1], problem.reg)
    size, sums = problem.h.size, _PARTS * WIDTH * (_ITEM_ERRORS + problem.weights.size)
    scratch = new_line_buffers(ways[0], team.n_threads)
    work = _Projections(
        aligned(size), aligned(size), aligned(problem.log_items.size), aligned(sums), scratch
    )
    for at in range(0, size, WIDTH):
        base = load(problem.h, problem.log_items.size + at % problem.mean.size)
        store(work.earlier, at, load(problem.h, at) - base)
        store(work.pull, at, VOID)
    return _iterate(team, ways, problem, work, tol, budget)
