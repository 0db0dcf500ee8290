"""An operation that is defined here alone works like any other."""

from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch import pipeline
from lanewise.graph.operation import ArrayType, Operation
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.problem import Implementation, Plan
from lanewise.kernels.table import TABLE, Row
from lanewise.ops import numpy_names
from lanewise.ops.public import operation
from lanewise.ops.rules import apply_all, decomposition, gradient
from lanewise.runtime.cache import kernel_cache

X = np.random.default_rng(0).standard_normal((5, 8))


@dataclass(frozen=True)
class Moments(Operation):
    name = "moments"
    axis: int

    def result_types(self, x):
        return [ArrayType(x.shape[: self.axis] + x.shape[self.axis + 1 :], x.dtype)] * 2


@operation
def moments(x, axis):
    return apply_all(Moments(axis), x)


@decomposition(Moments)
def _moments(node, x):
    return x.mean(node.axis), x.var(node.axis)


@dataclass(frozen=True)
class Deinterleave(Operation):
    """It has a kernel, and a gradient, and no decomposition."""

    name = "deinterleave"

    def result_types(self, x):
        return [ArrayType((x.shape[0], x.shape[1] // 2), x.dtype)] * 2


@operation
def deinterleave(x):
    return apply_all(Deinterleave(), x)


@gradient(Deinterleave)
def _gradient(node, gs, ys, x):
    return [np.stack(gs, -1).reshape(x.shape)]


def _plan(problem):
    (x,), outputs = problem.inputs, problem.post.outputs
    halves = [x.sliced(1, start, x.shape[1] // 2, 2) for start in (0, 1)]
    plans = map(plan_copy, halves, outputs, [problem.settings] * 2)
    return Plan([step for plan in plans for step in plan.steps])


IMPLEMENTATIONS = [Implementation("two_copies", _plan)]


@pytest.fixture
def with_kernel(monkeypatch):
    monkeypatch.setitem(TABLE, ("deinterleave", "cpu"), Row(__name__))


def test_a_composite_with_two_results():
    np.testing.assert_allclose(moments(X, 1), (X.mean(1), X.var(1)))
    only_second = lw.jit(lambda x: np.sqrt(moments(x, 0)[1]))
    np.testing.assert_allclose(only_second(X), X.std(0))


def test_a_composite_is_differentiated_through_its_decomposition():
    def f(x):
        mean, variance = moments(x, 1)
        return mean * 3 + variance

    dy = np.arange(5.0)
    expected = dy[:, None] * (3 + 2 * (X - X.mean(1, keepdims=True))) / 8
    np.testing.assert_allclose(lw.vjp(f)(X, dy), expected)


def test_a_numpy_name(monkeypatch):
    monkeypatch.setitem(numpy_names._functions, "nanvar", None)  # so that it is removed again
    numpy_names.numpy_name("nanvar")(lambda a, axis: moments(a, axis)[1])
    np.testing.assert_allclose(lw.jit(lambda x: np.nanvar(x, 1))(X), X.var(1))


def test_a_kernel_with_two_results(with_kernel):
    primitive = deinterleave.prepare(X)
    np.testing.assert_array_equal(primitive.run(), (X[:, ::2], X[:, 1::2]))
    assert primitive.impl.startswith("two_copies") and "1 fused step" in primitive.explain()
    np.testing.assert_array_equal(lw.jit(lambda x: -deinterleave(x)[1])(X), -X[:, 1::2])
    np.testing.assert_array_equal(deinterleave(lw.constant(X))[1], X[:, 1::2])


def test_a_gradient_rule_gets_zeros_for_a_result_that_is_not_used(with_kernel):
    found = lw.vjp(lambda x: deinterleave(x)[1] * 2)(X, np.ones((5, 4)))
    np.testing.assert_array_equal(found, np.tile([0, 2], (5, 4)))


def test_an_operation_with_no_way_to_run_says_so():
    with pytest.raises(lw.UnsupportedError, match="no implementation of deinterleave"):
        deinterleave(X.astype(np.float32))


def test_planning_compiles_and_loads_nothing(monkeypatch):
    """Winograd's and depthwise weights are packed by kernels, and folded constants by any."""
    plan, counts = pipeline.plan, []

    def counted(requests):
        before = lw.stats()[:2]
        stages = plan(requests)
        counts.append((before, lw.stats()[:2]))
        return stages

    monkeypatch.setattr(pipeline, "plan", counted)
    kernel_cache.clear_memory_cache()
    rng = np.random.default_rng(1)
    full, depthwise = (lw.constant(rng.standard_normal((3, 3, n, 40), "f4")) for n in (40, 1))

    @lw.jit
    def network(x):
        return lw.conv(lw.conv(x, full * 2, algorithm="winograd"), depthwise, groups=40)

    network(np.ones((1, 20, 20, 40), np.float32))
    ((before, after),) = counts
    assert before == after != lw.stats()[:2]
