"""t-SNE as the paper states it, in dense NumPy."""

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.special import entr, logsumexp


def conditional(distances, perplexity):
    """p(j|i) and sigma for one row of distances. Squares within 1e-14 of the least tie with it."""
    least = distances.min()
    gaps = (distances - least) * (distances + least)
    gaps[gaps <= 1e-14 * least**2] = 0
    if perplexity >= len(gaps):
        return np.full(len(gaps), 1 / len(gaps)), np.inf
    if perplexity <= (gaps == 0).sum():
        return (gaps == 0) / (gaps == 0).sum(), 0.0

    def row(log_sigma):
        weights = np.exp(-gaps / (2 * np.exp(2 * log_sigma)))
        return weights / weights.sum()

    ends = np.log([gaps[gaps > 0].min(), gaps.max()]) / 2 + [-5, 20]
    root = brentq(lambda s: entr(row(s)).sum() - np.log(perplexity), *ends, xtol=1e-13)
    return row(root), np.exp(root)


def nearest(D, k):
    """Each row's k nearest others, ties going to the lower index."""
    return np.argsort(D + np.diag(np.full(len(D), np.inf)), axis=1, kind="stable")[:, :k]


def affinities(D, perplexity, k):
    C = np.zeros(D.shape)
    for i, columns in enumerate(nearest(D, k)):
        C[i, columns] = conditional(D[i, columns], perplexity)[0]
    return (C + C.T) / (2 * len(D))


def log_weights(coords, dof):
    squared = cdist(coords, coords, "sqeuclidean")
    log_w = -squared if np.isinf(dof) else -dof * np.log1p(squared / dof)
    np.fill_diagonal(log_w, -np.inf)
    return log_w


def kl_divergence(P, coords, dof=1.0):
    log_w = log_weights(coords, dof)
    linked = P > 0
    return np.sum(P[linked] * (np.log(P[linked]) - log_w[linked] + logsumexp(log_w)))


def own_divergence(p, place, coords, dof=1.0):
    """KL(p‖q) of a new point at `place` but for a constant, with q normalised over the map."""
    log_w = log_weights(np.vstack([place, coords]), dof)[0, 1:]
    return logsumexp(log_w) - p @ log_w


def numerical_gradient(P, coords, dof, step=1e-5):
    gradient = np.empty(coords.shape)
    for index in np.ndindex(coords.shape):
        nudge = np.zeros(coords.shape)
        nudge[index] = step
        ahead, behind = (kl_divergence(P, coords + sign * nudge, dof) for sign in (1, -1))
        gradient[index] = (ahead - behind) / (2 * step)
    return gradient


def recall(X, coords, k=10):
    """The share of each point's k nearest neighbours that the map keeps."""
    before, after = nearest(cdist(X, X), k), nearest(cdist(coords, coords), k)
    return (before[:, :, None] == after[:, None, :]).sum() / before.size


def purity(coords, labels):
    """The share of points whose nearest neighbour in the map has their label."""
    return np.mean(labels[nearest(cdist(coords, coords), 1)[:, 0]] == labels)


def blobs(n, n_blobs=4, d=10, apart=6.0, seed=0):
    """Normal points around distant centres, and the index of each one's centre."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % n_blobs
    return rng.normal(size=(n, d)) + apart * rng.normal(size=(n_blobs, d))[labels], labels
