"""Test whether a new batch of rows has drifted, and find the rows that moved."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import fastot


def main(n_permutations=999):
    table = np.random.default_rng(0).permutation(load_breast_cancer().data[:, :6])
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    old, sound = table[:300], table[300:]
    faulty = sound.copy()
    faulty[:40, 1] += 6  # One instrument now reads the texture too high.

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for new, label, colour in (sound, "sound batch", "C0"), (faulty, "faulty batch", "C3"):
        test = fastot.two_sample_test(old, new, n_permutations=n_permutations)
        left.axvline(test.statistic, color=colour, label=f"{label}, p = {test.pvalue:.3f}")
        left.hist(test.null_distribution, 30, color=colour, alpha=0.3, label="by sampling alone")
    left.set(title="The distance to the old rows", xlabel="W1", yticks=[])
    left.legend(loc="upper right", bbox_to_anchor=(0.95, 1))

    moved = len(faulty) * fastot.EMD("euclidean").transport(old, faulty).bin_costs[1]
    right.scatter(*old[:, :2].T, 8, "0.8", label="old rows")
    figure.colorbar(right.scatter(*faulty[:, :2].T, 14, moved), label="distance moved")
    right.set(title="The rows of the faulty batch", xlabel="radius", ylabel="texture")
    right.legend()
    return figure


if __name__ == "__main__":
    main().savefig("drift.png", dpi=100)
