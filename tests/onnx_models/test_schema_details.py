"""What the schemas say and their node tests do not try."""

import ml_dtypes
import numpy as np
import pytest

from support.onnx_models import assert_gives, floats, results_both_ways


@pytest.mark.parametrize(
    ("given", "scale_type", "precision", "divided_in"),
    [
        ("f2", "f2", 0, "f2"),
        ("f4", "f2", 0, "f2"),
        ("f2", "f4", 0, "f4"),
        ("f2", "f2", 1, "f4"),
        ("f4", "f4", 10, "f2"),
        ("f4", "f4", 11, "f8"),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, 0, ml_dtypes.bfloat16),
    ],
)
def test_the_precision_of_quantisation(given, scale_type, precision, divided_in):
    x = np.linspace(-100, 100, 2001).astype(given)
    scale = np.array(0.8, scale_type)
    steps = np.rint((x.astype(divided_in) / scale.astype(divided_in)).astype(np.float64))
    body = f"y = QuantizeLinear<precision = {precision}>(x, scale, zero)"
    assert_gives(body, (steps + 1).astype(np.int8), x=x, scale=scale, zero=np.int8(1))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("bounds", ["", ", b", ", , b"])
def test_a_missing_bound_is_finite(dtype, bounds):
    most = ml_dtypes.finfo(dtype).max
    low, high = {"": (-most, most), ", b": (0, most), ", , b": (-most, 0)}[bounds]
    x, b = np.array([-np.inf, np.inf], dtype), np.zeros((), dtype)
    assert_gives(f"y = Clip(x{bounds})", np.array([low, high], dtype), x=x, b=b)


def test_a_missing_bound_that_is_an_attribute():
    expected = np.float64([1, np.finfo(np.float32).max])
    assert_gives("y = Clip<min = 1.0>(x)", expected, 9, x=np.float64([0, 1e300]))


def test_a_threshold_is_not_rounded():
    x = np.float16([0.3])  # a little more than 0.3
    assert_gives("y = ThresholdedRelu<alpha = 0.3>(x)", x, x=x)
    assert_gives("y = Shrink<lambd = 0.3>(x)", x, x=x)


@pytest.mark.parametrize("norm", ["LayerNormalization", "RMSNormalization"])
def test_statistics_in_f64(norm):
    x, scale = np.float32([[1e30, -1e30]]), np.ones(2, np.float32)
    assert_gives(f"y = {norm}<stash_type = 11>(x, scale)", np.sign(x), x=x, scale=scale)


@pytest.mark.parametrize("shape", [(), (1,), (3, 1), (2, 1, 1), (1, 2, 3, 1)])
@pytest.mark.parametrize("entry", [True, np.float32(0)])
@pytest.mark.parametrize("options", ["", "<is_causal = 1>", "<softcap = 2.0>"])
def test_a_mask_that_broadcasts_over_the_keys(shape, entry, options):
    qkv = {"q": floats(1, 2, 3, 4), "k": floats(1, 2, 5, 4), "v": floats(1, 2, 5, 4, seed=1)}
    plain, _ = results_both_ways(f"y = Attention{options}(q, k, v)", **qkv)
    body = f"y = Attention{options}(q, k, v, mask)"
    for y in results_both_ways(body, mask=np.full(shape, entry), **qkv):
        np.testing.assert_allclose(y, plain, atol=1e-6)


def test_a_short_mask_is_padded_since_opset_24():
    q, v = np.zeros((1, 1, 2, 1), np.float32), np.float32([1, 3]).reshape(1, 1, 2, 1)
    mask = np.ones((2, 1), bool)
    assert_gives("y = Attention(q, q, v, mask)", q + 1, 24, q=q, v=v, mask=mask)
