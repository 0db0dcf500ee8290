"""On a GPU, softmax and the norms take over the element-wise stage that computes their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lanewise.graph.formula import Formula, Term
from lanewise.graph.records import Normalize
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.post import Post
from lanewise.runtime.memory.moving import home_of
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Jump
from lanewise.schedule.stages import Provenance, Request, is_map
from lanewise.schedule.strides import is_same_memory

_MOST_COST, _MOST_OPERANDS = 20, 4
_FARTHEST = 4  # stages back


def join_prologue(items: list[Request | Jump], is_only_reader: bool) -> None:
    """The last item reads what an element-wise stage of the same block wrote."""
    last = items[-1]
    assert isinstance(last, Request)
    source, passed = last.problem.inputs[0].buffer, [last]
    for position in range(len(items) - 2, -1, -1)[:_FARTHEST]:
        item = items[position]
        if not isinstance(item, Request):
            return
        if any(view.buffer == source for view in item.problem.post.outputs):
            if _may_pass(item, passed) and (joined := _joined(item, last, is_only_reader)):
                items[position:] = [*items[position + 1 : -1], joined]
            return
        passed.append(item)


def _may_pass(early: Request, later: Sequence[Request]) -> bool:
    """Whether nothing ties the stages but the first input of the first of `later`."""
    post, problems = early.problem.post, [request.problem for request in later]
    reads = [view for each in problems for view in each.inputs + each.post.operands][1:]
    writes = [view for each in problems for view in each.post.outputs]
    return _are_apart(post.outputs, [*reads, *post.operands]) and _are_apart(post.views, writes)


def _are_apart(some: Sequence[View], others: Sequence[View]) -> bool:
    return set(map(home_of, some)).isdisjoint(map(home_of, others))


def _distinct(view: View) -> int:
    return math.prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride)


def _joined(early: Request, late: Request, is_only_reader: bool) -> Request | None:
    """Values that others need too are computed again in the epilogue, from the caches."""
    problem, norm, first = late.problem, late.problem.operation, early.problem.post
    assert isinstance(norm, Normalize)
    if not is_map(early.problem.operation) or early.copy_reason:
        return None
    if formula_cost(first.formula) > _MOST_COST or not 0 < len(first.operands) <= _MOST_OPERANDS:
        return None
    if first.outputs[0].size != problem.inputs[0].size or first.formula.lookups:
        return None
    views = [new for view in first.views if (new := view.reshaped(norm.shape)) is not None]
    if len(views) < len(first.views):
        return None
    first, post = first.with_views(views), problem.post
    lines = [is_same_memory(view, problem.inputs[0]) for view in first.outputs]
    if not any(lines):
        return None
    # The first input decides how threads walk the lines, so it is the largest.
    order = sorted(range(len(first.operands)), key=lambda i: -_distinct(views[i]))
    operands = tuple([first.operands[i] for i in order])
    dtypes = tuple([view.dtype for view in operands])
    terms, outputs = _renumbered(first.formula, [*map(order.index, range(len(order)))], len(order))
    pre = Formula(dtypes, terms, (outputs[lines.index(True)],))
    kept = [i for i, is_line in enumerate(lines) if not (is_line and is_only_reader)]
    if kept:
        own = len(post.formula.inputs)
        count = own + len(operands)
        after, results = _renumbered(post.formula, range(own), count)
        again = Formula(dtypes, terms, tuple([outputs[i] for i in kept]))
        before, copies = _renumbered(again, range(own, count), count + len(after))
        formula = Formula(post.formula.inputs + dtypes, after + before, results + copies)
        stored = post.outputs + tuple([first.outputs[i] for i in kept])
        post = Post(formula, post.operands + operands, stored)
    inputs = operands + problem.inputs[1:]
    problem = replace(problem, operation=replace(norm, pre=pre), inputs=inputs, post=post)
    nodes = [*early.provenance.nodes, *late.provenance.nodes]
    left = [*(early.provenance.stored if kept else ()), *late.provenance.stored]
    return Request(problem, "", Provenance(nodes, left))


def _renumbered(
    formula: Formula, inputs: Sequence[int], first_term: int
) -> tuple[tuple[Term, ...], tuple[int, ...]]:
    """Its terms and outputs, as part of a formula in which its values have other numbers."""
    numbers = [*inputs, *range(first_term, first_term + len(formula.terms))]
    terms = [replace(t, operands=tuple([numbers[i] for i in t.operands])) for t in formula.terms]
    return tuple(terms), tuple([numbers[i] for i in formula.outputs])
