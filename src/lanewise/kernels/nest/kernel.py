"""The kernel of a nest. A task takes blocks of rows, and each block through all the sweeps.

No vector is partial: the last block, vector or group along an axis moves back so as to end with
it. What it repeats is stored again with the same bits, and is left out of sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeAlias

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.graph.formula import Formula, Term
from lanewise.graph.nests import FOLDS, NestValue, Subscript
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, broadcast, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import I32, stored_type
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.nest.totals import CompensatedTotal, FirstExtreme, RunningTotal
from lanewise.kernels.operands import unravel
from lanewise.kernels.reduce.folds import LEAF, Fold
from lanewise.kernels.transpose import transpose
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

_State: TypeAlias = list[list[Expr]]  # of each running total


class NestArray(NamedTuple):
    """An input, a result, or the part of scratch that holds a value for a block of rows."""

    strides: tuple[int | None, ...]  # in bytes; None where a parameter has it
    is_scratch: bool = False
    is_partial: bool = False  # whether each piece of the rows has one, which its blocks add to


class ValueSlot(NamedTuple):
    """Where a value lies."""

    value: int
    array: int
    subscript: Subscript


class SweepLoops(NamedTuple):
    kept: tuple[int, ...]  # the outermost first
    reduced: tuple[int, ...]
    vector_axis: int
    lanes: int  # which may fill several registers
    group_axis: int  # along which a round takes `group` positions, which share their loads
    group: int
    reads: tuple[ValueSlot, ...]
    writes: tuple[ValueSlot, ...]
    prefetches: tuple[int, ...] = ()  # the values whose next block it asks for


def stretch_of(fold: NestValue) -> int:
    """How many terms a sum of floats adds plainly. 0 for any other fold."""
    if fold.function not in ("sum", "dot") or fold.dtype.kind != "f":
        return 0
    return 16 * LEAF if fold.function == "dot" else 4 * LEAF if len(fold.operands) == 2 else LEAF


@dataclass(frozen=True)
class NestSpec:
    values: tuple[NestValue, ...]
    arrays: tuple[NestArray, ...]
    sweeps: tuple[SweepLoops, ...]
    rows: int  # the axis that is cut into blocks
    batch: tuple[int, ...]  # the axes along which a task has one position
    grain: int  # a block's rows are a multiple of this
    compensated: tuple[int, ...]  # the sums that have more than one stretch

    def build(self, target: Target) -> Kernel:
        b = Builder("nest")
        inner = [*(b.integer(f"size{axis}") for axis in self.batch), b.integer("pieces")][1:]
        *batch, piece = unravel(b, TASK, inner)
        size, step = b.integer(f"size{self.rows}"), b.integer("block_rows")
        start = b.let(piece * b.integer("piece_rows"))
        stop = b.let(ops.minimum(start + b.integer("piece_rows"), size))
        with b.range(stop, start=start, step=step, never_empty=True) as row:
            count = b.let(ops.minimum(step, stop - row + (self.grain - 1) & -self.grain))
            first = b.let(ops.minimum(row, size - count))
            origin = {self.rows: first, **dict(zip(self.batch, batch, strict=True))}
            block = _RowBlock(origin, count, b.let(row - first), piece, ops.eq(row, start))
            for sweep in self.sweeps:
                _SweepWriter(b, self, sweep, block, target).write()
        return b.finish()


class _RowBlock(NamedTuple):
    origin: dict[int, Expr]  # its first row, and its position along the batch axes
    rows: Expr
    repeated: Expr  # how many of its first rows the block before it had too
    piece: Expr
    starts_piece: Expr


class _Round(NamedTuple):
    """A round of the loops so far. A value has a vector for each of its group's positions."""

    positions: dict[int, Expr]
    repeated: dict[int, Expr]  # how many of the first lanes, or of the group, came before
    known: dict[int, list[Expr]]

    def at(self, axis: int, position: Expr, repeated: Expr | None = None) -> _Round:
        more = {} if repeated is None else {axis: repeated}
        return _Round(self.positions | {axis: position}, self.repeated | more, self.known.copy())


