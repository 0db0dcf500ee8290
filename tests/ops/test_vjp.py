import pickle
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.functions import all_functions
from lanewise.ops.promotion import resolve_types
from lanewise.ops.rules import DERIVATIVES
from support.accuracy import UNARY

RNG = np.random.default_rng(21)
X = np.float32(RNG.uniform(-5, 5, 200))
DY = np.float32(RNG.uniform(0.5, 2, 200))
DOMAINS = dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "arccosh"], abs(X) + 1.25)
DOMAINS |= dict.fromkeys(["arcsin", "arccos", "arctanh", "tan"], X / 6)
PLAIN = [
    "negative",
    "absolute",
    "square",
    "sqrt",
    "reciprocal",
    "radians",
    "degrees",
    "floor",
    "sign",
]


def finite_difference(f, arguments, position):
    """Of fourth order, in f64."""

    def at(step):
        moved = [np.float64(a) + step * (i == position) for i, a in enumerate(arguments)]
        return np.float64(f(*moved))

    h = 2.0**-17
    return (8 * (at(h) - at(-h)) - (at(2 * h) - at(-2 * h))) / (12 * h)


@pytest.mark.parametrize("name", [*UNARY, *PLAIN])
def test_one_operand(name):
    function, x = getattr(lw, name, None) or getattr(np, name), DOMAINS.get(name, X)
    reference = UNARY[name].reference if name in UNARY else getattr(np, name)
    expected = DY * finite_difference(reference, [x], 0)
    gradient = lw.vjp(function)(x, DY)
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, expected, rtol=2e-6, atol=4e-7)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


_UFUNCS = "add subtract multiply divide remainder fmod floor_divide hypot arctan2 copysign"
_UFUNCS += " logaddexp logaddexp2 maximum minimum fmax fmin heaviside"
SEVERAL = {name: (getattr(np, name),) * 2 for name in _UFUNCS.split()} | {
    "power": (lambda a, b: abs(a) ** b,) * 2,
    "literal powers": (lambda a, b: a**3 + abs(b) ** 0.5 + a**0 + 2**b + a**-2 + b**1,) * 2,
    "absd": (lw.absd, lambda a, b: abs(a - b)),
    "relu": (lw.relu, lambda x, slope: np.where(x > 0, x, slope * x)),
    "elu": (lw.elu, lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x))),
    "silu": (lw.silu, lambda x, alpha: x * _sigmoid(alpha * x)),
    "softplus": (lw.softplus, lambda x, beta: np.logaddexp(0, beta * x) / beta),
    "clip": (lw.clip, np.clip, 3),
    "hardsigmoid": (lw.hardsigmoid, lambda x, a, b: np.clip(a * x + b, 0, 1), 3),
    "hardswish": (lw.hardswish, lambda x, a, b: x * np.clip(a * x + b, 0, 1), 3),
    "shared": (lambda a, b: np.where(a > b, a * a * np.sin(b), np.ldexp(b, 3) / (1 + a * a)),) * 2,
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_operands_in_f64(name):
    function, reference, count = (*SEVERAL[name], 2)[:3]
    rng = np.random.default_rng(23)
    inputs = list(rng.uniform(0.3, 3, (count, 200)) * rng.choice([-1, 1], (count, 200)))
    for position, gradient in enumerate(lw.vjp(function)(*inputs, np.float64(DY))):
        expected = DY * finite_difference(reference, inputs, position)
        np.testing.assert_allclose(gradient, expected, rtol=1e-8, atol=1e-8)


def test_every_function_of_floats_has_a_rule():
    import_module("lanewise.ops.autodiff")  # which imports every file of rules
    real = np.dtype(np.float32)
    for name, function in all_functions().items():
        try:
            result = resolve_types(name, [real] * function.arity)[1]
        except lw.Error:
            continue
        if name == "gammaln":  # its derivative would be a further function, digamma
            continue
        assert result.kind != "f" or len(DERIVATIVES[name]) == function.arity


