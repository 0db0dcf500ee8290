"""Plans suit machines with many cores, and their scratch does not grow with the problem."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.matmul.plan import plan_matmul
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import View
from lanewise.targets.table import target_named

F32 = np.dtype(np.float32)
TARGETS = ["avx2", "avx512", "sve_256"]


def steps_for(rows, depth, columns, target, threads, order=None, constant=False):
    left, right = (View.temporary(s, F32, order) for s in [(rows, depth), (depth, columns)])
    if constant:
        right = View.stored(np.zeros((depth, columns), F32))
    post = Post.store(View.temporary((rows, columns), F32))
    return plan_matmul(left, right, post, Settings(target_named(target), threads)).steps


@pytest.mark.parametrize("threads", [16, 24, 64])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(1, 1024, 8192), (128, 768, 3072), (50_000, 512, 3)])
def test_the_work_divides_evenly(shape, target, threads):
    (step,) = steps_for(*shape, target, threads, constant=True)
    rounds = -(-step.tasks // threads)
    assert step.threads == threads
    assert step.tasks / (rounds * threads) >= 0.8


@pytest.mark.parametrize("order", [None, (1, 0)])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(40_000,) * 3, (1, 40_000, 400_000), (10**7, 2000, 64)])
def test_scratch_is_a_few_megabytes(shape, target, order):
    assert max(step.scratch_bytes for step in steps_for(*shape, target, 2, order)) <= 4 << 20


@pytest.mark.parametrize("target", TARGETS)
def test_threads_share_no_row_of_a_thin_product(target):
    (step,) = steps_for(512, 13, 512, target, 2, constant=True)
    assert step.threads == 2 and step.arguments["rows_are_major"]
    assert step.arguments["major_blocks"] % 2 == 0


@pytest.mark.parametrize("form", ["constant", "widened", "plain", "transposed"])
def test_products_that_prefetch_are_right_at_any_height(form):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype(F32) for shape in [(1100, 210), (1100, 330)])
    forms = {"constant": lw.constant(w), "widened": lw.constant(w.astype(np.float16)), "plain": w}
    right = forms.get(form, np.asfortranarray(w))
    (step,) = lw.matmul.prepare(x.T, right)._variant.program.stages[0].choice.plan.steps
    assert step.spec.prefetchers
    product = lw.jit(lambda x, w: x @ w, dynamic=True)
    for rows in (210, 77, 41):
        np.testing.assert_array_equal(product(x.T[:rows], right), x.T[:rows] @ w)
