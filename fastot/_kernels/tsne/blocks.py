"""The nearest items in a block of distances that is written out."""

from fastot._kernels.base.nearest import Nearest, offer
from fastot._kernels.base.types import Floats, unsigned
from fastot._runtime.compile import helper, kernel
from fastot._runtime.team import Team, report, share, spread, stopped


@helper
def _offer_rows(
    team: Team, thread: int, block: Floats, left: int, own: int, nearest: Nearest
) -> None:
    for i in share(team, thread, len(block)):
        row, values, labels = block[i], nearest.values[i], nearest.labels[i]
        worst = values[0]
        for j in range(row.size):
            if row[unsigned(j)] <= worst and left + j != own + i:
                offer(values, labels, row[unsigned(j)], left + j)
                worst = values[0]


@kernel
def offer_block(team: Team, block: Floats, left: int, own: int, nearest: Nearest) -> bool:
    """Column j is item ``left + j``, and row i leaves out item ``own + i``. False after Ctrl-C."""
    spread(team, _offer_rows, (block, left, own, nearest))
    report(team, len(block) if left == 0 else 0)
    return not stopped(team)
