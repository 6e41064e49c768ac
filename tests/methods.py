"""Force a method of the table by its name, and see which ones did the work."""

import contextlib

import pytest

from fastot._metrics import engine
from fastot._solvers import table


@contextlib.contextmanager
def forced(name):
    """The method pays for every problem that it serves. Others go to the general methods.

    A single result names its `method`. A collection has only values, so this yields a set that
    gains the names in the accounts of its pairs.
    """
    assert name in table.BY_NAME
    used = set()

    def solve_pairs(*arguments):
        accounts = table.solve_pairs(*arguments)
        used.update(table.BY_CODE[code].name for code in accounts["method"])
        return accounts

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "FORCED", name)
        patch.setattr(engine, "solve_pairs", solve_pairs)
        yield used


@contextlib.contextmanager
def storing(entries):
    """A single solve stores at most so many entries of its Gibbs kernel, and else streams it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastot._solvers.sinkhorn.STORED_ENTRIES", entries)
        patch.setattr("fastot._solvers.direct.kernel_entries", lambda n, m: entries)
        yield
