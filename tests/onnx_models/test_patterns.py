"""What exporters spell out is recognised, and what only looks like it is left alone."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise as lw
from lanewise.graph.records import Attention
from lanewise.onnx.file.reader import read_model
from lanewise.onnx.rewrites import simplify
from lanewise.ops import rewriting
from support.onnx_models import build, checked_steps, floats, kinds, load

LOWEST = float(np.finfo(np.float32).min)
NUMBERS = {"one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "eps": 1e-5}


def unary(body, opset=13, **constants):
    return build(f"g (float[a, b, c] x) => (float[] y) {{ {body} }}", opset, **NUMBERS | constants)


def spelled_norm(mean_axes, variance_axes, last="y = Div(d, s)"):
    return unary(f"""
        m = ReduceMean<axes = {mean_axes}>(x)  d = Sub(x, m)  p = Pow(d, two)
        v = ReduceMean<axes = {variance_axes}>(p)  e = Add(v, eps)  s = Sqrt(e)  {last}""")


@pytest.mark.parametrize("axes", [[-1], [2], [1, 2], [1]])
def test_layer_norm(axes):
    assert "layer_norm" in kinds(checked_steps(spelled_norm(axes, axes), x=floats(2, 5, 24) + 3))


def test_a_mean_over_other_axes_is_no_layer_norm():
    steps = checked_steps(spelled_norm([1], [2]), x=floats(2, 5, 24))
    assert "layer_norm" not in kinds(steps)


def test_rms_norm():
    model = unary("""p = Mul(x, x)  v = ReduceMean<axes = [-1]>(p)  e = Add(eps, v)  s = Sqrt(e)
        r = Div(one, s)  y = Mul(x, r)""")
    assert kinds(checked_steps(model, x=floats(2, 5, 24))) == ["rms_norm"]


@pytest.mark.parametrize("axis", [-1, 2])
def test_layer_norm_in_f16(axis):
    body = """m = ReduceMean(x, axes)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, axes)
        e = Add(v, eps)  s = Sqrt(e)  y = Div(d, s)"""
    text = f"g (float16[a, b, c] x) => (float16[] y) {{ {body} }}"
    model = build(text, axes=[axis], two=np.float16(2), eps=np.float16(1e-3))
    steps = checked_steps(model, 2e-3, x=floats(2, 5, 24).astype(np.float16))
    assert kinds(steps) == ["layer_norm"]


def test_what_holds_for_any_shape_is_recognised_only_once():
    graph = read_model(spelled_norm([-1], [-1]).SerializeToString())
    simplify(graph)
    assert len(graph.nodes) == 1


def test_an_instance_norm_does_not_copy_a_channels_last_image():
    text = "g (float[n, 8, h, w] x) => (float[] y) { y = InstanceNormalization(x, gain, gain) }"
    steps = checked_steps(build(text, gain=floats(8)), x=floats(2, 5, 6, 8).transpose(0, 3, 1, 2))
    assert kinds(steps).count("sums") == 1 and "layer_norm" not in kinds(steps)


ERF = "u = Div(x, root)  e = Erf(u)  s = Add(e, one) "
TANH = "t = Tanh(u)  s = Add(one, t)  h = Mul(half, x)  y = Mul(h, s)"
GELU_NUMBERS = {"root": 2**0.5, "slope": (2 / np.pi) ** 0.5, "cubic": 0.044715}


@pytest.mark.parametrize(
    ("body", "function"),
    [
        (ERF + "p = Mul(x, s)  y = Mul(p, half)", "gelu"),
        (ERF + "h = Mul(half, s)  y = Mul(x, h)", "gelu"),
        (ERF + "h = Div(x, two)  y = Mul(h, s)", "gelu"),
        (
            "c = Pow(x, three)  d = Mul(c, cubic)  a = Add(x, d)  u = Mul(a, slope) " + TANH,
            "gelu_tanh",
        ),
        (
            "c = Mul(cubic, x)  d = Mul(c, x)  a = Add(one, d)  b = Mul(x, slope)  u = Mul(b, a) "
            + TANH,
            "gelu_tanh",
        ),
        ("u = Mul(x, root)  s = Sigmoid(u)  y = Mul(x, s)", "silu"),
    ],
)
def test_activations(body, function):
    (step,) = checked_steps(unary(body, **GELU_NUMBERS), x=3 * floats(2, 5, 24))
    assert step.endswith(f": {function}")


@pytest.mark.parametrize(
    "body",
    [
        ERF + "p = Mul(x, s)  y = Mul(p, three)",
        ERF + "n = Neg(x)  p = Mul(n, s)  y = Mul(p, half)",
        "u = Div(x, two)  e = Erf(u)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, half)",
        "c = Pow(x, three)  a = Add(x, c)  u = Mul(a, slope) " + TANH,
    ],
)
def test_what_resembles_gelu(body):
    (step,) = checked_steps(unary(body, **GELU_NUMBERS), x=3 * floats(2, 5, 24))
    assert "gelu" not in step


ATTENTIONS = {
    "divided, with an added mask": """
        kt = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, kt)  d = Div(s, three)
        b = Where(mask, zero, lowest)  m = Add(d, b)  p = Softmax(m)  y = MatMul(p, v)""",
    "filled": """
        kt = Transpose<perm = [0, 1, 3, 2]>(k)  d = Div(q, three)  s = MatMul(d, kt)
        hidden = Not(mask)  m = Where(hidden, lowest, s)  p = Softmax(m)  y = MatMul(p, v)""",
    "scaled twice, and guarded": """
        flat = Reshape(k, keys)  swapped = Transpose<perm = [0, 2, 1]>(flat)
        kt = Reshape(swapped, keys_t)  a = Mul(q, half)  c = Mul(kt, half)  s = MatMul(a, c)
        b = Where(mask, zero, infinite)  m = Add(s, b)  p = Softmax(m)  bad = IsNaN(p)
        w = Where(bad, zero, p)  y = MatMul(w, v)""",
    "on a flat batch": """
        fq = Reshape(q, keys)  fk = Reshape(k, keys)  fv = Reshape(v, keys)
        kt = Transpose<perm = [0, 2, 1]>(fk)  s = MatMul(fq, kt)  r = Reshape(s, scores)
        b = Where(mask, zero, lowest)  m = Add(r, b)  fm = Reshape(m, flat_scores)
        p = Softmax(fm)  y = MatMul(p, fv)""",
}


def attention_steps(body):
    operands = ", ".join(f"float[3, 2, 9, 8] {name}" for name in "qkv")
    model = build(
        f"g ({operands}, bool[3, 1, 1, 9] mask) => (float[] y) {{ {body} }}",
        **NUMBERS,
        zero=0.0,
        lowest=LOWEST,
        infinite=-np.inf,
        keys=[6, 9, 8],
        keys_t=[3, 2, 8, 9],
        scores=[3, 2, 9, 9],
        flat_scores=[6, 9, 9],
    )
    q, k, v = (floats(3, 2, 9, 8, seed=seed) for seed in range(3))
    mask = np.arange(9) < np.array([9, 4, 0]).reshape(3, 1, 1, 1)  # the last has no token at all
    return kinds(checked_steps(model, q=q, k=k, v=v, mask=mask))


@pytest.mark.parametrize("spelling", ATTENTIONS)
def test_attention(spelling):
    steps = attention_steps(ATTENTIONS[spelling])
    assert "attention" in steps and not {"matmul", "softmax"} & set(steps)


@pytest.mark.parametrize(
    "middle", ["p = Softmax<axis = 2>(s)", "m = Where(mask, s, three)  p = Softmax(m)"]
)
def test_what_resembles_attention(middle):
    body = f"kt = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, kt)  {middle}  y = MatMul(p, v)"
    assert "attention" not in attention_steps(body)


def test_projections_are_merged_with_their_biases():
    model = build(
        """g (float[n, 16] x) => (float[] a, float[] b) {
            p = MatMul(x, wa)  q = MatMul(x, wb)  pb = Add(p, ba)  qb = Add(bb, q)
            a = Reshape(pb, heads)  b = Reshape(qb, heads) }""",
        wa=floats(16, 8),
        wb=floats(16, 12),
        ba=floats(8),
        bb=floats(1),
        heads=[0, -1, 4],
    )
    steps = checked_steps(model, x=floats(5, 16))
    assert [step for step in steps if "copy" not in step] == ["matmul float32[5, 20] + add"]


def test_dynamically_quantised_projections_are_merged():
    random, constants, body = np.random.default_rng(0), {"heads": [0, -1, 4]}, ""
    for name, scales in (("a", (8,)), ("b", ())):
        constants[f"w{name}"] = random.integers(-64, 64, (16, 8), np.int8)
        constants[f"s{name}"] = np.float32(random.uniform(0.01, 0.02, scales))
        constants[f"z{name}"] = random.integers(1, 5, scales, np.int8)
        body += """ i# = MatMulInteger(q, w#, zero, z#)  f# = Cast<to = 1>(i#)  t# = Mul(scale, s#)
            p# = Mul(f#, t#)  # = Reshape(p#, heads)""".replace("#", name)
    text = f"""g (float[n, 16] x) => (float[] a, float[] b) {{
        q, scale, zero = DynamicQuantizeLinear(x) {body} }}"""
    assert kinds(checked_steps(build(text, **constants), x=floats(5, 16))).count("matmul") == 1


