"""LSTM, GRU and RNN beyond their node tests, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from support.onnx_models import assert_close, build, floats, load, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, WIDTH = 5, 3


def layer(kind, direction, attributes="", dtype="float"):
    count, rows = 1 + (direction == "bidirectional"), GATES[kind] * HIDDEN
    is_lstm = kind == "LSTM"
    weights = dict(w=(count, rows, WIDTH), r=(count, rows, HIDDEN), b=(count, 2 * rows))
    weights |= dict(p=(count, 3 * HIDDEN)) if is_lstm else {}
    text = f"""g ({dtype}[t, n, {WIDTH}] x, int32[n] lengths, {dtype}[{count}, n, {HIDDEN}] h0)
        => ({dtype}[] y, {dtype}[] h {f", {dtype}[] c" * is_lstm}) {{
        y, h {", c" * is_lstm} = {kind}<hidden_size = {HIDDEN}, direction = "{direction}"
            {attributes}>(x, w, r, b, lengths, h0 {", h0, p" * is_lstm}) }}"""
    element = "f4" if dtype == "float" else "f2"
    return build(text, **{name: floats(*shape).astype(element) for name, shape in weights.items()})


def request(steps, lengths, directions):
    batch = len(lengths)
    x, first = floats(steps, batch, WIDTH), floats(directions, batch, HIDDEN)
    return dict(x=x, lengths=np.array(lengths, np.int32), h0=first)


@pytest.mark.parametrize(
    ("kind", "direction", "attributes"),
    [
        ("LSTM", "bidirectional", ""),
        ("LSTM", "reverse", ", clip = 0.7, input_forget = 1"),
        (
            "LSTM",
            "forward",
            ', activations = ["HardSigmoid", "LeakyRelu", "ScaledTanh"],'
            "activation_alpha = [0.3, 0.1, 1.5], activation_beta = [0.4, 0.5]",
        ),
        ("GRU", "bidirectional", ", linear_before_reset = 1"),
        ("GRU", "reverse", ", clip = 0.9"),
        ("RNN", "bidirectional", ', activations = ["Relu", "Softsign"]'),
    ],
)
def test_steps_and_batch_are_run_time_sizes(kind, direction, attributes):
    source, count = layer(kind, direction, attributes), 1 + (direction == "bidirectional")
    model, before = load(source), counters.traced
    for steps, lengths in ((4, [4, 1, 3]), (9, [2, 9])):
        inputs = request(steps, lengths, count)
        assert_close(model.run(inputs), reference(source, inputs))
    assert counters.traced == before + 1


def test_lengths_of_nothing_and_too_much():
    source = layer("LSTM", "bidirectional")
    model, inputs = load(source), request(4, [0, 4, 2], 2)
    assert_close(model.run(inputs), reference(source, inputs))
    with pytest.raises(ValueError, match="length is out of range"):
        model.run(request(4, [0, 5, 2], 2))


def test_half_floats_are_rounded_only_at_the_end():
    source, inputs = layer("GRU", "forward", dtype="float16"), request(30, [30, 7], 1)
    inputs |= {name: inputs[name].astype("f2") for name in ("x", "h0")}
    assert_close(load(source).run(inputs), reference(source, inputs), 1e-3)


@pytest.mark.parametrize(("form", "expected"), [(1, 0.2311), (0, 0.3808)])
def test_the_two_forms_of_the_gru(form, expected):
    text = f"""g (float[1, 1, 1] x) => (float[] y) {{
        y = GRU<hidden_size = 1, linear_before_reset = {form}>(x, w, w, b) }}"""
    model = build(text, w=np.zeros((1, 3, 1), "f4"), b=np.array([[0, 0, 0, 0, 0, 1]], "f4"))
    (y,) = load(model).run({"x": np.zeros((1, 1, 1), "f4")}).values()
    assert y.item() == pytest.approx(expected, abs=1e-4)


def test_weights_that_do_not_fit_are_named():
    text = "g (float[2, 1, 3] x) => (float[] y) { y = RNN<hidden_size = 4>(x, w, r) }"
    model = load(build(text, w=floats(1, 4, 2), r=floats(1, 4, 4)))
    with pytest.raises(lw.ShapeError, match=r"RNN node.*W has the shape \(1, 4, 2\)"):
        model.run({"x": floats(2, 1, 3)})
