"""The operators of com.microsoft, against ONNX Runtime, with run-time sizes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import lanewise as lw
from lanewise.targets.host import host_target
from support.onnx_models import assert_close, floats, reference

f32, u8, i8, i32 = np.float32, np.uint8, np.int8, np.int32


class Fed:
    """An input of the model, whose sizes are left open. Other arrays are constants."""

    def __init__(self, array):
        self.array = array


def fed(*shape, seed=0):
    return Fed(floats(*shape, seed=seed))


def codes(dtype, *shape, seed=0):
    """Signed ones have 7 bits, since ONNX Runtime's sums saturate without VNNI."""
    low, high = (0, 256) if dtype is u8 else (-64, 64)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def one_node(operator, inputs, outputs, attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(operator, names, outputs, domain="com.microsoft", **attributes)
    given = dict(zip(names, inputs, strict=True))
    feed = {name: x.array for name, x in given.items() if isinstance(x, Fed)}
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for n, x in feed.items()
    ]
    stored = [name for name in names if name and name not in feed]
    constants = [onnx.numpy_helper.from_array(np.asarray(given[name]), name) for name in stored]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    graph = helper.make_graph([node], "g", ports, results, constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def check(operator, *inputs, outputs=("y",), tolerance=1e-5, **attributes):
    model, feed = one_node(operator, inputs, outputs, attributes)
    assert_close(lw.onnx.load(model).run(feed), reference(model, feed), tolerance)


@pytest.mark.parametrize(
    ("operator", "others", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [floats(20)], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [floats(20)], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": -0.7}),
    ],
)
def test_gelus(operator, others, attributes):
    check(operator, fed(2, 3, 20), *others, **attributes)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 1, 5, 7), (3, 7, 4), {"alpha": 0.3}),
        ((2, 7, 5), (2, 4, 7), {"transA": 1, "transB": 1}),
        ((5, 2, 3, 7), (4, 2, 3, 7), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((7, 2, 5), (2, 7, 4), {"transBatchA": 1, "transA": 1}),
        ((7,), (7, 4), {"transA": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    check("FusedMatMul", fed(*a), fed(*b), **attributes)


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        ("Relu", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("HardSigmoid", {"alpha": 0.1, "beta": 0.4}),
        ("Selu", {"alpha": 1.5, "gamma": 1.2}),
    ],
)
def test_fused_gemm(activation, numbers):
    given = {f"activation_{key}": value for key, value in numbers.items()}
    inputs = fed(3, 7), floats(5, 7), floats(5)
    check("FusedGemm", *inputs, activation=activation, transB=1, beta=0.5, **given)


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [("Tanh", []), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])],
)
def test_fused_conv(activation, numbers):
    given = {"activation_params": numbers} if numbers else {}
    inputs = fed(1, 4, 6, 5), floats(6, 2, 3, 3), floats(6), fed(1, 6, 6, 5)
    check("FusedConv", *inputs, activation=activation, group=2, pads=[1] * 4, **given)


@pytest.mark.parametrize("skip", [(2, 3, 20), (1, 3, 20), (3, 20)])
def test_skip_layer_norm(skip):
    others = floats(20), *[floats(20, seed=i) for i in range(1, len(skip))]
    outputs = "y", "", "", "sum"
    check("SkipLayerNormalization", fed(2, 3, 20), fed(*skip, seed=1), *others, outputs=outputs)


def tokens(high, *shape):
    return Fed(np.random.default_rng(high).integers(0, high, shape).astype(i32))


PADDING = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]], i32)


@pytest.mark.parametrize("places", [None, tokens(9, 2, 5), tokens(9, 1, 5)])
def test_embed_layer_norm(places):
    segments = (tokens(2, 2, 5), floats(2, 20)) if places is None else (None, None)
    ids, mask = tokens(30, 2, 5), Fed(PADDING) if places is None else None
    tables = floats(30, 20), floats(9, 20), segments[1], floats(20), floats(20, seed=1)
    inputs = ids, segments[0], *tables, mask, places
    check("EmbedLayerNormalization", *inputs, outputs=("y", "lengths", "sum"))