@pytest.mark.parametrize(("given", "fill"), [(", fill", 0.0), (", fill", 1.0), ("", 0.0)])
def test_a_frame_of_zeros_becomes_padding(given, fill):
    model = build(
        f"""g (float[n, 3, h, w] x) => (float[] y) {{ p = Pad(x, pads{given})
            y = Conv<strides = [2, 2], auto_pad = "SAME_LOWER">(p, w) }}""",
        pads=[0, 0, 0, 4, 0, 0, 1, 2],
        fill=fill,
        w=floats(8, 3, 3, 3),
    )
    assert ("copy" in kinds(checked_steps(model, x=floats(2, 3, 7, 7)))) == bool(fill)


@pytest.mark.parametrize("bias", ["", ", bias"])
def test_batch_norm_goes_into_the_convolution(bias):
    model = build(
        f"""g (float[n, 3, h, w] x) => (float[] y) {{
            c = Conv<pads = [1, 0, 1, 2]>(x, w{bias})
            b = BatchNormalization(c, scale, shift, mean, variance)  y = Relu(b) }}""",
        w=floats(8, 3, 3, 3),
        variance=np.abs(floats(8)) + 0.5,
        **{name: floats(8, seed=i) for i, name in enumerate(["bias", "scale", "shift", "mean"], 1)},
    )
    assert checked_steps(model, x=floats(2, 3, 6, 7)) == ["conv float32[2, 8, 6, 7] + add, relu"]


