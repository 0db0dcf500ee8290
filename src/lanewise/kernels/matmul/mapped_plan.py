"""Plans a product whose operands are element-wise work.

The product is planned as if they were stored, so it has the same bits either way. Where its tiles
read a large one, each task then computes its blocks of that for itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import estimate, least
from lanewise.graph.formula import Formula
from lanewise.graph.records import MappedMatmul, Matmul
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm.pack import odd_lines
from lanewise.kernels.map.plan import plan_map
from lanewise.kernels.map.vectors import footprint, row_schedule
from lanewise.kernels.matmul import plan as products
from lanewise.kernels.matmul.mapped import MappedOperand
from lanewise.kernels.matmul.tiled import TiledMatmul
from lanewise.kernels.operands import Access, Operand, numbered_arguments
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Implementation, Plan, Problem, Settings
from lanewise.runtime.memory.views import CACHE_LINE, Shape, View, collapse, memory_order
from lanewise.runtime.steps import Step

_SHORTEST_LINE = 16  # elements; `map` takes shorter ones several at a time
_MOST_REPEATED = 24  # instructions for a vector, which cost about as much as storing it


class _Computed(NamedTuple):
    """An operand, as the work that would store it."""

    post: Post
    lines: Sequence[View]  # its memory and its sources as matrices, if their rows are dense

    @staticmethod
    def of(formula: Formula, sources: Sequence[View], shape: Shape) -> _Computed:
        order = memory_order(max(sources, key=footprint)) or list(range(len(shape)))
        stored = View.temporary(shape, formula.dtypes[formula.outputs[0]], order)
        lines = collapse([v.transposed(order) for v in (stored, *sources)], 0, len(shape) - 1)
        is_dense = all(Operand.of(view).access is not Access.STRIDED for view in lines)
        suits = is_dense and lines[0].ndim == 2 and lines[0].shape[1] >= _SHORTEST_LINE
        return _Computed(Post(formula, tuple(sources), (stored,)), lines if suits else ())

    def counterpart(self, part: View, source: View) -> View:
        """The elements of one of the `lines` that belong to a part of the stored operand."""

        def moved(distance: int) -> int:
            lines, rest = divmod(distance, self.lines[0].strides[0])
            return lines * source.strides[0] + rest // part.dtype.itemsize * source.strides[1]

        offset, strides = source.offset + moved(part.offset), tuple(map(moved, part.strides))
        return View(source.buffer, offset, part.shape, strides, source.dtype)


def _plan(inner: Implementation[Matmul], problem: Problem[MappedMatmul]) -> Plan | Declined:
    mapped, settings, sources = problem.operation, problem.settings, list(problem.inputs)
    product = mapped.product
    *batch, rows, columns = product.shape
    shapes = (*batch, rows, product.depth), (*batch, product.depth, columns)
    operands: list[View] = []
    computed: list[_Computed] = []
    for formula, axes, shape in zip(mapped.formulas, mapped.axes, shapes, strict=True):
        own, sources = sources[: len(formula.inputs)], sources[len(formula.inputs) :]
        if formula.terms and not (computed and mapped.is_one_operand):
            before = tuple([shape[axes.index(axis)] for axis in range(len(shape))])
            own = [view.broadcast_to(before) for view in own]
            work = formula.strict() if settings.strict_floats else formula
            computed.append(_Computed.of(work, own, before))
        operands.append(computed[-1].post.outputs[0].transposed(axes) if formula.terms else own[0])
    plan = inner.plan(Problem(product, tuple(operands), problem.post, settings))
    if isinstance(plan, Declined):
        return plan
    steps, notes = list(plan.steps), list(plan.notes)
    for each in computed:
        reason = _why_stored(each, steps, settings)
        if reason:
            steps[:0] = plan_map(each.post, settings).steps
        else:
            steps = [_by_blocks(each, step, settings) for step in steps]
        how = f"stored first, since {reason}" if reason else "computed block by block"
        notes.append(f"an operand of shape {list(each.post.outputs[0].shape)} is {how}")
    return Plan(steps, notes)


def _roles(operand: _Computed, step: Step) -> list[str]:
    """The parameters by which a step would read the stored operand."""
    buffer = operand.post.outputs[0].buffer
    return [name for name, v in step.arguments.items() if type(v) is View and v.buffer is buffer]


def _blocks(step: Step, name: str) -> tuple[int, int]:
    """The shape of an operand's largest block, and how many tasks compute each."""
    spec: Any = step.spec
    given: Any = step.arguments
    counts = given["major_blocks"], given["minor_blocks"]
    down, across = counts if given["rows_are_major"] else counts[::-1]
    if name == "left":
        return (given["row_tiles_each"] + 1) * spec.tile.rows, across
    return least(given["block_columns"], given["columns"]), down


def _why_stored(operand: _Computed, steps: Sequence[Step], settings: Settings) -> str:
    if footprint(operand.post.outputs[0]) <= settings.target.l2_bytes:
        return "the cache holds it"
    if not operand.lines:
        return "it has no long and dense rows"
    cost = formula_cost(operand.post.formula) + len(operand.post.views)
    for step in steps:
        for name in _roles(operand, step):
            if type(step.spec) is not TiledMatmul:
                return "no tiles read it"
            if (estimate(_blocks(step, name)[1]) - 1) * cost > _MOST_REPEATED:
                return "several tasks would each compute it"
    return ""


def _by_blocks(operand: _Computed, step: Step, settings: Settings) -> Step:
    for name in _roles(operand, step):
        spec: Any = step.spec
        given: Any = dict(step.arguments)
        part, rank = given[name], spec.batch_rank
        by_columns = part.strides[-1] != part.dtype.itemsize
        part = part.transposed([*range(rank), rank + 1, rank]) if by_columns else part
        sources = [operand.counterpart(part, view) for view in operand.lines[1:]]
        side, chunk = _blocks(step, name)[0], least(given["chunk"], given["depth"])
        lines, length = (side, chunk) if (name == "left") != by_columns else (chunk, side)
        post = Post(operand.post.formula, tuple(operand.lines[1:]), (operand.lines[0],))
        schedule = row_schedule(post, least(length, part.shape[-1]), settings.target)
        schedule = replace(schedule, aligns=False, streams=False)
        accesses, result = tuple(map(Operand.of, post.operands)), Operand.of(post.outputs[0])
        mapped = MappedOperand(name, post.formula, accesses, result, schedule, by_columns)
        line = odd_lines(length * part.dtype.itemsize)
        start = ceil_div(step.scratch_bytes, CACHE_LINE) * CACHE_LINE
        given |= {name: sources[0], f"{name}_line": line, f"{name}_block": start}
        given[f"{name}_stride{rank + by_columns}"] = line
        given |= numbered_arguments(f"{name}_source", sources)
        prefetchers = spec.prefetchers if name == "left" else 0
        spec = replace(spec, mapped=(*spec.mapped, mapped), prefetchers=prefetchers)
        step = Step(spec, given, step.tasks, step.threads, start + lines * line)
    return step


IMPLEMENTATIONS = tuple(
    Implementation(each.name, partial(_plan, each)) for each in products.IMPLEMENTATIONS
)
