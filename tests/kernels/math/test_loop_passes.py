"""The two passes that serve the mathematical functions."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir import statements as st
from lanewise.ir.interpreter import run_kernel
from lanewise.ir.types import F32
from lanewise.isel.select import select_kernel
from lanewise.kernels.formulas import apply_formula
from lanewise.passes.reload_constants import reload_constants
from lanewise.targets.table import target_named
from support.formulas import formula_of
from support.kernels import run_compiled, vector_kernel

TARGET = target_named("generic")
X = np.linspace(-6, 6, 160, dtype=np.float32)


def kernel_of(name, lanes):
    formula = formula_of([name], [X])
    return vector_kernel(lambda x: apply_formula(formula, [x], TARGET), [F32.with_lanes(lanes)])


def count(kernel, kind):
    return sum(isinstance(statement, kind) for statement in kernel.body.walk())


def test_reloaded_constants_give_the_same_bits():
    plain = kernel_of("gelu", 16)
    reloading = reload_constants(plain, TARGET)
    assert count(reloading, st.Load) > TARGET.registers - 2
    results = np.zeros((2, X.size), np.float32)
    for kernel, result in zip((plain, reloading), results, strict=True):
        run_kernel(kernel, {"rounds": 10, "in0": X, "out0": result})
    assert results[0].any() and results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize(("name", "lanes"), [("gelu", 4), ("tanh", 16)])
def test_one_chain_or_few_constants_are_left_alone(name, lanes):
    kernel = kernel_of(name, lanes)
    assert reload_constants(kernel, TARGET) is kernel


@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
def test_huge_angles_are_behind_a_branch(target):
    assert count(select_kernel(kernel_of("sin", 16), target_named(target))[0], st.If) == 1


def test_a_huge_neighbour_changes_no_other_lane():
    mixed = X.copy()
    mixed[::13] = 1e30
    results = np.zeros((2, X.size), np.float32)
    for x, result in zip((X, mixed), results, strict=True):
        run_compiled(kernel_of("sin", 8), {"rounds": 20, "in0": x, "out0": result}, TARGET)
    np.testing.assert_array_equal(results[0] == results[1], mixed == X)


def test_nested_rare_choices():
    def nested(v):
        return np.sin(np.fmod(v * v, np.float32(1e-3)) + np.cos(v))

    x = np.float32(X * 2.0 ** np.resize([0, 0, 40, 0, 0], X.size))
    np.testing.assert_allclose(lw.jit(nested)(x), nested(x), atol=3e-7)
