"""Anderson's mixing: of the latest updates, take the blend that would leave the least residual.

See Walker and Ni 2011, "Anderson acceleration for fixed-point iterations".
"""

from fastot._kernels.base import simd, vectors
from fastot._kernels.base.simd import WIDTH, fma, load, store
from fastot._kernels.base.types import Floats, unsigned
from fastot._runtime.compile import inline

_LENGTH = WIDTH  # So a column of the normal equations is one vector.
_RIGHT = _LENGTH * _LENGTH  # where the right-hand side starts
_RIDGE = 1e-6
_EQUATIONS = _RIGHT + _LENGTH


@inline
def memory_size(m: int) -> int:
    """For a y of m entries: the normal equations, a copy of them, and the history."""
    return 2 * _EQUATIONS + 2 * (_LENGTH + 2) * m


@inline
def _pair(history: Floats, k: int, size: int) -> tuple[Floats, Floats]:
    both = history[2 * k * size :]
    return both[:size], both[size : 2 * size]


@inline
def _solve(equations: Floats, work: Floats, count: int) -> None:
    """Gauss and Jordan's elimination on a copy of `count` columns and of the right-hand side."""
    for k in range(0, _EQUATIONS, WIDTH):
        store(work, k, load(equations, k))
    for k in range(count):
        at = unsigned(k * _LENGTH + k)
        pivot = work[at] + _RIDGE * equations[at] + 1e-300
        off_pivot = simd.minimum(simd.absolute(simd.ramp() - k), 1.0)
        column = load(work, k * _LENGTH) * off_pivot * (1 / pivot)
        scale = simd.where_less(off_pivot, 0.5, 1 / pivot, 1.0)
        for j in range((k + 1) * _LENGTH, _RIGHT + 1, _LENGTH):
            store(work, j, fma(column, -work[unsigned(j + k)], load(work, j) * scale))


@inline
def step(memory: Floats, done: int, weights: Floats, residual: Floats, y: Floats) -> None:
    """Replace y by a mixed form of ``y + residual``, after `done` such steps.

    The history starts with a ring of pairs: a change in the residual, and one in that sum.
    """
    equations, history = memory[: 2 * _EQUATIONS], memory[2 * _EQUATIONS :]
    m, count, newest = y.size, min(done, _LENGTH), (done - 1) % _LENGTH
    change, move = _pair(history, newest, m)
    last_residual, last_sum = _pair(history, _LENGTH, m)
    weighted, right = _pair(history, _LENGTH + 1, m)[0], equations[_RIGHT:]
    overlap = simd.double(0.0)
    for j in range(0, m, WIDTH):
        r = load(residual, j)
        total = load(y, j) + r
        if done:
            difference = r - load(last_residual, j)
            store(change, j, difference)
            store(move, j, total - load(last_sum, j))
            store(weighted, j, difference * load(weights, j))
            overlap = fma(difference * load(weights, j), r, overlap)
        store(last_residual, j, r)
        store(last_sum, j, total)
        store(y, j, total)
    if not done:
        vectors.fill(equations, 0.0)
        return
    for k in range(count):
        product = vectors.dot(_pair(history, k, m)[0], weighted)
        equations[unsigned(k * _LENGTH + newest)] = product
        equations[unsigned(newest * _LENGTH + k)] = product
        right[k] += product
    right[newest] = simd.total(overlap)
    work = equations[_EQUATIONS:]
    _solve(equations, work, count)
    for k in range(count):
        vectors.add_scaled(y, -work[_RIGHT + k], _pair(history, k, m)[1])
