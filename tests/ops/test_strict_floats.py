"""Under `strict_floats`, element-wise programs give NumPy's very bits."""

import contextvars

import numpy as np
import pytest

import lanewise as lw
from support.float_programs import FLOATS, assert_same_bits, random_floats, random_program
from support.targets import RUNNABLE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def strict():
    with lw.options(strict_floats=True):
        yield


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_gives_numpys_bits(seed):
    program, arguments = random_program(seed)
    with lw.options(target=RUNNABLE[seed // 3 % len(RUNNABLE)]):
        assert_same_bits(lw.jit(program)(*arguments), program(*arguments))


def test_the_option_is_part_of_the_key_of_a_call_and_of_a_folded_constant():
    h = random_floats(np.random.default_rng(0), np.float16)
    constant = lw.constant(h)
    f = lw.jit(lambda x: (x * x * x + x, constant * constant * constant + constant))
    wide = h.astype(np.float32)
    stepwise, at_once = h * h * h + h, (wide * wide * wide + wide).astype(np.float16)
    for is_strict in (True, True, True, False, False, False, True):
        with lw.options(strict_floats=is_strict, target="generic"):
            assert_same_bits(f(h), [stepwise if is_strict else at_once] * 2)


def test_configure_sets_the_default():
    a, b, c = np.float32([[0.1, 0.3], [0.1, 0.3], [0.01, 0.09]])
    lw.configure(strict_floats=True)
    try:
        result = contextvars.Context().run(lw.jit(lambda a, b, c: a * b - c), a, b, c)
    finally:
        lw.configure(strict_floats=False)
    assert_same_bits([result], [a * b - c])


def test_a_value_that_is_no_flag_is_refused():
    with pytest.raises(lw.DTypeError, match="strict_floats is 'yes'"):
        lw.configure(strict_floats="yes")


@pytest.mark.parametrize("number", [0.1, 1 + 2**-11 + 2**-30, 2049, 70000, 1e-9, 65519.999])
def test_a_number_beside_f16_is_rounded_once(number):
    def f(h, passed):
        return h * number, h + passed, h == passed, np.where(h > 0, passed, h) - h

    h = random_floats(np.random.default_rng(1), np.float16)
    h[:2] = 1, 1 + 2**-10
    compiled = lw.jit(f)
    for _ in range(3):  # the last call goes through the guard
        assert_same_bits(compiled(h, number), f(h, number))


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_that_numpy_takes_a_shortcut_for(dtype):
    def f(x):
        return x**2, x**-1, x**0.5, x**1, x**0, x**2.0

    x = random_floats(np.random.default_rng(2), dtype)
    assert_same_bits(lw.jit(f)(x), f(x))
    for exponent in (2.0, -1.0, 0.5):
        assert_same_bits([lw.jit(lambda x, y: x**y)(abs(x), exponent)], [abs(x) ** exponent])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="has other shortcuts")
@pytest.mark.parametrize("dtype", FLOATS)
def test_each_spelling_of_a_power_of_one_half(dtype):
    def f(x, number, scalar, array):
        exponents = 0.5, dtype(0.5), number, scalar, array
        return tuple(y for p in exponents for y in (x**p, np.power(x, p)))

    x = np.array([-0.0, -np.inf, 0, np.inf, 4, -4, 0.25], dtype)
    for p in 0.5, 2.0:
        arguments = x, p, np.array(p, dtype), np.full_like(x, p)
        assert_same_bits(lw.jit(f)(*arguments), f(*arguments))


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_other_functions_that_give_numpys_bits(dtype):
    def f(x, y):
        angles = np.degrees(x), np.rad2deg(y), np.radians(x)
        return *angles, x // y, x % y, np.fmod(x, y), *np.modf(x), np.round(x, 1), np.ldexp(x, 3)

    x, y = (random_floats(np.random.default_rng(seed), dtype) for seed in (6, 7))
    assert_same_bits(lw.jit(f)(x, y), f(x, y))


@pytest.mark.parametrize("exponent", [3, 4, -2, -0.5])
def test_other_powers_are_not_a_chain_of_roundings(exponent):
    x = np.random.default_rng(3).uniform(0.5, 9, 4000).astype(np.float32)
    exact = x.astype(np.float64) ** exponent
    error = abs(lw.jit(lambda x: x**exponent)(x) - exact) / np.spacing(exact.astype(np.float32))
    assert error.max() < 0.75


def test_work_fused_into_other_kernels_is_strict_too():
    rng = np.random.default_rng(4)
    x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((5, 16), (16, 40)))
    a, b = rng.standard_normal((2, 5, 40), np.float32)

    def f(x, w, a, b):
        return (x @ w) * a + b, (a * a + b).max(axis=1)

    assert_same_bits(lw.jit(f)(x, w, a, b), f(x, w, a, b))


def test_a_loops_body_is_strict():
    a, b = np.random.default_rng(5).standard_normal((2, 100), np.float32)
    looped = lw.jit(lambda a, b: lw.fori_loop(0, 2, lambda i, x: x * a + b, a))
    assert_same_bits([looped(a, b)], [(a * a + b) * a + b])


@pytest.mark.parametrize("target", ["avx512", "neon", "cuda"])
def test_no_multiply_add_is_formed(target):
    def code(is_strict):
        with lw.options(target=target, strict_floats=is_strict):
            return lw.jit(lambda x: x * x + x).prepare(np.ones(4096, np.float32)).asm()

    fused = {"avx512": "vfmadd", "neon": "fmla", "cuda": "fma.rn"}[target]
    assert fused in code(False)
    assert fused not in code(True)
    if target == "cuda":  # the driver may fuse what names no rounding
        assert "mul.rn.f32" in code(True)


def test_a_prepared_call_stays_strict_when_it_is_traced_again():
    def f(a, b):
        return (a if a is b else b) * 0.1

    h = random_floats(np.random.default_rng(8), np.float16)
    primitive = lw.jit(f).prepare(h, h.copy())
    with lw.options(strict_floats=False):
        assert_same_bits([primitive(h, h)], [h * 0.1])
