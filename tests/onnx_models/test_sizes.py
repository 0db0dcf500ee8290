"""Models whose sizes vary from one request to the next, and `warm_up`."""

import io
import itertools
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.dispatch import cache
from support.arrays import guarded
from support.onnx_models import assert_close, build, floats, load, reference

# One layer with a growing cache, whose mask and positions come from shapes, as exporters write it.
DECODER = """
g (int64[batch, new] ids, float[batch, total] mask, float[batch, 2, past, 8] cache)
    => (float[] y, float[] present) {
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    ids_shape = Shape(ids)
    cache_shape = Shape(cache)
    count = Gather(ids_shape, one)
    done = Gather(cache_shape, two)
    end = Add(done, count)
    positions = Range(done, end, one)
    real = Cast <to = 1> (positions)
    column = Unsqueeze(real, last)
    angles = Mul(column, rates)
    waves = Sin(angles)
    words = Gather(table, ids)
    x = Add(words, waves)
    heads_shape = Concat <axis = 0> (ids_shape, heads)
    split = Reshape(x, heads_shape)
    q = Transpose <perm = [0, 2, 1, 3]> (split)
    present = Concat <axis = 2> (cache, q)
    keys = Transpose <perm = [0, 1, 3, 2]> (present)
    scores = MatMul(q, keys)
    zero = Constant <value_int = 0> ()
    all = Range(zero, end, one)
    rows = Unsqueeze(positions, last)
    hidden = Greater(all, rows)
    wide = Unsqueeze(mask, middle)
    bias = Where(hidden, low, wide)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    mixed = MatMul(weights, present)
    back = Transpose <perm = [0, 2, 1, 3]> (mixed)
    flat_shape = Concat <axis = 0> (ids_shape, last)
    flat = Reshape(back, flat_shape)
    y = MatMul(flat, w)
}"""
PICTURES = """
g (float[1, 8, h, w] x) => (float[] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, k)
    small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    sizes = Shape(x)
    same = Resize <mode = "linear"> (small, , , sizes)
    joined = Concat <axis = 1> (same, a)
    normed = InstanceNormalization(joined, ones, ones)
    doubled = Resize <mode = "cubic"> (normed, , twice)
    real = Cast <to = 1> (sizes)
    shrunk = Mul(real, thirds)
    whole = Floor(shrunk)
    goal = Cast <to = 7> (whole)
    y = Resize <mode = "nearest", nearest_mode = "floor"> (doubled, , , goal)
}"""


def decoder():
    return build(
        DECODER, table=floats(50, 16), rates=floats(16), w=floats(16, 24), heads=[2, 8], last=[-1],
        middle=[1, 2], low=-1e9,
    )  # fmt: skip


def pictures():
    scales = {"twice": np.float32([1, 1, 2, 2]), "thirds": np.float32([1, 2, 0.5, 2])}
    return build(PICTURES, k=floats(8, 8, 3, 3), ones=np.ones(16, "f"), **scales)


def tokens(batch, new, past, total=None):
    ids = np.random.default_rng([batch, new]).integers(0, 50, (batch, new))
    mask = floats(batch, past + new if total is None else total)
    arrays = {"ids": ids, "mask": mask, "cache": floats(batch, 2, past, 8)}
    return {name: guarded(array) for name, array in arrays.items()}


def work():
    return counters.traced, counters.planned, counters.compiled, counters.loaded


def assert_bits_of_its_own_plan(proto, inputs, results):
    alone = load(proto).prepare(inputs).run()
    assert {n: (y.shape, y.tobytes()) for n, y in results.items()} == {
        n: (y.shape, y.tobytes()) for n, y in alone.items()
    }


def test_requests_in_any_order_give_the_bits_of_their_own_plans():
    proto, rng = decoder(), np.random.default_rng(0)
    model = load(proto)
    for _ in range(30):
        inputs = tokens(*[int(rng.choice(n)) for n in ([1, 2, 3], [1, 2, 7, 8, 33], 300)])
        with lw.options(threads=int(rng.choice([1, 3]))):
            results = model.run(inputs)
        assert_close(results, reference(proto, inputs), 1e-4)
        assert_bits_of_its_own_plan(proto, inputs, results)


def test_decoding_traces_once_for_all_lengths_of_the_cache():
    model = load(decoder())
    model.run(tokens(1, 1, 2))
    before = counters.traced
    for past in range(3, 300):
        assert model.run(tokens(1, 1, past))["present"].shape == (1, 2, past + 1, 8)
    assert counters.traced == before


def test_images_of_any_size_are_resized_without_a_new_trace():
    proto = pictures()
    model, traces = load(proto), 0
    for h, w in [(20, 30), (22, 26), (64, 18), (40, 40), (30, 20), (33, 21), (19, 47), (5, 6)]:
        inputs, before = {"x": guarded(floats(1, 8, h, w))}, counters.traced
        results = model.run(inputs)
        traces += counters.traced - before
        assert_close(results, reference(proto, inputs), 1e-4)
        assert_bits_of_its_own_plan(proto, inputs, results)
        assert traces == 1 + (h < 8)  # the norm samples every eighth row, if there are that many


@pytest.mark.parametrize("scale", [0.5, 0.6, 0.7, 0.9, 1.3, 1.7, 1 / 3])
def test_any_scale_of_a_resize_serves_many_sizes(scale):
    text = "g (float[n] x) => (float[] y) { y = Resize(x, , scales) }"
    model, before = load(build(text, scales=np.float32([scale]))), counters.traced
    for n in range(10, 400):
        assert len(model.run({"x": floats(n)})["y"]) == int(np.float32(n) * np.float32(scale))
    assert counters.traced - before <= 12


