"""Soft minima of costs less a potential, and means under the plan that they describe."""

import numpy as np

from fastot._kernels.base.types import Floats, Indices
from fastot._kernels.entropic.gibbs.soft import CHUNK, LANES, PANEL, Chunks, Soft, Softening, add_up
from fastot._kernels.entropic.gibbs.softmin import FAR
from fastot._kernels.model.ground import Ground
from fastot._runtime.team import Team


def in_chunks(values: np.ndarray, length: int, padding: float) -> np.ndarray:
    """The first axis, cut into chunks of this `length`."""
    chunks = np.full((-(-len(values) // length), length, *values.shape[1:]), padding, values.dtype)
    chunks.reshape(len(chunks) * length, *values.shape[1:])[: len(values)] = values
    return chunks


def soften(
    team: Team,
    ground: Ground,
    bins: tuple[np.ndarray, Indices],
    h: Floats,
    reg: float,
    values: Floats | None = None,
) -> tuple[Floats, Floats, Floats]:
    """For each of the rows in `bins`: the soft minimum of C - h, the mean cost and mean `values`.

    `h` and `values` belong to the columns. A row that reaches none gets inf, 0 and NaN.
    """
    (rows, columns), length = bins, min(CHUNK, -(-h.size // LANES) * LANES)
    values = np.empty((h.size, 0)) if values is None else values
    wide = in_chunks(in_chunks(values.T, PANEL, 0.0).transpose(2, 0, 1), length, 0.0)
    panels = np.ascontiguousarray(wide.transpose(0, 2, 1, 3)).reshape(len(wide), wide[0].size)
    chunks = Chunks(in_chunks(columns, length, columns[0]), in_chunks(h, length, -np.inf), panels)
    sums = np.zeros(rows.size), np.zeros(rows.size), np.zeros((rows.size, values.shape[1]))
    least, total, costs, means = out = Soft(np.full(rows.size, FAR), *sums)
    add_up(team, Softening(ground, np.array(rows, np.uint32), chunks, reg, out))
    with np.errstate(divide="ignore", invalid="ignore"):
        return least - reg * np.log(total), costs / np.maximum(total, 1.0), means / total[:, None]
