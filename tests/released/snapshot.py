"""Record what a release offers: a pickle of every public object, its answers, and the signatures.

Run this file by its path, with a checkout of the release first on ``PYTHONPATH``, and give it the
release's commit. It writes two files beside itself, which are never changed afterwards. Run again
for the same release, it adds a file with the objects that its record lacks.
"""

import importlib
import inspect
import json
import lzma
import pickle
import sys
from pathlib import Path

import numpy as np

import fastot
from fastot import EMD, Distance, Graph, Grid, Moves, Points, Sinkhorn, Sliced, compat, estimators

FOLDER = Path(__file__).parent
MODULES = ("compat", "datasets", "demo", "estimators", "nopython", "plot", "reference", "torch")


def waves(*shape):
    """Uneven numbers in [0, 1), which no version of a random generator can change."""
    return (np.arange(1, 1 + np.prod(shape)) ** 2 * 0.6180339887498949 % 1).reshape(shape)


ITEMS = waves(24, 16) * (waves(24, 16) > 0.2)
CLOUDS = [waves(3 + k % 4, 2) + k / 8 for k in range(24)]
LABELS = np.array(list("abc" * 8))
PIXELS, COSTS = Grid((4, 4)), waves(16, 16)


def _transports():
    a, b = (item / item.sum() for item in ITEMS[:2])
    points = Points(waves(16, 3), 1 - waves(16, 3) ** 2, "sqeuclidean")
    images = waves(2, 40, 40) + 0.1
    return {
        "emd on an array": fastot.emd(a, b, COSTS),
        "emd on a grid": fastot.emd(a, b, PIXELS),
        "emd on points": fastot.emd(a, b, points),
        "emd on a line": fastot.emd(a, b, Grid(16, "sqeuclidean")),
        "sinkhorn": fastot.sinkhorn(a, b, points, 0.1),
        "sinkhorn on huge costs": fastot.sinkhorn(a, b, 1e300 * COSTS, 1e299),
        "sinkhorn by sweeps": fastot.sinkhorn(a, b, COSTS, 0.1, sweeps=3),
        "sinkhorn, unbalanced": fastot.sinkhorn(a, 2 * b, PIXELS, 0.5, unbalanced=2.0),
        "sinkhorn by axes": fastot.sinkhorn(
            *images, Grid((40, 40), "sqeuclidean"), 1.0, normalize=True
        ),
        "sinkhorn_constrained": fastot.sinkhorn_constrained(a, b, PIXELS, 0.3),
    }


def _batches():
    problems = ITEMS[:3], ITEMS[3:6], waves(3, 16, 16)
    return {
        "exact batch": fastot.solve_batch(*problems, normalize=True),
        "entropic batch": fastot.solve_batch(*problems, 0.1, normalize=True),
        "batch by sweeps": fastot.solve_batch(*problems, 0.1, sweeps=3, unbalanced=1.0),
    }


def _rarer_forms():
    """Objects that keep something that the common forms do not."""
    import pandas as pd
    from scipy import sparse

    brief, weights = {"perplexity": 4, "early_iter": 20, "n_iter": 20}, waves(48, 48) + 0.1
    distances = fastot.pairwise(ITEMS, metric=EMD(PIXELS))
    sizes = np.array([1, 1e300, 1e-300])[:, None, None] * waves(3, 16, 16)
    forbidding = np.where(waves(16, 16) > 0.8, np.inf, COSTS)
    return {
        "emd from coarse to fine": fastot.emd(weights, None, Grid((48, 48)), normalize=True),
        "emd of equal items": fastot.emd(ITEMS[0], ITEMS[0], PIXELS),
        "emd on a line of samples": fastot.emd(None, None, Points(waves(9), 2 * waves(5))),
        "emd under the cosine": fastot.emd(None, None, Points(waves(7, 3), metric="cosine")),
        "sinkhorn with forbidden moves": fastot.sinkhorn(None, None, forbidding, 0.2),
        "batch of shared weights": fastot.solve_batch(None, None, sizes),
        "entropic batch of shared weights": fastot.solve_batch(None, None, sizes[:2], 1e299),
        "index of a table": fastot.NeighborIndex(pd.DataFrame(ITEMS), metric=EMD(PIXELS)),
        "map of a table": fastot.tsne(pd.DataFrame(ITEMS), **brief),
        "map of sparse vectors": fastot.tsne(sparse.csr_array(ITEMS), **brief),
        "map of distances": fastot.tsne(distances[:16, :16], metric="precomputed", **brief),
        "map of affinities": fastot.tsne(COSTS, metric="affinity", **brief),
        "error": fastot.InfeasibleError("no plan"),
        "warning": fastot.ConvergenceWarning("not yet"),
    }


