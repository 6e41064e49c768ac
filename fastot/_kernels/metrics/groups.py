"""The loop over pairs that share one Gibbs kernel. Each thread sweeps a group of them at a time."""

from typing import Any

import numpy as np

from fastot._kernels.base.types import Ints
from fastot._kernels.entropic.shared import matrix_form
from fastot._kernels.entropic.shared.matrix_form import SLOTS, Group
from fastot._kernels.entropic.shared.tables import Tables
from fastot._kernels.metrics.pairs import Job, new_copies, read_pair, write_account
from fastot._kernels.model.ground import Side
from fastot._kernels.model.solvers import Entropic, Textbook
from fastot._runtime.compile import allocating, generic, helper, kernel
from fastot._runtime.team import Team, claims, report, spread

_sweep = generic({Entropic: matrix_form.converge, Textbook: matrix_form.run_sweeps})
_account = generic({Entropic: matrix_form.optimum, Textbook: matrix_form.last_plan})


@helper
def _take_groups(
    team: Team, solver: Any, tables: Tables, job: Job, counter: Ints, copies: Side, group: Group
) -> None:
    for claimed in claims(team, counter, group.states.size, job.pairs.shape[1]):
        for k in claimed:
            matrix_form.enter(group, k - claimed.start, read_pair(job, k, copies))
        _sweep(solver, team, tables, group, len(claimed))
        for k in claimed:
            account = _account(solver, tables, group, k - claimed.start)
            write_account(job, k, account)
            report(team, account.steps > 0)


@allocating
def _groups_worker(
    team: Team, thread: int, solver: Any, tables: Tables, job: Job, counter: Ints
) -> None:
    count = job.pairs.shape[1]
    groups = team.n_threads * -(-count // (SLOTS * team.n_threads))  # as many for each thread
    group = matrix_form.new_group(tables, -(-count // groups))
    _take_groups(team, solver, tables, job, counter, new_copies(job), group)


@kernel
def solve_groups(team: Team, solver: Any, tables: Tables, job: Job) -> None:
    """As `solve_pairs`, but a pair may be DECLINED. Only the others are reported."""
    spread(team, _groups_worker, (solver, tables, job, np.zeros(1, np.int64)))
