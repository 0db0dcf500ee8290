"""Plans a scan. Threads share the lines, and one line is never divided."""

from __future__ import annotations

from lanewise.graph.records import Scan
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.tasks import box_step, even_boxes, split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.operands import Access, Operand, view_arguments
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.scan.kernel import ScanSpec
from lanewise.runtime.memory.views import CACHE_LINE


def _plan(problem: Problem[Scan]) -> Plan:
    (x,), (y,), scan = problem.inputs, problem.post.outputs, problem.operation
    first_x, first_y = in_memory_order([view.sliced(scan.axis, 0, 1) for view in (x, y)], 1)
    source, output, lines = Operand.of(first_x), Operand.of(first_y), first_x.shape[-1]
    is_dense = source.access is output.access is Access.DENSE and lines >= 4
    lanes = CACHE_LINE // x.dtype.itemsize if is_dense else 1
    if scan.keeps_last and not is_dense and lines >= 4:
        lanes = 8 if lines >= 8 else 4  # one line alone would wait for each product
    spec = ScanSpec(
        scan.function,
        source,
        output,
        first_x.ndim,
        lanes,
        lines % lanes != 0,
        scan.keeps_last,
        scan.follows_zero,
    )
    arguments = view_arguments("x", first_x) | view_arguments("y", first_y)
    arguments |= {"x_step": x.strides[scan.axis], "y_step": y.strides[scan.axis]}
    threads, tasks = split_work(8 * x.size // lanes, footprint(x) + footprint(y), problem.settings)
    boxes = even_boxes(first_x.shape, tasks, threads, (lanes,))
    step = box_step(spec, arguments | {"length": x.shape[scan.axis]}, boxes, threads, 0)
    return Plan([step], [with_tasks(f"{first_x.size} lines, {lanes} at a time", step)])


IMPLEMENTATIONS = (Implementation("in_order", _plan),)
