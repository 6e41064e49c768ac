"""Digests of a call's arguments, for the progress record.

THESE ARE A STORED FORMAT, which docs/formats.md defines. They read only the numbers that the
caller gave, never a form that the library derives, and owe nothing to pickle, repr or byte order.
"""

import hashlib
import math
import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastot._kernels.base.types import Floats, Ints
from fastot._matrix.record import SUFFIX
from fastot._metrics.exact import EMD
from fastot._metrics.gromov import Gromov
from fastot._metrics.metrics import Metric, Sinkhorn
from fastot._model import inputs
from fastot._model.collection import Collection, PricedClouds, cloud
from fastot._model.costs import as_points
from fastot._model.functions import Function
from fastot._model.networks import stored_matrix
from fastot._model.spaces import Spaces
from fastot._model.value import Value

if TYPE_CHECKING:
    from scipy.sparse import sparray

_CHUNK_ENTRIES = 1 << 20
_DIGITS = 32
_ENTRY = np.dtype([("place", "<i8"), ("weight", "<f8")])


def of_value(value: object) -> str:
    """The digest of a metric, or of anything else that it may hold."""
    return _digest(_encode(value))


def of_metric(metric: Metric, same_items: bool) -> str:
    """The digest of a metric. `Gromov` gets the SUFFIX, and so may a divergence.

    For those calls, a matrix under the plain digest can hold wrong values, and must not match.
    """
    if isinstance(metric, Gromov):
        return of_value(metric) + SUFFIX
    if isinstance(metric, Sinkhorn) and metric._debiases and metric._own_costs:
        return of_value(metric) + (SUFFIX if same_items or metric.sweeps else "")
    return of_value(metric)


def of_items(given: Any, items: Collection) -> str:
    """The digest of the collection `given`, which has already been checked and read as `items`."""
    if isinstance(items, Spaces) and len(items) and items.members[0].features.size:
        return of_value([(*_cloud((x, *w, None)[:2]), as_points(f, "item")) for x, f, *w in given])
    if isinstance(items, PricedClouds):
        return of_value(([_cloud(item[:2]) for item in given], items.prices))
    if not items.shape:  # clouds, or costs within each item
        return of_value([_cloud(item) for item in given])
    shape = len(items), math.prod(items.shape)
    entries = _sparse_entries(given) if inputs.is_sparse(given) else _dense_entries(given, shape)
    return _digest(_encode(shape), entries)


def _digest(*streams: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for stream in streams:
        for part in stream:
            digest.update(part)
    return digest.hexdigest()[:_DIGITS]


def _tag(letter: bytes, count: int) -> bytes:
    return letter + count.to_bytes(8, "little")


def _encode(value: object) -> Iterator[bytes]:
    if value is None:
        yield _tag(b"n", 0)
    elif isinstance(value, Value):
        yield from _encode((type(value).__name__, *sorted(_stated(value), key=lambda p: p[0])))
    elif isinstance(value, Function):
        yield from _encode(("function", value.digest))
    elif isinstance(value, str | numbers.Integral):
        text = (value if isinstance(value, str) else f"{int(value):x}").encode()
        yield _tag(b"s" if isinstance(value, str) else b"i", len(text)) + text
    elif isinstance(value, tuple | list):
        yield _tag(b"l", len(value))
        for part in value:
            yield from _encode(part)
    elif inputs.is_sparse(value):  # a cost's own, whose indices are sorted
        yield from _encode(("sparse", *stored_matrix(value)))
    elif isinstance(value, float | np.ndarray):
        array = np.asarray(value)
        yield _tag(b"a", array.ndim) + np.array(array.shape, "<i8").tobytes()
        flat = array.reshape(-1)
        for first in range(0, flat.size, _CHUNK_ENTRIES):
            yield flat[first : first + _CHUNK_ENTRIES].astype("<f8").tobytes()
    else:
        raise TypeError(
            f"a later call could not recognise the {type(value).__name__} in this metric, "
            "so it cannot be resumed from a file; pass out= an array"
        )


def _stated(value: Value) -> Iterator[tuple[str, object]]:
    """Its arguments, less those that are off by default and left so.

    So an argument that a later release adds must default to None or False, or be left out here.
    """
    arguments = value._arguments
    if isinstance(value, Sinkhorn):  # What counts is the value that it gives, stated or not.
        arguments["debias"] = value._debiases or None
    if isinstance(value, EMD):
        arguments["normalize"] = value.normalize
        if not value.gap:
            del arguments["gap"]
    for name, argument in arguments.items():
        default = value._parameters[name].default
        if not (argument is default and (default is None or default is False)):
            yield name, argument


def _cloud(item: object) -> tuple[Floats, np.ndarray | None]:
    points, weights = cloud(item, "item", may_be_empty=True)
    return points, weights if isinstance(item, tuple) and item[1] is not None else None


def _dense_entries(given: object, shape: tuple[int, int]) -> Iterator[bytes]:
    array, height = inputs.real_array(given, "items"), max(1, _CHUNK_ENTRIES // shape[1])
    for first in range(0, shape[0], height):
        weights = inputs.floats(array[first : first + height], "items").reshape(-1)
        places = np.flatnonzero(weights)
        yield _pack(places + first * shape[1], weights[places])


def _sparse_entries(given: "sparray") -> Iterator[bytes]:
    listed = given.tocoo()
    places, owners = np.unique(
        listed.row.astype(np.int64) * given.shape[1] + listed.col, return_inverse=True
    )
    weights = np.bincount(owners, listed.data.astype(float), places.size)
    yield _pack(places[weights != 0], weights[weights != 0])


def _pack(places: Ints, weights: np.ndarray) -> bytes:
    entries = np.empty(len(places), _ENTRY)
    entries["place"], entries["weight"] = places, weights
    return entries.tobytes()
