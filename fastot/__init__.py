"""Optimal transport and t-SNE for the CPU."""

from fastot import _legacy, _stored, reference  # noqa: F401
from fastot._entropic.barycenter import barycenter
from fastot._gromov.solve import gromov
from fastot._linear.barycenter import cloud_barycenter
from fastot._linear.linearize import linearize
from fastot._linear.pixels import pixel_clouds
from fastot._matrix.pairwise import gram, paired, pairwise
from fastot._metrics.batch.solve import solve_batch
from fastot._metrics.exact import EMD
from fastot._metrics.gromov import Gromov
from fastot._metrics.metrics import Sinkhorn
from fastot._metrics.sliced import Sliced
from fastot._model.costs import Grid, Points
from fastot._model.distances import Distance
from fastot._model.errors import ConvergenceWarning, InfeasibleError
from fastot._model.sparse_costs import Graph, Moves
from fastot._model.transport import Transport
from fastot._neighbors.index import NeighborIndex
from fastot._neighbors.result import Neighbors
from fastot._precompile import precompile
from fastot._solvers.constrained import sinkhorn_constrained
from fastot._solvers.emd import emd
from fastot._solvers.sinkhorn import sinkhorn
from fastot._tsne.affinity import affinities
from fastot._tsne.divergence import kl_divergence
from fastot._tsne.embedding import Embedding, tsne
from fastot._tsne.perplexity import perplexity_search
from fastot._two_sample import two_sample_test
from fastot._versions import show_versions

__version__ = "0.1.0"

__all__ = [
    "EMD",
    "ConvergenceWarning",
    "Distance",
    "Embedding",
    "Graph",
    "Grid",
    "Moves",
    "Gromov",
    "InfeasibleError",
    "NeighborIndex",
    "Neighbors",
    "Points",
    "Sinkhorn",
    "Sliced",
    "Transport",
    "affinities",
    "barycenter",
    "cloud_barycenter",
    "emd",
    "gram",
    "gromov",
    "kl_divergence",
    "linearize",
    "paired",
    "pairwise",
    "perplexity_search",
    "pixel_clouds",
    "precompile",
    "reference",
    "show_versions",
    "sinkhorn",
    "sinkhorn_constrained",
    "solve_batch",
    "tsne",
    "two_sample_test",
]

_stored.publish(__name__)
