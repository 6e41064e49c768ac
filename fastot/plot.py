"""Pictures of histograms, plans and maps. Needs ``fastot[plot]``.

Each function draws into `ax`, or into the current axes, and returns the artists that it drew.
"""

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastot._kernels.base.types import Floats
from fastot._model import inputs
from fastot._model.transport import Transport
from fastot._runtime import extras
from fastot._tsne.embedding import Embedding

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection, PathCollection
    from matplotlib.container import BarContainer
    from matplotlib.image import AxesImage
    from matplotlib.patches import StepPatch
    from matplotlib.quiver import Quiver
    from scipy.sparse import coo_array

__all__ = ["embedding", "flow", "histogram", "interpolation", "plan"]

_SOURCE, _TARGET = "tab:red", "tab:blue"
_MOST_CELLS = 500  # along an axis of a plan's picture
_MOST_LABELS = 40


def _axes(ax: "Axes | None") -> Any:  # Matplotlib's stubs reject keywords merged by `|`.
    return ax if ax is not None else extras.load("matplotlib.pyplot", "plot").gca()


def _finite(value: object, name: str, ndims: tuple[int, ...]) -> Floats:
    array = inputs.floats(value, name)
    if array.ndim not in ndims or array.size == 0:
        wanted = " or ".join(map(str, ndims))
        raise ValueError(f"{name} must have {wanted} axes to be drawn, but has shape {array.shape}")
    inputs.require_finite(array, name)
    return array


def histogram(
    weights: ArrayLike, kind: str | None = None, *, ax: "Axes | None" = None, **style: Any
) -> "BarContainer | AxesImage | Collection":
    """Draw a histogram.

    Parameters
    ----------
    weights : array_like, shape (n,) or (height, width)
    kind : {"bars", "heatmap", "surface"}, optional
        By default bars for one axis and a heat map for two. A surface needs 3-D axes, and makes a
        figure with them if there is no `ax`.
    **style
        For Matplotlib's `bar`, `imshow` or `plot_surface`.

    Returns
    -------
    BarContainer, AxesImage or Poly3DCollection

    Examples
    --------
    >>> from fastot import plot
    >>> len(plot.histogram([0.5, 0.3, 0.2]))
    3
    """
    if kind is not None:
        inputs.choice(kind, "kind", ("bars", "heatmap", "surface"))
    values = _finite(weights, "weights", {"bars": (1,), "surface": (2,)}.get(kind or "", (1, 2)))
    if kind == "surface":
        axes = ax or extras.load("matplotlib.pyplot", "plot").figure().add_subplot(projection="3d")
        if not hasattr(axes, "plot_surface"):
            raise TypeError('a surface needs 3-D axes; make ax with projection="3d"')
        rows, columns = np.indices(values.shape)
        return axes.plot_surface(columns, rows, values, **{"cmap": "viridis"} | style)
    if kind == "heatmap" or values.ndim == 2:
        return _axes(ax).imshow(np.atleast_2d(values), **{"cmap": "Greys"} | style)
    return _axes(ax).bar(np.arange(values.size), values, **style)


def _entries(transport: object) -> "coo_array":
    """A result's plan, or a dense or sparse one, as a COO array."""
    from scipy.sparse import coo_array

    if isinstance(transport, Transport):
        return transport.sparse_plan.tocoo()
    return coo_array(
        transport if inputs.is_sparse(transport) else _finite(transport, "transport", (2,))
    )


