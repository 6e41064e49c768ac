"""What earlier releases left in users' files: old module paths, and old states of objects.

Pickles name classes and functions by their paths. Unversioned ones, from before `fastot._stored`,
also hold the attributes of private classes and the kernels' tuples. Nothing here is ever removed.
"""

import math
import numbers
import sys
from types import ModuleType
from typing import Any

import numpy as np

from fastot._entropic.barycenter import barycenter
from fastot._entropic.grid import SeparablePlan
from fastot._entropic.solution import GibbsPlan
from fastot._exact.solution import OptimalTree
from fastot._exact.staircase import Staircase
from fastot._kernels.model.solvers import GIBBS_NODE, TREE_NODE
from fastot._matrix.pairwise import gram, paired, pairwise
from fastot._metrics.batch.result import TransportBatch
from fastot._metrics.batch.solutions import GibbsPlans, Trees
from fastot._metrics.batch.solve import solve_batch
from fastot._metrics.exact import EMD
from fastot._metrics.gromov import Gromov
from fastot._metrics.metrics import Metric, Sinkhorn
from fastot._metrics.sliced import Sliced
from fastot._model.collection import Collection
from fastot._model.cost_arrays import Stack
from fastot._model.costs import Grid, Points, Structured
from fastot._model.geometry import Geometry
from fastot._model.spaces import Item, Spaces
from fastot._model.transport import Transport
from fastot._model.value import Value
from fastot._solvers.constrained import sinkhorn_constrained
from fastot._solvers.emd import emd
from fastot._solvers.sinkhorn import sinkhorn
from fastot._stored import UPGRADES, State


class _Fields(tuple[Any, ...]):
    """Stands in for a named tuple."""

    def __new__(cls, *fields: Any) -> "_Fields":
        return super().__new__(cls, fields)


class _Attributes:
    """Stands in for any other class."""


