"""A sample of what scripts/sweep_accuracy.py checks in full, and f64."""

import numpy as np
import pytest

from support.accuracy import UNARY, WIDER, errors_in_ulps, sample, special_values, unary_errors
from support.formulas import compute, formula_of, run_formula

FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]
VARIANTS = ["host", "generic"]
RANGES = {"tanh": (-1, 1), "erf": (-1, 1), "sin": (-1, 1), "cos": (-1, 1), "sigmoid": (0, 1)}
RANGES |= {"hardsigmoid": (0, 1), "elu": (-1, np.inf), "cosh": (1, np.inf), "exp": (0, np.inf)}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def skip_without_a_reference(dtype):
    if np.finfo(WIDER[dtype]).nmant <= np.finfo(dtype).nmant:
        pytest.skip("this platform has no type wider than f64")


def assert_within(ulps, errors, *inputs):
    worst = errors.argmax()
    assert errors[worst] <= ulps, f"{errors[worst]} ULP at {[x[worst] for x in inputs]}"


def check_unary(name, dtype, size=2000, **how):
    skip_without_a_reference(dtype)
    accuracy, x = UNARY[name], sample(np.random.default_rng(3), dtype, size)
    y = compute(name, x, *accuracy.parameters, **how)
    assert_within(accuracy.ulps if dtype == np.float32 else 4, unary_errors(name, x, y), x)
    low, high = RANGES.get(name, (-np.inf, np.inf))
    assert not ((y < low) | (y > high)).any()
    if hasattr(np, name):
        special = special_values(dtype)
        ours, theirs = y[-len(special) :], getattr(np, name)(special)
        is_exact = (theirs == 0) | np.isinf(theirs) | (special == 0) & ~np.isnan(theirs)
        assert ours[is_exact].tobytes() == theirs[is_exact].tobytes()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", UNARY)
def test_one_operand(name, dtype, variant):
    check_unary(name, dtype, variant=variant)


@pytest.mark.parametrize("name", ["gelu", "erf", "exp", "exp2"])
def test_the_variants_for_tables_and_scaling(name):
    check_unary(name, FLOATS[0], variant="tables")


@pytest.mark.parametrize("name", ["exp", "log", "gelu", "sin"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_one_lane(name, dtype):
    check_unary(name, dtype, size=300, lanes=1)


@pytest.mark.core
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "gelu", "sin"])
def test_a_few_values_of_the_commonest(name):
    check_unary(name, FLOATS[0], size=40)


def test_the_error_measure_sees_errors():
    x = np.array([1, 1, np.nan, np.inf, 1e-45], np.float32)
    exact = np.array([1 + 3 * 2.0**-23, np.nan, 1, 1e38, 5 * 2.0**-149])
    errors = errors_in_ulps(x, exact)
    assert errors[[0, 1, 2, 4]].tolist() == [3, np.inf, np.inf, 4] and errors[3] > 1e6


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_angles_next_to_multiples_of_a_right_angle(dtype, variant):
    skip_without_a_reference(dtype)
    counts = np.unique(np.round(2 ** np.random.default_rng(0).uniform(0, 44, 20000)))
    x = (counts.astype(np.longdouble) * np.arccos(np.longdouble(0))).astype(dtype)
    closest_of_all = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    x = np.append(x, dtype.type(closest_of_all))
    names = ["sin", "cos", "tan"]
    for name, y in zip(names, run_formula(formula_of(names, [x]), [x], variant), strict=True):
        assert_within(4, unary_errors(name, x, y), x)


def pairs(dtype, size=1500):
    rng = np.random.default_rng(5)
    grids = np.meshgrid(special_values(dtype), special_values(dtype))
    return [np.append(rng.permutation(sample(rng, dtype, size)), grid) for grid in grids]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["power", "arctan2", "hypot", "logaddexp", "logaddexp2"])
def test_two_operands(name, dtype, variant):
    skip_without_a_reference(dtype)
    a, b = pairs(dtype)
    y, exact = compute(name, a, b, variant=variant), getattr(np, name)(*WIDER[dtype]([a, b]))
    errors = errors_in_ulps(y, exact)
    if name.startswith("logaddexp"):  # a sum that may cancel, as in NumPy
        errors[abs(y - exact) <= 2 * np.finfo(dtype).eps] = 0
    else:
        assert (np.signbit(y) == np.signbit(exact))[exact == 0].all()
    assert_within(4, errors, a, b)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_over_the_whole_range_of_results(dtype, variant):
    skip_without_a_reference(dtype)
    rng = np.random.default_rng(7)
    x = abs(sample(rng, dtype, 4000))
    y = (rng.uniform(-1.2, 1.05, x.size) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    x, y = np.append(x, -x), np.append(y, np.round(y))
    exact = np.power(*WIDER[dtype]([x, y]))
    assert_within(2, errors_in_ulps(compute("power", x, y, variant=variant), exact), x, y)

    bases, exponents = (grid.ravel() for grid in np.meshgrid(np.arange(-25, 26), np.arange(6)))
    whole = compute("power", bases.astype(dtype), exponents.astype(dtype), variant=variant)
    np.testing.assert_array_equal(whole, bases**exponents)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, -0.5, 5, 1.5, -1.5])
def test_literal_exponents(exponent):
    x = sample(np.random.default_rng(9), np.float32, 3000)
    exact = np.power(np.float64(x), np.full(x.shape, exponent, float))
    assert_within(4, errors_in_ulps(compute("power", x, exponent), exact), x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logarithms_of_exact_powers_are_exact(dtype):
    tens, twos = np.arange(0, 11), np.arange(-149, 128)
    np.testing.assert_array_equal(compute("log10", (10**tens).astype(dtype)), tens)
    np.testing.assert_array_equal(compute("log2", (2.0**twos).astype(dtype)), twos)
    np.testing.assert_array_equal(compute("exp2", twos.astype(dtype)), 2.0**twos)