def test_quantized_embed_layer_norm():
    tables = codes(u8, 30, 20), codes(u8, 9, 20), codes(u8, 2, 20), codes(u8, 20), codes(u8, 20)
    numbers = *f32([0.1, 0.2, 0.05, 0.01, 0.02]), *u8([120, 130, 100, 3, 128])
    inputs = tokens(30, 2, 5), tokens(2, 2, 5), *tables, Fed(PADDING), *numbers
    check("QEmbedLayerNormalization", *inputs, outputs=("y", "lengths"))


def masks(queries, keys):
    flags = np.random.default_rng(0).integers(0, 2, (2, queries, keys)).astype(i32)
    flags[..., 0] = 1
    return {
        "none": None,
        "ends": Fed(i32([keys, 2])),
        "ends and starts": Fed(i32([keys, 4, 0, 1])),
        "ends and offsets": Fed(i32([keys, 3, 0, queries, 2 * queries, 0, keys, 2 * keys])),
        "keys": Fed(flags[:, 0]),
        "all": Fed(flags),
    }


@pytest.mark.parametrize("mask", masks(5, 5))
@pytest.mark.parametrize("past", [0, 3])
def test_attention(mask, past):
    cache = fed(2, 2, 2, past, 8) if past else None
    bias = fed(1, 2, 5, 5) if mask in ("keys", "none") and not past else None
    inputs = fed(2, 5, 12), floats(12, 48) / 3, floats(48), masks(5, 5 + past)[mask], cache, bias
    outputs = ("y", "present") if past else ("y",)
    check("Attention", *inputs, outputs=outputs, num_heads=2, unidirectional=int(past > 0))


def test_attention_with_other_sizes_and_a_mask_that_only_lowers_scores():
    inputs = fed(2, 5, 12), floats(12, 28) / 3, floats(28), Fed(PADDING * i32([[0], [1]]))
    settings = {"qkv_hidden_sizes": [8, 8, 12], "scale": 0.3, "mask_filter_value": -2.0}
    check("Attention", *inputs, num_heads=2, unidirectional=1, **settings)


def test_attention_with_a_mask_of_one_column():
    check(
        "Attention", fed(2, 5, 12), floats(12, 48) / 3, floats(48), Fed(PADDING[:, 4:]), num_heads=2
    )


@pytest.mark.parametrize("columns", [(), (48,)])
def test_quantized_attention(columns):
    scales = f32(0.01), (1 + abs(floats(*columns))) / f32(200)
    operands = Fed(codes(u8, 2, 5, 12)), codes(i8, 12, 48), floats(48), *scales
    others = masks(5, 8)["keys"], u8(120), codes(i8, *columns) // i8(8), fed(2, 2, 2, 3, 8)
    settings = {"num_heads": 2, "unidirectional": 1}
    check("QAttention", *operands, *others, outputs=("y", "present"), **settings)


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "all"])
def test_multi_head_attention_across(mask):
    inputs = fed(2, 5, 16), fed(2, 7, 16), fed(2, 7, 24), floats(56), masks(5, 7)[mask]
    check("MultiHeadAttention", *inputs, fed(2, 1, 5, 7), num_heads=2, scale=0.2)


def test_multi_head_attention_to_keys_that_come_by_head():
    inputs = fed(2, 5, 16), fed(2, 2, 7, 8), fed(2, 2, 7, 8, seed=1), floats(48)
    check("MultiHeadAttention", *inputs, num_heads=2)


@pytest.mark.parametrize(("new", "past", "causal"), [(1, 4, 1), (3, 4, 1), (3, 4, 0), (3, 0, 1)])
def test_multi_head_attention_with_a_past(new, past, causal):
    given = [fed(2, new, 16, seed=i) for i in range(3)]
    caches = [fed(2, 2, past, 8, seed=i) for i in range(2)]
    inputs = *given, floats(48), masks(new, new + past)["keys"], None, *caches
    outputs = "y", "keys", "values"
    check("MultiHeadAttention", *inputs, outputs=outputs, num_heads=2, unidirectional=causal)