def _records(dtype: np.dtype[Any], *fields: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays(fields, dtype).view(dtype, np.ndarray)


class _Batch:
    @staticmethod
    def of(problems: Any, solver: _Fields, out: _Fields) -> TransportBatch:
        status, cost, objective, error, steps, sizes, ends, values = out
        shared = (
            Stack.of(problems.costs, own=True),
            problems.a,
            problems.b,
            sizes[:, 0],
            sizes[:, 1],
        )
        (bins, parents), (first, second) = ends.swapaxes(0, 1), values.swapaxes(0, 1)
        solutions: Any
        if len(solver) == 1:  # exact
            solutions = Trees(*shared, _records(TREE_NODE, bins, parents, first, second))
        else:
            nodes, (reg, rho, tol) = _records(GIBBS_NODE, bins, first, second), solver[:3]
            solutions = GibbsPlans(*shared, nodes, reg, (rho, rho), tol)
        return TransportBatch(
            cost, objective, status == 0, steps, error, np.full(cost.size, None), solutions
        )


def _geometry(state: State) -> State:
    kind, x, y, scale = state["ground"]
    name = ("matrix", "euclidean", "sqeuclidean", "cityblock")[kind]
    y = None if state["shared"] or name == "matrix" else y
    return state | {"kind": name, "x": x, "y": y, "scale": scale}


def _renamed(**added: Any) -> Any:
    """The upgrade to a state with the same attributes, and these defaults for later ones."""
    return lambda state: added | {name.lstrip("_"): value for name, value in state.items()}


_UNVERSIONED = {
    "Transport": _renamed(),
    "geometry": _geometry,
    "tree": lambda old: old | {"nodes": _records(TREE_NODE, *old["ends"], *old["values"])},
    "staircase": lambda old: old | {"steps": tuple(old["steps"])},
    "collection": _renamed(item_labels=()),
    "NeighborIndex": lambda old: vars(old["_library"]),  # whose sketches are left behind
    "Neighbors": _renamed(),
    "Embedding": _renamed(columns=()),
    "vectors": _renamed(features=()),
    "precomputed": _renamed(columns=()),
    "transported": _renamed(),
}


def _with_two_penalties(old: State) -> State:
    return old | {"rho": (old["rho"], old["rho"])}


def _with_stated_debias(old: State) -> State:
    """False was the default. It must stay stated only where the default now gives another value."""
    is_balanced = old["unbalanced"] in (None, (math.inf, math.inf))
    return old | {"debias": None} if is_balanced and not old["debias"] else old


def _with_spaces(old: State) -> State:
    """Under `Gromov`, the costs within the items were kept as their points."""
    if not isinstance(old["metric"], Gromov):
        return old
    fields = vars(old["items"]) | {"points": None, "costs": old["items"].points.reshape(-1)}
    return old | {"items": Spaces(**_with_members(fields))}


def _with_members(old: State) -> State:
    """The costs of all items were laid end to end."""
    weights = np.split(old["shares"], old["starts"][1:])[:-1]
    costs = np.split(old["costs"], np.cumsum([w.size**2 for w in weights], dtype=np.int64))
    squares = (flat.reshape(w.size, w.size) for flat, w in zip(costs, weights, strict=False))
    members = tuple(map(Item, squares, weights))
    return {name: value for name, value in old.items() if name != "costs"} | {"members": members}


def _with_name(old: State) -> State:
    """The distance and the scaling of the points follow from the scale and the unit."""
    degree = {"sqeuclidean": 2}.get(old["kind"], 1) * old["power"]
    is_cosine = old["kind"] != "matrix" and old["unit"] == 1 and old["scale"] != 1
    shift = 0 if is_cosine else round(math.log2(old["unit"] * old["scale"]) / degree)
    return old | {"name": "cosine" if is_cosine else old["kind"], "shift": shift}


def _without_completion(old: State) -> State:
    return old | {"completion": None}


def _with_quarter_rates(old: State) -> State:
    """The learning rates were in the unit of `fastot.tsne`."""
    rates = {name: old.get(name) for name in ("learning_rate", "learning_rate_")}
    return old | {name: rate / 4 for name, rate in rates.items() if isinstance(rate, numbers.Real)}


_VERSION_1 = {
    "gibbs plan": _with_two_penalties,
    "separable plan": _with_two_penalties,
    "gibbs plans": _with_two_penalties,
    "Transport": lambda old: old | {"method": None},
    "TransportBatch": lambda old: old | {"is_reversed": False},
    "Sinkhorn": _with_stated_debias,
    "geometry": lambda old: old | {"labels": ((), ())},
    "NeighborIndex": _with_spaces,
    "vectors": lambda old: old | {"search": "exact", "seed": 0},
    "spaces": _with_members,
    "coupling": lambda old: old | {"mass": math.inf},
    "tree": _without_completion,
    "partial tree": _without_completion,
    "trees": _without_completion,
    "partial trees": _without_completion,
    "estimators.TSNE": _with_quarter_rates,
    "Embedding": lambda old: old | {"P": None},
}
_VERSION_2 = {
    **dict.fromkeys(["tree", "partial tree"], lambda old: old | {"paid": None}),
    "geometry": lambda old: old | {"power": 1.0, "periods": ()},
    "TransportBatch": lambda old: old | {"method": np.full(len(old["cost"]), None)},
}
_VERSION_3 = {"geometry": _with_name}
_VERSION_4 = {"geometry": lambda old: old | {"function": None}}

# By module, the names that have left it. A module that is gone is made anew.
_MOVED: dict[str, dict[str, Any]] = {
    "fastot._barycenter": {"barycenter": barycenter},
    "fastot._batch": {},
    "fastot._batch.problems": {"Problems": _Attributes},
    "fastot._batch.result": {"TransportBatch": _Batch},
    "fastot._batch.solve": {"solve_batch": solve_batch},
    "fastot._collection": {"Collection": Collection},
    "fastot._constrained": {"sinkhorn_constrained": sinkhorn_constrained},
    "fastot._costs": {"Grid": Grid, "Points": Points, "_Structured": Structured},
    "fastot._entropic": {"sinkhorn": sinkhorn},
    "fastot._entropic.constrained": {"sinkhorn_constrained": sinkhorn_constrained},
    "fastot._entropic.solve": {"sinkhorn": sinkhorn},
    "fastot._exact.solve": {"emd": emd},
    "fastot._exact": {"emd": emd, "_Tree": OptimalTree},
    "fastot._geometry": {"Geometry": Geometry},
    "fastot._gibbs": {"GibbsPlan": GibbsPlan},
    "fastot._kernels.batch": {"Solutions": _Fields},
    "fastot._kernels.entropic.pair": {"Entropic": _Fields},
    "fastot._kernels.entropic.textbook": {"Textbook": _Fields},
    "fastot._kernels.ground": {"Ground": _Fields, "Side": _Fields},
    "fastot._kernels.line": {"Steps": _Fields},
    "fastot._kernels.simplex": {},
    "fastot._kernels.simplex.pair": {"Exact": _Fields},
    "fastot._line": {"Staircase": Staircase},
    "fastot._model.costs": {"_Structured": Structured},
    "fastot._metrics": {"EMD": EMD, "Metric": Metric, "Sinkhorn": Sinkhorn},
    "fastot._metrics.metrics": {"EMD": EMD},
    "fastot._pairwise": {"gram": gram, "paired": paired, "pairwise": pairwise},
    "fastot._problem": {"Problem": _Fields},
    "fastot._separable": {"SeparablePlan": SeparablePlan},
    "fastot._sliced": {"Sliced": Sliced},
    "fastot._transport": {"Transport": Transport},
    "fastot._value": {"Value": Value, "_rebuild": lambda cls, arguments: cls(**arguments)},
}

for _version, _upgrades in enumerate(
    [_UNVERSIONED, _VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4]
):
    UPGRADES.update({(label, _version): upgrade for label, upgrade in _upgrades.items()})
for _path, _names in _MOVED.items():
    vars(sys.modules.setdefault(_path, ModuleType(_path))).update(_names)
