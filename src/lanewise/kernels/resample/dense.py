"""Copies around a kernel whose vectors run along an axis where the elements lie apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise.kernels.map.plan import plan_copy, plan_map
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Plan, Settings
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

_FEW = 4  # elements, which are read where they lie, however far apart


def is_scattered(view: View) -> bool:
    return Operand.of(view).access is Access.STRIDED and view.shape[-1] > _FEW


def on_dense_copies(
    inputs: Sequence[View], post: Post, settings: Settings, plan: Callable[[list[View], Post], Plan]
) -> Plan:
    """Runs `plan` on views that are not scattered along their last axis."""
    dense = [View.temporary(v.shape, v.dtype) if is_scattered(v) else v for v in inputs]
    copies = [plan_copy(a, b, settings) for a, b in zip(inputs, dense, strict=True) if a is not b]
    before = [step for copy in copies for step in copy.steps]
    after: Sequence[Step] = ()
    if any(map(is_scattered, post.views)):
        raw = View.temporary(post.outputs[0].shape, post.formula.inputs[0])
        after = plan_map(replace(post, operands=(raw, *post.operands)), settings).steps
        post = Post.store(raw)
    inner = plan(dense, post)
    notes = ["arrays are copied, for their vectors to lie together"] * bool(before or after)
    return Plan([*before, *inner.steps, *after], [*inner.notes, *notes])
