"""Chooses the axis that a sweep's vectors run along, their width, and the order of its loops.

The axis and the width decide the order of a sum, so they depend on true sizes and strides alone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.graph.nests import FOLDS, NestValue
from lanewise.kernels.nest.kernel import SweepLoops, ValueSlot
from lanewise.kernels.nest.memory import NestMemory
from lanewise.kernels.nest.sweeps import Sweep, value_cost
from lanewise.runtime.memory.views import Shape
from lanewise.targets.target import Target

LARGEST_GROUP = 4  # and the most registers that a vector takes
MOST_LANES = 64
_LONGEST_ROUND = 500  # instructions
_LIGHT_WORK = 6  # instructions, which may run on narrow vectors to spare a transposition


def register_lanes(values: Sequence[NestValue], sweep: Sweep, target: Target) -> int:
    """As many as a register holds of the widest value in the innermost loops."""
    computed = [values[number] for number in sweep.roots + sweep.inner]
    depth = max(len(value.axes + value.reduced) for value in computed)
    sizes = [v.dtype.itemsize for v in computed if len(v.axes + v.reduced) == depth]
    return target.vector_bytes // max(2, *sizes)


class VectorChoice(NamedTuple):
    values: Sequence[NestValue]
    sizes: Shape
    rows: int
    most_rows: int  # that a vector or a group may take
    has_long_rows: bool  # whether scratch holds so few of them that each is taken by itself
    memory: NestMemory
    target: Target

    def axis(self, sweep: Sweep, reads: Sequence[ValueSlot], writes: Sequence[ValueSlot]) -> int:
        """Along the memory that it passes once, and otherwise across the rows, where no lane
        needs another."""
        lanes, loops = register_lanes(self.values, sweep, self.target), sweep.kept + sweep.reduced
        has_loops = bool(self._inner_folds(sweep)) or sweep.reduced not in ((), (self.rows,))
        least_kept = lanes if has_loops or self._cost(sweep) > _LIGHT_WORK else 4

        def is_open(axis: int | None, least: int) -> bool:
            if axis not in loops or axis == self.rows:
                return axis in loops
            if axis in sweep.reduced:  # the lanes are added up once for all the reduced axes
                least = max(least, 2 * lanes) if len(sweep.reduced) == 1 else max(least // 2, 4)
            return self.sizes[axis or 0] >= least

        votes: Counter[int | None] = Counter()
        for slot in reads:
            if set(loops).issubset(slot.subscript):
                votes[self.memory.closest_axis(slot)] += 1
        for slot in writes if set(sweep.kept) - {self.rows} else ():
            votes[self.memory.closest_axis(slot)] += 2
        ranked = [axis for axis, _ in votes.most_common() if is_open(axis, least_kept)]
        if self.has_long_rows:
            ranked += [a for a in reversed(loops) if a != self.rows and is_open(a, 4 * lanes)]
        return next((axis for axis in ranked if axis is not None), self.rows)

    def loops(
        self, sweep: Sweep, axis: int, reads: Sequence[ValueSlot], writes: Sequence[ValueSlot]
    ) -> SweepLoops:
        kept, inner = self._loop_order(sweep, axis, reads), self._inner_folds(sweep)
        reduced = tuple(sorted(sweep.reduced, key=lambda each: (each == axis, each != self.rows)))
        others = [each for each in kept if each != axis]
        if inner and reduced[-1:] not in ((), (axis,), (self.rows,)):
            others.append(reduced[-1])
        group_axis, group, registers = -1, 1, LARGEST_GROUP
        if others and (inner or reduced):
            group_axis, registers = others[-1], self.target.registers // 8
            group = self._fitted(LARGEST_GROUP, group_axis)
        lanes = register_lanes(self.values, sweep, self.target)
        while registers > 1 and not self._suits(registers * lanes, axis, axis in reduced):
            registers //= 2
        folds = inner or (sweep.roots if reduced else [])
        totals = sum(1 + self.values[number].function.startswith("arg") for number in folds)
        cost = self._cost(sweep) + len(reads)
        limit = min(self.target.registers * 3 // 4 // max(totals, 1), _LONGEST_ROUND // (cost + 1))
        while registers * group > max(limit, 1):
            group, registers = (
                (group // 2, registers) if group >= registers else (group, registers // 2)
            )
        lanes, group_axis = self._fitted(registers * lanes, axis), group_axis if group > 1 else -1
        return SweepLoops(kept, reduced, axis, lanes, group_axis, group, (*reads,), (*writes,))

    def copy_loops(self, source: ValueSlot, copy: ValueSlot) -> SweepLoops:
        """For a copy into or out of scratch, which transposes squares where it can."""
        axis, across = self.memory.closest_axis(copy), self.memory.closest_axis(source)
        assert axis is not None
        itemsize = self.values[copy.value].dtype.itemsize
        lanes = self._fitted(self.target.vector_bytes // max(itemsize, 4), axis)
        held = source if self.memory.arrays[source.array].is_scratch else copy
        order = sorted(held.subscript, key=lambda each: (each == axis, each != self.rows))
        if across not in order[:-1] or self.memory.fixed_stride(source, across or 0) != itemsize:
            return SweepLoops(tuple(order), (), axis, lanes, -1, 1, (source,), (copy,))
        assert across is not None
        if held is copy:  # the other one is passed in order
            order.append(order.pop(order.index(across)))
        side = self._fitted(lanes, across)
        return SweepLoops(tuple(order), (), axis, side, across, side, (source,), (copy,))

    def _inner_folds(self, sweep: Sweep) -> list[int]:
        return [number for number in sweep.inner if self.values[number].function in FOLDS]

    def _cost(self, sweep: Sweep) -> int:
        return sum(value_cost(self.values, number) for number in sweep.roots + sweep.inner)

    def _suits(self, lanes: int, axis: int, is_reduced: bool) -> bool:
        """The last vector repeats some lanes, and those of a reduced axis are added up."""
        if axis == self.rows or lanes > MOST_LANES:
            return lanes <= self.most_rows
        size = self.sizes[axis]
        return size >= 4 * lanes or (
            not is_reduced and size >= lanes and -size % lanes <= size // 4
        )

    def _fitted(self, count: int, axis: int) -> int:
        while count > (self.most_rows if axis == self.rows else self.sizes[axis]):
            count //= 2
        return count

    def _loop_order(self, sweep: Sweep, axis: int, reads: Sequence[ValueSlot]) -> tuple[int, ...]:
        """The loop of the vectors is outermost if what they read is then read again from the
        first cache. Otherwise it is innermost, and memory is passed in order."""
        others = sorted(set(sweep.kept) - {axis}, key=lambda each: (each != self.rows, each))
        if axis not in sweep.kept:
            return tuple(others)
        vectors = [self.values[slot.value] for slot in reads if axis in slot.subscript]
        is_passed_once = any(set(sweep.kept).issubset(value.axes) for value in vectors)
        size = sum(self.memory.row_elements(value.axes) * value.dtype.itemsize for value in vectors)
        has_folds = bool(sweep.reduced or self._inner_folds(sweep))
        room = self.target.l1_bytes if has_folds else self.target.l2_bytes // 2
        has_panels = axis == self.rows or size > room
        return (axis, *others) if has_panels and not is_passed_once else (*others, axis)