class _SweepWriter:
    def __init__(
        self, b: Builder, spec: NestSpec, sweep: SweepLoops, block: _RowBlock, target: Target
    ) -> None:
        self.b, self.spec, self.sweep, self.block, self.target = b, spec, sweep, block, target
        self.values, self.reads = spec.values, {slot.value: slot for slot in sweep.reads}
        self.starts: dict[tuple[int, Subscript], Expr] = {}
        for slot in sweep.reads + sweep.writes:
            if _row_of(slot) not in self.starts:
                self.starts[_row_of(slot)] = b.let(self._start(slot))

    def write(self) -> None:
        self._kept_loops(self.sweep.kept, _Round({}, {}, {}))

    def _kept_loops(self, axes: Sequence[int], round: _Round) -> None:
        if not axes:
            self._roots(round)
            return
        self._hoist([slot.value for slot in self.sweep.writes], round)
        axis, step = axes[0], self._step(axes[0])
        with self.b.range(self._size(axis), step=step, never_empty=True) as counter:
            self._kept_loops(axes[1:], self._moved_back(round, axis, counter))

    def _roots(self, round: _Round) -> None:
        sweep = self.sweep
        roots = list(dict.fromkeys([slot.value for slot in sweep.writes]))
        if sweep.reduced:
            results = self._folded(roots, sweep.reduced, round)
        else:
            self._compute(roots, round)
            results = {root: list(map(self.b.let, round.known[root])) for root in roots}
        for slots in self._bundles():
            for member, parts in enumerate(zip(*[results[s.value] for s in slots], strict=True)):
                if len(slots) == 1:
                    self._store(slots[0], round, member, parts[0])
                else:
                    self.b.store(self._address(slots[0], round, member), ops.interleave(parts))

    def _bundles(self) -> list[list[ValueSlot]]:
        """The writes. Those whose lanes alternate in memory, as coordinates do, go together."""
        rows: dict[object, list[ValueSlot]] = {}
        for slot in self.sweep.writes:
            rows.setdefault(_row_of(slot), []).append(slot)
        bundles = []
        for slots in rows.values():
            size, array = self.values[slots[0].value].dtype.itemsize, slots[0].array
            step = self._stride(slots[0], self.sweep.vector_axis).value
            offsets = [self._offset(slot).value for slot in slots]
            is_dense = step == size * len(slots) and offsets == list(range(0, step, size))
            is_whole = is_dense and not self.spec.arrays[array].is_partial
            bundles += [slots] if is_whole else [[slot] for slot in slots]
        return bundles

    # Loops

    def _size(self, axis: int) -> Expr:
        return self.block.rows if axis == self.spec.rows else self.b.integer(f"size{axis}")

    def _step(self, axis: int) -> int:
        sweep = self.sweep
        return {sweep.group_axis: sweep.group, sweep.vector_axis: sweep.lanes}.get(axis, 1)

    def _moved_back(self, round: _Round, axis: int, counter: Expr) -> _Round:
        if axis == self.spec.rows or self._step(axis) == 1:
            return round.at(axis, counter)
        position = self.b.let(ops.minimum(counter, self._size(axis) - self._step(axis)))
        return round.at(axis, position, counter - position)

    def _members(self, axes: Sequence[int]) -> int:
        return self.sweep.group if self.sweep.group_axis in axes else 1

    # Folds

    def _total(self, number: int) -> RunningTotal:
        fold = self.values[number]
        type = stored_type(fold.dtype).with_lanes(self.sweep.lanes)
        if fold.function.startswith("arg"):
            key = stored_type(self.values[fold.operands[0]].dtype).with_lanes(type.lanes)
            return FirstExtreme(fold.function[3:], key, type.element)
        kind = CompensatedTotal if number in self.spec.compensated else RunningTotal
        return kind("sum" if fold.function == "dot" else fold.function, type)

    def _folded(
        self, folds: Sequence[int], axes: Sequence[int], round: _Round
    ) -> dict[int, list[Expr]]:
        """Folds over the same axes, in one loop."""
        members = self._members(self.values[folds[0]].axes)
        totals = [(fold, m, self._total(fold)) for fold in folds for m in range(members)]
        state = self._fold_loops(axes, totals, [t.start() for *_, t in totals], round)
        results: dict[int, list[Expr]] = {fold: [] for fold in folds}
        for (fold, _, total), parts in zip(totals, state, strict=True):
            finish = total.across_lanes if self.sweep.vector_axis in axes else total.result
            results[fold].append(self.b.let(finish(parts)))
        return results

    def _fold_loops(
        self,
        axes: Sequence[int],
        totals: Sequence[tuple[int, int, RunningTotal]],
        state: _State,
        round: _Round,
    ) -> _State:
        b, axis, step = self.b, axes[0], self._step(axes[0])
        self._hoist([fold for fold, _, _ in totals], round)
        start, stop = index(0), self._size(axis)
        if axis == self.spec.rows and step == 1:
            start = self.block.repeated
        if len(axes) > 1:
            return self._loop(
                start,
                stop,
                1,
                state,
                lambda at, inner: self._fold_loops(axes[1:], totals, inner, round.at(axis, at)),
            )
        has_tail = axis == self.sweep.vector_axis and axis != self.spec.rows
        whole = b.let(stop & -step) if has_tail else stop

        def absorb(counter: Expr, inner: _State) -> _State:
            if axis == self.spec.rows and step > 1:
                here = round.at(axis, counter, ops.maximum(self.block.repeated - counter, 0))
            else:
                here = (
                    round.at(axis, counter) if has_tail else self._moved_back(round, axis, counter)
                )
            return self._absorbed(totals, inner, here, axis)

        def as_stretch(outer: _State, run: Callable[[_State], _State]) -> _State:
            pairs = [(total, parts) for (*_, total), parts in zip(totals, outer, strict=True)]
            inner = run([total.opened(parts) for total, parts in pairs])
            return [t.closed(parts, new) for (t, parts), new in zip(pairs, inner, strict=True)]

        sums = [self.values[fold] for fold, _, _ in totals if fold in self.spec.compensated]
        if sums:
            length = min(map(stretch_of, sums)) * (step if axis == self.sweep.vector_axis else 1)

            def stretch(first: Expr, outer: _State) -> _State:
                end = b.let(ops.minimum(first + length, whole))
                return as_stretch(outer, lambda inner: self._loop(first, end, step, inner, absorb))

            state = self._loop(start, whole, length, state, stretch)
        else:
            state = self._loop(start, whole, step, state, absorb)
        if not has_tail:
            return state

        def tail(inner: _State) -> _State:
            return self._absorbed(totals, inner, self._moved_back(round, axis, whole), axis)

        flat = b.branch(whole < stop, lambda: _flat(as_stretch(state, tail)), lambda: _flat(state))
        return _shaped(flat, state)

    def _loop(
        self, start: Expr, stop: Expr, step: int, state: _State, body: Callable[..., _State]
    ) -> _State:
        with self.b.loop(
            stop, start=start, step=step, carry=_flat(state), never_empty=True
        ) as loop:
            loop.next = _flat(body(loop.counter, _shaped(loop.carried, state)))
        return _shaped(loop.results, state)

    def _absorbed(
        self,
        totals: Sequence[tuple[int, int, RunningTotal]],
        state: _State,
        round: _Round,
        axis: int,
    ) -> _State:
        self._compute([each for fold, *_ in totals for each in self.values[fold].operands], round)
        following, steps, is_along = [], self._members([axis]), axis == self.sweep.vector_axis
        for (fold, member, total), parts in zip(totals, state, strict=True):
            operands = [round.known[each] for each in self.values[fold].operands]
            for step in range(steps):
                terms = [each[(member + step) % len(each)] for each in operands]
                new = total.absorbed(parts, terms, round.positions[axis] + step, is_along)
                if total.fold.kind == "sum":
                    new = [self._unless_repeated(round, [axis], step, new[0], parts[0])]
                parts = list(map(self.b.let, new))
            following.append(parts)
        return following

    def _unless_repeated(
        self, round: _Round, axes: Sequence[int], member: int, new: Expr, old: Expr
    ) -> Expr:
        for axis in axes:
            if axis in round.repeated and axis == self.sweep.vector_axis:
                counter = I32.with_bits(new.type.bits)
                lanes = ops.ramp(counter.with_lanes(new.type.lanes))
                new = ops.select(lanes < ops.cast(round.repeated[axis], counter), old, new)
            elif axis in round.repeated and member < self.sweep.group - 1:
                new = ops.select(round.repeated[axis] > member, old, new)
        return new

    # Values

    def _needed(self, wanted: Sequence[int], round: _Round, enters_folds: bool) -> list[int]:
        """Those of these values, and of what they need, that are not yet known."""
        found = {each for each in wanted if each not in round.known}
        pending = list(found)
        for number in pending:
            value = self.values[number]
            if number not in self.reads and (enters_folds or value.function not in FOLDS):
                new = set(value.operands) - found - round.known.keys()
                found |= new
                pending += new
        return sorted(found)

    def _hoist(self, wanted: Sequence[int], round: _Round) -> None:
        """Reads what stays the same in the loops that follow."""
        fixed = {*round.positions, *self.spec.batch}
        for number in self._needed(wanted, round, True):
            if number in self.reads and fixed.issuperset(self.values[number].axes):
                round.known[number] = self._read(self.reads[number], round)

    def _compute(self, wanted: Sequence[int], round: _Round) -> None:
        needed = self._needed(wanted, round, False)
        folds = [n for n in needed if self.values[n].function in FOLDS and n not in self.reads]
        while folds:
            fold = self.values[folds[0]]
            alike = [each for each in folds if self.values[each].reduced == fold.reduced]
            round.known.update(self._folded(alike, fold.reduced, round))
            folds = [each for each in folds if each not in alike]
        for number in needed:
            if number in self.reads:
                round.known[number] = self._read(self.reads[number], round)
            elif number not in round.known:
                operands = [round.known[each] for each in self.values[number].operands]
                round.known[number] = [
                    self._term(self.values[number], [each[m % len(each)] for each in operands])
                    for m in range(max(map(len, operands), default=1))
                ]

    def _term(self, value: NestValue, operands: Sequence[Expr]) -> Expr:
        attr: Any = value.attr
        if value.function == "literal":
            type = stored_type(value.dtype).with_lanes(self.sweep.lanes)
            return Expr(Op.CONST, type, (), int.from_bytes(attr, "little"))
        if value.function == "muladd":
            x, y, z = operands
            return ops.muladd(x if attr[0] > 0 else -x, y, z if attr[1] > 0 else -z)
        count, dtypes = len(operands), tuple([self.values[each].dtype for each in value.operands])
        term = Term(value.function, tuple(range(count)), value.dtype, attr)
        (result,) = apply_formula(Formula(dtypes, (term,), (count,)), operands, self.target)
        return broadcast(result, self.sweep.lanes)

    # Memory

    def _stride(self, slot: ValueSlot, axis: int) -> Expr:
        if axis not in slot.subscript:
            return index(0)
        return self._stride_of(slot.array, slot.subscript.index(axis))

    def _stride_of(self, array: int, dimension: int) -> Expr:
        fixed = self.spec.arrays[array].strides[dimension]
        return self.b.integer(f"array{array}_stride{dimension}") if fixed is None else index(fixed)

    def _start(self, slot: ValueSlot) -> Expr:
        """The address of the block's first element."""
        array, name = self.spec.arrays[slot.array], f"array{slot.array}"
        if array.is_scratch:
            return SCRATCH + self.b.integer(name)
        pointer = self.b.pointer(name)
        if array.is_partial:
            pointer += self.block.piece * self.b.integer(f"{name}_piece")
        for axis, position in self.block.origin.items():
            pointer += position * self._stride(slot, axis)
        return pointer

    def _offset(self, slot: ValueSlot) -> Expr:
        """That of its fixed positions."""
        fixed = [
            (dimension, ~entry) for dimension, entry in enumerate(slot.subscript) if entry < ~0
        ]
        return sum([self._stride_of(slot.array, each) * at for each, at in fixed], index(0))

    def _address(self, slot: ValueSlot, round: _Round, member: int) -> Expr:
        pointer = self.starts[_row_of(slot)]
        offset = self._offset(slot) + self._stride(slot, self.sweep.group_axis) * member
        if offset.value is None:  # the same in all rounds, so it is added first
            pointer, offset = pointer + offset, index(0)
        for axis, position in round.positions.items():
            pointer += position * self._stride(slot, axis)
        return pointer + offset

    def _read(self, slot: ValueSlot, round: _Round) -> list[Expr]:
        b, sweep, element = self.b, self.sweep, stored_type(self.values[slot.value].dtype)
        type, stride = element.with_lanes(sweep.lanes), self._stride(slot, sweep.vector_axis)
        places = [self._address(slot, round, m) for m in range(self._members(slot.subscript))]
        if stride.value == 0:
            return [b.let(broadcast(b.load(element, place), sweep.lanes)) for place in places]
        is_dense_across = self._stride(slot, sweep.group_axis).value == element.bytes
        if stride.value != element.bytes and is_dense_across and sweep.group == sweep.lanes:
            return transpose([b.load(type, places[0] + stride * i) for i in range(sweep.lanes)])
        if slot.value in sweep.prefetches:
            ahead = self._stride(slot, self.spec.rows) * b.integer("block_rows")
            for place in places:
                for line in range(0, type.bytes, CACHE_LINE):
                    b.prefetch(place + ahead + line, 2)
        return [b.load(type, place, None, stride) for place in places]

    def _store(self, slot: ValueSlot, round: _Round, member: int, result: Expr) -> None:
        place = self._address(slot, round, member)
        stride = self._stride(slot, self.sweep.vector_axis)
        if self.spec.arrays[slot.array].is_partial:
            function = self.values[slot.value].function
            fold = Fold("sum" if function == "dot" else function)
            old = self.b.load(result.type, place, None, stride)
            new = ops.select(self.block.starts_piece, result, fold.combine(old, result))
            result = self._unless_repeated(round, self.sweep.kept, member, new, old)
        self.b.store(place, result, None, stride)


def _row_of(slot: ValueSlot) -> tuple[int, Subscript]:
    """Slots that differ only in fixed positions share the register of their address."""
    return slot.array, tuple([max(entry, ~0) for entry in slot.subscript])


def _flat(state: _State) -> list[Expr]:
    return [part for parts in state for part in parts]


def _shaped(flat: Sequence[Expr], like: _State) -> _State:
    parts = iter(flat)
    return [list(islice(parts, len(each))) for each in like]