def _variants():
    """Partial, reversed, Gromov-Wasserstein and linear transport, and two penalties."""
    (a, b), problems = ITEMS[:2], (ITEMS[:3], ITEMS[3:6], waves(3, 16, 16))
    shapes = Points(waves(6, 2)), Points(waves(5, 3))
    plain = Sinkhorn(PIXELS, 0.5, unbalanced=3, tol=1e-11)  # whatever that release's default is
    return {
        "partial emd": fastot.emd(a, b, COSTS, mass=2.0),
        "partial emd on a grid, reversed": fastot.emd(a, b, PIXELS, mass=2.0).T,
        "emd on borrowed costs": fastot.emd(None, None, np.arange(513.0**2).reshape(513, -1) % 7),
        "sinkhorn with two penalties": fastot.sinkhorn(a, b, COSTS, 0.5, unbalanced=(2, np.inf)),
        "partial batch": fastot.solve_batch(*problems, mass=2.0),
        "reversed batch": fastot.solve_batch(*problems, 0.1, unbalanced=(1.0, 2.0)).T,
        "gromov": fastot.gromov(None, None, *shapes),
        "entropic gromov": fastot.gromov(None, None, *shapes, reg=0.1),
        "partial EMD": EMD(PIXELS, mass=0.5),
        "Gromov": fastot.Gromov("euclidean"),
        "index under Gromov": fastot.NeighborIndex(CLOUDS, metric=fastot.Gromov("euclidean")),
        "emd by name, in its second home": fastot.emd,
        "sinkhorn_constrained by name, in its second home": fastot.sinkhorn_constrained,
        "unbalanced Sinkhorn": plain,
        "Sinkhorn with two penalties": plain.replace(unbalanced=(1, 4)),
        "index under unbalanced Sinkhorn": fastot.NeighborIndex(ITEMS, metric=plain),
        "unbalanced KernelSVC": estimators.KernelSVC(plain).fit(ITEMS, LABELS),
        "LinearTransport": estimators.LinearTransport(4).fit(CLOUDS),
        "PixelClouds": estimators.PixelClouds(shape=(4, 4)).fit(ITEMS),
        "OTResult": compat.solve(COSTS, reg=0.1),
    }


