"""POT's most used calls, on fastot's solvers: ``from fastot import compat as ot``.

The paths, arguments, defaults and return shapes are POT's. Results are float64 NumPy arrays, unless
an input is a PyTorch tensor: then they are tensors of its dtype and device, with gradients.

The public modules are POT's, and hold or export its calls. Behind them, `_arguments` reads what all
calls share. `_exact`, `_entropic`, `_lines`, `_barycenters`, `_solve` and `_utils` each hold one
family of calls. `_sweeps` has the one solve behind every spelling of Sinkhorn, and `_gromov` the
one behind every spelling of Gromov-Wasserstein.
"""

from typing import NoReturn

from fastot import _stored
from fastot.compat import bregman, gromov, lp, partial, sliced, unbalanced, utils
from fastot.compat._solve import solve, solve_sample
from fastot.compat.bregman import barycenter, sinkhorn, sinkhorn2
from fastot.compat.gromov import (
    fused_gromov_wasserstein,
    fused_gromov_wasserstein2,
    gromov_wasserstein,
    gromov_wasserstein2,
)
from fastot.compat.lp import emd, emd2, emd2_1d, emd_1d, wasserstein_1d, wasserstein_circle
from fastot.compat.sliced import sliced_wasserstein_distance
from fastot.compat.unbalanced import sinkhorn_unbalanced, sinkhorn_unbalanced2
from fastot.compat.utils import dist, unif

__all__ = [
    "barycenter",
    "bregman",
    "dist",
    "emd",
    "emd2",
    "emd2_1d",
    "emd_1d",
    "fused_gromov_wasserstein",
    "fused_gromov_wasserstein2",
    "gromov",
    "gromov_wasserstein",
    "gromov_wasserstein2",
    "lp",
    "partial",
    "sinkhorn",
    "sinkhorn2",
    "sinkhorn_unbalanced",
    "sinkhorn_unbalanced2",
    "sliced",
    "sliced_wasserstein_distance",
    "solve",
    "solve_sample",
    "unbalanced",
    "unif",
    "utils",
    "wasserstein_1d",
    "wasserstein_circle",
]

_stored.publish(__name__)
_stored.publish(utils.__name__)


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"fastot.compat has no {name!r}: it covers {', '.join(__all__)}; "
        "use fastot's own calls, or POT itself, for the rest"
    )
