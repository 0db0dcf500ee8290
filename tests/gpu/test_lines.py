"""Softmax, the norms and scans."""

from itertools import product

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.gpu import lines_plan, scan_plan
from lanewise.ops.backward.channels import batch_norm_training
from support.arrays import random_array, scrambled
from support.gpu_checks import BF16, FLOATS, assert_close, f64


def log_softmax(x, axis=-1):
    gaps = x - x.max(axis, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))


def rms_norm(x, axis=-1):
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + 1e-5)


def layer_norm(x, axis=-1):
    return rms_norm(x - x.mean(axis, keepdims=True), axis)


REFERENCES = {
    "softmax": lambda x, axis=-1: np.exp(log_softmax(x, axis)),
    "log_softmax": log_softmax,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
}


def along(name, axis):
    return lw.jit(lambda x: np.moveaxis(getattr(lw, name)(np.moveaxis(x, axis, -1)), -1, axis))


@pytest.fixture
def few_registers(monkeypatch):
    """Short lines then take the schedules of long ones."""
    monkeypatch.setattr(lines_plan._LineSchedule, "held", lambda self, numbers: None)


@pytest.mark.parametrize("name", REFERENCES)
def test_any_axis_type_and_strides(gpu, name):
    rng = np.random.default_rng(len(name))
    for _ in gpu.trials(2):
        shape, dtype = rng.choice([1, 3, 8], rng.integers(1, 4)), rng.choice([*FLOATS, np.float64])
        axis = int(rng.integers(len(shape)))
        shape[axis] = rng.choice([1, 5, 24, 131, 600])
        x = scrambled(random_array(rng, shape, dtype), rng)
        assert_close(along(name, axis)(x), REFERENCES[name](f64(x), axis), dtype)


@pytest.mark.parametrize(
    ("name", "schedule"),
    [*product(REFERENCES, ["in registers", "in parts"]), ("layer_norm", "each read twice")],
)
def test_special_values_and_large_offsets(gpu, name, schedule, request, monkeypatch):
    if schedule != "in registers":
        request.getfixturevalue("few_registers")
        monkeypatch.setattr(lines_plan, "FEW_ROUNDS", 1 if schedule == "in parts" else 100)
    is_along = "softmax" in name or schedule == "in registers"
    size = 4500 if is_along and schedule == "in parts" else 1100 + len(schedule)
    x = random_array(np.random.default_rng(0), (8, size), np.float32)
    x[0, 7], x[1, -1], x[2], x[3, 1:-1], x[4], x[6, 600] = np.nan, np.inf, -np.inf, -np.inf, 0.3, 40
    x[5] += 1000
    x = x if is_along else np.asfortranarray(x)
    primitive = getattr(lw, name).prepare(x)
    assert schedule in primitive.explain()
    with np.errstate(all="ignore"):
        found, expected = primitive.run(), REFERENCES[name](f64(x))
    np.testing.assert_allclose(found, expected, 1e-5, 1e-4 if name == "layer_norm" else 1e-12)
    if name == "layer_norm":
        assert not found[4].any()
    if name == "log_softmax":  # beside a weight of 1, the others are not lost
        assert found[6, 600] == pytest.approx(
            -np.exp(np.delete(f64(x[6]), 600) - 40).sum(), 1e-4, 0
        )


@pytest.mark.parametrize("returns_sum", [False, True])
def test_work_before_and_after_is_one_step(gpu, returns_sum):
    def block(x, residual, scale):
        total = scale + x + residual
        return (np.tanh(lw.layer_norm(total, scale)), total)[: 1 + returns_sum]

    rng = np.random.default_rng(1)
    x, residual, scale = (random_array(rng, shape, np.float16) for shape in [(3, 96)] * 2 + [96])
    primitive = lw.jit(block).prepare(x, residual, scale)
    assert primitive.explain().startswith("1 fused step")
    total = (f64(scale) + x + residual).astype(np.float16)
    expected = np.tanh(layer_norm(f64(total)) * scale), total
    for found, each in zip(primitive.run(), expected, strict=False):
        assert_close(found, each, np.float16)


