"""What users pickled with a release still opens, and what they wrote against it still runs."""

import importlib.metadata
import json
import lzma
import pickle

import numpy as np
import pytest

import fastot
from fastot._gromov.solution import Coupling
from tests.released import snapshot

STORED = {
    f"{file.name.split('.')[0]}: {name}": entry
    for file in sorted(snapshot.FOLDER.glob("*.pickle.xz"))
    for name, entry in pickle.loads(lzma.decompress(file.read_bytes())).items()
}
# A placement ends a descent, whose last digits depend on the CPU.
TOLERANCES = {"placed": 1e-3}
# The changelog has each of these.
CHANGED = {
    "reg (positional or keyword)": {"fastot.barycenter": "reg=None (positional or keyword)"},
    "debias=False (keyword-only)": {"fastot.Sinkhorn": "debias=None (keyword-only)"},
    "normalize=True (keyword-only)": {"fastot.EMD": "normalize=None (keyword-only)"},
    "neighbors='exact' (keyword-only)": dict.fromkeys(
        ["fastot.tsne", "fastot.affinities", "fastot.estimators.TSNE"],
        "neighbors='auto' (keyword-only)",
    ),
}


def assert_equally_good(coupling, new, old):
    """Its potentials are not stored, but solved for on first use: exact ones are not unique, and
    entropic ones meet the marginals to 1e-9. The old and the new must both pass.
    """
    geometry, a, b, _ = coupling.problem
    costs, plan = geometry.ground.x, coupling.dense()
    values = []
    for f, g in (map(np.array, pair) for pair in (new, old)):
        reduced = costs - f[:, None] - g
        if coupling.reg is None:
            assert reduced.min() >= -1e-12 and np.abs(reduced[plan > 0]).max() <= 1e-12
            moved = plan.sum()
            values.append(
                a.mass @ (f - f.max()) + b.mass @ (g - g.max()) + moved * (f.max() + g.max())
            )
        else:
            linear = np.outer(a.mass, b.mass) * np.exp(-reduced / coupling.reg)
            for axis, side in (1, a), (0, b):
                assert np.abs(linear.sum(axis) - side.mass).sum() <= 1e-9
            values.append(a.mass @ f + b.mass @ g)
    assert values[0] == pytest.approx(values[1], rel=1e-9)


@pytest.mark.parametrize("name", STORED)
@pytest.mark.parametrize("again", [False, True], ids=["as stored", "pickled anew"])
def test_a_stored_object_gives_its_old_answers(name, again):
    content, expected = STORED[name]
    thing = pickle.loads(content)
    found = snapshot.answers(pickle.loads(pickle.dumps(thing)) if again else thing)
    assert found.keys() == expected.keys()
    if "name" in expected:  # A private base class may gain or lose its underscore.
        found, expected = ({"name": list(bytes(x["name"]).lstrip(b"_"))} for x in (found, expected))
    if isinstance(thing, fastot.Gromov):  # Its second start may lower a value, and raises none.
        assert (np.array(found["pairwise"]) <= np.array(expected["pairwise"]) * (1 + 1e-9)).all()
        expected = snapshot.answers(fastot.Gromov("euclidean"))
    if isinstance(getattr(thing, "_solution", None), Coupling):
        assert_equally_good(thing._solution, *([x[key] for key in "fg"] for x in (found, expected)))
        expected = {key: values for key, values in expected.items() if key not in ("f", "g")}
    for key, values in expected.items():
        values = np.array(values, float)  # None becomes NaN, which equals only itself below.
        allowed = TOLERANCES.get(key, 1e-9) * np.abs(np.nan_to_num(values)).max()
        np.testing.assert_allclose(np.array(found[key], float), values, 0, allowed, err_msg=key)


@pytest.mark.parametrize("name", [name for name in STORED if "map of" in name])
def test_a_stored_map_goes_on_if_it_holds_its_items(name):
    stored = pickle.loads(STORED[name][0])
    if name.endswith(("distances", "affinities")):
        with pytest.raises(ValueError, match="without the items"):
            stored.optimize(1)
    else:
        assert stored.optimize(0).kl == pytest.approx(stored.kl, rel=1e-6)
        assert stored.optimize(50).kl < stored.kl


def test_every_release_has_its_objects():
    releases = {file.stem for file in snapshot.FOLDER.glob("*.json")}
    assert "c8f9214" in releases and releases == {name.split(":")[0] for name in STORED}


@pytest.mark.parametrize("file", sorted(snapshot.FOLDER.glob("*.json")), ids=lambda file: file.stem)
def test_released_signatures_only_gain_optional_parameters(file):
    pytest.importorskip("torch", reason="the signatures include those of fastot.torch")
    current = snapshot.signatures()
    for name, old in json.loads(file.read_text()).items():
        assert name in current
        old, new = [CHANGED.get(p, {}).get(name, p) for p in old or []], current[name] or []
        assert set(old) <= set(new), name
        by_position = [p for p in old if "keyword-only" not in p and "variadic keyword" not in p]
        assert new[: len(by_position)] == by_position, name
        assert all("=" in p or p.startswith("*") for p in set(new) - set(old)), name


def test_the_version_is_the_installed_one():
    assert fastot.__version__ == importlib.metadata.version("fastot")
