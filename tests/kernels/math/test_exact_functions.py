"""The functions whose results equal NumPy's bit for bit, in every type."""

import ml_dtypes
import numpy as np
import pytest

from lanewise.base.errors import DTypeError
from lanewise.graph.formula import Formula, Term
from lanewise.ir.types import stored_type
from lanewise.kernels.functions import all_functions
from lanewise.ops.promotion import resolve_types
from support.formulas import compute, formula_of, run_formula
from support.lanes import assert_same_lanes, awkward, extremes, operands_for

BF16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(f"f{size}") for size in (2, 4, 8)]
ALL = [np.dtype(bool), *INTEGERS, *FLOATS]

ONE = "positive negative absolute square sign floor ceil trunc isnan isinf isfinite logical_not"
TWO = "add subtract multiply equal not_equal less less_equal greater greater_equal logical_and"
TWO += " logical_or logical_xor floor_divide remainder fmod"
EXTREMA = ["minimum", "maximum", "fmin", "fmax"]
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift"


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def operands(dtype, count):
    rng = np.random.default_rng(11)
    if dtype.kind == "b":
        return list(rng.random((count, 64)) < 0.5)
    return operands_for(rng, [stored_type(dtype).with_lanes(8)] * count, 400)


def numpy_has(name, arrays):
    try:
        getattr(np, name).resolve_dtypes((*(a.dtype for a in arrays), None))
    except TypeError:
        return False
    return True


def assert_as_numpy(names, given, variant="host"):
    arrays = [each for each in given if isinstance(each, np.ndarray)]
    results = run_formula(formula_of(names, given), arrays, variant)
    for name, result in zip(names, results, strict=True):
        assert_same_lanes(result, getattr(np, name)(*given), name)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_one_operand(dtype):
    more = " sqrt rint signbit fabs reciprocal" if dtype.kind == "f" else " invert bitwise_count"
    arrays = operands(dtype, 1)
    assert_as_numpy([name for name in (ONE + more).split() if numpy_has(name, arrays)], arrays)


@pytest.mark.parametrize("variant", ["host", "generic"])
@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_two_operands(dtype, variant):
    more = "divide copysign heaviside" if dtype.kind == "f" else BITWISE
    arrays = operands(dtype, 2)
    names = [name for name in f"{TWO} {more}".split() if numpy_has(name, arrays)]
    assert_as_numpy(names, arrays, variant)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_extrema_and_neighbours(dtype):
    """Which of two zeros NumPy gives depends on the platform, so values are compared."""
    a, b = operands(dtype, 2)
    names = EXTREMA + ["nextafter"] * (dtype.kind == "f")
    for name, result in zip(names, run_formula(formula_of(names, [a, b]), [a, b]), strict=True):
        np.testing.assert_array_equal(result, getattr(np, name)(a, b), name, strict=True)
    if dtype.kind == "f":
        for given in ([a, 1], [1, a], [a, np.nan]):
            results = run_formula(formula_of(EXTREMA, given), [a])
            np.testing.assert_array_equal(results, [getattr(np, n)(*given) for n in EXTREMA])


@pytest.mark.parametrize("variant", ["host", "generic"])
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_remainders_of_floats_of_near_sizes(dtype, variant):
    rng = np.random.default_rng(13)
    b = awkward(rng, dtype, 40000)
    a = (b * np.round(rng.standard_normal(b.size) * 2 ** rng.uniform(0, 60, b.size))).astype(dtype)
    assert_as_numpy(["fmod", "remainder", "floor_divide"], [a, b], variant)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_literal_divisors_shifts_and_exponents(dtype):
    (x,) = operands(dtype, 1)
    for literal in [0, 1, 4, 7, 100] + [-1, -3] * (dtype.kind == "i"):
        names = ["floor_divide", "remainder", "fmod", "left_shift", "right_shift"]
        assert_as_numpy(names + ["power"] * (literal >= 0), [x, literal])


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_integer_powers(dtype):
    x, y = operands(np.dtype(dtype), 2)
    toward_zero = np.where(abs(x) == 1, np.where(y & 1, x, 1), 0)
    expected = np.where(y < 0, toward_zero, x ** np.maximum(y, 0))
    assert_same_lanes(compute("power", x, y), expected, "power")