def test_corners_and_extremes_match_pytorch():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    x = np.array([-80, -30, -4, -1, 0, 1, 4, 30, 80], np.float32)
    pairs = [(getattr(lw, name), getattr(functional, name)) for name in ("relu", "elu", "gelu")]
    pairs += [(lw.mish, functional.mish), (lw.hardswish, functional.hardswish)]
    pairs += [(lw.abs, torch.abs), (lambda v: lw.clip(v, -1, 1), lambda v: v.clamp(-1, 1))]
    pairs += [(lambda v: lw.maximum(v, 1), lambda v: torch.maximum(v, torch.ones(1)))]
    for ours, theirs in pairs:
        leaf = torch.tensor(x, requires_grad=True)
        theirs(leaf).sum().backward()
        np.testing.assert_allclose(lw.vjp(ours)(x, 1.0), leaf.grad, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_reach_their_limits(dtype):
    largest = np.finfo(dtype).max
    x = np.array([-np.inf, -largest, -1e6, 1e6, largest, np.inf, np.nan], dtype)
    ramps = [lw.gelu, lw.gelu_tanh, lw.mish, lw.silu, lw.softplus, lw.elu, lw.hardswish]
    flats = [lw.tanh, lw.sigmoid, lw.erf]
    results = lw.jit(lambda v: tuple(lw.vjp(f)(v, 1.0) for f in ramps + flats))(x)
    for f, result in zip(ramps + flats, results, strict=True):
        np.testing.assert_array_equal(result, [0, 0, 0, *[f in ramps] * 3, np.nan], f.__name__)


def test_small_slopes_keep_their_digits():
    x = np.array([-30, -12, 12, 30], np.float32)
    np.testing.assert_allclose(lw.vjp(lw.tanh)(x, 1.0), np.cosh(np.float64(x)) ** -2, rtol=1e-6)


@pytest.mark.core
def test_a_branch_not_taken_adds_nothing():
    x = np.array([-1, 0, 4], np.float32)
    gradient = lw.vjp(lambda v: np.where(v > 0, np.sqrt(v), 3 * v))(x, np.ones_like(x))
    assert gradient.tolist() == [3, 3, 0.25]


def test_gradients_are_summed_to_their_inputs():
    x, row, column, dy = (np.float32(RNG.random(s)) for s in [(2, 3, 4), (4,), (3, 1), (2, 3, 4)])
    results = lw.vjp(lambda x, r, c, k, unused: x * r + k * c)(x, row, column, 2.0, row, dy)
    expected = [dy * row, (dy * x).sum((0, 1)), 2 * dy.sum((0, 2))[:, None], (dy * column).sum()]
    for result, wanted in zip(results, [*expected, 0 * row], strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, strict=True)
    assert lw.vjp(np.add)(x, row, 1.0)[1].tolist() == [6] * 4
    assert lw.vjp(np.add)(x[:0], row, dy[:0])[1].tolist() == [0] * 4


def test_one_array_as_two_inputs_and_captured():
    def inside(x, dy):
        return lw.vjp(lambda a, b: 2 * a + 3 * b + a * 0 * x + x)(x, x, dy)

    for first, second in (inside(X, DY), lw.jit(inside)(X, DY)):
        np.testing.assert_allclose([first, second], [2 * DY, 3 * DY], rtol=1e-6)


def test_inputs_without_floats_and_keywords_get_no_gradient():
    mask, gradient, power = lw.vjp(lambda m, x, n: np.where(m, x**n, 0))(X > 0, X, 2, DY)
    assert mask is None and power is None
    np.testing.assert_allclose(gradient, np.where(X > 0, 2 * X * DY, 0), rtol=1e-6)
    leaky = lw.vjp(lw.relu)(X, DY, slope=0.25)
    np.testing.assert_array_equal(leaky, np.where(X > 0, DY, DY / 4))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_gradients_are_summed_in_f32_and_rounded_once(dtype):
    x, scale = np.full(3000, 0.5, dtype), np.ones(1, dtype)
    dx, dscale = lw.vjp(lambda x, s: lw.tanh(x * s))(x, scale, np.ones_like(x))
    slope = np.cosh(0.5) ** -2
    assert dx.dtype == dscale.dtype == dtype
    assert (dx == dtype(slope)).all() and dscale[0] == dtype(1500 * slope)


def test_second_derivatives():
    x = np.append(X, np.float32(0))
    second = lw.vjp(lambda v: lw.vjp(lw.silu)(v, 1.0))(x, 1.0)
    gate = _sigmoid(np.float64(x))
    np.testing.assert_allclose(second, gate * (1 - gate) * (2 + x * (1 - 2 * gate)), atol=3e-7)


def test_out_prepare_pickle_and_freshness():
    scale = 2.0
    backward = lw.vjp(lambda v: scale * v * v)
    out = np.empty_like(X)
    assert backward.prepare(X, DY, out=out).run() is out
    np.testing.assert_allclose(out, 4 * X * DY, rtol=1e-6)
    for scale in (2.5, 3.5):
        np.testing.assert_allclose(backward(X, DY), 2 * scale * X * DY, rtol=1e-6)
    compiled = lw.stats().compiled + lw.stats().loaded
    scale = 4.75
    assert "traced again" not in backward.prepare(X, DY).explain()
    assert lw.stats().compiled + lw.stats().loaded == compiled
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lw.vjp(np.negative)))(X, DY), -DY)


FROM_OUTPUT = [lw.relu, lw.elu, lw.tanh, np.tanh, lw.sqrt, lw.sigmoid, lw.exp]
FROM_OUTPUT += [lambda v: lw.relu(v, 0.1), lambda v: lw.elu(v, 2.0), lambda v: np.clip(v, -1, 2)]
FROM_OUTPUT += [lambda v: lw.clip(v, None, 2)]


@pytest.mark.parametrize("f", FROM_OUTPUT)
def test_use_output(f):
    x = abs(X) if f is lw.sqrt else X
    from_output = lw.vjp(f, use_output=True)(f(x), DY)
    np.testing.assert_allclose(from_output, lw.vjp(f)(x, DY), rtol=2e-6, atol=1e-6)


def test_use_output_with_a_negative_slope():
    assert np.isnan(lw.vjp(lw.relu, use_output=True)(X, DY, slope=-0.5)).all()
    with pytest.raises(ValueError, match=r"relu is -0\.5"):
        lw.vjp(lambda v: lw.relu(v, -0.5), use_output=True)(X, DY)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.vjp(3), TypeError, "f is a int"),
        (lambda: lw.vjp(lw.exp)(X), TypeError, "then dy"),
        (lambda: lw.vjp(lw.exp)(X, DY[:7]), ValueError, r"dy has shape \(7,\)"),
        (lambda: lw.vjp(lw.exp)(np.arange(200), DY), TypeError, "int64; expected floats"),
        (lambda: lw.vjp(lambda v: v > 0)(X, DY), TypeError, "f returned bool"),
        (lambda: lw.vjp(lambda v: (v, v))(X, DY), TypeError, "one array"),
        (lambda: lw.vjp(lw.gelu, use_output=True)(X, DY), ValueError, "ends in gelu"),
        (lambda: lw.vjp(lambda v: np.exp(2 * v), use_output=True)(X, DY), ValueError, "one call"),
        (lambda: lw.vjp(lambda v: v, use_output=True)(X, DY), ValueError, "one call"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lw.Error)
