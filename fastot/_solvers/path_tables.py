"""The shortest paths of many small pairs on a graph, as tables for the loop over pairs."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from fastot._kernels.base.types import Bools, Ints, frozen
from fastot._kernels.model.ground import of_matrix
from fastot._kernels.model.items import Items
from fastot._model.geometry import Geometry
from fastot._model.networks import GraphGeometry
from fastot._runtime import memory, threads
from fastot._solvers.method import Work


def _within(counts: Ints) -> Ints:
    """0 to each count, end to end."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def path_tables(work: Work, chosen: Ints, turned: Bools) -> Iterator[tuple[Ints, Work]]:
    """Yield some of the `chosen` pairs, and the same as work on one tall matrix of their paths.

    Pairs of about one width share a matrix. Each has its own rows, and the first columns.
    """
    graph, x, y = cast(GraphGeometry, work.geometry), work.x, work.y
    nodes, shares = np.r_[x.bins, y.bins], np.r_[x.shares, y.shares]
    i, j = work.pairs[:2, chosen]
    sides = (
        (x.starts[i], x.bins.size + y.starts[j]),
        (x.sizes(i), y.sizes(j)),
        (x.totals[i], y.totals[j]),
    )
    first, sizes, totals = (np.where(turned, both[::-1], both) for both in sides)
    widths = 1 << np.frexp(sizes[1] - 1)[1].astype(np.int64)
    order, places = widths.argsort(kind="stable"), np.empty_like(widths)
    entries = (sizes[0] * widths)[order]
    places[order] = entries.cumsum() - entries
    memory.require(8 * int(entries.sum()), "the pairs' shortest paths", "free some memory")
    table = np.zeros(entries.sum())

    for side in 0, 1:  # As for one pair, searches start on the side with fewer nodes.
        own = np.flatnonzero((sizes[1] < sizes[0]) == side)
        k, pair = _within(sizes[side, own]), own.repeat(sizes[side, own])
        steps, others = (widths[pair], np.ones_like(pair)), first[1 - side, pair]
        rows = np.c_[
            others, others + sizes[1 - side, pair], places[pair] + k * steps[side], steps[1 - side]
        ]
        job = nodes[first[side, pair] + k], nodes, rows, table, bool(side) and graph.directed
        threads.run(lambda team, job=job: graph.write_paths(team, *job), work.n_threads)  # type: ignore[misc]

    for own in np.split(order, np.flatnonzero(np.diff(widths[order])) + 1):
        items = []
        for side, counts in enumerate(sizes[:, own]):
            k = _within(counts)
            bins = (k if side else np.arange(k.size)).astype(np.uint32)
            fields = np.r_[0, counts.cumsum()], bins, shares[first[side, own].repeat(counts) + k]
            items.append(
                Items._make([*map(frozen, (*fields, totals[side, own])), int(counts.max())])
            )
        width, pairs = widths[own[0]], np.tile(np.arange(own.size), (2, 1))
        costs = table[places[own[0]] :][: items[0].bins.size * width].reshape(-1, width)
        matrix = Geometry(of_matrix(frozen(costs), 1.0), forbids=graph.forbids)
        yield (
            chosen[own],
            Work(matrix, items[0], items[1], pairs, False, None, work.n_threads, work.advance),
        )
