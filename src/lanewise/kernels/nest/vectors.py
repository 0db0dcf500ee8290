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

LARGEST_GROUP = 4
_LONGEST_ROUND = 500  # instructions


class VectorChoice(NamedTuple):
    values: Sequence[NestValue]
    sizes: Shape
    rows: int
    memory: NestMemory
    target: Target

    def register_lanes(self, numbers: Sequence[int]) -> int:
        """As many as a register holds of the widest of these values."""
        widest = max([4, *[self.values[number].dtype.itemsize for number in numbers]])
        return self.target.vector_bytes // widest

    def axis(
        self,
        sweep: Sweep,
        reads: Sequence[ValueSlot],
        writes: Sequence[ValueSlot],
        has_long_rows: bool,
    ) -> int:
        """Along the memory that it passes once, and otherwise across the rows, where no lane
        needs another. Rows that scratch holds only a few of are taken one by one."""
        lanes, loops = self.register_lanes(sweep.roots + sweep.inner), sweep.kept + sweep.reduced

        def is_open(axis: int | None, least_kept: int) -> bool:
            if axis is None or axis == self.rows:
                return axis is not None
            if axis in sweep.kept:
                return self.sizes[axis] >= least_kept
            return axis in sweep.reduced and self.sizes[axis] >= 2 * lanes

        votes: Counter[int | None] = Counter()
        for slot in reads:
            if set(loops).issubset(slot.subscript):
                axis = self.memory.closest_axis(slot)
                votes[axis] += is_open(axis, 4)
        has_folds = any(self.values[n].function in FOLDS for n in sweep.roots + sweep.inner)
        for slot in writes if len(sweep.kept) > (self.rows in sweep.kept) else ():
            axis = self.memory.closest_axis(slot)
            votes[axis] += 2 * is_open(axis, lanes if has_folds else 4)
        ranked = [axis for axis, count in votes.most_common() if count]
        if has_long_rows:
            ranked += [a for a in reversed(loops) if a != self.rows and is_open(a, 4 * lanes)]
        return next((axis for axis in ranked if axis is not None), self.rows)

    def loops(
        self,
        sweep: Sweep,
        axis: int,
        most_rows: int,
        reads: Sequence[ValueSlot],
        writes: Sequence[ValueSlot],
    ) -> SweepLoops:
        values, computed = self.values, sweep.roots + sweep.inner
        kept = self._loop_order(sweep, axis, reads)
        inner = [number for number in sweep.inner if values[number].function in FOLDS]
        others = [each for each in kept if each != axis]
        reduced = tuple(sorted(sweep.reduced, key=lambda each: (each == axis, each != self.rows)))
        if inner and reduced[-1:] not in ((), (axis,), (self.rows,)):
            others.append(reduced[-1])
        group_axis = others[-1] if others and (inner or sweep.reduced) else -1
        registers, group = LARGEST_GROUP, 1
        if group_axis >= 0:
            registers, group = (
                self.target.registers // 8,
                self._fitted(LARGEST_GROUP, group_axis, most_rows),
            )
        lanes = self.register_lanes(computed)
        # The lanes of a reduced axis are added up in the end, which a short one cannot afford.
        rounds = 4 if axis in sweep.reduced and axis != self.rows else 1
        while registers > 1 and not self._suits(registers * lanes, rounds, axis, most_rows):
            registers //= 2
        cost = sum(value_cost(values, number) for number in computed) + len(reads)
        outer = sum(1 + values[n].function.startswith("arg") for n in sweep.roots if sweep.reduced)

        def is_too_large() -> bool:
            totals = outer * (1 if group_axis in sweep.reduced else group) + len(inner) * group
            is_full = registers * totals > self.target.registers * 3 // 4
            return is_full or registers * group * cost > _LONGEST_ROUND

        while registers * group > 1 and is_too_large():
            registers, group = (
                (registers, group // 2) if group >= registers else (registers // 2, group)
            )
        lanes = self._fitted(registers * lanes, axis, most_rows)
        group_axis = group_axis if group > 1 else -1
        return SweepLoops(kept, reduced, axis, lanes, group_axis, group, (*reads,), (*writes,))

    def copy_loops(self, source: ValueSlot, copy: ValueSlot, most_rows: int) -> SweepLoops:
        """For a copy into scratch, which is a transposition of squares where it can be."""
        axis, across = copy.subscript[-1], self.memory.closest_axis(source)
        lanes = self._fitted(self.register_lanes([copy.value]), axis, most_rows)
        order, itemsize = list(copy.subscript), self.values[copy.value].dtype.itemsize
        if across not in order[:-1] or self.memory.fixed_stride(source, across) != itemsize:
            return SweepLoops(copy.subscript, (), axis, lanes, -1, 1, (source,), (copy,))
        assert across is not None
        order.append(order.pop(order.index(across)))
        side = self._fitted(lanes, across, most_rows)
        return SweepLoops(tuple(order), (), axis, side, across, side, (source,), (copy,))

    def _suits(self, lanes: int, rounds: int, axis: int, most_rows: int) -> bool:
        if axis == self.rows:
            return lanes <= most_rows
        size = self.sizes[axis]
        # The last vector repeats some lanes.
        return size >= 4 * lanes or (rounds == 1 and size >= lanes and -size % lanes <= size // 4)

    def _fitted(self, count: int, axis: int, most_rows: int) -> int:
        while count > (most_rows if axis == self.rows else self.sizes[axis]):
            count //= 2
        return count

    def _loop_order(self, sweep: Sweep, axis: int, reads: Sequence[ValueSlot]) -> tuple[int, ...]:
        """The loop of the vectors is outermost if what they read is then read again from the
        first cache. Otherwise it is innermost, and memory is passed in order."""
        others = sorted(set(sweep.kept) - {axis}, key=lambda each: (each != self.rows, each))
        if axis not in sweep.kept:
            return tuple(others)
        vectors = [slot for slot in reads if axis in slot.subscript]
        is_passed_once = any(set(sweep.kept).issubset(slot.subscript) for slot in vectors)
        has_panels = axis == self.rows or self.target.l2_bytes // 2 < sum(
            self.memory.row_elements(self.values[slot.value].axes)
            * self.values[slot.value].dtype.itemsize
            for slot in vectors
        )
        return (axis, *others) if has_panels and not is_passed_once else (*others, axis)
