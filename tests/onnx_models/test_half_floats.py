"""16-bit models keep f32 inside an operator, and between a reduction and what reads it."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.onnx_models import assert_gives, build, floats, kinds, load, results_both_ways

# With the first whole number after which each type lacks the next.
TYPES = pytest.mark.parametrize(("dtype", "big"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])


@TYPES
@pytest.mark.parametrize(
    ("body", "a", "b", "c"),
    [
        ("y = Gemm(a, b, c)", (1, 2), (2, 1), (1, 1)),
        ("y = Gemm<transA = 1, transB = 1>(a, b, c)", (2, 1), (1, 2), (1, 1)),
        ("y = Conv(a, b, c)", (1, 2, 1), (1, 2, 1), (1,)),
        ("y = ConvTranspose(a, b, c)", (1, 2, 1), (2, 1, 1), (1,)),
        ("s = ReduceSum(a)  y = Add(s, c)", (2,), (2,), (1,)),
        ("s = ReduceL1<keepdims = 0>(a)  r = Flatten<axis = 0>(s)  y = Add(r, c)", (2,), (2,), ()),
        ("s = ReduceSum(a)  r = Relu(s)  y = Gemm(r, one, c)", (1, 2), (2,), (1,)),
        ("s = GlobalAveragePool(a)  d = Add(s, s)  y = Conv(d, ones, c)", (1, 1, 2), (2,), (1,)),
    ],
)
def test_a_sum_is_not_rounded_before_it_cancels(dtype, big, body, a, b, c):
    arrays = {"a": np.array([big, 1], dtype).reshape(a), "b": np.ones(b, dtype)}
    arrays |= {"one": np.ones((1, 1), dtype), "ones": np.ones((1, 1, 1), dtype)}
    for y in results_both_ways(body, c=np.full(c, -big, dtype), **arrays):
        assert (y.dtype, y.item()) == (dtype, 1)


@TYPES
@pytest.mark.parametrize("product", ["MatMul", "Gemm"])
def test_a_product_is_not_rounded_before_its_bias(dtype, big, product):
    arrays = {"a": np.array([[big, 1]], dtype), "b": np.ones((2, 1), dtype)}
    body = f"p = {product}(a, b)  y = Add(p, c)"
    y, _ = results_both_ways(body, c=np.array(-big, dtype), **arrays)
    assert (y.dtype, y.item()) == (dtype, 1)


@TYPES
def test_einsum_and_variadic_sums(dtype, big):
    a, signs = np.array([[big, 1], [big, 0]], dtype), np.array([1, -1], dtype)
    one = np.ones((), dtype)
    assert_gives('y = Einsum<equation = "ij,i->">(a, s)', one, a=a, s=signs)
    assert_gives('y = Einsum<equation = "ij,j,i">(a, b, s)', one, a=a, b=np.ones(2, dtype), s=signs)
    terms = {"a": np.array(big, dtype), "b": one, "c": np.array(-big, dtype)}
    assert_gives("y = Sum(a, b, c)", one, **terms)
    assert_gives("y = Mean(a, b, c, b)", np.array(0.5, dtype), **terms)
    rows = {"x": np.array([big], dtype), "u": np.array([1, -big], dtype)}
    body = 'y = ScatterND<reduction = "add">(x, at, u)'
    assert_gives(body, one.reshape(1), at=np.zeros((2, 1), np.int64), **rows)


def test_a_product_that_overflows_before_alpha():
    a = np.float16([[512]])
    assert_gives("y = Gemm<alpha = 0.125>(a, a)", np.float16([[32768]]), a=a)


MEAN_SQUARE = "p = Mul(x, x)  v = ReduceMean<axes = [-1]>(p)  e = Add(v, eps) "
NORMS = {
    "power": MEAN_SQUARE + "r = Pow(e, exponent)  y = Mul(x, r)",
    "logarithm": MEAN_SQUARE + "l = Log(e)  h = Mul(l, exponent)  r = Exp(h)  y = Mul(x, r)",
    "axes put back": """p = Mul(x, x)  v = ReduceMean<axes = [-1], keepdims = 0>(p)
        u = Unsqueeze<axes = [1]>(v)  s = Sqrt(u)  y = Div(x, s)""",
    "expanded": MEAN_SQUARE + "n = Shape(x)  w = Expand(e, n)  s = Sqrt(w)  y = Div(x, s)",
    "read twice": MEAN_SQUARE
    + """a = Div(x, e)  b = Transpose(a)  c = Transpose(b)  d = Div(x, e)  f = Max(c, d)
        s = Sqrt(e)  y = Mul(f, s)""",
}


@pytest.mark.parametrize("spelling", NORMS)
def test_squares_beyond_the_range_of_f16(spelling):
    x = (300 + 5 * floats(3, 40)).astype(np.float16)
    text = f"g (float16[n, m] x) => (float16[] y) {{ {NORMS[spelling]} }}"
    model = load(build(text, 12, eps=np.float16(1e-3), exponent=np.float16(-0.5)))
    exact = x / np.sqrt(np.mean(np.float64(x) ** 2, -1, keepdims=True))
    np.testing.assert_allclose(model.run({"x": x})["y"], exact, rtol=2e-3)
    if spelling == "power":
        assert kinds(row.title for row in model.prepare({"x": x}).profile(1)) == ["rms_norm"]


def test_outputs_and_comparisons_see_the_stored_value():
    model = load(
        build("""g (float16[n] x) => (float16[] s, bool[] over, float16[] y) {
            s = ReduceSum(x)  over = IsInf(s)  y = Div(x, s) }""")
    )
    s, over, y = model.run({"x": np.float16([40000, 40000])}).values()
    assert (s.item(), over.item(), y.tolist()) == (np.inf, True, [0.5, 0.5])


def test_strict_floats_round_each_node():
    arrays = {"a": np.float16([2048, 1]), "c": np.float16([-2048])}
    ones = np.ones(2, np.float16)
    with lw.options(strict_floats=True):
        assert_gives("s = ReduceSum(a)  y = Add(s, c)", np.float16([0]), **arrays)
        assert_gives("s = MatMul(a, b)  y = Add(s, c)", np.float16([0]), b=ones, **arrays)


def test_a_network_converted_to_f16_inside_is_not_rounded_between_layers():
    text = """g (float[1, 4, 3, n] x, int64[n] ids) => (float[1, 5, 3, 6] y) {
        h = Cast<to = 10>(x)  c = Conv(h, w, b)  r = Relu(c)
        rows = Gather(table, ids)  e = Add(rows, rows)  p = MatMul(r, e)  q = MatMul(p, v)
        y = Cast<to = 1>(q) }"""
    shapes = {"w": (5, 4, 1, 1), "b": (5,), "table": (9, 7), "v": (7, 6)}
    halves = {name: np.float16(floats(*shape)) for name, shape in shapes.items()}
    w, b, table, v = map(np.float64, halves.values())
    x, ids = floats(1, 4, 3, 8), np.arange(8)[::-1]
    image = np.einsum("oc,nchw->nohw", w[..., 0, 0], x) + b[:, None, None]
    exact = np.maximum(image, 0) @ (2 * table[ids]) @ v

    def error(**options):
        y = lw.onnx.load(build(text, **halves), **options).run({"x": x, "ids": ids})["y"]
        return abs(y - exact).max() / abs(exact).max()

    assert error() < 1e-6 < 1e-4 < error(strict_floats=True)
