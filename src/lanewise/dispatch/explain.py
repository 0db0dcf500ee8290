"""The text of `Primitive.explain`, and the titles and costs of a profile's rows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import accumulate

from lanewise.base.integers import counted
from lanewise.dispatch.accounts import place_lines, places, repeats, stored_lines
from lanewise.dispatch.borrowing import is_large
from lanewise.dispatch.log.describe_tensors import stored_shape
from lanewise.dispatch.pipeline import Variant
from lanewise.dispatch.tracing import Trace
from lanewise.graph.formula import Formula
from lanewise.graph.operation import Fusible
from lanewise.graph.records import Gather, MappedMatmul, Ragged, Reduce, Scatter, Take
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import Array, View
from lanewise.runtime.steps import Jump, RoundJump
from lanewise.schedule.stages import Stage, is_map

_UNSPOKEN = ("literal", "promote")
_MOST_LISTED = 12


def explain(variant: Variant, settings: Settings, trace: Trace, retrace: str) -> str:
    program = variant.program
    target, count = settings.target, counted(len(program.stages), "fused step")
    threads = counted(settings.threads, "thread")
    where = f"in one native call, for {target.name} on up to {threads}"
    lines = [f"{count}, for {target.name}" if target.is_gpu else f"{count} {where}"]
    if not program.stages:
        lines.append("the result is empty, so nothing runs")
    numbers = [*accumulate((isinstance(item, Stage) for item in program.items), initial=1)]
    repeated, shown = repeats([*map(_likeness, program.items)]), 0
    for at, (number, item) in enumerate(zip(numbers, program.items, strict=False)):
        if at < shown:
            continue
        if at in repeated:
            earlier, length = repeated[at]
            lines.append(_repetition(numbers[earlier], number, length))
            shown = at + length
        elif isinstance(item, Stage):
            lines.append(f"{number}. {stage_title(item)}")
            lines += [f"   {line}" for line in place_lines(item.provenance) + _details(item)]
        elif isinstance(item, RoundJump) and item.is_first:
            lines.append(f"a loop of {item.count:,} rounds begins")
        elif isinstance(item, RoundJump):
            lines.append(f"its next round begins at step {numbers[item.to]}")
        elif item.unless is not None:
            lines.append(f"if the condition is false, go on after step {numbers[item.to] - 1}")
        elif numbers[item.to] < number:
            lines.append(f"go back to the condition before step {numbers[item.to]}")
        else:
            lines.append(f"go on after step {numbers[item.to] - 1}")
    if variant.executable.workspace_bytes:
        lines.append(f"temporaries: {variant.executable.workspace_bytes:,} bytes")
    if program.folded:
        lines.append(f"computed once from constants: {counted(len(program.folded), 'array')}")
    if trace.graph.flow.parameters:
        lines.append(f"run-time floats: {len(trace.graph.flow.parameters)}")
    if retrace:
        lines.append(f"traced again on each call, because {retrace.splitlines()[0]}")
    elif trace.fixed:
        count = counted(len(trace.fixed), "float")
        lines.append(f"the trace needs the value of {count}; another value is traced anew")
    return "\n".join(lines)


def _likeness(item: Stage | Jump) -> Hashable:
    """Equal for stages that read the same, but for the names of a model's nodes."""
    if not isinstance(item, Stage):
        return object()
    lines = [place for place in places(item.provenance) if place.line]
    return stage_title(item), *lines, *_details(item)


def _repetition(earlier: int, first: int, length: int) -> str:
    period = min(first - earlier, length)
    like = f"step {earlier}" if period == 1 else f"steps {earlier} to {earlier + period - 1}"
    times = f", {length // period:,} times" if length % period == 0 else ", over and over"
    return f"{first} to {first + length - 1}. like {like}" + times * (length > period)


def checksum_note(borrowed: Iterable[Array]) -> list[str]:
    """A line of advice, if a function that is traced on each call checksums large arrays."""
    size = sum(array.nbytes for array in borrowed if is_large(array))
    advice = "to spare that, pass them as arguments or make them constants"
    return [f"each trace checksums {size:,} bytes of arrays twice; {advice}"] if size else []


def stage_title(stage: Stage) -> str:
    """Such as `matmul float32[8, 64] + add, gelu`."""
    operation, post = stage.problem.operation, stage.problem.post
    operation = operation.operation if isinstance(operation, Ragged) else operation
    shape = list(operation.shape if isinstance(operation, Fusible) else post.outputs[0].shape)
    if stage.copy_reason:
        return f"copy {shape}: {stage.copy_reason}"
    name = getattr(operation, "kind", None) if isinstance(operation, Reduce) else operation.name
    result = f"{post.outputs[0].dtype}{shape}"
    after = _functions(post.formula)
    if is_map(operation):
        return f"element-wise {result}: {after or 'convert'}"
    pre = getattr(operation, "pre", None)
    before = _functions(pre) if isinstance(pre, Formula) else ""
    if isinstance(operation, MappedMatmul):
        name, before = "matmul", " and ".join(filter(None, map(_functions, operation.formulas)))
    elif operation.name == "nest":
        values = operation.values  # type: ignore[attr-defined]
        before = _listed(value.function for value in values if value.reduced)
    return f"{name} {result}" + f" of {before}" * bool(before) + f" + {after}" * bool(after)


def stage_traffic(stage: Stage) -> int:
    """The bytes that a stage reads and writes, each counted once."""
    problem = stage.problem
    sizes = list(map(_bytes, problem.inputs + problem.post.views))
    if isinstance(problem.operation, Scatter):  # it writes as much as it is given
        sizes[-1] = problem.inputs[0].size * problem.inputs[0].dtype.itemsize
    if isinstance(problem.operation, Take | Gather):  # it reads no more than it gathers
        gathered = math.prod(problem.operation.shape) * problem.operation.dtype.itemsize
        sizes[0] = min(sizes[0], gathered)
    if isinstance(pre := getattr(problem.operation, "pre", None), Formula):
        count = math.prod(getattr(problem.operation, "full_shape", problem.post.outputs[0].shape))
        for (table,) in (lookup.inputs for lookup in pre.lookups):
            sizes[table] = min(sizes[table], count * pre.inputs[table].itemsize)
    return sum(sizes)


def _bytes(view: View) -> int:
    return math.prod(stored_shape(view)) * view.dtype.itemsize


def _details(stage: Stage) -> list[str]:
    choice, outputs = stage.choice, stage.problem.post.outputs
    kernels = list(dict.fromkeys(stage.kernels))
    threads = max((step.threads for step in choice.plan.steps), default=1)
    lines = [
        *([] if stage.copy_reason else stored_lines(stage.provenance)),
        f"{choice.impl}: {counted(len(kernels), 'kernel')}, "
        f"{sum(kernel.code_size for kernel in kernels):,} bytes of code"
        + ("" if stage.problem.target.is_gpu else f", {counted(threads, 'thread')}")
        + (f", {len(outputs)} results in one pass" if len(outputs) > 1 else ""),
        *choice.plan.notes,
    ]
    rules = sorted({rule for kernel in kernels for rule in kernel.rules})
    if rules:
        lines.append(f"rules: {', '.join(rules)}")
    return lines + [f"passed over {name}: {reason}" for name, reason in choice.passed_over]


def _functions(formula: Formula) -> str:
    return _listed(term.function for term in formula.terms if term.function not in _UNSPOKEN)


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    if len(listed) > _MOST_LISTED:
        listed = [f"{n} x {name}" if n > 1 else name for name, n in Counter(listed).items()]
    return ", ".join(listed)