@pytest.mark.parametrize("queries", [1, 5])
def test_the_last_causal_query_sees_all_keys(queries):
    inputs = fed(2, queries, 16), fed(2, 7, 16), fed(2, 7, 16, seed=1)
    check("MultiHeadAttention", *inputs, num_heads=2, unidirectional=1)


@pytest.mark.parametrize(("new", "beams"), [(3, None), (1, Fed(codes(u8, 1, 2, 9) % i32(2)))])
def test_multi_head_attention_with_a_buffer_for_the_past(new, beams):
    given = [fed(2, new, 16, seed=i) for i in range(3)]
    caches = fed(2, 2, 9, 8), fed(2, 2, 9, 8, seed=1), Fed(i32([4])), beams
    inputs = *given, None, None, None, *caches
    check("MultiHeadAttention", *inputs, outputs=("y", "k", "v"), num_heads=2, unidirectional=1)


def test_multi_head_attention_gives_its_scores():
    inputs = *[fed(2, 5, 16, seed=i) for i in range(3)], None, None, fed(1, 2, 5, 5)
    model, feed = one_node("MultiHeadAttention", inputs, ["y", "k", "v", "qk"], {"num_heads": 2})
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_close(lw.onnx.load(model).run(feed), reference(model, feed))


@pytest.mark.parametrize("first", [0, 1])
def test_packed_inputs_of_multi_head_attention(first):
    """ONNX Runtime runs these only on GPUs."""
    parts = [floats(2, 5, 16, seed=i) for i in range(3)]
    packed = np.stack([x.reshape(2, 5, 2, 8) for x in parts[first:]], 3)
    (model, feed), plain = (
        one_node("MultiHeadAttention", list(map(Fed, inputs)), ["y"], {"num_heads": 2})
        for inputs in ([*parts[:first], packed], parts)
    )
    assert_close(lw.onnx.load(model).run(feed), reference(*plain))


def test_what_attention_refuses():
    inputs = fed(2, 5, 12), floats(12, 48), floats(48)
    model, feed = one_node("Attention", inputs, ["y"], {"num_heads": 2, "do_rotary": 1})
    with pytest.raises(lw.UnsupportedError, match=r"Attention node.*do_rotary"):
        lw.onnx.load(model).run(feed)
    model, feed = one_node("Attention", [*inputs, Fed(PADDING[:, :4])], ["y"], {"num_heads": 2})
    with pytest.raises(lw.ShapeError, match=r"mask has the shape \(2, 4\)"):
        lw.onnx.load(model).run(feed)


@pytest.mark.parametrize(("dtype", "columns"), [(u8, ()), (i8, (9,))])
def test_products_of_integers(dtype, columns):
    b, scale, zero = codes(dtype, 20, 9), abs(floats(*columns)) / f32(50), codes(dtype, *columns)
    check("DynamicQuantizeMatMul", fed(2, 3, 20), b, scale, zero, floats(9))
    a = Fed(codes(u8, 3, 20))
    check("MatMulIntegerToFloat", a, b, Fed(f32([0.1])), scale, Fed(u8([7])), zero, floats(9))
    inputs = a, f32(0.02), u8(100), b.T, scale, zero, i32(np.arange(9) * 300)
    check("QGemm", *inputs, transB=1, alpha=0.7)
    check("QGemm", *inputs, f32(0.2), u8(128), transB=1)


