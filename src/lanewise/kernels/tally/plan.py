"""Plans a histogram: private bins for each task, and then their sum."""

from __future__ import annotations

from lanewise.base.integers import ceil_div, round_up
from lanewise.base.sizes import bucket, estimate, least, most
from lanewise.graph.indexing import Bincount
from lanewise.kernels.boxes import Boxes
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.map.layout import in_memory_order
from lanewise.kernels.map.tasks import box_step, power_of_two_below, split_work
from lanewise.kernels.map.vectors import choose_lanes, fitted_lanes, footprint
from lanewise.kernels.operands import Operand, numbered_arguments
from lanewise.kernels.partition import times
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.plan import plan_total
from lanewise.kernels.take.plan import with_tables
from lanewise.kernels.take.tables import TableAxes
from lanewise.kernels.tally.kernel import TallySpec
from lanewise.runtime.memory.views import CACHE_LINE, View

_MOST_PIECES = 32
_SHORTEST_PIECE = 4096
_MOST_COPIES = 4
_LONGEST_COUNTED = 1 << 30  # elements of a task that counts in 32 bits


def _plan(problem: Problem[Bincount]) -> Plan:
    operation, settings, target = problem.operation, problem.settings, problem.target
    (bins,), dtype, tables = operation.shape, operation.dtype, TableAxes()
    pre, views = tables.aligned(
        operation.pre, problem.inputs, operation.coordinates, operation.full_shape
    )
    views = in_memory_order(views, max(range(len(views)), key=lambda n: footprint(views[n])))
    pre, size = tables.with_methods(pre, views, target), views[0].size
    work = times(size, 2 + formula_cost(pre) / target.lanes(32))
    threads, tasks = split_work(work, 0, settings)
    # Each piece clears its bins and adds them up, which must be a small part of its work.
    pieces = power_of_two_below(least(size // (_SHORTEST_PIECE + 4 * bins), _MOST_PIECES))
    copies = capacity = 0
    if len(pre.outputs) == 1:  # sums of weights round by their pieces, so threads have no say there
        pieces = most(least(tasks, pieces), estimate(ceil_div(size, _LONGEST_COUNTED // 4)))
        if 2 * 4 * bins <= target.l1_bytes and size >= _SHORTEST_PIECE + 16 * bins:
            capacity = int(2 * bucket(most(bins - 1, 255)))
            copies = min(max(target.l1_bytes // 2 // (4 * capacity), 1), _MOST_COPIES)
    boxes = Boxes.cut(views[0].shape, pieces, (CACHE_LINE,))
    index_bits = next(bits for bits in (8, 16, 32, 64) if bins <= 1 << min(bits, 62))
    lanes = fitted_lanes(choose_lanes(pre, target), views[0].shape[-1], 1)
    is_direct = len(views) == 1 and not pre.terms and views[0].dtype == f"u{index_bits // 8}"
    is_direct = is_direct and index_bits <= 16 and bins >= 1 << index_bits
    operands = tuple(map(Operand.stepped, views))
    spec = TallySpec(
        pre, operands, views[0].ndim, lanes, index_bits, is_direct, bucket(copies), capacity
    )

    partials = View.temporary((boxes.tasks, round_up(bins, 16)), dtype).sliced(1, 0, bins)
    arguments: dict[str, int | View] = {"bins": bins, "partials": partials}
    arguments["partials_stride"] = partials.strides[0]
    arguments |= numbered_arguments("in", views)
    step = box_step(spec, arguments, boxes, threads, spec.scratch_bytes)
    note = f"each task counts in {max(spec.copies, 1)} x {bins} bins of its own"
    first = with_tables(Plan([step], [with_tasks(note, step)]), pre, tables)
    last = plan_total(partials, problem.post, settings)
    return Plan([*first.steps, *last.steps], first.notes)


IMPLEMENTATIONS = (Implementation("tally", _plan),)