def test_signed_and_unsigned_64_bit_integers_compare_exactly():
    a, b = (grid.ravel() for grid in np.meshgrid(*map(extremes, [INTEGERS[3], INTEGERS[7]])))
    names = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    assert_as_numpy(names, [a, b])
    assert_as_numpy(names, [b, a])


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_ldexp(dtype):
    rng = np.random.default_rng(17)
    x, reach = awkward(rng, dtype, 20000), 2.4 * np.finfo(dtype).maxexp
    exponents = rng.uniform(-reach, reach, x.size).astype(np.int32)
    exponents[:100] = awkward(rng, np.int32, 100)
    assert_as_numpy(["ldexp"], [x, exponents])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_fixed_point_arithmetic(dtype):
    a, b = (array[:4000] for array in operands(dtype, 2))
    x, y, info = a.astype(object), b.astype(object), np.iinfo(dtype)
    expected = {
        "absd": abs(x - y),
        "saturating_add": np.clip(x + y, info.min, info.max),
        "saturating_sub": np.clip(x - y, info.min, info.max),
        "rounding_average": (x + y + 1) // 2,
    }
    results = run_formula(formula_of(expected, [a, b]), [a, b])
    assert [r.tolist() for r in results] == [values.tolist() for values in expected.values()]


def convert(function, x, goals):
    terms = tuple(Term(function, (0,), goal) for goal in goals)
    return run_formula(Formula((x.dtype,), terms, tuple(range(1, len(goals) + 1))), [x], lanes=8)


@pytest.mark.parametrize("source", [*ALL, BF16], ids=str)
def test_astype(source):
    (x,) = operands(source, 1)
    for goal, result in zip(ALL, convert("astype", x, ALL), strict=True):
        defined = np.ones(x.shape, bool)
        if source.kind in "fV" and goal.kind in "iu":
            real = x.astype(float)
            defined = (real >= np.iinfo(goal).min) & (real < np.iinfo(goal).max)
        assert_same_lanes(result[defined], x[defined].astype(goal), goal)


def test_f64_rounds_once_to_16_bits():
    for goal, halfway in [(FLOATS[0], 1 + 2.0**-11), (BF16, 1 + 2.0**-8)]:
        x = np.array([halfway - 1e-12, halfway, halfway + 1e-12, 1e300, -1e-300, np.nan])
        (result,) = convert("astype", x, [goal])
        expected = np.array([1, 1, 2 * halfway - 1, np.inf, -0.0, np.nan]).astype(goal)
        assert_same_lanes(result, expected, goal)


@pytest.mark.parametrize("source", [*FLOATS, INTEGERS[1], INTEGERS[3], INTEGERS[6]], ids=str)
def test_saturating_cast(source):
    x = operands(source, 1)[0][:1500]
    numbers = [n if np.isinf(float(n)) else 0 if n != n else round(n) for n in x.tolist()]
    for goal, result in zip(INTEGERS, convert("saturating_cast", x, INTEGERS), strict=True):
        info = np.iinfo(goal)
        assert result.tolist() == [min(max(n, info.min), info.max) for n in numbers], goal


def test_any_nonzero_byte_is_true():
    odd_bools = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert compute("equal", odd_bools, True).view(np.uint8).tolist() == [0, 1, 1, 1]


def test_types_follow_numpy():
    kinds = [*ALL, int, float]
    for name, function in all_functions().items():
        if function.arity != 2 or not isinstance(getattr(np, name, None), np.ufunc):
            continue
        for a, b in ((a, b) for a in ALL for b in kinds):
            try:
                other = b(1) if isinstance(b, type) else np.ones(1, b)
                expected = getattr(np, name)(np.ones(1, a), other).dtype
            except TypeError:
                with pytest.raises(DTypeError, match=name):
                    resolve_types(name, [a, b])
            else:
                assert resolve_types(name, [a, b])[1] == expected, (name, a, b)


def test_bf16_promotes_as_f16_does():
    f16, f32, _ = FLOATS
    for other, expected in [(float, BF16), (INTEGERS[0], BF16), (INTEGERS[1], f32), (f16, f32)]:
        assert resolve_types("add", [BF16, other])[1] == expected
