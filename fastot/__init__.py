"""Optimal transport and t-SNE for the CPU."""

from fastot import reference
from fastot._barycenter import barycenter
from fastot._batch.solve import solve_batch
from fastot._constrained import sinkhorn_constrained
from fastot._costs import Grid, Points
from fastot._entropic import sinkhorn
from fastot._errors import ConvergenceWarning, InfeasibleError
from fastot._exact import emd
from fastot._metrics import EMD, Sinkhorn
from fastot._neighbors.index import NeighborIndex
from fastot._neighbors.result import Neighbors
from fastot._pairwise import gram, paired, pairwise
from fastot._precompile import precompile
from fastot._sliced import Sliced
from fastot._transport import Transport
from fastot._tsne.affinity import affinities
from fastot._tsne.divergence import kl_divergence
from fastot._tsne.embedding import Embedding, tsne
from fastot._tsne.perplexity import perplexity_search

__version__ = "0.1.0"

__all__ = [
    "EMD",
    "ConvergenceWarning",
    "Embedding",
    "Grid",
    "InfeasibleError",
    "NeighborIndex",
    "Neighbors",
    "Points",
    "Sinkhorn",
    "Sliced",
    "Transport",
    "affinities",
    "barycenter",
    "emd",
    "gram",
    "kl_divergence",
    "paired",
    "pairwise",
    "perplexity_search",
    "precompile",
    "reference",
    "sinkhorn",
    "sinkhorn_constrained",
    "solve_batch",
    "tsne",
]
