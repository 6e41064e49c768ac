"""From five piles of sand to Sinkhorn."""

import matplotlib.pyplot as plt
import numpy as np

import fastot
from fastot import plot


def main(size=21):
    a, b = np.array([0.4, 0.3, 0.1, 0.1, 0.1]), np.array([0.05, 0.1, 0.15, 0.3, 0.4])
    line = fastot.Grid(5, "sqeuclidean")  # Moving sand k bins costs k² a unit.
    exact = fastot.emd(a, b, line)
    print(f"emd {exact.cost:.6f}, linprog {fastot.reference.emd_linprog(a, b, line):.6f}")
    print(f"The plan makes {exact.sparse_plan.nnz} of the 25 possible moves.")

    figure, (top, bottom) = plt.subplots(2, 4, figsize=(11, 5.4), layout="constrained")
    for ax, pile, name, colour in zip(top, (a, b), "ab", ("tab:red", "tab:blue"), strict=False):
        plot.histogram(pile, color=colour, ax=ax)
        ax.set(title=f"Piles {name}", xlabel="bin")

    # Along a linear blend, W1 grows linearly, and W2² bends wherever the plan changes.
    times = np.linspace(0, 1, size)
    blends = np.outer(1 - times, a) + np.outer(times, b)
    for name, cost in (("W1", fastot.Grid(5)), ("W2²", line)):
        top[2].plot(times, fastot.pairwise([a], blends, metric=fastot.EMD(cost))[0], label=name)
    top[2].set(title="From a to (1 − t)·a + t·b", xlabel="t")
    top[2].legend()

    # Entropy spreads the plan, so its cost rises from the exact one to that of a⊗b.
    regs = np.geomspace(0.03, 300, size)
    top[3].semilogx(regs, [fastot.sinkhorn(a, b, line, reg).cost for reg in regs])
    top[3].axhline(exact.cost, color="gray", linestyle=":")
    top[3].set(title="Sinkhorn's cost (dots: exact)", xlabel="reg")

    plans = {"Exact": exact} | {f"reg = {r}": fastot.sinkhorn(a, b, line, r) for r in (1, 5, 50)}
    for ax, (name, result) in zip(bottom, plans.items(), strict=True):
        plot.plan(result, ax=ax)
        ax.set_title(f"{name}: cost {result.cost:.2f}")
    return figure


if __name__ == "__main__":
    main().savefig("sand_piles.png", dpi=85)