def _networks_and_distances():
    """Sparse costs, more distances, the large methods, and the rest of Gromov-Wasserstein."""
    import pandas as pd
    from scipy import sparse

    a, b = (item / item.sum() for item in ITEMS[:2])
    links = np.where((COSTS < 0.3) | np.eye(16, k=1, dtype=bool), COSTS + 0.1, 0)
    roads, moves = Graph(sparse.csr_array(links + links.T)), Moves(sparse.csr_array(COSTS))
    twice = sparse.coo_array(([1.0, 3, 2, 5], ([0, 0, 1, 1], [1, 1, 2, 0])), (3, 3))
    hours, names = Distance(power=1.5, period=24), list("abcdefghijklmnop")
    clock = Points(24 * waves(9), 24 * waves(7) ** 2, hours)
    shapes = Points(waves(6, 2)), Points(waves(5, 3))
    squared = [Points(waves(520, axes), metric="sqeuclidean") for axes in (2, 3)]
    repeated = Points(np.round(4 * waves(600, 2)), np.round(5 * waves(500, 2) ** 2))
    line = Points(waves(3000), 2 * waves(3000) ** 2, "sqeuclidean")
    brief = {"perplexity": 4, "early_iter": 20, "n_iter": 20}
    table = pd.DataFrame(COSTS, names, names)
    return {
        "Graph": roads,
        "Graph with an edge stored twice": Graph(twice),
        "Moves": moves,
        "Moves with an entry stored twice": Moves(twice),
        "Points under a Distance": clock,
        "Points under haversine": Points(waves(4, 2), metric="haversine"),
        "labelled Points": Points(pd.DataFrame(waves(3, 2), list("pqr"), list("uv"))),
        "EMD on a graph": EMD(roads),
        "EMD on moves": EMD(moves),
        "EMD on a table": EMD(table),
        "EMD with a gap": EMD(PIXELS, gap=0.01),
        "EMD under a Distance": EMD(Distance("chebyshev", power=2)),
        "Sinkhorn on a graph": Sinkhorn(roads, 0.5, tol=1e-11),
        "index on a graph": fastot.NeighborIndex(ITEMS, metric=EMD(roads)),
        "KernelSVC on a graph": estimators.KernelSVC(EMD(roads)).fit(ITEMS, LABELS),
        "TSNE with a stated rate": estimators.TSNE(learning_rate=20, **brief).fit(ITEMS),
        "TSNE of vectors": estimators.TSNE(**brief).fit(ITEMS),
        "map of approximate neighbours": fastot.tsne(ITEMS, neighbors="approximate", **brief),
        "emd on a graph": fastot.emd(a, b, roads),
        "emd on a graph, reversed": fastot.emd(a, b, roads).T,
        "emd on moves": fastot.emd(a, b, moves),
        "emd on a table": fastot.emd(pd.Series(a, names), pd.Series(b, names), table),
        "emd on a circle": fastot.emd(None, None, clock),
        "emd on a lattice": fastot.emd(
            waves(40, 40), None, Grid((40, 40), "cityblock"), normalize=True
        ),
        "emd on repeated points": fastot.emd(None, None, repeated),
        "partial emd on a line": fastot.emd(None, None, line, mass=0.7),
        "sinkhorn on a graph": fastot.sinkhorn(a, b, roads, 0.2),
        "sinkhorn on moves": fastot.sinkhorn(a, b, moves, 0.2),
        "partial gromov": fastot.gromov(None, None, *shapes, mass=0.5),
        "gromov in low rank": fastot.gromov(None, None, *squared),
        "entropic gromov in low rank": fastot.gromov(None, None, *squared, reg=0.1),
    }


def _by_name():
    """Functions, classes and methods, as in a pipeline's ``partial(fastot.pairwise, ...)``."""
    public = [getattr(fastot, name) for name in fastot.__all__ if name != "reference"]
    adapters = [getattr(m, name) for m in (compat, estimators) for name in m.__all__]
    adapters = list(filter(callable, adapters))
    methods = [fastot.Transport.map, EMD.transport, EMD.__call__, Grid.matrix, Grid.replace]
    return {f"{t.__qualname__} by name ({k})": t for k, t in enumerate(public + adapters + methods)}


def objects():
    metrics = {
        "EMD on a grid": EMD(PIXELS),
        "EMD on an array": EMD(COSTS),
        "EMD on points": EMD(Points(waves(16, 3), metric="cosine")),
        "EMD on clouds": EMD("euclidean"),
        "Sinkhorn": Sinkhorn(PIXELS, 0.5, tol=1e-11),
        "Sinkhorn by sweeps": Sinkhorn(COSTS, 0.5, sweeps=4),
        "Sinkhorn divergence": Sinkhorn("sqeuclidean", 0.5, debias=True, unbalanced=3, tol=1e-11),
        "Sliced": Sliced(PIXELS, n_projections=7, random_state=3),
    }
    indexes = {
        f"index under {name}": fastot.NeighborIndex(_items(metric), metric=metric)
        for name, metric in metrics.items()
    }
    exact, brief = EMD(PIXELS), {"perplexity": 4, "early_iter": 20, "n_iter": 20}
    others = {
        "Grid": Grid((2, 3), "cityblock", (1.0, 2.5)),
        "Points": Points(waves(4, 2), waves(3, 2), "sqeuclidean"),
        "Neighbors": indexes["index under EMD on a grid"].query(k=3),
        "perplexity_search": fastot.perplexity_search(COSTS, 4),
        "exact map of vectors": fastot.tsne(ITEMS, method="exact", **brief),
        "fast map of vectors": fastot.tsne(ITEMS, method="fast", metric="cosine", **brief),
        "map of histograms": fastot.tsne(ITEMS, metric=exact, **brief),
        "KernelSVC": estimators.KernelSVC(exact).fit(ITEMS, LABELS),
        "NeighborsClassifier": estimators.NeighborsClassifier(exact).fit(ITEMS, LABELS),
        "NeighborsTransformer": estimators.NeighborsTransformer(exact).fit(ITEMS),
        "TSNE": estimators.TSNE(metric=exact, **brief).fit(ITEMS),
    }
    results = _transports() | _batches() | _rarer_forms() | _variants()
    results |= _networks_and_distances()
    return metrics | indexes | others | results | _by_name()


