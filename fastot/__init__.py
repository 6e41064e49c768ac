"""Optimal transport and t-SNE for the CPU."""

from fastot._errors import ConvergenceWarning, InfeasibleError
from fastot._tsne.affinity import affinities
from fastot._tsne.divergence import kl_divergence
from fastot._tsne.embedding import Embedding, tsne
from fastot._tsne.perplexity import perplexity_search

__all__ = [
    "ConvergenceWarning",
    "Embedding",
    "InfeasibleError",
    "affinities",
    "kl_divergence",
    "perplexity_search",
    "tsne",
]
