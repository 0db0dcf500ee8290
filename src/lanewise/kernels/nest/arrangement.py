"""Arranges a nest as loops on memory: its sweeps, with the copies that make their vectors dense."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.base.sizes import most
from lanewise.graph.nests import FOLDS, Nest
from lanewise.kernels.nest.kernel import SweepLoops, ValueSlot
from lanewise.kernels.nest.memory import NestMemory
from lanewise.kernels.nest.sweeps import Sweep, sweeps_of
from lanewise.kernels.nest.unrolling import contracted, unrolled, with_row_totals
from lanewise.kernels.nest.vectors import LARGEST_GROUP, MOST_LANES, VectorChoice, register_lanes
from lanewise.kernels.problem import Problem
from lanewise.runtime.memory.views import View

_LEAST_INNER_ROWS = 64
_MOST_COPIED_ROW_BYTES = 128 << 10


def _outer_axes(nest: Nest, inputs: Sequence[View]) -> tuple[int, tuple[int, ...]]:
    """The axis that is cut into blocks, and the batch axes.

    An axis that all values have with axis 0, and that nothing reduces, may take its place.
    """
    shared = {axis for value in nest.values for axis in value.axes if axis}
    for value in nest.values:
        shared -= {*value.reduced, value.attr if value.function == "choose" else None}
        if 0 in value.axes or value.function in FOLDS:
            shared &= set(value.axes)
    loads: list[Any] = [v.attr for v in nest.values if v.function == "load" and 0 in v.axes]
    if not shared or not loads:
        return 0, ()
    array, subscript = max(loads, key=lambda load: sum([entry >= 0 for entry in load[1]]))
    strides = dict(zip(subscript, inputs[array].strides, strict=True))
    order, rows = sorted([0, *shared], key=lambda axis: -abs(strides[axis])), 0
    if not any(0 in value.reduced for value in nest.values):
        inner = order[order.index(0) + 1 :]
        rows = next((a for a in reversed(inner) if nest.sizes[a] >= _LEAST_INNER_ROWS), 0)
    return rows, tuple(order[: order.index(rows)])


class NestArrangement:
    def __init__(self, problem: Problem[Nest]) -> None:
        nest, self._target = problem.operation, problem.target
        self.rows, self.batch = _outer_axes(nest, problem.inputs)
        values, outputs = unrolled(nest, (self.rows, *self.batch))
        values, self._outputs = with_row_totals(values, outputs, self.rows)
        self.values = contracted(values, self._outputs, problem.settings.strict_floats)
        self.sizes, self.memory = nest.sizes, NestMemory(nest.sizes, self.rows)
        self.loops: list[SweepLoops] = []
        self.sweeps: dict[Sweep, SweepLoops] = {}  # the loops that are no copies
        self.whole_copies: dict[tuple[int, int], int] = {}  # by input and dense dimension
        self._packed: dict[tuple[int, int], ValueSlot] = {}  # by value and dense axis
        for view in problem.inputs:
            self.memory.add_view(view)
        loads: dict[int, Any] = {n: v.attr for n, v in enumerate(values) if v.function == "load"}
        self._homes = {number: ValueSlot(number, *load) for number, load in loads.items()}
        # By result, the folds over the rows. Each piece of the rows has a partial result.
        self.totals = {
            result: values[value].function.replace("dot", "sum")
            for value, result, _ in self._outputs
            if self.rows in values[value].reduced
        }
        self.results = [
            self.memory.add_view(View.temporary(view.shape, view.dtype), is_partial=True)
            if number in self.totals
            else self.memory.add_view(view)
            for number, view in enumerate(problem.post.outputs)
        ]
        self._arrange()

    def axes(self, number: int) -> list[int]:
        return [axis for axis in self.values[number].axes if axis not in self.batch]

    def row_bytes(self, number: int) -> int:
        """0 for a value that is the same in all rows."""
        axes, itemsize = self.axes(number), self.values[number].dtype.itemsize
        return self.memory.row_elements(axes) * itemsize if self.rows in axes else 0

    def _arrange(self) -> None:
        stored, room = {output.value for output in self._outputs}, self._target.l2_bytes // 2
        sweeps = sweeps_of(self.values, stored, self.rows, self.batch, self._streams)
        held = sum(self.row_bytes(n) for sweep in sweeps for n in sweep.roots if n not in stored)
        count = LARGEST_GROUP * max(register_lanes(self.values, s, self._target) for s in sweeps)
        count = min(count, MOST_LANES)
        has_long_rows = held * count > room
        # A block has at least the rows of a vector, so narrower ones keep long rows in cache.
        size = most(sum(map(self.row_bytes, self._passed(sweeps))), held * has_long_rows)
        while count > LARGEST_GROUP and (count * size > room or 4 * count > self.sizes[self.rows]):
            count //= 2
        self._choice = VectorChoice(
            self.values, self.sizes, self.rows, count, has_long_rows, self.memory, self._target
        )
        for sweep in sweeps:
            self._add_sweep(sweep)

    def _streams(self, number: int) -> bool:
        """Whether a fold reads an input once, and along the axis that it reduces."""
        fold = self.values[number]
        span, pending = tuple(sorted(fold.axes + fold.reduced)), list(fold.operands)
        for each in pending:
            value, home = self.values[each], self._homes.get(each)
            if value.axes == span and value.function not in FOLDS:
                pending += [operand for operand in value.operands if operand not in pending]
                if home and (axis := self.memory.closest_axis(home)) in fold.reduced:
                    lanes = self._target.vector_bytes // max(value.dtype.itemsize, 4)
                    return self.sizes[axis or 0] >= 2 * lanes
        return False

    def _passed(self, sweeps: Sequence[Sweep]) -> set[int]:
        """The inputs that a sweep reads once, a row at a time."""
        return {
            number
            for sweep in sweeps
            if not any(self.values[each].function in FOLDS for each in sweep.inner)
            for number in sweep.reads
            if set(sweep.kept + sweep.reduced).issubset(self.values[number].axes)
            and number in self._homes
            and self.memory.closest_axis(self._homes[number]) != self.rows
        }

    def _add_sweep(self, sweep: Sweep) -> None:
        reads = [self._homes[number] for number in sweep.reads]
        results = [
            ValueSlot(value, self.results[result], subscript)
            for value, result, subscript in self._outputs
            if value in sweep.roots
        ]
        axis = self._choice.axis(sweep, reads, results)
        scattered = [slot for slot in results if self._is_scattered(slot, axis)]
        writes = [slot for slot in results if slot not in scattered]
        for slot in writes:
            self._homes.setdefault(slot.value, slot)
        for root in sweep.roots:
            if root not in self._homes:
                dense, dtype = axis if axis in sweep.kept else self.rows, self.values[root].dtype
                self._homes[root] = self.memory.add_scratch(root, dtype, sweep.kept, dense)
                writes.append(self._homes[root])
        reads = [self._dense(slot, axis, sweep) for slot in reads]
        self.sweeps[sweep] = self._choice.loops(sweep, axis, reads, writes)
        self.loops.append(self.sweeps[sweep])
        for slot in scattered:
            self.loops.append(self._choice.copy_loops(self._homes[slot.value], slot))

    def _is_scattered(self, result: ValueSlot, axis: int) -> bool:
        """Whether vectors along `axis` had better reach it by way of a transposition."""
        closest, value = self.memory.closest_axis(result), self.values[result.value]
        if closest in (None, axis) or axis not in value.axes or value.function == "load":
            return False
        is_dense = self.memory.fixed_stride(result, closest or 0) == value.dtype.itemsize
        is_plain = closest not in self.batch and self.rows in value.axes
        return is_dense and is_plain and self.row_bytes(result.value) <= _MOST_COPIED_ROW_BYTES

    def _dense(self, slot: ValueSlot, axis: int, sweep: Sweep) -> ValueSlot:
        """The slot, or that of a copy whose elements are neighbours along `axis`."""
        value, stride = self.values[slot.value], self.memory.fixed_stride(slot, axis)
        if stride in (0, value.dtype.itemsize):
            return slot
        axes = self.axes(slot.value)
        if self.rows not in axes:
            return slot._replace(array=self._whole_copy(slot.array, slot.subscript.index(axis)))
        loops = {*sweep.kept, *sweep.reduced}.union(*[self.values[n].reduced for n in sweep.inner])
        is_read_once = sweep.kept == (axis,) if axes == [axis] else loops.issubset(axes) and stride
        if is_read_once or self.row_bytes(slot.value) > _MOST_COPIED_ROW_BYTES:
            return slot
        if (slot.value, axis) not in self._packed:
            copy = self.memory.add_scratch(slot.value, value.dtype, axes, axis)
            self.loops.append(self._choice.copy_loops(slot, copy))
            self._packed[slot.value, axis] = copy
        return self._packed[slot.value, axis]

    def _whole_copy(self, array: int, dense: int) -> int:
        if (array, dense) not in self.whole_copies:
            view = self.memory.views[array]
            order = [*[each for each in range(view.ndim) if each != dense], dense]
            copy = View.temporary(view.shape, view.dtype, order)
            self.whole_copies[array, dense] = self.memory.add_view(copy)
        return self.whole_copies[array, dense]