def _items(metric):
    return CLOUDS if isinstance(metric.cost, str | Distance) else ITEMS


def _fields(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def _solution(result):
    """A few rows stand for a plan, to keep the record small."""
    (f, g), targets = result.potentials, result.plan.shape[:-2] + result.plan.shape[-1:]
    found = _fields(result, "cost objective converged n_iter marginal_error")
    return found | {
        "plan": result.plan[..., :2, :],
        "f": f,
        "g": g,
        "map": result.map(waves(*targets)),
    }


def answers(thing):
    """What a user can get from the object, as arrays by name."""
    new = waves(26, 16)[24:]
    if inspect.isroutine(thing) or inspect.isclass(thing):
        return {"name": list(thing.__qualname__.encode())}
    if isinstance(thing, Exception):
        return {"message": list(f"{type(thing).__name__}: {thing}".encode())}
    if isinstance(thing, Grid | Points | Graph | Moves):
        return {"matrix": thing.matrix()}
    if isinstance(thing, EMD | Sinkhorn | Sliced | fastot.Gromov):
        return {"pairwise": fastot.pairwise(_items(thing)[:3], metric=thing)}
    if isinstance(thing, fastot.NeighborIndex):
        return answers(thing.query(k=2))
    if isinstance(thing, fastot.Neighbors):
        return _fields(thing, "distances indices") | {"graph": thing.graph().toarray()}
    if isinstance(thing, fastot.Transport):
        return _solution(thing) | {"sparse": thing.sparse_plan[:2].toarray()}
    if isinstance(thing, fastot.Embedding):
        return _fields(thing, "coords kl sigma n_iter") | {"placed": thing.transform(new)}
    if isinstance(thing, estimators.KernelSVC):
        return {"decisions": thing.decision_function(new), "labels": thing.predict(new) == "a"}
    if isinstance(thing, estimators.NeighborsClassifier):
        return {"chances": thing.predict_proba(new), "labels": thing.predict(new) == "a"}
    if isinstance(thing, estimators.NeighborsTransformer):
        return {"graph": thing.transform(new).toarray()}
    if isinstance(thing, estimators.TSNE):
        return {"coords": thing.embedding_, "placed": thing.transform(new)}
    if isinstance(thing, estimators.LinearTransport):
        return {"vectors": thing.transform(CLOUDS[:2])}
    if isinstance(thing, estimators.PixelClouds):
        return {"points": thing.transform(new)[0][0]}
    if hasattr(thing, "value_linear"):
        return _fields(thing, "value value_linear plan")
    if hasattr(thing, "probabilities"):
        return _fields(thing, "probabilities sigma perplexity")
    return _solution(thing) | {"first": thing[0].plan}


def _parameters(function):
    listed = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    return [str(p.replace(annotation=p.empty)) + f" ({p.kind.description})" for p in listed]


def signatures():
    """The parameters of every public function, class and method; None for any other attribute."""
    found = {}
    for module in [fastot, *(importlib.import_module(f"fastot.{name}") for name in MODULES)]:
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            found[path] = _parameters(thing) if callable(thing) and not is_error else None
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                is_ours = str(getattr(value, "__module__", "fastot")).startswith("fastot")
                if not member.startswith("_") and is_ours and not is_error:
                    found[f"{path}.{member}"] = _parameters(value) if callable(value) else None
    return found


if __name__ == "__main__":
    release = sys.argv[1]
    earlier = sorted(FOLDER.glob(f"{release}*.pickle.xz"))
    known = {name for file in earlier for name in pickle.loads(lzma.decompress(file.read_bytes()))}
    record = {
        name: (pickle.dumps(thing), {k: np.asarray(v).tolist() for k, v in answers(thing).items()})
        for name, thing in objects().items()
        if name not in known
    }
    stem = f"{release}.{len(earlier) + 1}" if earlier else release
    (FOLDER / f"{stem}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(record)))
    if not earlier:
        (FOLDER / f"{release}.json").write_text(json.dumps(signatures(), indent=1) + "\n")
