"""Values that fixed kernels have been seen to get wrong, through compiled kernels on every device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kiln


def row(*values, dtype=np.float32):
    return np.array([[values]], dtype)


@pytest.mark.parametrize(
    ("act", "derivative", "x", "expected", "tolerance"),
    [
        ("softplus", False, 100, 100, 0),
        ("gelu", False, 10.6, 10.6, 0),
        ("sinh", False, 89, 2.2448e38, 1e-5),
        ("sigmoid", True, -100, 0, 0),
        ("tanh", False, 1e-6, 1e-6, 2e-7),
        ("cos", False, 1e6, 0.93675, 1e-5),
        ("fast_tanh", False, 2e19, 1, 2e-7),
        ("gasu", False, 1e13, 1, 2e-7),
        ("gatu", True, 2e19, 0, 0),
        ("relu", False, np.nan, np.nan, 0),
    ],
)
def test_activation_far_from_zero(act, derivative, x, expected, tolerance, device):
    y = kiln.ops.activation(row(x), act=act, derivative=derivative, device=device)
    assert_allclose(y, row(expected), rtol=tolerance, atol=np.finfo(np.float32).tiny)


@pytest.mark.parametrize(("eps_inside", "expected"), [(False, 0.5), (True, 0.70711)])
def test_mvn_places_eps(eps_inside, expected, device):
    y = kiln.ops.mvn(row(0, 2), eps=1, eps_inside=eps_inside, device=device)
    assert_allclose(y, row(-expected, expected), rtol=1e-5)


def test_mvn_survives_a_large_mean(device):
    y = kiln.ops.mvn(row(40000, 40001, 40002, 40003), device=device)
    assert_allclose(y, row(-1.34164, -0.44721, 0.44721, 1.34164), rtol=2e-5)


@pytest.mark.parametrize("length", [7, 100_003])
def test_mvn_of_a_constant_row_is_exactly_the_shift(length, device):
    x, shift = np.full((1, 2, length), 0.1, np.float32), np.array([0.3, -2], np.float32)
    y = kiln.ops.mvn(x, shift=shift, act="relu", device=device)
    assert_array_equal(y, np.broadcast_to(np.maximum(shift, 0)[:, None], x.shape))


def test_deconv(device):
    y = kiln.ops.deconv(row(1, 2, 3), row(1, 10, 100), stride=2, device=device)
    assert_array_equal(y, row(1, 10, 102, 20, 203, 30, 300))


def test_deconv_weight_grad(device):
    x, dy = row(1, 2, 3, dtype=np.float64), row(1, 10, 100, dtype=np.float64)
    assert_array_equal(kiln.ops.deconv_weight_grad(x, dy, filter=[3], pad=1, device=device), row(32, 321, 210))


def test_matrix_band_hides_nan_and_takes_the_largest_count(device):
    x = np.where(np.tri(5, dtype=bool), np.float32(1), np.float32(np.nan))
    y = kiln.ops.matrix_band(x, lower=9223372036854775807, upper=0, out=np.full_like(x, 9), device=device)
    assert_array_equal(y, np.tri(5))


def test_half_precision_accumulates_in_f32(device):
    average = kiln.define("def average(x: T[N]) -> (y: T[]) { y[] = sum(i: x[i]) / N }")
    assert average(np.ones(100_000, np.float16), device=device) == 1


def test_masks_and_nan_in_rows(device):
    both = kiln.define("""
        def both(x: T[R, D]) -> (top: T[R], y: T[R, D]) {
          top[r] = max(d: x[r, d])
          total[r] = sum(d: exp(x[r, d] - top[r]))
          y[r, d] = exp(x[r, d] - top[r]) / total[r]
        }""")
    top, y = both(np.array([[1, -np.inf, 1], [1, np.nan, 2]], np.float32), device=device)
    assert_array_equal(top, [1, np.nan])
    assert_allclose(y, [[0.5, 0, 0.5], [np.nan] * 3], rtol=3e-7)


def test_the_first_nan_wins_argmax_and_argmin(device):
    places = kiln.define("""
        def places(x: T[R, D]) -> (top: i64[R], bottom: i64[R]) {
          top[r] = argmax(d: x[r, d])
          bottom[r] = argmin(d: x[r, d])
        }""")
    x = np.tile(np.arange(3001, dtype=np.float32) % 1000, (4, 1))
    x[1, 0] = x[2, 3000] = x[3, [1717, 2999]] = np.nan
    assert_array_equal(places(x, device=device), [[999, 0, 3000, 1717], [0, 0, 3000, 1717]])


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_the_least_of_negated_integers(dtype, device):
    least = kiln.define("def least(x: T[N, 3]) -> (y: T[N]) { y[i] = min(-x[i, 0], -x[i, 1], -x[i, 2]) }")
    x = np.random.default_rng(0).integers(-99, 99, (1000, 3), dtype)
    assert_array_equal(least(x, device=device), -x.max(1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_choice_of_minus_one_or_zero_keeps_its_sign_as_a_real(dtype, device):
    mark = kiln.define("def mark(x: T[N]) -> (y: T[N]) { y[i] = if i64(x[i]) + 15 == i then 0 else -1 }")
    assert_array_equal(mark(np.array([-15, 3, -13], dtype), device=device), [0, -1, 0])


def test_the_least_of_a_vector_and_repeated_lanes(device):
    least = kiln.define(
        "def f(x: T[N, N]) -> (y: T[N]) { y[j] = sum(i: min(x[i, j] + 1, x[i, clamp(2 * j + 2, 0, 4)])) }"
    )
    x = np.random.default_rng(0).integers(-9, 9, (5, 5), np.int32)
    assert_array_equal(least(x, device=device), np.minimum(x + 1, x[:, [2, 4, 4, 4, 4]]).sum(0))


@pytest.mark.parametrize(("dtype", "step"), [(np.float32, 0.25), (np.float64, 0.1), (np.int32, 3)])
def test_a_long_list_is_looked_up_like_a_tensor(dtype, step, device):
    look = kiln.define("""
        def look(x: T[N], at: i32[N]; table) -> (y: T[N]) {
          y[i] = x[i] * table[i % 1000] + if 100 <= at[i] < 900 then table[at[i]] else 0
        }""")
    table = np.random.default_rng(0).permutation(1000) * step
    at = np.random.default_rng(1).integers(-2000, 2000, 1234, np.int32)
    expected = 2 * np.resize(table, 1234) + np.where((at >= 100) & (at < 900), table[at % 1000], 0)
    assert_array_equal(look(np.full(1234, 2, dtype), at, table=table, device=device), expected)


@pytest.mark.parametrize("condition", ["k <= i", "k <= j", "k < 20 and k != i"])
def test_a_term_that_fails_its_condition_hides_its_nan(condition, device):
    product = kiln.define(
        f"def f(a: T[M, K], b: T[K, N]) -> (y: T[M, N]) {{ y[i, j] = sum(k where {condition}: a[i, k] * b[k, j]) }}"
    )
    a, b = np.ones((2, 32, 32), np.float32)
    a[:, 20:] = b[20:] = np.nan
    i, j, k = np.indices((32, 32, 32))
    exists = {"k <= i": k <= i, "k <= j": k <= j}.get(condition, (k < 20) & (k != i))
    np.testing.assert_array_equal(product(a, b, device=device), np.where(exists, a[i, k] * b[k, j], 0).sum(2))
