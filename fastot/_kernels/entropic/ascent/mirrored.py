"""From an item to itself, where the rows and the columns have one potential.

Averaging the two is far quicker than alternating between them (Knight, Ruiz and Uçar 2014, "A
symmetry preserving algorithm for matrix scaling"). Under a positive definite kernel, each step cuts
the error to a third, however small reg is. It only gives a start, so a wrong guess costs only time.
"""

from fastot._kernels.base.types import Floats
from fastot._kernels.entropic.ascent.dual import (
    Dual,
    evaluate,
    has_drifted,
    is_balanced,
    read_potential,
    read_rows,
    rebase,
)
from fastot._kernels.entropic.gibbs.kinds import cost_at
from fastot._runtime.compile import helper
from fastot._runtime.team import Team, stopped

_SHARE = 2 / 3  # of the way from g to f. It maps the rates from 0 to 1 onto ±1/3.
_MOST_SWEEPS = 40


@helper
def looks_mirrored(dual: Dual) -> bool:
    """Whether the weights agree, staying is free, and a sample of the moves is symmetric."""
    block, n = dual.block, dual.block.rows.size
    if n != block.columns.size or not is_balanced(dual):
        return False
    for i in range(n):
        if dual.a[i] != dual.b[i] or cost_at(dual.gibbs, block, i, i) != 0:
            return False
        if not 0 <= cost_at(dual.gibbs, block, i, i // 2) == cost_at(dual.gibbs, block, i // 2, i):
            return False
    return True


@helper
def average(
    team: Team, dual: Dual, f: Floats, g: Floats, error: float, tol: float, budget: int
) -> tuple[float, int]:
    """Go on from a sweep with this `error` while that falls. Return it, and the further sweeps."""
    reg, former, sweeps = dual.state[0].reg, 0.0, 0
    while error > tol and sweeps < min(budget, _MOST_SWEEPS) and (sweeps < 3 or error < former):
        if stopped(team):
            break
        read_rows(dual, reg, f)
        read_potential(dual, g)
        for j in range(dual.block.rows.size):
            dual.y[j] += _SHARE * (f[j] - g[j]) / reg
        if has_drifted(dual):
            rebase(team, dual)
        former, error, sweeps = error, evaluate(team, dual), sweeps + 1
    return error, sweeps
