"""Scatters whose indices come from an input, as in a static KV cache."""

import io
import warnings

import numpy as np
import onnx
import pytest

import lanewise as lw
from lanewise.onnx.network import Network
from support.onnx_models import (
    assert_close,
    assert_gives,
    build,
    floats,
    load,
    reference,
    results_both_ways,
)

COMBINE = {
    "none": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@pytest.fixture
def traces(monkeypatch):
    """It gets an entry each time that a model is traced."""
    entries, trace = [], Network.trace
    monkeypatch.setattr(Network, "trace", lambda *given: entries.append(1) or trace(*given))
    return entries


def small_numbers(rng, shape, dtype):
    """Their sums and products are exact, or wrap."""
    return rng.integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize("reduction", COMBINE)
@pytest.mark.parametrize(
    ("shape", "depth", "dtype"),
    [((6, 37), 1, "f4"), ((3, 4, 300), 2, "f2"), ((3, 4, 2), 3, "i4"), ((5, 3), 1, "i1")],
)
def test_scatter_nd_with_equal_and_negative_indices(reduction, shape, depth, dtype):
    rng = np.random.default_rng(depth)
    x, u = small_numbers(rng, shape, dtype), small_numbers(rng, (2, 7, *shape[depth:]), dtype)
    at = np.stack([rng.integers(-size, size, (2, 7)) for size in shape[:depth]], -1)
    expected = x.copy()
    for i in np.ndindex(2, 7):
        expected[*at[i]] = COMBINE[reduction](expected[*at[i]], u[i])
    assert_gives(f'y = ScatterND<reduction = "{reduction}">(x, at, u)', expected, x=x, at=at, u=u)


@pytest.mark.parametrize("reduction", COMBINE)
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_scatter_elements(reduction, axis, is_repeated):
    rng = np.random.default_rng(3)
    x, shape = small_numbers(rng, (3, 4, 5), "f4"), [3, 4, 5] if is_repeated else [2, 4, 3]
    shape[axis] = 6
    distinct = [6 if i == axis % 3 else 1 for i in range(3)] if is_repeated else shape
    at = rng.integers(-x.shape[axis], x.shape[axis], distinct, np.int32)
    u, expected = small_numbers(rng, shape, "f4"), x.copy()
    for source in np.ndindex(*shape):
        goal = list(source)
        goal[axis] = np.broadcast_to(at, shape)[source]
        expected[*goal] = COMBINE[reduction](expected[*goal], u[source])
    body = f"""s = Shape(u)  all = Expand(at, s)
        y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, all, u)"""
    assert_gives(body, expected, x=x, at=at, u=u)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("is_constant", [False, True])
def test_adding_8000_rows_into_one(is_constant, threads, split_small_work):
    x, u, at = floats(3, 200), floats(8000, 200), np.ones((8000, 1), np.int64)
    ports = "float[3, 200] x, float[8000, 200] u" + ", int64[8000, 1] at" * (not is_constant)
    text = f'g ({ports}) => (float[3, 200] y) {{ y = ScatterND<reduction = "add">(x, at, u) }}'
    model = build(text, **({"at": at} if is_constant else {}))
    inputs = {"x": x, "u": u} | ({} if is_constant else {"at": at})
    with lw.options(threads=threads):
        assert_close(load(model).run(inputs), reference(model, inputs), 0)


@pytest.mark.parametrize("rows", [4, 400])
def test_constant_indices_beside_traced_data(rows):
    text = "g (float[N, 3, 5] x, float[3, 5] u) => (float[N, 3, 5] y) { y = ScatterND(x, at, u) }"
    model = build(text, at=[[1, 2], [-1, 0], [0, -2]])
    inputs = {"x": floats(rows, 3, 5), "u": floats(3, 5)}
    assert_close(load(model).run(inputs), reference(model, inputs), 0)


def test_indices_without_columns_stand_for_the_whole_array():
    x, u, at = floats(3, 4), floats(1, 3, 4), np.zeros((1, 0), np.int64)
    assert_gives('y = ScatterND<reduction = "add">(x, at, u)', x + u[0], x=x, at=at, u=u)


def test_no_updates():
    x, u, at = floats(3, 4), floats(0, 4), np.zeros((0, 1), np.int64)
    assert_gives("y = ScatterND(x, at, u)", x, x=x, at=at, u=u)


@pytest.mark.parametrize(
    ("body", "at", "update", "message"),
    [
        ("ScatterND", [[2]], (1, 3, 4), "holds 2, .* at least -2 and less than 2"),
        ("ScatterND", [[0, 3]], (1, 4), "holds 3, .* at least -3 and less than 3"),
        ("ScatterND", [[1, 0, -5]], (1,), "holds -5, .* at least -4 and less than 4"),
        ("ScatterElements<axis = 1>", [[[0, 7]]], (1, 1, 2), "holds 7, .* less than 3"),
    ],
)
def test_an_index_out_of_range_is_named(body, at, update, message):
    arrays = {"x": floats(2, 3, 4), "at": np.array(at), "u": floats(*update)}
    with pytest.raises(lw.IndexRangeError, match=message):
        results_both_ways(f"y = {body}(x, at, u)", **arrays)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter_is_traced_once(batch, mode, traces):
    ports = "float[B, 2, 9, 20] past, float[B, 2, 3, 20] new, int64[B] at"
    body = f'y = TensorScatter<mode = "{mode}">(past, new, at)'
    model = load(build(f"g ({ports}) => (float[B, 2, 9, 20] y) {{ {body} }}", 24))
    past, new = floats(batch, 2, 9, 20), floats(batch, 2, 3, 20)
    for first in (0, 4, 2) if mode == "linear" else (0, 7, 26):
        at, expected = first + np.arange(batch), past.copy()
        for b, step in np.ndindex(batch, 3):
            expected[b, :, (at[b] + step) % 9] = new[b, :, step]
        np.testing.assert_array_equal(
            model.run({"past": past, "new": new, "at": at})["y"], expected
        )
    assert len(traces) == 1
    if mode == "linear":
        with pytest.raises(lw.IndexRangeError, match=r"holds 9, .* less than 9"):
            model.run({"past": past, "new": new, "at": np.full(batch, 7)})


def exported_decoder(spelling, batch, heads=2, length=12, depth=16):
    torch = pytest.importorskip("torch")

    def written(cache, position, new):
        if spelling == "index_copy":
            return cache.index_copy(2, position, new)
        cache = cache.clone()
        cache[:, :, position] = new
        return cache

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = torch.nn.Embedding(50, heads * depth)
            self.places = torch.nn.Embedding(length, heads * depth)
            self.qkv = torch.nn.Linear(heads * depth, 3 * heads * depth)
            self.head = torch.nn.Linear(heads * depth, 50)

        def forward(self, ids, cache_position, keys, values):
            x = self.tokens(ids) + self.places(cache_position)
            q, k, v = (
                t.unflatten(-1, (heads, depth)).transpose(1, 2) for t in self.qkv(x).chunk(3, -1)
            )
            keys, values = written(keys, cache_position, k), written(values, cache_position, v)
            is_hidden = torch.arange(length) > cache_position[:, None]
            scores = (q @ keys.transpose(2, 3) / depth**0.5).masked_fill(is_hidden, -torch.inf)
            return self.head((scores.softmax(-1) @ values).transpose(1, 2).flatten(2)), keys, values

    torch.manual_seed(0)
    cache, file = torch.zeros(batch, heads, length, depth), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Decoder().eval(),
            (torch.zeros(batch, 2, dtype=torch.int64), torch.arange(2), cache, cache.clone()),
            file,
            input_names=["ids", "cache_position", "keys", "values"],
            output_names=["logits", "new_keys", "new_values"],
            dynamic_axes={"ids": {1: "tokens"}, "cache_position": {0: "tokens"}},
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue()), cache.numpy()


# For index_put with a batch of 1, the exporter fixes the number of tokens.
@pytest.mark.parametrize(
    ("spelling", "batch"), [("index_copy", 1), ("index_copy", 2), ("index_put", 2)]
)
def test_a_decoder_with_a_static_cache_is_traced_once_for_all_positions(spelling, batch, traces):
    proto, cache = exported_decoder(spelling, batch)
    assert any(node.op_type.startswith("Scatter") for node in proto.graph.node)
    model, state = load(proto), {"keys": cache, "values": cache}
    for position in [np.arange(4), *np.arange(4, 12)[:, None]]:
        ids = np.random.default_rng(position).integers(0, 50, (batch, len(position)))
        inputs = {"ids": ids, "cache_position": position, **state}
        results = model.run(inputs)
        assert_close(results, reference(proto, inputs))
        state = {"keys": results["new_keys"], "values": results["new_values"]}
    assert len(traces) == 2  # for the prompt, and for one token
