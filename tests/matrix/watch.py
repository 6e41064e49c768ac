"""Watch the tiles of a call, or stop it between two."""

import contextlib

import pytest

from fastot._matrix.work import TileSolver


@contextlib.contextmanager
def _before_each_tile(hook):
    solve = TileSolver.__call__

    def watched(job, tile, *arguments):
        hook(tile)
        return solve(job, tile, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TileSolver, "__call__", watched)
        yield


@contextlib.contextmanager
def solved_pairs():
    """Yield a list that gets the size of each tile that this process starts."""
    counts = []
    with _before_each_tile(lambda tile: counts.append(len(tile))):
        yield counts


@contextlib.contextmanager
def interrupted(tiles, surely=True):
    """Press Ctrl-C after this many tiles. Unless `surely`, the call may be over before."""
    allowed = iter(range(tiles))

    def count(_):
        if next(allowed, None) is None:
            raise KeyboardInterrupt

    ending = pytest.raises if surely else contextlib.suppress
    with _before_each_tile(count), ending(KeyboardInterrupt):
        yield
