"""Random element-wise programs whose every step IEEE 754 defines, so that NumPy fixes the bits."""

import operator

import numpy as np

FLOATS = (np.float16, np.float32, np.float64)
_NUMBERS = (0.1, -0.3, 3, 7.0, 0.5, -4, 1, 0, 1e-3, 2049, 1 / 3, 300.7, 2**-20, 1e5)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_UNARY = (
    *(operator.neg, abs, np.sqrt, np.square, np.reciprocal, np.floor, np.rint, np.nan_to_num),
    lambda x: np.sqrt(abs(x)),
    lambda x: x**2,
    lambda x: x**-1,
    lambda x: np.where(abs(x) < 3e4, x, 0).astype(np.int32).astype(x.dtype),
)


def random_floats(rng, dtype, size=203):
    values = rng.standard_normal(size) * 10.0 ** rng.choice([-3, -1, 0, 0, 0, 1, 2], size)
    limits = np.finfo(dtype)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal, 1]
    values[rng.choice(size, len(special), replace=False)] = special
    return values.astype(dtype)


def random_program(seed, types=FLOATS):
    """A function of three arrays and a float, which returns several arrays, and its arguments."""
    rng = np.random.default_rng(seed)
    main = types[seed % len(types)]
    arrays = [random_floats(rng, dtype) for dtype in (main, main, _pick(rng, (main, *types)))]
    steps = tuple(_random_step(rng, 3 + count, types) for count in range(14))

    def program(a, b, c, number):
        values = [a, b, c]
        for step in steps:
            values.append(step(values, number))
        return (*values[4::3], values[-1] < values[-2], np.isinf(values[-3]))

    return program, (*arrays, float(rng.standard_normal()))


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _random_step(rng, count, types):
    i, j, k = count - 1 - int(rng.integers(2)), *map(int, rng.integers(count, size=2))
    binary, unary, compare = (_pick(rng, each) for each in (_ARITHMETIC, _UNARY, _COMPARISONS))
    literal, dtype = _pick(rng, _NUMBERS), _pick(rng, types)
    forms = (
        lambda v, number: binary(v[i], v[j]),
        lambda v, number: binary(v[i] * v[j], v[k]),
        lambda v, number: binary(v[i], literal),
        lambda v, number: binary(literal, v[i]),
        lambda v, number: binary(v[i], number),
        lambda v, number: unary(v[i]),
        lambda v, number: v[i].astype(dtype),
        lambda v, number: np.where(compare(v[i], v[j]), v[k], v[i]),
        lambda v, number: v[j] * compare(v[i], literal),
    )
    return _pick(rng, forms)


def assert_same_bits(results, expected):
    """All NaNs count as one, since their signs and payloads depend on the processor."""
    for position, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert result.dtype == wanted.dtype, position
        np.testing.assert_array_equal(result, wanted, f"result {position}")
        if wanted.dtype.kind == "f":
            assert (np.signbit(result) == np.signbit(wanted))[wanted == 0].all(), position
