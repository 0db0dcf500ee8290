"""Statically quantised models keep their bytes where they can. ONNX Runtime is the reference."""

import numpy as np
import pytest

from support.onnx_models import build, checked_steps, floats, kinds, with_open_sizes

CODINGS = {"s": 0.03, "t": 0.05, "z": np.uint8(131), "signed": np.int8(-7), "zero": np.int8(0)}
MOVES = [
    "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(a)",
    "Transpose<perm = [0, 2, 3, 1]>(a)",
    "Reshape(a, shape)",
    "Gather<axis = 1>(a, places)",
    "DepthToSpace<blocksize = 2>(a)",
    "Pad(a, widths)",
    "Pad(a, widths, t)",
    'Pad<mode = "reflect">(a, widths)',
    "Concat<axis = 1>(a, x, a)",
]


def _model(body, **constants):
    text = f"g (float[2, 8, 6, 6] x) => (float[] y) {{ {body} }}"
    return build(text, **CODINGS, **constants)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(("first", "second"), [("s, z", "s, z"), ("s, z", "t, signed")])
def test_a_move_between_two_codings(move, first, second):
    body = f"""q = QuantizeLinear(x, {first}) a = DequantizeLinear(q, {first}) b = {move}
        r = QuantizeLinear(b, {second}) y = DequantizeLinear(r, {second})"""
    model = _model(body, shape=[2, 4, -1], places=[7, 0, 0], widths=[0, 0, 1, 2, 0, 0, 3, 0])
    checked_steps(model, 0, x=3 * floats(2, 8, 6, 6))


def test_a_pool_reads_bytes_and_does_not_quantize_again():
    body = f"""q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = {MOVES[0]}
        r = QuantizeLinear(b, s, z) y = DequantizeLinear(r, s, z)"""
    steps = checked_steps(_model(body), 0, x=floats(2, 8, 6, 6))
    assert kinds(steps) == ["element-wise", "max_pool"] and "quantize" not in steps[1]


def test_a_negative_scale_reverses_the_order_of_bytes():
    body = f"""q = QuantizeLinear(x, n, z) a = DequantizeLinear(q, n, z) b = {MOVES[0]}
        r = QuantizeLinear(b, n, z) y = DequantizeLinear(r, n, z)"""
    checked_steps(_model(body, n=-0.03), 0, x=floats(2, 8, 6, 6))


@pytest.mark.parametrize("coding", ["s, z", "s, signed", "s, zero"])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_quantised_group_norm_behind_a_convolution(coding, is_open):
    body = f"""c = Conv(x, w) q = QuantizeLinear(c, {coding}) a = DequantizeLinear(q, {coding})
        b = Reshape(a, shape) r = QuantizeLinear(b, {coding}) d = DequantizeLinear(r, {coding})
        n = InstanceNormalization(d, scale, shift) back = Shape(a) y = Reshape(n, back)"""
    w = np.eye(8, dtype=np.float32)[::-1].reshape(8, 8, 1, 1)
    model = _model(body, w=w, shape=[0, 4, -1], scale=floats(4), shift=floats(4, seed=1))
    steps = checked_steps(with_open_sizes(model) if is_open else model, x=floats(2, 8, 6, 6))
    assert not any("4, 72]" in title for title in steps)


@pytest.mark.parametrize("shape", [[0, 3, -1], [4, 4, -1], [0, 8, -1], [0, 16, -1], [0, 4, 2, -1]])
def test_an_instance_norm_of_other_reshapes(shape):
    body = "b = Reshape(x, shape) y = InstanceNormalization(b, scale, shift)"
    model = _model(body, shape=shape, scale=floats(shape[1]), shift=floats(shape[1], seed=1))
    checked_steps(model, x=floats(2, 8, 6, 6))


GATED = "r = QuantizeLinear(g, unit, z0) h = DequantizeLinear(r, unit, z0) b = Mul(a, h)"
ACTIVATIONS = [
    f"g = Sigmoid(a) {GATED}",
    f"g = HardSigmoid(a) {GATED}",
    "g = Mul(a, t) h = Tanh(g) b = Add(h, a)",
]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("coding", ["s, z", "s, signed"])
def test_an_activation_of_bytes_is_a_table(activation, coding):
    body = f"""q = QuantizeLinear(x, {coding}) a = DequantizeLinear(q, {coding}) {activation}
        o = QuantizeLinear(b, t, signed) y = DequantizeLinear(o, t, signed)"""
    x = np.linspace(-5, 5, 576, dtype=np.float32).reshape(2, 8, 6, 6)
    steps = checked_steps(_model(body, unit=1 / 255, z0=np.uint8(0)), 0, x=x)
    assert not any(name in title for title in steps for name in ("sigmoid", "tanh", "clip"))


@pytest.mark.parametrize("other", ["x", "planes", "d"])
def test_a_function_of_more_than_one_byte_is_computed(other):
    body = f"""q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        n = Neg(x) p = QuantizeLinear(n, t, z) d = DequantizeLinear(p, t, z)
        g = Sigmoid(a) b = Mul(g, {other})
        o = QuantizeLinear(b, t, z) y = DequantizeLinear(o, t, z)"""
    steps = checked_steps(_model(body, planes=floats(8, 1, 1)), 0, x=floats(2, 8, 6, 6))
    assert any("sigmoid" in title for title in steps)
