"""Linearised transport."""

from typing import Any

import numpy as np

import fastot
from bench import data
from bench.spec import Peer, Race, Steps, workload

_SIZE = 128


@workload("linearize", sizes=[1000], tracked=[200], digits=True)
def linearize(count: int) -> Steps:
    """The `pixel_clouds` of 1,000 digits, against the barycenter of 50 others with 128 points. POT
    runs `ot.dist`, `ot.emd` and the product for the map in a loop. Optimal plans can tie, so the
    answers are compared by each map's inner product with the reference, which all of them share.
    Figures are for one cloud."""
    clouds = fastot.pixel_clouds(data.digits(count + 50)[0])
    reference, even = fastot.cloud_barycenter(clouds[count:], _SIZE, tol=1e-4), data.even(_SIZE)
    del clouds[count:]

    def pot(ot: Any) -> np.ndarray:
        maps = [_SIZE * ot.emd(even, b, ot.dist(reference, y)) @ y for y, b in clouds]
        return (np.array(maps) - reference).reshape(count, -1) / np.sqrt(_SIZE)

    def error(ours: np.ndarray, theirs: np.ndarray) -> float:
        return float(np.abs((ours - theirs) @ reference.ravel()).max() / np.square(reference).sum())

    peers = [Peer("POT", "ot", pot, 8)]
    yield Race(lambda: fastot.linearize(clouds, reference, n_jobs=1), peers, per=count, error=error)
