"""Plans a nest. What is added to what depends on shapes and strides, never on threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import least, most
from lanewise.graph.formula import Formula
from lanewise.graph.nests import FOLDS, Nest, NestValue
from lanewise.graph.records import Reduce
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.map.tasks import split_work
from lanewise.kernels.map.vectors import footprint
from lanewise.kernels.nest.kernel import NestSpec, SweepLoops, ValueSlot, stretch_of
from lanewise.kernels.nest.memory import NestMemory
from lanewise.kernels.nest.sweeps import Sweep, sweeps_of, value_cost
from lanewise.kernels.nest.unrolling import contracted, unrolled, with_row_totals
from lanewise.kernels.nest.vectors import LARGEST_GROUP, VectorChoice
from lanewise.kernels.partition import MOST_WORK_PER_TASK
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Implementation, Plan, Problem, with_tasks
from lanewise.kernels.reduce.folds import LEAF
from lanewise.kernels.reduce.plan import plan_reduce
from lanewise.runtime.memory.views import View
from lanewise.runtime.steps import Step

_MOST_BLOCK_ROWS = 1024
_ENOUGH_PIECES = 64  # for any number of threads
_LEAST_PIECE_ROWS = 64  # which keeps the partial results far smaller than what they sum up
_MOST_COPIED_ROW_BYTES = 128 << 10


def _outer_axes(nest: Nest, inputs: Sequence[View]) -> tuple[int, tuple[int, ...]]:
    """The axis that is cut into blocks, and the batch axes.

    An axis that all values have with axis 0, and that nothing reduces, may take its place.
    """
    shared = set(range(1, len(nest.sizes)))
    for value in nest.values:
        shared -= {*value.reduced, value.attr if value.function == "choose" else None}
        if 0 in value.axes or value.function in FOLDS:
            shared &= set(value.axes)
    loads: list[Any] = [v.attr for v in nest.values if v.function == "load" and 0 in v.axes]
    if not shared or not loads:
        return 0, ()
    array, subscript = max(loads, key=lambda load: sum([entry >= 0 for entry in load[1]]))
    order = sorted(
        [0, *shared], key=lambda axis: -abs(inputs[array].strides[subscript.index(axis)])
    )
    rows = 0
    if not any(0 in value.reduced for value in nest.values):
        inner = order[order.index(0) + 1 :]
        rows = next((axis for axis in reversed(inner) if nest.sizes[axis] >= 64), 0)
    return rows, tuple(order[: order.index(rows)])


class _NestPlanner:
    def __init__(self, problem: Problem[Nest]) -> None:
        nest, self.problem, self.target = problem.operation, problem, problem.target
        self.rows, self.batch = _outer_axes(nest, problem.inputs)
        values, outputs = unrolled(nest, (self.rows, *self.batch))
        values, self.outputs = with_row_totals(values, outputs, self.rows)
        self.values = contracted(values, self.outputs, problem.settings.strict_floats)
        self.sizes, self.memory = nest.sizes, NestMemory(nest.sizes, self.rows)
        self.choice = VectorChoice(self.values, self.sizes, self.rows, self.memory, self.target)
        self.before: list[Step] = []  # the copies of whole inputs
        self.copies: dict[tuple[int, int], int] = {}  # by input and dense dimension
        self.packed: dict[tuple[int, int], ValueSlot] = {}  # by value and dense axis
        self.loops: list[SweepLoops] = []
        self.homes: dict[int, ValueSlot] = {}
        for view in problem.inputs:
            self.memory.add_view(view)
        for number, value in enumerate(self.values):
            if value.function == "load":
                self.homes[number] = ValueSlot(number, *value.attr)  # type: ignore[misc]
        # By result, the folds over the rows. Each piece of the rows has a partial result.
        self.totals = {
            output.result: self.values[output.value].function
            for output in self.outputs
            if self.rows in self.values[output.value].reduced
        }
        self.results = [
            self.memory.add_view(View.temporary(view.shape, view.dtype), is_partial=True)
            if number in self.totals
            else self.memory.add_view(view)
            for number, view in enumerate(problem.post.outputs)
        ]

    def plan(self) -> Plan:
        stored = {output.value for output in self.outputs}
        sweeps = sweeps_of(self.values, stored, self.rows, self.batch, self._streams)
        held = sum(self._row_bytes(n) for sweep in sweeps for n in sweep.roots if n not in stored)
        widest = LARGEST_GROUP * self.choice.register_lanes([n for s in sweeps for n in s.roots])
        has_long_rows = held * widest > self.target.l2_bytes // 2
        most_rows = self._most_rows(sweeps, widest, held * has_long_rows)
        for sweep in sweeps:
            self._add_sweep(sweep, most_rows, has_long_rows)
        return self._steps(sweeps)

    def _axes(self, number: int) -> list[int]:
        return [axis for axis in self.values[number].axes if axis not in self.batch]

    def _row_bytes(self, number: int) -> int:
        """0 for a value that is the same in all rows."""
        axes, itemsize = self._axes(number), self.values[number].dtype.itemsize
        return self.memory.row_elements(axes) * itemsize if self.rows in axes else 0

    def _streams(self, number: int) -> bool:
        """Whether a fold reads an input once, and along the axis that it reduces."""
        fold = self.values[number]
        span, pending = tuple(sorted(fold.axes + fold.reduced)), list(fold.operands)
        for each in pending:
            value = self.values[each]
            if value.axes != span or value.function in FOLDS:
                continue
            pending += [operand for operand in value.operands if operand not in pending]
            if (
                each in self.homes
                and self.memory.closest_axis(self.homes[each]) == fold.reduced[-1]
            ):
                return self.sizes[fold.reduced[-1]] >= 2 * self.choice.register_lanes([each])
        return False

    def _most_rows(self, sweeps: Sequence[Sweep], count: int, held: int) -> int:
        """How many rows a vector or a group may take. A block holds at least as many, so fewer
        keep long rows in cache from one sweep to the next."""
        passed = {
            number
            for sweep in sweeps
            for number in sweep.reads
            if set(sweep.kept + sweep.reduced).issubset(self.values[number].axes)
            and self.memory.closest_axis(self.homes.get(number, ValueSlot(0, 0, ()))) != self.rows
            and not any(self.values[each].function in FOLDS for each in sweep.inner)
        }
        size = most(sum(map(self._row_bytes, passed)), held)
        while count > LARGEST_GROUP and (
            count * size > self.target.l2_bytes // 2 or 4 * count > self.sizes[self.rows]
        ):
            count //= 2
        return count

    def _add_sweep(self, sweep: Sweep, most_rows: int, has_long_rows: bool) -> None:
        reads = [self.homes[number] for number in sweep.reads]
        writes = [
            ValueSlot(value, self.results[result], subscript)
            for value, result, subscript in self.outputs
            if value in sweep.roots
        ]
        axis = self.choice.axis(sweep, reads, writes, has_long_rows)
        for slot in writes:
            self.homes.setdefault(slot.value, slot)
        for root in sweep.roots:
            if root not in self.homes:
                dense, dtype = axis if axis in sweep.kept else self.rows, self.values[root].dtype
                self.homes[root] = self.memory.add_scratch(root, dtype, sweep.kept, dense)
                writes.append(self.homes[root])
        loops = {*sweep.kept, *sweep.reduced}.union(*[self.values[n].reduced for n in sweep.inner])
        reads = [self._dense(slot, axis, sweep.kept, loops, most_rows) for slot in reads]
        self.loops.append(self.choice.loops(sweep, axis, most_rows, reads, writes))

    def _dense(
        self, slot: ValueSlot, axis: int, kept: Sequence[int], loops: set[int], most_rows: int
    ) -> ValueSlot:
        """The slot, or that of a copy whose elements are neighbours along `axis`."""
        value, stride = self.values[slot.value], self.memory.fixed_stride(slot, axis)
        if stride in (0, value.dtype.itemsize):
            return slot
        axes = self._axes(slot.value)
        if self.rows not in axes:
            return slot._replace(array=self._whole_copy(slot.array, slot.subscript.index(axis)))
        is_read_once = loops.issubset(axes) and (stride is not None or axes == [axis])
        if (
            is_read_once
            or kept == (axis,) == (*axes,)
            or self._row_bytes(slot.value) > _MOST_COPIED_ROW_BYTES
        ):
            return slot
        if (slot.value, axis) not in self.packed:
            copy = self.memory.add_scratch(slot.value, value.dtype, axes, axis)
            self.loops.append(self.choice.copy_loops(slot, copy, most_rows))
            self.packed[slot.value, axis] = copy
        return self.packed[slot.value, axis]

    def _whole_copy(self, array: int, dense: int) -> int:
        if (array, dense) not in self.copies:
            view = self.memory.views[array]
            order = [*[each for each in range(view.ndim) if each != dense], dense]
            copy = View.temporary(view.shape, view.dtype, order)
            self.before += plan_copy(view, copy, self.problem.settings).steps
            self.copies[array, dense] = self.memory.add_view(copy)
        return self.copies[array, dense]

    def _span(self, value: NestValue) -> int:
        return self.memory.row_elements(
            [a for a in value.axes + value.reduced if a not in self.batch]
        )

    def _row_work(self, sweeps: Sequence[Sweep]) -> int:
        work = sum(
            self._span(self.values[number]) * (value_cost(self.values, number) + 1)
            for sweep in sweeps
            for number in sweep.roots + sweep.inner + sweep.reads
        )
        return work // self.choice.register_lanes(range(len(self.values))) + 1

    def _block_rows(self, grain: int) -> int:
        """As many as the first cache holds, and few enough to share them out."""
        size, slots = (
            self.sizes[self.rows],
            [s for each in self.loops for s in each.reads + each.writes],
        )
        outside = {s.value for s in slots if not self.memory.arrays[s.array].is_scratch}
        row_bytes = self.memory.scratch_row_bytes() + sum(map(self._row_bytes, outside))
        count = least(self.target.l1_bytes // most(row_bytes, 1), size // _ENOUGH_PIECES)
        if self.totals:  # each block reads and writes the partial results
            fitting = self.target.l2_bytes // most(self.memory.scratch_row_bytes(), 1)
            count = most(count, least(least(LEAF, size), fitting))
        count = least(count, _MOST_BLOCK_ROWS)
        return most(count // grain, 1) * grain

    def _is_long(self, number: int, sweep: SweepLoops, block_rows: int) -> bool:
        """Whether a sum has more terms in a lane than it adds plainly."""
        fold = self.values[number]
        if not stretch_of(fold) or len(fold.reduced) > 1:
            return bool(stretch_of(fold))
        (axis,) = fold.reduced
        count = block_rows if axis == self.rows else self.sizes[axis]
        return count > stretch_of(fold) * (sweep.lanes if axis == sweep.vector_axis else 1)

    def _with_prefetches(self) -> list[SweepLoops]:
        """The last sweep that reads a large input again asks for the next block of it."""
        readers: dict[int, list[int]] = {}
        for position, sweep in enumerate(self.loops):
            for slot in sweep.reads:
                is_dense = self.memory.closest_axis(slot) == sweep.vector_axis != self.rows
                if (
                    is_dense
                    and self.rows in slot.subscript
                    and slot.array < len(self.problem.inputs)
                ):
                    readers.setdefault(slot.value, []).append(position)
        loops = self.loops.copy()
        for value, (*earlier, last) in readers.items():
            if earlier and self._row_bytes(value) <= self.target.l1_bytes // 2:
                loops[last] = loops[last]._replace(prefetches=(*loops[last].prefetches, value))
        return loops

    def _steps(self, sweeps: Sequence[Sweep]) -> Plan:
        settings, size, rows = self.problem.settings, self.sizes[self.rows], self.rows
        grain = max(
            each.lanes if each.vector_axis == rows else each.group if each.group_axis == rows else 1
            for each in self.loops
        )
        block_rows, row_work = self._block_rows(grain), self._row_work(sweeps)
        items, blocks = math.prod([self.sizes[a] for a in self.batch]), ceil_div(size, block_rows)
        traffic = sum(map(footprint, self.problem.inputs + self.problem.post.outputs))
        threads, tasks = split_work(items * size * row_work, traffic, settings)
        if self.totals:
            prompt = MOST_WORK_PER_TASK // (block_rows * row_work)
            together = least(least(blocks // _ENOUGH_PIECES, prompt), LEAF)
            together = most(together, ceil_div(_LEAST_PIECE_ROWS, block_rows))
        else:
            together = most(blocks * items // (4 * tasks), 1)
        pieces = ceil_div(blocks, together)
        after, partials = self._totals(pieces)
        arguments, scratch_bytes = self.memory.arguments(block_rows)
        arguments |= {f"size{axis}": each for axis, each in enumerate(self.sizes)} | partials
        arguments |= {
            "block_rows": block_rows,
            "piece_rows": together * block_rows,
            "pieces": pieces,
        }
        main = [each for each in self.loops if each.writes[0] not in self.packed.values()]
        compensated = [
            number
            for sweep, loops in zip(sweeps, main, strict=True)
            for number in sweep.roots + sweep.inner
            if self._is_long(number, loops, block_rows)
        ]
        spec = NestSpec(
            values=tuple(self.values),
            arrays=tuple(self.memory.arrays),
            sweeps=tuple(self._with_prefetches()),
            rows=rows,
            batch=self.batch,
            grain=grain,
            compensated=tuple(compensated),
        )
        step = Step(spec, arguments, items * pieces, least(threads, items * pieces), scratch_bytes)
        notes = [with_tasks(f"{size} rows, in blocks of {block_rows}", step)]
        return Plan([*self.before, step, *after], notes + list(map(self._described, self.loops)))

    def _totals(self, pieces: int) -> tuple[list[Step], dict[str, int]]:
        """Gives the partial results their memory, and combines them."""
        steps: list[Step] = []
        strides = {}
        for result, function in self.totals.items():
            out, array = self.problem.post.outputs[result], self.results[result]
            partials, kind = (
                View.temporary((pieces, *out.shape), out.dtype),
                function.replace("dot", "sum"),
            )
            self.memory.views[array] = replace(self.memory.views[array], buffer=partials.buffer)
            strides[f"array{array}_piece"] = partials.strides[0]
            total = Reduce(
                out.shape, out.dtype, kind, partials.shape, (0,), Formula.identity(out.dtype)
            )
            problem = Problem(total, (partials,), Post.store(out), self.problem.settings)
            steps += plan_reduce(problem).steps
        return steps, strides

    def _described(self, sweep: SweepLoops) -> str:
        def sizes(axes: Sequence[int]) -> str:
            return " x ".join(
                "rows" if axis == self.rows else f"{self.sizes[axis]}" for axis in axes
            )

        names = ", ".join(self.values[slot.value].function for slot in sweep.writes)
        what = "a copy" if sweep.writes[0] in self.packed.values() else names
        over = f" over {sizes(sweep.reduced)}" if sweep.reduced else ""
        each = f" for {sizes(sweep.kept)}" if sweep.kept else ""
        group = f", {sweep.group} at a time" if sweep.group > 1 else ""
        return f"{what}{over}{each}: {sweep.lanes} lanes along {sizes([sweep.vector_axis])}{group}"


def _plan(problem: Problem[Nest]) -> Plan:
    return _NestPlanner(problem).plan()


IMPLEMENTATIONS = (Implementation("sweeps", _plan),)