@pytest.mark.parametrize(
    ("node", "x_shape", "w_shape", "axis"),
    [
        ("Conv<pads = [1, 1, 1, 1]>(a, b, bias)", (2, 4, 5, 5), (8, 4, 3, 3), 0),
        ("Gemm<transB = 1>(a, b, bias)", (5, 16), (8, 16), 0),
        ("MatMul(a, b)", (2, 5, 16), (16, 8), 1),
        ("MatMul(a, b)", (2, 5, 8), (8, 8), 0),
    ],
)
def test_statically_quantised_products(node, x_shape, w_shape, axis):
    random = np.random.default_rng(0)
    model = build(
        f"""g (float[] x) => (float[] y) {{
            q = QuantizeLinear(x, step, zero)  a = DequantizeLinear(q, step, zero)
            b = DequantizeLinear<axis = {axis}>(w, steps)  y = {node} }}""",
        step=0.03,
        zero=np.uint8(120),
        w=random.integers(-128, 128, w_shape, np.int8),
        steps=np.float32(random.uniform(0.01, 0.02, 8)),
        bias=floats(8),
    )
    steps = checked_steps(model, x=floats(*x_shape))
    varies_along_the_sum = w_shape == (8, 8)
    assert steps[0].split()[1].startswith("float32" if varies_along_the_sum else "uint8")


def run(model, x):
    return lw.onnx.load(model.SerializeToString()).run({"x": x})["y"]


def test_a_rounding_that_the_model_asks_for_stays():
    model = unary("h = Cast<to = 10>(x)  r = Cast<to = 1>(h)  s = Sigmoid(x)  y = Mul(r, s)")
    assert run(model, np.float32([[[1000.3, 70000]]])).tolist() == [[[1000.5, np.inf]]]


def test_a_factor_near_one_stays():
    model = unary("s = Sigmoid(x)  p = Mul(x, s)  y = Mul(p, near)", near=1.0000015)
    assert run(model, np.float32([[[128]]])) == 128 * np.float32(1.0000015)


def test_a_model_inside_jit_leaves_the_callers_code_alone():
    model = lw.onnx.load(unary("y = Relu(x)").SerializeToString())

    def masked(x):
        return lw.softmax(x @ x.T - np.inf) @ x, model.run({"x": floats(1, 1, 2)})["y"]

    assert np.isnan(lw.jit(masked)(floats(2, 2))[0]).all()  # as attention, it would give zeros


SELECTS = {
    "minus infinity": "m = Where(mask, s, infinite)  w = Softmax(m)",
    "lowest": "m = Where(mask, s, lowest)  w = Softmax(m)",
    "reversed": "n = Not(mask)  m = Where(n, lowest, s)  w = Softmax(m)",
    "then a bias": "f = Where(mask, s, infinite)  m = Add(f, bias)  w = Softmax(m)",
    "after a bias": "b = Add(s, bias) f = Where(mask, b, lowest) m = Mul(f, half) w = Softmax(m)",
    "twice": "f = Where(mask, s, lowest)  m = Where(most, f, infinite)  w = Softmax(m)",
    "a sum": "b = Where(mask, zero, lowest)  m = Add(s, b)  w = Softmax(m)",
    "guarded": """b = Where(mask, zero, infinite)  m = Add(s, b)  p = Softmax(m)  bad = IsNaN(p)
        w = Where(bad, zero, p)""",
}


