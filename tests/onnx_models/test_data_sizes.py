"""Shapes that depend on a model's data, against ONNX Runtime."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from support.onnx_models import assert_close, assert_gives, build, floats, load, reference


def agrees_on_one_trace(source, requests, others=()):
    """The `others` may need traces of their own."""
    model, before = load(source), counters.traced
    for inputs in requests:
        assert_close(model.run(inputs), reference(source, inputs))
    assert counters.traced == before + 1
    for inputs in others:
        assert_close(model.run(inputs), reference(source, inputs))
    return model


MASKED = """g (float[n, 4] x) => (float[] y, int64[] at, float[] rows) {
    mask = Greater(x, zero)  at = NonZero(mask)  pairs = Transpose(at)
    picked = GatherND(x, pairs)  roots = Sqrt(picked)  y = ScatterND(x, pairs, roots)
    column = Gather<axis = 1>(mask, first)  rows = Compress<axis = 0>(x, column) }"""


def test_masks():
    few = -abs(floats(5, 4))
    one = np.where(np.arange(20).reshape(5, 4) == 4, 2, few)
    requests = [{"x": floats(n, 4)} for n in (20, 31, 12)]
    model = agrees_on_one_trace(
        build(MASKED, zero=0.0, first=0), requests, [{"x": few}, {"x": one}]
    )
    assert_close(pickle.loads(pickle.dumps(model)).run(requests[0]), model.run(requests[0]))


def test_a_model_with_fixed_sizes_and_its_profile():
    source = build(MASKED.replace("[n, 4]", "[20, 4]"), zero=0.0, first=0)
    model = agrees_on_one_trace(source, [{"x": floats(20, 4, seed=seed)} for seed in range(3)])
    x = floats(20, 4)
    prepared = model.prepare({"x": x})
    assert_close(prepared.run(), reference(source, {"x": x}))
    titles = " ".join(row.title for row in prepared.profile(1))
    assert "greater" in titles and "sqrt" in titles


def test_warming_up_is_refused_with_its_cause():
    with pytest.raises(lw.UnsupportedError, match="depend on its data"):
        load(build(MASKED, zero=0.0, first=0)).warm_up(n=(1, 9))


@pytest.mark.parametrize("counting", ["int64", "float"])
def test_durations_decide_the_length_of_speech(counting):
    code, element = (7, np.int64) if counting == "int64" else (1, np.float32)
    source = build(
        f"""g (float[1, 2, n] x, float[n] durations, float speed) => (float[] y, float[] z) {{
            wide = Resize<mode = "linear">(x, "", twice)  scaled = Div(durations, speed)
            whole = Ceil(scaled)  counts = Cast<to = {code}>(whole)  ends = CumSum(counts, axis)
            starts = Sub(ends, counts)  total = Gather(ends, last)  t = Range(zero, total, one)
            e = Unsqueeze(ends, second)  s = Unsqueeze(starts, second)
            before = Less(t, e)  after = GreaterOrEqual(t, s)  both = And(before, after)
            path = Cast<to = 1>(both)  frames = MatMul(x, path)
            y = Resize<mode = "linear">(frames, "", twice)
            length = Cast<to = 7>(total)  size = Unsqueeze(length, first)
            shape = Concat<axis = 0>(second, size)  ones = ConstantOfShape(shape)
            top = ReduceMax<keepdims = 0>(wide)  spread = Expand(top, shape)
            sum = Add(ones, spread)  z = Reshape(sum, size) }}""",
        twice=np.array([1, 1, 2], "f4"),
        zero=element(0),
        one=element(1),
        **dict(axis=0, last=-1, first=[0], second=[1]),
    )
    requests = [
        {"x": floats(1, 2, n), "durations": 1 + abs(floats(n)), "speed": np.array(speed, "f4")}
        for n, speed in ((9, 1), (9, 0.6), (12, 1.3))
    ]
    agrees_on_one_trace(source, requests)


def test_top_k_takes_ties_in_order_and_k_from_data():
    x, k = np.array([0, 7, 7, 3], "u1"), np.array([2])
    assert_gives("y, at = TopK(x, k)", np.array([7, 7], "u1"), x=x, k=k)
    assert_gives("top, y = TopK(x, k)", np.array([1, 2]), x=x, k=k)
    source = build(
        """g (float[n] x) => (float[] y, int64[] at) {
            large = Greater(x, one)  ones = Cast<to = 7>(large)  k = ReduceSum(ones)
            y, at = TopK<largest = 0>(x, k) }""",
        one=1.0,
    )
    agrees_on_one_trace(source, [{"x": floats(n)} for n in (60, 90, 70)])


@pytest.mark.parametrize("attributes", ["sorted = 0", "axis = 1", "sorted = 0, axis = 0"])
def test_unique(attributes):
    source = build(
        f"""g (int64[n, c] x) => (int64[] y, int64[] first, int64[] inverse, int64[] counts) {{
            y, first, inverse, counts = Unique<{attributes}>(x) }}"""
    )
    x = np.tile(np.random.default_rng(0).integers(-2, 2, (5, 20)), (2, 2))
    assert_close(load(source).run({"x": x}), reference(source, {"x": x}))


@pytest.mark.parametrize(("centred", "threshold"), [(0, ", least"), (1, "")])
def test_non_max_suppression(centred, threshold):
    source = build(
        f"""g (float[2, n, 4] boxes, float[2, 3, n] scores, int64 most, float overlap, float least)
            => (int64[] y) {{ y = NonMaxSuppression<center_point_box = {centred}>
            (boxes, scores, most, overlap {threshold}) }}"""
    )

    def request(n, most, overlap, least):
        numbers = {"overlap": np.array(overlap, "f4"), "least": np.array(least, "f4")}
        scores = floats(2, 3, n).round(1)  # with ties
        return {"boxes": abs(floats(2, n, 4)), "scores": scores, "most": np.array(most), **numbers}

    requests = [request(200, 1000, 0.5, -0.5), request(150, 20, 0.1, 0.3), request(90, 50, 0, 0)]
    model = agrees_on_one_trace(source, requests, [request(9, 5, 0.5, 9), request(9, 0, 0.5, 0)])
    with pytest.raises(ValueError, match="iou_threshold"):
        model.run(request(200, 1000, 1.5, -0.5))
