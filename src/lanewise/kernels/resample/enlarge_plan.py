"""Plans repeating each element, as an element-wise loop with an axis for the repeats."""

from __future__ import annotations

from dataclasses import replace

from lanewise.graph.records import Enlarge
from lanewise.kernels.map.plan import plan_map
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem
from lanewise.runtime.memory.views import View

_MOST_INTERLEAVED = 4


def _plan(problem: Problem[Enlarge]) -> Plan:
    (x,), factors = problem.inputs, problem.operation.factors
    shape = (*x.shape, *factors)

    def split(view: View) -> View:
        outer = [stride * factor for stride, factor in zip(view.strides, factors, strict=True)]
        return replace(view, shape=shape, strides=(*outer, *view.strides))

    source = replace(x, shape=shape, strides=x.strides + (0,) * x.ndim)
    post = problem.post.mapped(split)
    post = Post(post.formula, (source, *post.operands), post.outputs)
    return plan_map(_with_outputs_for_repeats(post, x.ndim), problem.settings)


def _with_outputs_for_repeats(post: Post, rank: int) -> Post:
    """A few repeats that are neighbours in memory become an output each, which the loop
    interleaves in registers."""
    first = post.outputs[0]
    for axis in range(rank, 2 * rank):
        repeats = first.shape[axis]
        is_dense = 1 < repeats <= _MOST_INTERLEAVED and first.strides[axis] == first.dtype.itemsize
        if is_dense and len(post.outputs) == 1 and not any(v.strides[axis] for v in post.operands):
            formula = replace(post.formula, outputs=post.formula.outputs * repeats)
            operands = tuple(view.sliced(axis, 0, 1, 1) for view in post.operands)
            return Post(
                formula, operands, tuple(first.sliced(axis, i, 1, 1) for i in range(repeats))
            )
    return post


IMPLEMENTATIONS = (Implementation("map", _plan),)
