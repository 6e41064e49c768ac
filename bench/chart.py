"""The chart of the results page."""

from pathlib import Path

from bench.summary import Task
from bench.tables import quantity

_AHEAD, _BEHIND = "#2a6f97", "#d98032"


def draw(tasks: list[Task], file: Path) -> None:
    """A bar for each task's worst case, named after its peer, and a ring at the task's median."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    worst, medians = [task.worst.speed_up for task in tasks], [task.median for task in tasks]
    figure = Figure(figsize=(9, 1.2 + 0.32 * len(tasks)), layout="constrained")
    axes, places = figure.subplots(), range(len(tasks))
    colours = [_AHEAD if ratio >= 1 else _BEHIND for ratio in worst]
    axes.barh(places, [ratio - 1 for ratio in worst], 0.6, left=1, color=colours)
    axes.plot(medians, places, "o", color="black", markerfacecolor="white", markersize=5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.8 * min(1, *worst), 1.25 * max(2, *medians)))
    axes.set_yticks(places, [task.words for task in tasks])
    axes.set_ylim(len(tasks) - 0.4, -0.6)
    axes.set_xlabel("fastot's speed over that of the quickest other library")
    axes.set_title("Bars are each task's worst case, and rings are its median", fontsize=10)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)

    peers = axes.secondary_yaxis("right")
    names = [f"{quantity(task.worst.speed_up, '×')} {task.worst.peer}" for task in tasks]
    peers.set_yticks(places, [name.replace("`", "") for name in names])
    for side in (axes, peers):
        side.tick_params(axis="y", length=0)
        side.spines[["top", "left", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.hashsalt": "fastot", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
