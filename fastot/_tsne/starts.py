"""The second stage: where the descent starts."""

import numpy as np

from fastot._kernels.base.types import Floats
from fastot._kernels.tsne.rows import sparse_rows
from fastot._kernels.tsne.spectral import block_width, multiply
from fastot._model import inputs
from fastot._runtime import threads
from fastot._runtime.memory import row_blocks
from fastot._runtime.team import Stopped, Team
from fastot._tsne.bulk import Bulk, squared_lengths
from fastot._tsne.matrices import Csr, Matrix, by_row, interruptibly

SPREAD = 1e-4  # the standard deviation of a start's first axis
_JITTER = 0.01  # separates equal points, and fills axes that the data lacks
_LARGEST_COORDINATE = 1e8
_PCA_ROUNDS, _PCA_SPARE_AXES, _PCA_SAMPLE = 8, 8, 20_000
_NEAR = 6  # median radii, within which PCA takes a point as it is: 4σ on a line
_SPECTRAL_ROUNDS, _FILTER_DEGREE = 5, 16


def checked(init: object, shape: tuple[int, int], has_vectors: bool) -> str | Floats:
    """The name of a start that suits the data, or a copy of the caller's coordinates."""
    if isinstance(init, str):
        inputs.choice(init, "init", ("auto", "pca", "spectral", "random"))
        if init == "pca" and not has_vectors:
            raise ValueError('init="pca" needs vectors; use init="spectral" with this metric')
        return init if init != "auto" else "pca" if has_vectors else "spectral"
    coords = inputs.floats(init, "init", own=True)
    if coords.shape != shape:
        raise ValueError(f"init must have shape {shape}, a row for each point, not {coords.shape}")
    inputs.require_finite(coords, "init")
    far = np.abs(coords - coords.mean(axis=0)) > _LARGEST_COORDINATE
    inputs.refuse_first(coords, far, "init", "scale it to a standard deviation of about 1e-4")
    return coords


def _drawn_in(bulk: Bulk, rows: Matrix) -> Matrix:
    """The rows about the bulk's centre, in units of _NEAR radii, with all lengths below 2.

    Far rows keep their direction and their order, but do not squeeze the rest into one spot.
    """
    offsets, unit = bulk.offsets(rows), _NEAR * bulk.radius
    far = np.maximum(np.sqrt(squared_lengths(offsets)) / unit, 1)
    by_row(np.multiply, offsets, (2 - far**-0.25) / far / unit)
    return offsets


def _principal_components(points: Matrix, count: int, rng: np.random.Generator) -> Floats:
    """By subspace iteration on a sample, which serves wide and sparse data alike."""
    (n, d), bulk = points.shape, Bulk(points)
    sample = points[np.sort(rng.choice(n, _PCA_SAMPLE, False))] if n > _PCA_SAMPLE else points
    sample = _drawn_in(bulk, sample)
    # A far row has as much say in the axes as one at a radius or two.
    weights = np.where(squared_lengths(sample) > 1, _NEAR**-2, 1.0)
    mean = sample.T @ weights / weights.sum()
    axes = rng.standard_normal((d, min(d, count + _PCA_SPARE_AXES)))
    for _ in range(_PCA_ROUNDS):
        scores = (sample @ axes - mean @ axes) * weights[:, None]
        axes = np.linalg.qr(sample.T @ scores - np.outer(mean, scores.sum(axis=0)))[0]
    scores = sample @ axes - mean @ axes
    turn = np.linalg.eigh(weights * scores.T @ scores)[1][:, ::-1][:, :count]
    if n <= _PCA_SAMPLE:
        return scores @ turn
    blocks = row_blocks(n, points.size // n)  # A sparse matrix's size counts its stored entries.
    return np.vstack([_drawn_in(bulk, points[rows]) @ (axes @ turn) for rows in blocks])


def _eigenmap(team: Team, P: Csr, count: int, rng: np.random.Generator) -> Floats:
    """The slowest modes of the random walk on P, by Chebyshev-filtered subspace iteration.

    A block method, because a disconnected graph repeats the top eigenvalue. Its modes are then
    random mixtures that are constant on each component, which gives every component a place.
    """
    n, rows = P.shape[0], sparse_rows(P)
    degree = np.maximum(P.sum(axis=1), 1e-12 / n)[:, None]
    root = np.sqrt(degree / degree.sum())
    width = block_width(count)
    per_degree = (1 / degree).astype(np.float32)

    def walk(block: np.ndarray) -> np.ndarray:
        out = np.empty(block.shape, np.float32)
        if not multiply(team, rows, np.ascontiguousarray(block, np.float32), out):
            raise Stopped
        return np.multiply(out, per_degree, out=out)

    modes, floor = rng.standard_normal((n, width)), 0.0
    for _ in range(_SPECTRAL_ROUNDS):
        # Damp the eigenvalues in [-1, floor]. A high floor bounds the growth of all the others.
        floor = max(floor, 0.9)
        gain, shift = 2 / (1 + floor), (1 - floor) / (1 + floor)
        before = modes.astype(np.float32)
        now = gain * walk(before) + shift * before
        for _ in range(_FILTER_DEGREE - 1):
            before, now = now, 2 * gain * walk(now) + 2 * shift * now - before
        basis = np.linalg.qr(np.hstack([root, root * now]))[0][:, 1:]
        modes = np.pad(basis / root, ((0, 0), (0, width - basis.shape[1])))
        values, turn = np.linalg.eigh(basis.T @ (root * walk(modes))[:, : basis.shape[1]])
        modes[:, : len(values)] = modes[:, : len(values)] @ turn[:, ::-1]
        floor = min(float(values[0]), 0.995)
    return modes[:, :count] * (degree > 1e-9 / n)


def make(
    name: str, points: Matrix, P: Csr, count: int, rng: np.random.Generator, n_jobs: int | None
) -> Floats:
    """The start called `name`, with `count` axes."""
    noise = rng.standard_normal((P.shape[0], count))
    if name == "random":
        return SPREAD * noise
    if name == "pca":
        layout = interruptibly(lambda: _principal_components(points, count, rng))
    else:
        layout = threads.run(lambda team: _eigenmap(team, P, count, rng), n_jobs)
    layout = layout - layout.mean(axis=0)
    layout *= np.where((layout**3).sum(axis=0) < 0, -1, 1)  # The solver's signs are arbitrary.
    coords = _JITTER * noise
    coords[:, : layout.shape[1]] += layout / (layout[:, 0].std() or 1.0)
    return SPREAD * coords
