"""The table of methods for Gromov-Wasserstein. A problem goes to the first that serves it and pays.

A method may return `Declined` in place of a result. The table then goes on to the next.
"""

import abc
from typing import ClassVar, NamedTuple

import numpy as np

from fastot._gromov.dense import TERMWISE, solve_dense
from fastot._gromov.graphs import solve_on_filled_nodes
from fastot._gromov.low_rank import CloudDescent, Declined, squared_axes
from fastot._gromov.posing import GromovRequest
from fastot._gromov.solution import Stationary
from fastot._model.sparse_costs import Graph
from fastot._runtime.progress import bar
from fastot._solvers import table as transport_table
from fastot._solvers.method import Sizes, Verdicts


class PairTraits(NamedTuple):
    """All that the choice depends on: for one pair, or elementwise for a list of pairs."""

    has_graph: bool
    has_low_rank: Verdicts  # whether all mass moves, and all costs are squared distances
    bins: Sizes  # the most on either side, if it has
    axes: Sizes  # likewise


class GromovMethod(abc.ABC):
    """One way to a stationary point."""

    name: ClassVar[str]

    def serves(self, traits: PairTraits) -> Verdicts:
        """Whether it gives the right answer."""
        return True

    def pays(self, traits: PairTraits) -> Verdicts:
        """Whether it is quicker here than the methods after it."""
        return True

    @abc.abstractmethod
    def solve(self, request: GromovRequest, earlier: Declined) -> Stationary | Declined:
        """It may go on from what an `earlier` method reached before it declined."""


class OnFilledNodes(GromovMethod):
    """Gromov-Wasserstein on a `Graph`, with the shortest paths among its non-empty nodes only."""

    name = "filled nodes"

    def serves(self, traits: PairTraits) -> Verdicts:
        return traits.has_graph

    def solve(self, request: GromovRequest, earlier: Declined) -> Stationary:
        return solve_on_filled_nodes(request, self.name)


# Up to so many bins on each side, arrays are as quick. See the workload "gromov-clouds".
BINS, _BINS_AN_AXIS = 512, 8


def is_large_cloud(bins: Sizes, axes: Sizes) -> Verdicts:
    """Whether the low rank of its squared distances is worth using."""
    return (bins > BINS) & (bins > _BINS_AN_AXIS * axes)


class _OnClouds(GromovMethod):
    def serves(self, traits: PairTraits) -> Verdicts:
        return traits.has_low_rank

    def pays(self, traits: PairTraits) -> Verdicts:
        return is_large_cloud(traits.bins, traits.axes)


class LowRank(_OnClouds):
    """Gromov-Wasserstein between large clouds under squared distances, in linear memory.

    It declines where the value or `reg` is too small for the rounding of its sums.
    """

    name = "low rank"

    def solve(self, request: GromovRequest, earlier: Declined) -> Stationary | Declined:
        with bar(None, "step", request.stepping.progress) as advance:
            descent = CloudDescent(request.problem, request.stepping, self.name, advance)
            return descent.by_moments()


class FarPoints(_OnClouds):
    """The same clouds, if they have far points or are near copies, by sums that do not cancel."""

    name = "far points"

    def solve(self, request: GromovRequest, earlier: Declined) -> Stationary:
        with bar(None, "step", request.stepping.progress) as advance:
            descent = CloudDescent(request.problem, request.stepping, self.name, advance)
            return descent.by_parts(earlier.reached)


class Termwise(GromovMethod):
    """Gromov-Wasserstein on arrays, if the value or `reg` is far below the largest costs.

    No size shows that. The compiled descent finds it out, goes on termwise, and reports this name.
    """

    name = TERMWISE

    def pays(self, traits: PairTraits) -> Verdicts:
        return False

    def solve(self, request: GromovRequest, earlier: Declined) -> Stationary:
        limits = request.stepping.limits._replace(is_termwise=True)
        return solve_dense(request.problem, request.stepping._replace(limits=limits), self.name)


class DenseDescent(GromovMethod):
    """All other Gromov-Wasserstein problems, by exact or entropic steps on arrays of costs."""

    name = "descent"

    def solve(self, request: GromovRequest, earlier: Declined) -> Stationary:
        return solve_dense(request.problem, request.stepping, self.name)


METHODS = OnFilledNodes(), LowRank(), FarPoints(), Termwise(), DenseDescent()
_NAMES = frozenset(method.name for method in METHODS)
_NOTHING_YET = Declined(None)


def _takes(method: GromovMethod, traits: PairTraits) -> Verdicts:
    if (serves := method.serves(traits)) is False or method is METHODS[-1]:
        return serves
    forced = transport_table.FORCED
    return serves & (method.name == forced if forced in _NAMES else method.pays(traits))


def goes_to_last(traits: PairTraits) -> Verdicts:
    """Whether a pair is left to the dense descent, which has a compiled loop over pairs."""
    is_taken: Verdicts = False
    for method in METHODS[:-1]:
        is_taken = is_taken | _takes(method, traits)
    return np.logical_not(is_taken)


def _traits(request: GromovRequest) -> PairTraits:
    has_graph = isinstance(request.cost_a, Graph) or isinstance(request.cost_b, Graph)
    axes = 0 if has_graph else squared_axes(request.problem)
    if not axes:
        return PairTraits(has_graph, False, 0, 0)
    return PairTraits(False, not request.problem.is_partial, max(request.problem.shape), axes)


def solve(request: GromovRequest) -> Stationary:
    """By the first method that takes the request, and does not decline it."""
    traits, earlier = _traits(request), _NOTHING_YET
    for method in METHODS:
        if _takes(method, traits):
            found = method.solve(request, earlier)
            if isinstance(found, Stationary):
                return found
            earlier = found
    raise AssertionError("the last method declines nothing")