def masked_steps(spelling, queries, keys, rows):
    model = build(
        f"""g (float[] q, float[] k, float[] v, bool[] mask) => (float[] y) {{
            s = MatMul(q, k)  {SELECTS[spelling]}  y = MatMul(w, v) }}""",
        **NUMBERS,
        zero=0.0,
        lowest=LOWEST,
        infinite=-np.inf,
        bias=floats(keys),
        most=np.arange(keys) != 4,
    )
    q, k, v = floats(3, queries, 4), floats(3, 4, keys), floats(3, keys, 2)
    k[0, 0, 1], k[0, 0, 2], k[1, 0, 1] = np.nan, np.inf, np.nan
    mask = floats(3, rows, keys) > 0
    mask[..., :3] = True, False, False
    mask[1] &= spelling not in ("lowest", "reversed", "after a bias")  # then all weights are equal
    inputs = {"q": q, "k": k, "v": v, "mask": mask}
    with np.errstate(all="ignore"):
        (wanted,) = ReferenceEvaluator(model).run(None, inputs)
    primitive = load(model).prepare(inputs)
    np.testing.assert_allclose(primitive.run()["y"], wanted, atol=1e-5)
    return kinds(row.title for row in primitive.profile(1))


@pytest.mark.parametrize("spelling", SELECTS)
@pytest.mark.parametrize("sizes", [(1, 5, 1), (1, 600, 1), (20, 9, 1), (20, 140, 20)])
def test_what_a_masked_key_holds_matters_as_it_is_spelled(spelling, sizes):
    assert "attention" in masked_steps(spelling, *sizes)


@pytest.mark.parametrize("spelling", ["after a bias", "guarded"])
def test_masked_keys_on_a_device_without_the_kernel(spelling, monkeypatch):
    needs = rewriting._needs_decomposition
    monkeypatch.setattr(
        rewriting,
        "_needs_decomposition",
        lambda target, node: type(node.attr) is Attention or needs(target, node),
    )
    assert "attention" not in masked_steps(spelling, 20, 9, 20)


@pytest.mark.parametrize("axis", [-1, 1], ids=["found at load", "found for each shape"])
def test_strict_floats_run_a_norm_as_it_is_written(axis):
    body = """p = Mul(x, x)  v = ReduceMean(p, axes)  e = Add(v, eps)  s = Sqrt(e)
        r = Div(one, s)  y = Mul(x, r)"""
    text = f"g (float[a, b] x) => (float[] y) {{ {body} }}"
    model, x = load(build(text, axes=[axis], **NUMBERS)), floats(300, 2)
    expected = x * (1 / np.sqrt((x * x).mean(1, keepdims=True) + np.float32(1e-5)))
    for is_strict in False, True, False:
        with lw.options(strict_floats=is_strict):
            primitive = model.prepare({"x": x})
        assert ("rms_norm" in primitive.explain()) != is_strict
        assert not is_strict or primitive.run()["y"].tobytes() == expected.tobytes()


def test_strict_floats_keep_gelu_and_attention_spelled_out():
    body = (
        ERF + "h = Mul(x, half)  q = Mul(h, s)  k = Transpose<perm = [0, 2, 1]>(x) "
        "z = MatMul(q, k)  w = Softmax(z)  y = MatMul(w, x)"
    )
    model, x = unary(body, **GELU_NUMBERS), floats(2, 5, 24)
    for is_strict in False, True:
        with lw.options(strict_floats=is_strict):
            steps = " ".join(checked_steps(model, x=x))
        assert ("gelu" in steps, "attention" in steps) == (not is_strict,) * 2


def test_the_phase_of_a_real_bin_is_pytorchs():
    model = build(
        """g (float[1, 16, 1] x) => (float[] y) {
            s = STFT(x, eight, "", eight)
            re = Gather<axis = 3>(s, first)  im = Gather<axis = 3>(s, second)
            q = Div(im, re)  a = Atan(q)  is_up = Greater(im, zero)  is_left = Less(re, zero)
            up = Add(a, pi)  down = Sub(a, pi)  turned = Where(is_up, up, down)
            y = Where(is_left, turned, a) }""",
        **dict(eight=8, first=0, second=1, zero=0.0, pi=np.pi),
    )
    x = floats(1, 16, 1) - 2
    expected = np.angle(np.fft.rfft(x.reshape(1, 2, 8)))
    assert (expected[..., 0] > 3).all()
    np.testing.assert_allclose(lw.onnx.load(model).run({"x": x})["y"], expected, atol=1e-5)