@pytest.mark.parametrize("dtype", [u8, i8])
def test_element_wise_operators_on_integers(dtype):
    x, y = Fed(codes(dtype, 2, 30, 40)), Fed(codes(dtype, 30, 1, seed=1))
    a, b, result = (f32(0.0371), dtype(30)), (f32(0.0213), dtype(5)), (f32(0.0617), dtype(41))
    check("QLinearAdd", x, *a, y, *b, *result)
    check("QLinearAdd", x, *a, codes(dtype, 40), *b, result[0])
    check("QLinearMul", x, *a, y, *b, *result)
    check("QLinearSigmoid", x, *a, f32(1 / 256), dtype(3))
    check("QLinearLeakyRelu", x, *a, *result, alpha=0.2)
    check("QLinearWhere", Fed(floats(40) > 0), x, *a, y, *b, *result)
    check("QLinearConcat", *result, x, *a, x, *result, axis=-2)
    check("QuantizeLinear", fed(3, 40), *a)
    check("DequantizeLinear", x, abs(floats(30)), codes(dtype, 30), axis=1)


def test_a_join_copies_the_parts_whose_scale_stays():
    x, scale, zero = Fed(codes(u8, 30, 40)), f32(0.0371), u8(30)
    inputs = scale, zero, x, scale, zero, x, scale, u8(31), x, Fed(np.array(scale * 2)), zero
    check("QLinearConcat", *inputs, axis=0)
    model, feed = one_node("QLinearConcat", inputs[:5], ["y"], {"axis": 0})
    assert "quantize" not in lw.onnx.load(model).prepare(feed).explain()


@pytest.mark.skipif(not host_target().name.startswith("avx"), reason="it rounds so with AVX2")
def test_sums_of_all_bytes_round_as_in_onnx_runtime():
    """A single step that differs grows to per cents of a network's result."""
    rng, (a, b) = np.random.default_rng(0), map(Fed, np.indices((256, 256), u8))
    for _ in range(30):
        scales, zeros = f32(rng.uniform(0.02, 0.06, 3)), u8(rng.integers(100, 150, 3))
        check("QLinearAdd", a, scales[0], zeros[0], b, scales[1], zeros[1], scales[2], zeros[2])


@pytest.mark.parametrize(("opset", "steps"), [(11, 256), (13, 254.7)])
def test_quantized_softmax(opset, steps):
    inputs = Fed(codes(u8, 3, 4, 5)), f32(0.03), u8(9), f32(1 / steps), u8(0)
    check("QLinearSoftmax", *inputs, opset=opset, axis=1)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_quantized_images(channels_last):
    x = Fed(codes(u8, 2, 6, 7, 6))
    inputs, layout = (x, f32(0.0371), u8(30), f32(0.0313), u8(11)), {"channels_last": channels_last}
    check("QLinearGlobalAveragePool", *inputs, **layout)
    check("QLinearAveragePool", *inputs, kernel_shape=[3, 2], pads=[1, 0, 1, 1], **layout)
    overhanging = {"strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    check("QLinearAveragePool", *inputs, kernel_shape=[3, 2], **overhanging, **layout)
    weights = codes(i8, 4, 6, 3, 3), f32(0.001), i8(0)
    check("QLinearConv", *inputs[:3], *weights, *inputs[3:], i32([1, -9, 500, 0]), **layout)


def test_channels_last_max_pool():
    check("NhwcMaxPool", Fed(codes(u8, 2, 6, 7, 5)), kernel_shape=[3, 2], strides=[2, 1])


@pytest.mark.parametrize(("direction", "columns"), [("bidirectional", (32,)), ("forward", ())])
def test_dynamically_quantized_lstm(direction, columns):
    count = 1 + (direction == "bidirectional")
    numbers = (1 + abs(floats(count, *columns))) / f32(200), np.zeros((count, *columns), i8)
    weights = codes(i8, count, 6, 32), codes(i8, count, 8, 32), floats(count, 64) / 3
    inputs = fed(4, 1, 6), *weights, None, fed(count, 1, 8), None, None, *numbers, *numbers
    settings = {"direction": direction, "hidden_size": 8}
    check("DynamicQuantizeLSTM", *inputs, outputs=("y", "h", "c"), tolerance=1e-4, **settings)
