"""`two_sample_test`, against SciPy's and under the null hypothesis."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastot import EMD, Grid, Gromov, Sinkhorn, Sliced, _two_sample, two_sample_test

X, Y = np.split(np.random.default_rng(0).normal(size=(50, 2)), [30])
NULLS = {
    "equal sizes": lambda rng: rng.normal(size=(2, 20, 3)),
    "unequal sizes": lambda rng: np.split(rng.standard_t(2, size=(48, 2)), [8]),
    "ties": lambda rng: np.split(rng.integers(4, size=(55, 2)), [24]),
    "weights": lambda rng: [(rng.normal(size=(n, 2)), rng.dirichlet(np.ones(n))) for n in (15, 30)],
    "weights on one side": lambda rng: [
        (rng.normal(size=20), rng.exponential(size=20)),
        rng.normal(size=40),
    ],
    "weights of two spreads": lambda rng: [
        (rng.normal(size=(n, 3)), rng.lognormal(0, spread, n))
        for n, spread in [(20, 1.5), (60, 0.2)]
    ],
    "weights by place": lambda rng: [
        (x, np.exp(x)) for x in np.split(rng.normal(size=50) / 2, [20])
    ],
}


def null_p_values(draw):
    rngs = map(np.random.default_rng, range(1000))
    found = (two_sample_test(*draw(r), n_permutations=39, random_state=r, n_jobs=1) for r in rngs)
    return np.array([one.pvalue for one in found])


def test_opposite_importance_weights_raise_few_false_alarms():
    def draw(rng):
        return [(x := rng.normal(shift, 1, 60), np.exp(-shift * x)) for shift in (0.6, -0.6)]

    assert (null_p_values(draw) <= 0.05).mean() <= 0.065


def widened(rng, n, d):
    """Rows that are too narrow along a random direction, with weights that make them normal."""
    x = rng.normal(size=(n, d))
    x[:, 0] *= 0.8
    return x @ stats.ortho_group.rvs(d, random_state=rng), np.exp(x[:, 0] ** 2 * (1 / 0.64 - 1) / 2)


# Thinning cannot restore tails that were never drawn. With both samples so, the true rate is 6%.
@pytest.mark.parametrize(("both", "most"), [(False, 0.065), (True, 0.08)])
def test_importance_weights_on_the_tails_raise_few_false_alarms(both, most):
    def draw(rng):
        return widened(rng, 80, 3), widened(rng, 79, 3) if both else rng.normal(size=(79, 3))

    assert 0.035 <= (null_p_values(draw) <= 0.05).mean() <= most


@pytest.mark.parametrize("shift", [0, 1])
def test_thinned_samples_report_on_the_whole_ones(shift):
    rng = np.random.default_rng(0)
    x, y = widened(rng, 200, 2), rng.normal(shift, 1, (150, 2))
    found = two_sample_test(x, y, n_permutations=99)
    assert found.statistic == pytest.approx(EMD("euclidean")(x, y))
    assert found.pvalue == (1 + (found.null_distribution >= found.statistic).sum()) / 100
    assert (found.pvalue == 0.01) == bool(shift)


@pytest.mark.parametrize("d", [1, 3])
def test_samples_that_are_weighted_alike_mostly_keep_all_rows(d):
    def is_thinned(rng):
        x, y = ((z, np.exp(z[:, 0] / 2)) for z in np.split(rng.normal(size=(250, d)), [100]))
        return _two_sample._Pool(x, (y[0] + 0.3, y[1]), EMD("euclidean"), rng).is_thinned

    assert np.mean([is_thinned(np.random.default_rng(seed)) for seed in range(100)]) < 1 / 3


@pytest.mark.parametrize("kind", NULLS)
def test_null_p_values_are_uniform(kind):
    pvalues = null_p_values(NULLS[kind])
    assert 0.035 <= (pvalues <= 0.05).mean() <= 0.065
    assert max(abs((pvalues <= level).mean() - level) for level in (0.25, 0.5, 0.75)) < 0.05


def test_it_agrees_with_all_permutations_despite_ties():
    x, y = [0.1, 0.2, 0.2, 0.3, 0.7], [0.2, 0.4, 0.7, 0.8]
    exact = stats.permutation_test((x, y), stats.wasserstein_distance, alternative="greater")
    found = two_sample_test(x, y, n_permutations=20_000)
    assert found.statistic == pytest.approx(exact.statistic)
    assert found.pvalue == pytest.approx(exact.pvalue, abs=0.01)
    assert two_sample_test([3, 3, 3], [3, 3]).pvalue == two_sample_test(X, X[::-1]).pvalue == 1


@pytest.mark.parametrize(
    "metric",
    [
        EMD("sqeuclidean"),
        EMD(lambda x, y: abs(x[0] - y[0])),
        EMD("euclidean", unmatched=1),
        Sinkhorn("sqeuclidean", 1.0, debias=True),
        Sinkhorn("euclidean", 1.0, unbalanced=5),
        Sliced("euclidean"),
        Gromov("euclidean"),
    ],
    ids=str,
)
def test_every_metric_finds_a_drift(metric, monkeypatch):
    x, y = (X, np.linspace(0, 2, 30)), 5 * Y + 2
    found = two_sample_test(x, y, metric=metric, n_permutations=49, progress=True)
    assert found.statistic == pytest.approx(metric(x, y), rel=1e-5)
    assert found.pvalue <= 0.04 and found.null_distribution.shape == (49,)
    monkeypatch.setattr(_two_sample, "_CHUNK_ENTRIES", 1)
    again = two_sample_test(x, y, metric=metric, n_permutations=49, n_jobs=1)
    assert_array_equal(pickle.loads(pickle.dumps(again)).null_distribution, found.null_distribution)


def test_prices_and_features_go_with_their_rows():
    own, one = EMD("euclidean", unmatched="own"), EMD("euclidean", unmatched=0.5)
    x, y = (X, np.ones(30)), (Y, np.ones(20))
    priced = two_sample_test((*x, 0.5), (*y, np.full(20, 0.5)), metric=own, n_permutations=9)
    plain = two_sample_test(x, y, metric=one, n_permutations=9)
    assert_allclose(priced.null_distribution, plain.null_distribution)
    fused, x, y = Gromov("euclidean", between="euclidean"), (X, X[:, 0]), (Y, Y[:, 0] + 9)
    found = two_sample_test(x, y, metric=fused, n_permutations=19)
    assert found.pvalue == 0.05 and found.statistic == pytest.approx(fused(x, y))


@pytest.mark.parametrize(
    ("x", "y", "options", "error", "words"),
    [
        (X, Y[:1], {}, ValueError, "y has 1 row"),
        ((X, np.eye(30)[0]), Y, {}, ValueError, "x has 1 row"),
        (X, Y[:, :1], {}, ValueError, "2 coordinates"),
        (X, Y * np.nan, {}, ValueError, "nan"),
        (
            pd.DataFrame(X, columns=["a", "b"]),
            pd.DataFrame(Y, columns=["a", "c"]),
            {},
            ValueError,
            "columns",
        ),
        (X, Y, {"n_permutations": 0}, ValueError, "n_permutations"),
        (X, Y, {"metric": EMD(Grid(2))}, TypeError, "distance"),
        (X, Y, {"metric": "euclidean"}, TypeError, "transport metric"),
    ],
)
def test_bad_input(x, y, options, error, words):
    with pytest.raises(error, match=words):
        two_sample_test(x, y, **options)