def test_an_input_that_others_read_is_still_stored(gpu):
    def function(x, y):
        total = x + y
        return total.max(0), lw.softmax(total) * total, lw.rms_norm(x * y)[::-1] + x * y

    x, y = random_array(np.random.default_rng(2), (2, 3, 5), np.float32)
    total, product = f64(x + y), f64(x * y)
    expected = total.max(0), np.exp(log_softmax(total)) * total, rms_norm(product)[::-1] + product
    for found, each in zip(lw.jit(function)(x, y), expected, strict=True):
        assert_close(found, each, np.float32)


@pytest.mark.parametrize(
    ("layout", "is_long"), [("channels_first", False), ("channels_last", True)]
)
def test_group_norm(gpu, layout, is_long, request):
    if is_long:
        request.getfixturevalue("few_registers")
    rng = np.random.default_rng(3)
    x, (scale, shift) = random_array(rng, (2, 24, 17, 20), BF16), random_array(rng, (2, 24), BF16)
    expected = layer_norm(f64(x).reshape(2, 4, -1)).reshape(x.shape)
    expected = np.maximum(expected * f64(scale)[:, None, None] + f64(shift)[:, None, None], 0)
    if layout == "channels_last":
        x, expected = (np.moveaxis(each, 1, -1).copy() for each in (x, expected))
    function = lw.jit(lambda x, *vectors: lw.relu(lw.group_norm(x, 4, *vectors, layout=layout)))
    primitive = function.prepare(x, scale, shift)
    assert primitive.explain().startswith("1 fused step")
    assert_close(primitive.run(), expected, BF16)


def test_scans_along_any_axis(gpu, monkeypatch):
    monkeypatch.setattr(scan_plan, "LEAST_ROUNDS", 1)
    rng = np.random.default_rng(4)
    for trial in gpu.trials(3):
        shape = rng.choice([1, 2, 9], rng.integers(1, 4))
        axis, dtype = int(rng.integers(len(shape))), rng.choice(["i1", "i4", "u8"])
        shape[axis] = rng.choice([1, 7, 100, 7000 if shape.prod() < 10 else 600])
        x = scrambled(random_array(rng, shape, dtype) | 1, rng)
        function = [np.cumsum, np.cumprod, np.prod][trial % 3]
        found = lw.jit(lambda x: function(x, axis, x.dtype))(x)  # noqa: B023
        np.testing.assert_array_equal(found, function(x, axis, x.dtype), strict=True)


@pytest.mark.parametrize("shape", [(1, 30000), (900, 20)])
def test_a_running_sum_never_falls(gpu, shape):
    rng, axis = np.random.default_rng(5), int(np.argmax(shape))
    x = (rng.random(shape) ** 30 * (rng.random(shape) < 0.5)).astype(np.float32)
    primitive = lw.jit(lambda x: np.cumsum(x, axis)).prepare(x)
    assert "and then" in primitive.explain()
    found = primitive.run()
    steps = np.diff(found, axis=axis, prepend=0)
    assert (steps >= 0).all() and not steps[x == 0].any()
    np.testing.assert_allclose(found, f64(x).cumsum(axis), 1e-6, 1e-37)


def test_gradients_agree_with_differences(nvidia):
    """Of the norms, softmax, batch norm, attention and a scan, along one direction in f64."""

    def network(x, scale):
        y = lw.group_norm(lw.layer_norm(x, scale), 2, scale)
        y = batch_norm_training(lw.rms_norm(y, scale), scale, axis=-1)[0]
        y = lw.attention(y, x, y * x, causal=True)
        return lw.log_softmax(np.cumsum(lw.softmax(y, 1), 1))

    def reference(x, scale):
        y = layer_norm((layer_norm(x) * scale).reshape(2, 5, 2, 2), (1, 3)).reshape(x.shape) * scale
        y = layer_norm(rms_norm(y) * scale, (0, 1)) * scale
        y = np.exp(log_softmax(np.where(np.tri(5), y @ x.mT / 2, -np.inf))) @ (y * x)
        return log_softmax(np.exp(log_softmax(y, 1)).cumsum(1))

    rng = np.random.default_rng(6)
    (x, dx, dy), (scale, dscale) = rng.standard_normal((3, 2, 5, 4)), rng.standard_normal((2, 4))
    by_x, by_scale = lw.vjp(network)(x, scale, dy)
    above, below = (reference(x + h * dx, scale + h * dscale) for h in (1e-6, -1e-6))
    slope = np.vdot(above - below, dy) / 2e-6
    assert np.vdot(by_x, dx) + np.vdot(by_scale, dscale) == pytest.approx(slope, 1e-6)
