"""The format of today's pickles. tests/released opens those of earlier releases."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest

import fastot
from fastot import _stored, compat, estimators
from tests.released import snapshot


@pytest.fixture(scope="module")
def objects():
    return {name: thing for name, thing in snapshot.objects().items() if "by name" not in name}


def own_names(content):
    """The package's functions and classes that a pickle names."""
    names = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watcher(io.BytesIO(content)).load()
    return {name for name in names if name.startswith("fastot")}


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_names_one_function_and_gives_the_same_answers(objects, protocol):
    for name, thing in objects.items():
        content = pickle.dumps(thing, protocol)
        assert own_names(content) == {"fastot._stored.blank"}, name
        expected, found = snapshot.answers(thing), snapshot.answers(pickle.loads(content))
        for key, values in expected.items():
            np.testing.assert_array_equal(found[key], values, f"{name}: {key}")


def test_an_index_stores_no_sketches():
    index = fastot.NeighborIndex(snapshot.ITEMS, metric=fastot.EMD(snapshot.PIXELS))
    before = pickle.dumps(index)
    index.query(k=2)
    assert index._library.sketches is not None and pickle.dumps(index) == before


def test_the_sketches_in_an_old_pickle_are_not_trusted():
    from tests.released.test_released import STORED

    content = STORED["c8f9214: index under EMD on a grid"][0]
    assert "fastot._neighbors.sketches.Sketches" in own_names(content)
    assert pickle.loads(content)._library.sketches is None


def test_a_later_format_is_refused_with_the_reason(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fastot.Grid, "_version", 2)
        later = pickle.dumps(fastot.Grid(3))
    with pytest.raises(pickle.UnpicklingError, match="Grid has format version 2, .* later fastot"):
        pickle.loads(later)
    with pytest.raises(pickle.UnpicklingError, match="holds a Mesh, which needs a later fastot"):
        pickle.loads(pickle.dumps(fastot.Grid(3)).replace(b"Grid", b"Mesh"))


def test_an_earlier_format_is_upgraded_step_by_step(monkeypatch):
    content = pickle.dumps(fastot.Grid(3))
    monkeypatch.setattr(fastot.Grid, "_version", 3)
    monkeypatch.setitem(_stored.UPGRADES, ("Grid", 1), lambda old: old | {"shape": 4})
    monkeypatch.setitem(_stored.UPGRADES, ("Grid", 2), lambda old: old | {"spacing": old["shape"]})
    assert pickle.loads(content) == fastot.Grid(4, spacing=4)


class Pixels(fastot.Grid):
    pass


class Voter(estimators.NeighborsClassifier):
    pass


def test_a_subclass_stays_itself():
    model = Voter(fastot.EMD(Pixels((4, 4)))).fit(snapshot.ITEMS, snapshot.LABELS)
    model.itself = model
    again = copy.deepcopy(model)
    assert type(again) is Voter and type(again.metric.cost) is Pixels and again.itself is again
    assert (again.predict(snapshot.ITEMS) == model.predict(snapshot.ITEMS)).all()


@pytest.mark.parametrize("module", [fastot, compat, compat.gromov, compat.partial, compat.utils])
def test_functions_pickle_under_public_names(module):
    functions = [f for name in module.__all__ if inspect.isfunction(f := getattr(module, name))]
    assert functions
    for function in functions:
        assert "._" not in function.__module__
        assert pickle.loads(pickle.dumps(function)) is function


def test_every_public_name_shows_its_source():
    for module in (fastot, estimators):
        for name in set(module.__all__) - {"reference"}:
            assert f" {name}(" in inspect.getsource(getattr(module, name))
