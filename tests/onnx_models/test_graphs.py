"""Whole graphs: varying shapes, branches, functions, and operators beyond their node tests."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from support.onnx_models import assert_close, build, checked_steps, floats, kinds, load, reference

HEADS = """g (float[batch, length, 8] x) => (float[] y, int64[] size) {
    size = Shape(x)  n = Gather(size, one)  positions = Range(zero, n, one)
    p = Gather(table, positions)  s = Add(x, p)  m = MatMul(s, w)
    lead = Slice(size, start, end)  shape = Concat<axis = 0>(lead, heads)
    y = Reshape(m, shape) }"""


def heads_model():
    numbers = {"zero": 0, "one": 1, "start": [0], "end": [2], "heads": [2, 3]}
    return build(HEADS, table=floats(16, 8), w=floats(8, 6), **numbers)


def test_each_shape_gets_its_plan():
    proto = heads_model()
    model = load(proto)
    for shape in [(1, 3, 8), (4, 16, 8), (0, 2, 8), (1, 3, 8)]:
        inputs = {"x": floats(*shape)}
        assert_close(model.run(inputs), reference(proto, inputs))
    with pytest.raises(lw.IndexRangeError):
        model.run({"x": floats(1, 17, 8)})


def test_results_are_fresh_and_can_be_chosen():
    model, inputs = load(heads_model()), {"x": floats(1, 3, 8)}
    model.run(inputs)["size"][:] = -1
    assert model.run(inputs)["size"].tolist() == [1, 3, 8]
    assert list(model.run(inputs, ["y"])) == ["y"]
    assert str(model.inputs["x"]) == "float32[batch, length, 8]"


def test_inputs_may_have_any_layout():
    proto, x = heads_model(), floats(2, 6, 8)[::-1, ::2]
    expected = reference(proto, {"x": x.copy()})
    for given in (x, x.astype(">f4"), np.asfortranarray(x)):
        assert_close(load(proto).run({"x": given}), expected)


def test_threads_share_a_model():
    proto = heads_model()
    feeds = [{"x": floats(2, 1 + i % 4, 8, seed=i)} for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, results in zip(feeds, pool.map(load(proto).run, feeds), strict=True):
            assert_close(results, reference(proto, inputs))


def test_a_dropped_model_frees_its_weights(monkeypatch):
    from lanewise.onnx import network

    memories, original = [], network.as_constant

    def watched(array):
        constant = original(array)
        memories.append(weakref.ref(constant.view.buffer))
        return constant

    monkeypatch.setattr(network, "as_constant", watched)
    load(heads_model()).run({"x": floats(1, 3, 8)})
    for _ in range(2):  # the first drops the plans, which hold the weights
        gc.collect()
    assert [memory() for memory in memories] == [None, None]


def test_an_input_that_decides_a_shape_is_never_stale():
    model = load(build("g (float[6] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }"))
    x, shape = floats(6), np.array([2, 3])
    assert model.run({"x": x, "shape": shape})["y"].shape == (2, 3)
    shape[:] = 3, 2
    assert model.run({"x": x, "shape": shape})["y"].shape == (3, 2)


def test_a_shape_computed_from_data():
    model = build(
        """g (float[n] x) => (float[] y) {
            s = Sigmoid(x)  t = ReduceSum(s)  end = Cast<to = 7>(t)  y = Slice(x, start, end) }""",
        start=[0],
    )
    checked_steps(model, x=floats(9))


def test_only_the_branch_that_is_taken_must_fit():
    proto = build(
        """g (float[a, b] x) => (float[] y) {
            size = Shape<start = 1>(x)  is_thin = Equal(size, one)
            y = If(is_thin) <
                then_branch = thin () => (float[] r) { s = Squeeze(x, one)  r = Relu(s) },
                else_branch = wide () => (float[] r) { s = Neg(x)  r = Add(s, x2) }> }""",
        one=[1],
        x2=floats(3, 2),
    )
    for shape in [(5, 1), (3, 2)]:
        checked_steps(proto, x=floats(*shape))


def test_functions_are_inlined():
    model = build("""
        g (float[n] x) => (float[] y) { t = local.Twice<slope = 0.25>(x)  y = local.Leak(t) }
        <domain: "local", opset_import: ["" : 18]>
        Leak <slope: float = 0.5> (x) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Neg(t) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice <slope> (x) => (y) { t = local.Leak<slope: float = @slope>(x)  y = Add(t, x) }""")
    assert len(checked_steps(model, x=floats(20))) == 1


def test_weights_are_converted_at_load():
    model = build(
        """g (float[n, 8] x) => (float[] y) {
            f = Cast<to = 1>(w)  t = Transpose(f)  s = Softmax(t)  y = MatMul(x, s) }""",
        w=floats(4, 8).astype(np.float16),
    )
    assert kinds(checked_steps(model, x=floats(3, 8))) == ["matmul"]


def test_a_small_image_network_stays_channels_last():
    model = build(
        """g (float[n, 3, h, w] x) => (float[] y) {
            a = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w1)  b = Clip(a, zero, six)
            c = Conv<group = 8, pads = [1, 1, 1, 1]>(b, w2)  d = HardSwish(c)
            e = GlobalAveragePool(d)  f = Sigmoid(e)  g = Mul(d, f)
            h = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(g)
            i = Resize<mode = "linear">(h, , scales)  j = ConvTranspose<strides = [2, 2]>(h, w3)
            k = InstanceNormalization(j, gain, gain)  l = Concat<axis = 1>(i, k, b)
            y = Conv(l, w4) }""",
        zero=0.0,
        six=6.0,
        scales=np.float32([1, 1, 2, 2]),
        gain=floats(8),
        w1=floats(8, 3, 3, 3),
        w2=floats(8, 1, 3, 3),
        w3=floats(8, 8, 2, 2),
        w4=floats(4, 24, 1, 1),
    )
    x = floats(2, 3, 16, 23)
    assert not [step for step in checked_steps(model, x=x) if "reshape" in step]
    assert load(model).run({"x": x})["y"].transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "Softmax(x)"),
        (11, "Hardmax(x)"),
        (11, "LogSoftmax<axis = -2>(x)"),
        (11, "ReduceSum<axes = [0, -1], keepdims = 0>(x)"),
        (11, "Unsqueeze<axes = [-1, 1]>(x)"),
        (11, "Slice(x, far, before, last, back)"),
        (13, 'Einsum<equation = "abc,adc,ade->be">(x, x, x)'),
        (13, "ConvTranspose<strides = [3], pads = [0, 2], output_padding = [2], group = 3>(x, w)"),
        (14, "CumSum<reverse = 1>(x, last)"),
        (18, "ReduceProd(x, last)"),
        (18, "GroupNormalization<num_groups = 1>(x, gain, gain)"),
    ],
)
def test_older_opsets_and_corners(opset, node):
    constants = {"far": [-9], "before": [-99], "last": [-1], "back": [-2]}
    text = f"g (float[2, 3, 7] x) => (float[] y) {{ y = {node} }}"
    model = build(text, opset, w=floats(3, 2, 2), gain=floats(1), **constants)
    checked_steps(model, x=floats(2, 3, 7))


@pytest.mark.parametrize(
    ("shape", "inputs", "given"),
    [
        ((1, 1, 12, 30), "x, , given", np.float32([1, 1, 1 / 3, 0.1])),
        ((1, 1, 14, 28), "x, , , given", [1, 1, 18, 36]),
        ((0, 1, 3, 4), "x, , , given", [0, 1, 6, 8]),
    ],
)
def test_the_nearest_pixel_is_not_missed_by_rounding(shape, inputs, given):
    modes = 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
    text = f"g (float[n, c, h, w] x) => (float[] y) {{ y = Resize<{modes}>({inputs}) }}"
    model, x = build(text, given=given), {"x": floats(*shape)}
    assert_close(load(model).run(x), reference(model, x))


@pytest.mark.parametrize(("size", "goal"), [(8193, 8192), (48_000, 44_101)])
def test_the_nearest_sample_of_a_long_axis_is_exact(size, goal):
    modes = 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
    text = f"g (float[n, c, w] x) => (float[] y) {{ y = Resize<{modes}>(x, , , given) }}"
    x = np.arange(size, dtype=np.float32).reshape(1, 1, size)
    y = load(build(text, given=[1, 1, goal])).run({"x": x})["y"]
    np.testing.assert_array_equal(y.ravel(), np.arange(goal) * size // goal)


@pytest.mark.parametrize(("left", "right"), [((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((4,), (4,))])
def test_integer_products_of_vectors_with_zero_points(left, right):
    a, b = (np.random.default_rng(0).integers(256, size=s, dtype=np.uint8) for s in (left, right))
    text = f"g (uint8{list(left)} a) => (int32[] y) {{ y = MatMulInteger(a, b, three, nine) }}"
    model = load(build(text, b=b, three=np.uint8(3), nine=np.uint8(9)))
    expected = (a.astype(np.int32) - 3) @ (b.astype(np.int32) - 9)
    assert_close(model.run({"a": a}), {"y": np.asarray(expected)})


@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_an_activation_keeps_the_axis_of_its_numbers(shape):
    declared = f"float{list(shape) if shape else ''} x"
    text = f"g ({declared}) => (float[] y) {{ a = Mul(x, c)  s = Sigmoid(a)  y = Mul(x, s) }}"
    assert len(checked_steps(build(text, c=np.float32([1.7])), x=floats(*shape))) == 1


def test_a_softmax_in_f64_is_not_narrowed_to_attention_in_f32():
    model = build(
        """g (float[3, 4] x) => (float[] y) {
            s = MatMul(x, k)  c = Cast<to = 11>(s)  t = Add(c, lowest)  w = Softmax(t)
            d = Cast<to = 1>(w)  y = MatMul(d, v) }""",
        k=floats(4, 5),
        v=floats(5, 6),
        lowest=np.full(5, np.finfo(np.float64).min),
    )
    checked_steps(model, x=floats(3, 4))


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("right", [(4,), (5, 4, 2)])
def test_products_of_wide_integers_wrap(left, right):
    a, b = (
        np.random.default_rng(0).integers(1 << 20, size=s, dtype=np.int32) for s in (left, right)
    )
    model = load(build(f"g (int32{list(left)} a) => (int32[] y) {{ y = MatMul(a, b) }}", b=b))
    assert_close(model.run({"a": a}), {"y": np.asarray(a @ b)})


def test_einsum_may_sum_over_an_ellipsis():
    model = load(
        build('g (float[2, 3, 4] x) => (float[] y) { y = Einsum<equation = "...j->j">(x) }')
    )
    assert_close(model.run({"x": floats(2, 3, 4)}), {"y": floats(2, 3, 4).sum((0, 1))})


def test_integers_divide_towards_zero():
    model = build("g (int32[n] a, int32[n] b) => (int32[] y) { y = Div(a, b) }")
    checked_steps(model, a=np.int32([7, -7, 7, -7, -6]), b=np.int32([2, 2, -2, -2, 3]))


@pytest.mark.parametrize("operator", ["Gather", "GatherElements<axis = 1>", "GatherND"])
def test_an_index_out_of_range_is_an_error(operator):
    model = load(
        build(f"g (float[3, 3] x, int64[1, 2] i) => (float[] y) {{ y = {operator}(x, i) }}")
    )
    with pytest.raises(lw.IndexRangeError):
        model.run({"x": floats(3, 3), "i": np.array([[0, 3]])})


def test_an_equation_that_does_not_fit_is_an_argument_error():
    model = lw.onnx.load(
        build(
            'g (float[2, 3] x) => (float[] y) { y = Einsum<equation = "ijk->i">(x) }'
        ).SerializeToString()
    )
    with pytest.raises(lw.ArgumentError, match="do not fit an array of rank 2"):
        model.run({"x": np.ones((2, 3), np.float32)})


@pytest.mark.parametrize("source", ["x", "ones"])
@pytest.mark.parametrize(("upper", "k"), [(0, 2**63 - 1), (1, -(2**63))])
def test_a_triangle_that_holds_everything(source, upper, k):
    ones = np.ones((3, 4), np.float32)
    body = f"t = Trilu<upper = {upper}>({source}, k)  y = Mul(t, x)"
    model = load(
        build(f"g (float[3, 4] x) => (float[] y) {{ {body} }}", 14, k=np.array(k), ones=ones)
    )
    np.testing.assert_array_equal(model.run({"x": ones})["y"], ones)
