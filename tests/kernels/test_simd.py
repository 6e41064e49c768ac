import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from fastot._kernels.base import elementary, simd
from fastot._runtime.compile import jit, kernel


@kernel
def exp_and_log(x, out):
    for j in range(0, x.size, simd.WIDTH):
        v = simd.load(x, j)
        simd.store(out[0], j, elementary.exp(v))
        simd.store(out[1], j, elementary.log(elementary.exp(v) + 1e-300))
        simd.store(out[2], j, elementary.exp2_single(simd.single(simd.minimum(v, 70.0)), -86.0))
        simd.store(out[3], j, elementary.exp2(v, -1000.0))


@kernel
def arithmetic(x):
    v = simd.load(x, 0)
    w = simd.sqrt(simd.absolute(simd.fma(v, 2, 1.0))) / 2 - v
    w *= 3
    return simd.total(w), simd.least(w), simd.greatest(w), simd.mask_less(v, 0.0)


def test_exp_and_log_match_numpy():
    x = np.concatenate([np.linspace(-699, 699, 40_000), np.linspace(-1, 1, 7_998), [-np.inf, -800]])
    out = np.empty((4, x.size))
    exp_and_log(x, out)
    assert_allclose(out[0, :-2], np.exp(x[:-2]), rtol=6e-16)
    assert_array_equal(out[[0, 2], -2:], 0)
    assert_allclose(out[1], np.log(out[0] + 1e-300), rtol=6e-16)
    near = np.abs(x) < 20
    assert_allclose(out[2, near], np.exp2(x[near].astype(np.float32).astype(float)), rtol=2e-7)
    assert_allclose(out[3, :-2], np.exp2(x[:-2]), rtol=8e-16)


def test_arithmetic_matches_numpy():
    x = np.array([3.0, -1, 4, -1.5, 5, 9, -2, 6])
    w = 3 * (np.sqrt(np.abs(2 * x + 1)) / 2 - x)
    assert_allclose(arithmetic(x), (w.sum(), w.min(), w.max(), 0b01001010))


@kernel
def whole_arithmetic(shorts, words, out):
    x, y = simd.load_wide(shorts, 0), simd.load_wide(words, 0)
    simd.store(out[0], 0, x + 30_000)
    simd.store(out[1], 0, (simd.whole(simd.where_less(x, 0, -1, 0)) & 7) + y * 3)
    simd.store(out[2], 0, simd.as_whole(simd.single(y)))
    return simd.least(x), simd.greatest(y)


def test_whole_numbers_wrap_and_widen_as_in_numpy():
    rng, out = np.random.default_rng(0), np.empty((3, 16), np.int32)
    x, y = rng.integers(-(2**15), 2**15, 16, np.int16), rng.integers(-(2**31), 2**31, 16, np.int32)
    assert whole_arithmetic(x, y, out) == (x.min(), y.max())
    assert_array_equal(out[0], x + np.int16(30_000))
    assert_array_equal(out[1], np.int32(7) * (x < 0) + y * np.int32(3))
    assert_array_equal(out[2], y.astype(np.float32).view(np.int32))


@jit
def lower(least, x):
    for j in range(0, x.size, simd.WIDTH):
        simd.store(least, j, simd.minimum(simd.load(x, j), simd.load(least, j)))


def test_a_running_minimum_takes_no_masked_store():
    """Those are several times slower on many CPUs."""
    lower(least := np.ones(8), np.arange(8.0))
    assert least.sum() == 7 and "maskmov" not in lower.inspect_asm(lower.signatures[0])
