"""Force a method of the table by its name."""

import contextlib

import pytest

from fastot._solvers.table import METHODS


@contextlib.contextmanager
def forced(name):
    """The method pays for every problem that it serves. Yield the names of those that run.

    What it does not serve goes to the last method of the table.
    """
    assert name in [method.name for method in METHODS]
    used = set()

    def noting(method, call):
        return lambda *arguments: used.add(method.name) or call(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        for method in METHODS:
            pays = method.name == name or method is METHODS[-1]
            patch.setitem(vars(method), "pays", lambda *_, pays=pays: pays)
            for entry in "solve", "solve_pairs":
                patch.setitem(vars(method), entry, noting(method, getattr(method, entry)))
        yield used


@contextlib.contextmanager
def storing(entries):
    """A single solve stores at most so many entries of its Gibbs kernel, and else streams it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastot._solvers.method.STORED_ENTRIES", entries)
        patch.setattr("fastot._solvers.direct.kernel_entries", lambda n, m: entries)
        yield
