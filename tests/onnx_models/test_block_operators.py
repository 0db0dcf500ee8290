"""MatMulNBits, GatherBlockQuantized and blocked DequantizeLinear, against ONNX Runtime."""

import gc
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

import lanewise as lw
from lanewise.runtime.memory import slabs
from support.onnx_models import assert_close, build, checked_steps, floats, kinds, load, reference

rng = np.random.default_rng(0)


def model_of(ports, body, outputs="float[] y", **constants):
    model = build(f"g ({ports}) => ({outputs}) {{ {body} }}", 21, **constants)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.ClearField("shape")
    return model


def random_bytes(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def nibbles(dtype, *shape):
    return (rng.integers(0, 16, shape) - 8 * (dtype == "int4")).astype(getattr(ml_dtypes, dtype))


def nbits(inputs, depth, columns, block=32, bits=4, level=0):
    sizes = f"K={depth}, N={columns}, block_size={block}, bits={bits}, accuracy_level={level}"
    return f"com.microsoft.MatMulNBits<{sizes}>({inputs})"


def weights(depth, columns, block=32, bits=4, stem=""):
    blocks = -(-depth // block)
    codes = random_bytes(columns, blocks, block * bits // 8)
    return {f"{stem}b": codes, f"{stem}s": rng.standard_normal(columns * blocks, np.float32)}


@pytest.mark.parametrize(
    "bits, block, zero_points",
    [
        (4, 32, ""),
        (4, 16, "packed"),
        (4, 128, "float"),
        (8, 32, ""),
        (8, 64, "packed"),
        (2, 32, ""),
    ],
)
def test_matmul_nbits(bits, block, zero_points):
    constants, blocks = weights(200, 21, block, bits) | {"c": floats(21)}, -(-200 // block)
    if zero_points:
        packed = random_bytes(21 * -(-blocks * bits // 8))
        constants["z"] = packed if zero_points == "packed" else floats(21, blocks) + 8
    inputs = f'x, b, s, {"z" if zero_points else chr(34) * 2}, "", c'
    model = model_of("float[] x", f"y = {nbits(inputs, 200, 21, block, bits)}", **constants)
    assert kinds(checked_steps(model, x=floats(2, 3, 200))) == ["block_matmul"]


def test_a_ragged_last_block_whose_padding_is_not_zero():
    codes = np.full((2, 2, 16), 0xFF, np.uint8)
    codes.reshape(2, 32)[:, :20] = [[0x99], [0xAA]]
    model = model_of("float[] x", f"y = {nbits('x, b, s', 40, 2)}", b=codes, s=np.ones(4, "f"))
    assert load(model).run({"x": np.ones((1, 40), "f")})["y"].tolist() == [[40, 80]]


def test_accuracy_level_4_rounds_the_activations_as_onnx_runtime_does():
    constants, feed = weights(256, 40), {"x": floats(5, 256)}
    exact, rounded = (
        model_of("float[] x", f"y = {nbits('x, b, s', 256, 40, level=level)}", **constants)
        for level in (1, 4)
    )
    result = load(rounded).run(feed)
    assert_close(result, reference(rounded, feed), 1e-4)
    assert abs(result["y"] - reference(exact, feed)["y"]).max() > 1e-3 * abs(result["y"]).max()


def test_f16():
    constants = weights(64, 20)
    constants["s"] = np.float16(constants["s"])
    model = model_of("float16[] x", f"y = {nbits('x, b, s', 64, 20)}", "float16[] y", **constants)
    checked_steps(model, 2e-3, x=np.float16(floats(3, 64)))


def test_weights_that_are_inputs_and_steps_that_name_their_blocks():
    feed = weights(64, 5) | {"x": floats(3, 64), "z": random_bytes(5, 1)}
    ports = "float[] x, uint8[] b, float[] s, uint8[] z"
    checked_steps(model_of(ports, f"y = {nbits('x, b, s, z', 64, 5)}"), **feed)
    body = "y = " + nbits('x, b, s, "", g', 64, 5)
    model = model_of("float[] x", body, g=rng.integers(0, 2, 64, np.int32), **weights(64, 5))
    checked_steps(model, x=feed["x"])


def test_projections_of_one_input_are_one_product():
    body = f"""q = {nbits("x, qb, qs", 64, 24)} k = {nbits("x, kb, ks", 64, 8)}
        r = Reshape(q, shape) t = Reshape(k, shape) y = Mul(r, t)"""
    constants = weights(64, 24, stem="q") | weights(64, 8, stem="k") | {"shape": [3, -1, 8]}
    steps = checked_steps(model_of("float[] x", body, **constants), x=floats(3, 64))
    assert kinds(steps).count("block_matmul") == 1


def test_weights_of_the_wrong_size_are_named():
    model = model_of("float[] x", f"y = {nbits('x, b, s', 96, 5)}", **weights(64, 5))
    with pytest.raises(lw.ShapeError, match=r"MatMulNBits.*scales has the shape \(10,\)"):
        load(model).run({"x": floats(1, 96)})


@pytest.mark.parametrize(
    "dtype, shape, gather_axis, quantize_axis, has_zero_points",
    [
        (4, (21, 96), 0, 1, True),
        (4, (21, 96), 0, -1, False),
        (8, (21, 64), 0, 1, False),
        ("int4", (21, 41), 0, 1, True),
        ("uint4", (41, 21), 1, 0, False),
        ("uint4", (3, 41, 5), 1, 1, True),
    ],
)
def test_gather_block_quantized(dtype, shape, gather_axis, quantize_axis, has_zero_points):
    blocks = list(shape)
    blocks[quantize_axis] = -(-shape[quantize_axis] // 32)
    if isinstance(dtype, str):
        data, zero_points, bits = nibbles(dtype, *shape), nibbles(dtype, *blocks), 4
    else:
        data, zero_points = (random_bytes(21, -(-n * dtype // 8)) for n in (shape[1], blocks[1]))
        bits = dtype
    options = f"block_size=32, {bits=}, {gather_axis=}, {quantize_axis=}"
    body = f"y = com.microsoft.GatherBlockQuantized<{options}>(d, i, s{', z' * has_zero_points})"
    model = model_of("int64[] i", body, d=data, s=floats(*blocks), z=zero_points)
    checked_steps(model, i=np.array([[20, 0], [-1, 7]]))
    outside = load(model).run({"i": np.array([99, 1, -99])})["y"].swapaxes(0, gather_axis)
    assert outside[1].any() and not outside[::2].any()


def test_a_head_that_is_tied_to_the_embedding_is_stored_once(monkeypatch):
    monkeypatch.setattr(slabs, "SHARED_SIZES", ())  # tracemalloc would count a whole slab
    constants = weights(256, 4096)
    constants["s"] = constants["s"].reshape(4096, 8)
    body = f"""d = Reshape(b, shape) e = com.microsoft.GatherBlockQuantized<block_size=32>(d, i, s)
        y = {nbits("e, b, s", 256, 4096)}"""
    model = model_of("int64[] i", body, shape=[4096, 128], **constants)
    checked_steps(model, i=np.array([7, 4095]))
    tracemalloc.start()
    loaded = load(model)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert loaded.outputs and kept < 1.2 * sum(x.nbytes for x in constants.values())


@pytest.mark.parametrize(
    "dtype, axis, reader",
    [
        ("int4", 0, "y = MatMul(x, w)"),
        ("uint4", 1, "t = Transpose(w) y = MatMul(x, t)"),
        ("uint4", 1, "y = Gemm<transB=1>(x, w, c)"),
        ("int8", 0, "y = MatMul(x, w)"),
    ],
)
def test_blocked_dequantize_linear_feeds_a_product_without_being_expanded(dtype, axis, reader):
    make = (lambda _, *shape: random_bytes(*shape).view("i1")) if dtype == "int8" else nibbles
    parts = {"q": make(dtype, 75, 21), "s": floats(3, 21), "z": make(dtype, 3, 21)}
    parts = {name: part.T.copy() if axis else part for name, part in parts.items()}
    body = f"w = DequantizeLinear<block_size=32, {axis=}>(q, s, z) {reader}"
    model = model_of("float[] x", body, c=floats(21), **parts)
    assert kinds(checked_steps(model, x=floats(4, 75))) == ["block_matmul"]


def test_four_bit_constants_for_other_readers():
    parts = {"q": nibbles("int4", 21, 75), "s": floats(21, 3)}
    dequantize = "w = DequantizeLinear<block_size=32>(q, s)"
    checked_steps(model_of("float[] x", f"{dequantize} y = Add(x, w)", **parts), x=floats(75))
    model = model_of("int64[] i", f"{dequantize} y = Gather(w, i)", **parts)
    checked_steps(model, i=np.array([3, -21]))
    with pytest.raises(lw.IndexRangeError):
        load(model).run({"i": np.array([21])})
    with pytest.raises(lw.UnsupportedError, match="int4"):
        load(model_of("float[] x", "y = QuantizeLinear(x, s, q)", **parts))