def plan(
    transport: Transport | ArrayLike, *, ax: "Axes | None" = None, **style: Any
) -> "tuple[AxesImage, StepPatch, StepPatch]":
    """Draw a plan as a heat map, with its row sums on the left and its column sums on top.

    Beyond 500 bins a side, neighbouring bins are summed, so that no entry drops out of sight.

    Parameters
    ----------
    transport : Transport, or a dense or sparse plan
    **style
        For `imshow`.

    Returns
    -------
    (image, row sums, column sums)

    Examples
    --------
    >>> import fastot, fastot.plot
    >>> image, rows, columns = fastot.plot.plan(fastot.emd([3, 1], [2, 2], fastot.Grid(2)))
    >>> rows.get_data().values
    array([3., 1.])
    """
    entries, axes = _entries(transport), _axes(ax)
    (n, m), steps = entries.shape, [-(-size // _MOST_CELLS) for size in entries.shape]
    y, x = (np.arange(0, size + k, k) - 0.5 for size, k in zip((n, m), steps, strict=True))
    cells = np.histogram2d(entries.row, entries.col, (y, x), weights=entries.data)[0]
    axes.set_axis_off()
    centre = axes.inset_axes((0.2, 0, 0.8, 0.8))
    left = axes.inset_axes((0, 0, 0.18, 0.8), sharey=centre)
    top = axes.inset_axes((0.2, 0.82, 0.8, 0.18), sharex=centre)
    rows = left.stairs(cells.sum(axis=1), y, orientation="horizontal", fill=True, color=_SOURCE)
    columns = top.stairs(cells.sum(axis=0), x, fill=True, color=_TARGET)
    defaults = {"cmap": "Greys", "aspect": "auto", "vmin": None if "norm" in style else 0}
    image = centre.imshow(cells, extent=(x[0], x[-1], y[-1], y[0]), **defaults | style)
    left.invert_xaxis()
    left.set_axis_off()
    top.set_axis_off()
    centre.yaxis.tick_right()
    centre.locator_params(integer=True)
    return image, rows, columns


class _Arrows(NamedTuple):
    """A plan's entries, with both ends as (x, y) in the picture."""

    starts: Floats
    ends: Floats
    mass: Floats
    source: Floats
    target: Floats
    is_cloud: bool


def _arrows(transport: object, source: object, target: object, ndims: tuple[int, ...]) -> _Arrows:
    entries = _entries(transport)
    a, b = _finite(source, "source", ndims), _finite(target, "target", ndims)
    n, m = entries.shape
    if a.shape == (n, 2) and b.shape == (m, 2):
        return _Arrows(a[entries.row], b[entries.col], entries.data, a, b, True)
    if a.shape != b.shape or (a.size, b.size) != (n, m):
        raise ValueError(
            f"source and target have shapes {a.shape} and {b.shape}, but the plan is {n} by {m}; "
            f"pass its two histograms in one shape, or its points as ({n}, 2) and ({m}, 2)"
        )
    places = np.c_[np.divmod(np.arange(n), a.shape[-1])[::-1]].astype(float)
    return _Arrows(places[entries.row], places[entries.col], entries.data, a, b, False)


def flow(
    transport: Transport | ArrayLike,
    source: ArrayLike,
    target: ArrayLike,
    *,
    max_arrows: int = 2000,
    ax: "Axes | None" = None,
    **style: Any,
) -> "Quiver":
    """Draw the source in red, the target in blue, and an arrow as dark as its mass for each move.

    Parameters
    ----------
    transport : Transport, or a dense or sparse plan, of n by m
    source, target : array_like
        Two images of one shape, or clouds of shapes (n, 2) and (m, 2).
    max_arrows : int
        Only this many moves are drawn, the heaviest first.
    **style
        For `quiver`.

    Returns
    -------
    Quiver

    Examples
    --------
    >>> import fastot, fastot.plot
    >>> x, y = [[0, 0]], [[3, 4]]
    >>> arrows = fastot.plot.flow(fastot.emd(None, None, fastot.Points(x, y)), x, y)
    >>> arrows.U, arrows.V
    (array([3.]), array([4.]))
    """
    max_arrows = inputs.integer(max_arrows, "max_arrows")
    moves, axes = _arrows(transport, source, target, (2,)), _axes(ax)
    if moves.is_cloud:
        axes.scatter(*moves.source.T, s=14, color=_SOURCE, linewidths=0, zorder=3)
        axes.scatter(*moves.target.T, s=14, color=_TARGET, linewidths=0, zorder=3)
        axes.set_aspect("equal", "datalim")
    else:
        red, blue = (image / (image.max() or 1) for image in (moves.source, moves.target))
        axes.imshow(1 - 0.45 * np.stack([blue, 0.8 * (red + blue), red], axis=-1))
    moving = np.flatnonzero((moves.starts != moves.ends).any(axis=1))
    shown = moving[np.argsort(-moves.mass[moving], kind="stable")[:max_arrows]]
    starts, mass = moves.starts[shown], moves.mass[shown]
    shade = 0.1 + 0.7 * mass / mass[0] if shown.size else None
    defaults = {"alpha": shade, "angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004}
    return axes.quiver(*starts.T, *(moves.ends[shown] - starts).T, **defaults | style)


def _splat(places: Floats, mass: Floats, shape: tuple[int, ...]) -> Floats:
    """Share each mass among the four pixels around its (x, y), keeping the total and the mean."""
    image, corner = np.zeros((shape[0] + 1, shape[1] + 1)), np.floor(places).astype(int)
    for step in itertools.product((0, 1), repeat=2):
        share = np.prod(1 - np.abs(corner + step - places), axis=1)
        np.add.at(image, tuple((corner + step).T[::-1]), mass * share)
    return image[:-1, :-1]


def interpolation(
    transport: Transport | ArrayLike,
    source: ArrayLike,
    target: ArrayLike,
    *,
    steps: int = 7,
    ax: "Axes | None" = None,
    **style: Any,
) -> "list[AxesImage | StepPatch | PathCollection]":
    """Draw a strip of frames in which all mass travels in straight lines, at constant speed.

    Under "sqeuclidean", the frames of an exact plan are the Wasserstein geodesic.

    Parameters
    ----------
    transport, source, target
        As in `flow`; here they may also be two histograms on a line.
    steps : int
        The number of frames, both ends included.
    **style
        For `imshow`, `stairs` or `scatter`.

    Returns
    -------
    list of AxesImage, StepPatch or PathCollection
        One for each frame.

    Examples
    --------
    >>> import fastot, fastot.plot
    >>> a, b = [1, 0, 0], [0, 0, 1]
    >>> frames = fastot.plot.interpolation(fastot.emd(a, b, fastot.Grid(3)), a, b, steps=3)
    >>> frames[1].get_data().values
    array([0., 1., 0.])
    """
    times = np.linspace(0, 1, inputs.integer(steps, "steps", 2))
    moves, axes = _arrows(transport, source, target, (1, 2)), _axes(ax)
    frames = [moves.starts + t * (moves.ends - moves.starts) for t in times]
    colours = extras.load("matplotlib.colors", "plot").to_rgba_array([_SOURCE, _TARGET])
    tints = [{"color": tuple((1 - t) * colours[0] + t * colours[1])} | style for t in times]
    axes.set_axis_off()
    if moves.is_cloud:
        pitch = 1.15 * max(np.ptp(frame[:, 0]) for frame in frames) or 1.0
        sizes = {"s": 14 * moves.mass / moves.mass.max(), "linewidths": 0}
        axes.set_aspect("equal")
        return [
            axes.scatter(x - (x.min() + x.max()) / 2 + k * pitch, y, **sizes | tints[k])
            for k, (x, y) in enumerate(frame.T for frame in frames)
        ]
    height, width = np.atleast_2d(moves.source).shape
    images = [_splat(frame, moves.mass, (height, width)) for frame in frames]
    edges = np.arange(width + 1) + 1.1 * width * np.arange(len(times))[:, None]
    if moves.source.ndim == 1:
        return [
            axes.stairs(image[0], x, **{"fill": True} | tint)
            for image, x, tint in zip(images, edges, tints, strict=True)
        ]
    # A few pixels where many paths cross would otherwise wash out all others.
    scale = {"cmap": "Greys", "vmin": 0, "vmax": max(images[0].max(), images[-1].max())}
    axes.set(xlim=(0, edges[-1, -1]), ylim=(height, 0))
    return [
        axes.imshow(image, extent=(x[0], x[-1], height, 0), **scale | style)
        for image, x in zip(images, edges, strict=True)
    ]


def embedding(
    coords: Embedding | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    ax: "Axes | None" = None,
    **style: Any,
) -> "PathCollection":
    """Draw a map, with a colour for each label and its name in the middle of its points.

    Parameters
    ----------
    coords : Embedding, or array_like of shape (n, 2)
    labels : array_like of shape (n,), optional
        Numbers or strings. Beyond 40 different ones, they only set the colours.
    **style
        For `scatter`.

    Returns
    -------
    PathCollection

    Examples
    --------
    >>> from fastot import plot
    >>> plot.embedding([[0, 0], [1, 2]], ["cat", "dog"]).get_offsets().shape
    (2, 2)
    """

    points = _finite(coords.coords if isinstance(coords, Embedding) else coords, "coords", (2,))
    if points.shape[1] != 2:
        raise ValueError(f"coords has shape {points.shape}; pick two columns to draw")
    if labels is not None and np.shape(labels) != (len(points),):
        raise ValueError(f"labels has shape {np.shape(labels)}, but there are {len(points)} points")
    axes = _axes(ax)
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")
    defaults: dict[str, Any] = {"s": np.clip(12_000 / len(points), 0.5, 24), "linewidths": 0}
    if labels is not None:
        names, codes = np.unique(np.asarray(labels), return_inverse=True)
        palette, size = ("tab10", 10) if len(names) <= 10 else ("turbo", len(names))
        if not {"c", "color"} & style.keys():
            defaults |= {"c": codes, "cmap": palette, "vmin": -0.5, "vmax": size - 0.5}
        badge = {"boxstyle": "round", "facecolor": "white", "alpha": 0.8}
        for code, name in enumerate(names if len(names) <= _MOST_LABELS else ()):
            members = points[codes == code]  # The median itself may lie in a gap between them.
            centre = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
            axes.text(*centre, str(name), ha="center", va="center", weight="bold", bbox=badge)
    return axes.scatter(*points.T, **defaults | style)