def test_padding_that_comes_from_a_shape_needs_no_new_trace():
    text = """g (float[n, m] x) => (float[] y) {
        shape = Shape(x)
        pads = Concat <axis = 0> (zeros, shape)
        y = Pad(x, pads)
    }"""
    model, before = load(build(text, zeros=[0, 0])), counters.traced
    for n in range(5, 30):
        x = floats(n, 4)
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.pad(x, ((0, n), (0, 4))))
    assert counters.traced == before + 1


def test_integer_weights_of_any_size_may_have_zero_points():
    proto = build(
        """g (uint8[n, c, h, w] x, uint8[o, c, s, s] k, uint8 zero, uint8 k_zero) => (int32[] y) {
            y = ConvInteger <pads = [1, 1, 1, 1]> (x, k, zero, k_zero)
        }"""
    )
    model, rng = load(proto), np.random.default_rng(0)
    for side in (2, 3, 4):
        shapes = {"x": (1, 1, 6, 7), "k": (2, 1, side, side), "zero": (), "k_zero": ()}
        inputs = {name: rng.integers(1, 99, shape, "u1") for name, shape in shapes.items()}
        assert_close(model.run(inputs), reference(proto, inputs))


def test_a_slice_may_start_where_an_input_says():
    proto = build(
        """g (float[64, 4] x, int64[1] start) => (float[] y) {
            end = Add(start, three)
            part = Slice(x, start, end)
            y = Relu(part)
        }""",
        three=[3],
    )
    model, x = load(proto), floats(64, 4)
    model.run({"x": x, "start": np.array([2])})
    before = work()
    for start in range(3, 61):
        y = model.run({"x": x, "start": np.array([start])})["y"]
        np.testing.assert_array_equal(y, np.maximum(x[start : start + 3], 0))
    assert work() == before
    for start in (0, 1, 62, 64, 99, -2, -5, -99, 2**40):
        inputs = {"x": x, "start": np.array([start])}
        assert_close(model.run(inputs), reference(proto, inputs))


def test_sizes_that_disagree_are_named():
    model = load(decoder())
    model.run(tokens(2, 3, 4))
    with pytest.raises(lw.ShapeError, match=r"Where node .* bool\[3, 7\].*float32\[2, 1, 1, 9\]"):
        model.run(tokens(2, 3, 4, total=9))
    with pytest.raises(lw.ShapeError, match="expected batch to be 2, as it is in 'ids'"):
        model.run(tokens(2, 3, 4) | {"cache": floats(3, 2, 4, 8)})
    with pytest.raises(lw.ShapeError, match=r"expected float32\[batch, 2, past, 8\]"):
        model.run(tokens(2, 3, 4) | {"cache": floats(2, 3, 4, 8)})


@pytest.mark.parametrize("total", ["past + new", (1, 50)])
def test_after_a_warm_up_nothing_is_traced_planned_or_compiled(total, monkeypatch):
    proto = decoder()
    model = load(proto)
    model.warm_up(batch=(1, 3), new=(1, 10), past=(0, 40), total=total)
    monkeypatch.setattr(cache, "MOST_ENTRIES", 4)  # other work must not push it out
    for size in range(2, 12):
        lw.jit(lambda x: x + 1)(np.zeros(size))
    before = work()
    for sizes in itertools.product(range(1, 4), range(1, 11), range(41)):
        results = model.run(inputs := tokens(*sizes))
    assert work() == before
    assert_close(results, reference(proto, inputs), 1e-4)


def test_a_warm_up_covers_images_and_shows_its_progress_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    model = load(pictures())
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    model.warm_up(h=(12, 40), w=24)
    assert "planning [" in terminal.getvalue() and terminal.getvalue().split("\r")[-2].isspace()
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    model.warm_up(h=(12, 40), w=(20, 28))
    assert log.getvalue() == ""
    before = work()
    for h, w in itertools.product(range(12, 41), range(20, 29)):
        assert model.run({"x": floats(1, 8, h, w)})["y"].shape == (1, 16, h // 2, 2 * w)
    assert work() == before


def test_names_that_are_sums_missing_or_absent():
    proto = build(
        "g (float[n] x, float[m] z, float[?] u) => (float[] y) { y = Concat <axis = 0> (x, z, u) }"
    )
    proto.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "n + 1"
    model, fixed = load(proto), load(build("g (float[3] x) => (float[] y) { y = Relu(x) }"))
    model.warm_up(n=(0, 9), u_0=2)
    fixed.warm_up()
    before = work()
    for n in range(10):
        assert (
            len(model.run({"x": floats(n), "z": floats(n + 1), "u": floats(2)})["y"]) == 2 * n + 3
        )
    fixed.run({"x": floats(3)})
    assert work() == before


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ({"lenght": 3}, lw.ArgumentError, "lenght is given; expected only the model's sizes"),
        ({"new": (5, 2)}, lw.ArgumentError, r"new is \(5, 2\); expected 0 <= low <= high"),
        ({"new": 2.5}, lw.ArgumentError, "new is 2.5; expected an integer or"),
        ({"total": "past + nwe"}, lw.ArgumentError, r"total is 'past \+ nwe'"),
        ({"total": f"past + {10**20}"}, lw.ArgumentError, "total reaches 100,000,"),
        ({"total": None}, lw.ArgumentError, "total is not given"),
        ({"past": (0, 10**6), "new": (1, 10**4)}, lw.UnsupportedError, "combinations"),
        ({"total": 9}, lw.ShapeError, "Where node"),
    ],
)
def test_a_warm_up_refuses_what_makes_no_sense(sizes, error, message):
    given = {"batch": 1, "new": 2, "past": 3, "total": 5} | sizes
    with pytest.raises(error, match=message):
        load(decoder()).warm_up(**{name: n for name, n in given.items() if n is not None})
