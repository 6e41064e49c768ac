"""What a transport plan is: ten blocks, moved from one set of piles to another."""

import matplotlib.pyplot as plt
import numpy as np

import fastot

COLOURS = np.array(["#f4a259", "#8ecae6", "#a98bd0"])  # one for each bin that blocks start in


def draw_piles(ax, counts):
    """Pile up, in bin j, the counts[i, j] blocks that started in bin i."""
    for j, column in enumerate(counts.T):
        colours = COLOURS.repeat(column)
        ax.bar(j, 1, 0.6, np.arange(colours.size), color=colours, edgecolor="white", linewidth=2)
        ax.text(j, colours.size + 0.1, colours.size, ha="center", size=14)
    ax.set_xticks(range(3), [f"bin {j}" for j in range(3)])
    ax.set(yticks=[], ylim=(0, 7))
    ax.spines[["left", "top", "right"]].set_visible(False)


def draw_plan(ax, plan):
    """Write the plan as a table, with its row sums on the right and its column sums below."""
    for (i, j), count in np.ndenumerate(plan):
        ax.bar(j, 0.94, 0.94, i - 0.47, color=COLOURS[i] if count else "0.95")
        ax.text(j, i, count, ha="center", va="center", size=16, color="black" if count else "0.6")
    for k in range(3):
        ax.text(2.6, k, f"sum {plan[k].sum()}", va="center")
        ax.text(k, 2.75, f"sum {plan[:, k].sum()}", ha="center", va="center")
    ax.set_xticks(range(3), [f"to bin {j}" for j in range(3)])
    ax.set_yticks(range(3), [f"from bin {i}" for i in range(3)])
    ax.set(xlim=(-0.5, 3.3), ylim=(3, -0.5), frame_on=False)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)


def main(a=(5, 3, 2), b=(1, 3, 6)):
    result = fastot.emd(a, b, fastot.Grid(3))  # Moving a block k bins costs k.
    plan = result.plan.round().astype(int)

    figure, axes = plt.subplots(1, 3, figsize=(9, 3), width_ratios=(2, 3, 2), layout="constrained")
    figure.get_layout_engine().set(wspace=0.08)
    draw_piles(axes[0], np.diag(a))
    draw_plan(axes[1], plan)
    draw_piles(axes[2], plan)
    titles = "Before: the source a", f"The plan: cost {result.cost:g}", "After: the target b"
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, y=1.13, weight="bold")
    return figure


if __name__ == "__main__":
    main().savefig("transport_plan.png", dpi=90)
