"""The operators of ONNX Runtime's language models, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import lanewise as lw
from lanewise.base.counters import counters
from support.onnx_models import assert_close, floats, load, reference


def model_of(nodes, inputs, outputs):
    def port(name, array):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, [None] * array.ndim)

    ports = [port(*each) for each in inputs.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", ports, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def single(operator, inputs, outputs, domain="com.microsoft", **attributes):
    """An input that is None is left out."""
    names = [name if array is not None else "" for name, array in inputs.items()]
    given = {name: array for name, array in inputs.items() if array is not None}
    node = helper.make_node(operator, names, outputs, domain=domain, **attributes)
    return model_of([node], given, outputs), given


def check(model, inputs, tolerance=1e-5):
    assert_close(load(model).run(inputs), reference(model, inputs), tolerance)


def tables(width, length=64):
    angles = np.arange(length)[:, None] * 10_000.0 ** (-np.arange(width // 2) / (width // 2))
    return {"cos": np.cos(angles).astype("f"), "sin": np.sin(angles).astype("f")}


@pytest.mark.parametrize("axis", [-1, 1])
def test_simplified_norm(axis):
    inputs = {"x": floats(2, 3, 20), "scale": floats(*(2, 3, 20)[axis:])}
    outputs = ["y", "inverse"]
    check(*single("SimplifiedLayerNormalization", inputs, outputs, "", axis=axis, epsilon=0.1))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_bias", [False, True])
def test_skip_simplified_norm(has_bias, dtype):
    inputs = {"x": floats(2, 3, 20), "skip": floats(1, 3, 20), "scale": floats(20)}
    inputs |= {"bias": floats(20, seed=1)} if has_bias else {}
    inputs, outputs = {k: v.astype(dtype) for k, v in inputs.items()}, ["y", "", "", "total"]
    model = single("SkipSimplifiedLayerNormalization", inputs, outputs, epsilon=0.1)
    check(*model, 1e-5 if dtype == np.float32 else 2e-3)


@pytest.mark.parametrize(
    ("shape", "ids", "attributes"),
    [
        ((2, 3, 32), [[4, 1, 9], [0, 7, 2]], {}),
        ((2, 3, 32), [5], {"interleaved": 1}),
        ((2, 4, 3, 8), [[4, 1, 9], [0, 7, 2]], {"interleaved": 1}),
        ((1, 3, 32), [2], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotation(shape, ids, attributes):
    inputs = {"x": floats(*shape), "ids": np.array(ids), **tables(8)}
    check(*single("RotaryEmbedding", inputs, ["y"], **attributes))


def test_a_partial_rotation_leaves_the_other_features():
    x = np.array([[[1, 1, 0, 0, 5, 6, 7, 8]]], "f")
    inputs = {"x": x, "ids": np.array([[1]]), **tables(4)}
    model, _ = single("RotaryEmbedding", inputs, ["y"], num_heads=1, rotary_embedding_dim=4)
    expected = [0.5403, 0.99995, 0.8415, 0.0100, 5, 6, 7, 8]
    np.testing.assert_allclose(load(model).run(inputs)["y"][0, 0], expected, atol=5e-5)


def attention_inputs(count, past, lengths, total=None, is_packed=False):
    """6 heads in 2 groups, of 32 features."""
    batch = len(lengths)
    q, k, v = (floats(batch, count, width, seed=i) for i, width in enumerate((192, 64, 64)))
    if is_packed:
        q, k, v = np.concatenate([q, k, v], 2), None, None
    pasts = [None if past is None else floats(batch, 2, past, 32, seed=i) for i in (3, 4)]
    lasts, total = np.array(lengths, np.int32) - 1, np.array(total or max(lengths), np.int32)
    names = "q", "k", "v", "past_k", "past_v", "lasts", "total"
    return dict(zip(names, (q, k, v, *pasts, lasts, total), strict=True))


def grouped_attention(inputs, **attributes):
    outputs = ["y", "present_k", "present_v"]
    return single("GroupQueryAttention", inputs, outputs, num_heads=6, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(
    ("sizes", "extra", "attributes"),
    [
        ((5, None, [5, 5]), {}, {}),
        ((5, 0, [5]), tables(32), {"do_rotary": 1}),
        ((1, 9, [10, 4], None, True), tables(16), {"do_rotary": 1, "rotary_interleaved": 1}),
        ((1, 300, [200, 131]), {}, {"scale": 0.3}),
        ((4, 9, [13]), tables(32) | {"ids": np.array([[3, 9, 1, 4]])}, {"do_rotary": 1}),
        ((4, 9, [13]), {}, {"local_window_size": 3}),
        ((4, 9, [13]), {}, {"softcap": 1.5}),
        ((4, 20, [13]), dict(cos=None, sin=None, ids=None, bias=floats(1, 6, 4, 13)), {}),
    ],
)
def test_group_query_attention(sizes, extra, attributes):
    check(*grouped_attention(attention_inputs(*sizes) | extra, **attributes))


def test_a_first_prompt_may_be_padded():
    model, inputs = grouped_attention(attention_inputs(5, None, [5, 3]))
    got, wanted = load(model).run(inputs)["y"], reference(model, inputs)["y"]
    for row, length in enumerate((5, 3)):
        np.testing.assert_allclose(got[row, :length], wanted[row, :length], atol=1e-5)


def test_a_growing_cache_is_not_planned_for_each_token():
    """Exporters take the total length from the mask's shape."""
    model, inputs = grouped_attention(attention_inputs(1, 40, [41]))
    nodes = [
        helper.make_node("Shape", ["mask"], ["length"], start=1),
        helper.make_node("Cast", ["length"], ["total"], to=6),
        *model.graph.node,
    ]

    def inputs_for(past):
        inputs = attention_inputs(1, past, [past + 1])
        del inputs["total"]
        return inputs | {"mask": np.ones((1, past + 1), np.int64)}

    model = model_of(nodes, inputs_for(40), ["y", "present_k", "present_v"])
    loaded, planned = load(model), []
    for past in range(40, 46):
        assert_close(loaded.run(inputs := inputs_for(past)), reference(model, inputs))
        planned.append(counters.planned)
    assert planned[-1] == planned[1]


@pytest.mark.parametrize(
    ("change", "attributes", "message"),
    [
        ({"lasts": np.array([40], np.int32)}, {}, "out of range"),
        ({"lasts": np.array([-3], np.int32)}, {}, "seqlens_k has a negative entry"),
        ({}, {"smooth_softmax": 1}, "smooth_softmax is not supported"),
        (dict.fromkeys("abcd") | {"sink": floats(6)}, {}, "input 11 is not supported"),
    ],
)
def test_what_attention_cannot_do_is_named(change, attributes, message):
    model, inputs = grouped_attention(attention_inputs(1, 9, [10]) | change, **attributes)
    with pytest.raises(lw.Error, match=message):
        load(model).run(inputs)
