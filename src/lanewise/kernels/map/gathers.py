"""Reads the inputs of a formula that are tables, at indices which the formula computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from lanewise.graph.formula import Formula, Lookup, Pick
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, broadcast, const, index
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import Fail
from lanewise.ir.types import I32, I64, U8, U32, U64
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.map.fetching import axis_size, axis_stride, fetched, spilled
from lanewise.kernels.operands import Access, Cursor
from lanewise.targets.target import Target

NARROW_BYTES = 1 << 29  # of a table whose positions and offsets are computed in 32 bits
OUT_OF_RANGE = (
    "indices holds {culprit#}, which is out of range; "
    "expected at least -{axis_size#} and less than {axis_size#}, the size of x along the axis"
)
CHANGED = "an index changed while it was read; expected nothing to write to it"


def from_start(indices: Expr, size: Expr) -> Expr:
    wide = ops.cast(indices, I64)
    return wide + (wide >> 63 & size) if indices.type.is_signed else wide


def checked_offset(b: Builder, given: Expr, axis: int) -> Expr:
    """The bytes that one index moves along an axis. The kernel fails if it is out of range."""
    position = b.let(from_start(given, axis_size(b, axis)))
    with b.when(ops.cast(position, U64) >= ops.cast(axis_size(b, axis), U64)):
        b.store(b.pointer(f"culprit{axis}"), ops.cast(given, I64))
        b.add(Fail(OUT_OF_RANGE.replace("#", str(axis))))
    return position * axis_stride(b, axis)


class Gatherer:
    """For one row. What the whole row shares is checked or loaded once, when this is made."""

    def __init__(
        self,
        formula: Formula,
        operands: Sequence[Cursor],
        fixed: dict[int, Expr],
        lanes: int,
        target: Target,
    ) -> None:
        """`fixed` has the vectors of the operands that are broadcast along the row."""
        self._b, self._formula, self._lanes, self._target = operands[0].b, formula, lanes, target
        self._cursors = list(operands)
        is_shared = formula.follow_from([n in fixed for n in range(len(operands))])
        shared = [p for each in formula.lookups for p in each.picks if is_shared[p.value]]
        offsets = {
            pick: checked_offset(self._b, ops.lanes_of(given, 0), pick.axis)
            for pick, given in self._indices(shared, fixed).items()
        }
        self._lookups, self._registers = [], {}
        for lookup in formula.lookups:
            moved = sum([offsets[pick] for pick in lookup.picks if pick in offsets], index(0))
            for n in lookup.inputs:
                self._cursors[n] = operands[n].shifted(moved).at(())
            lookup = replace(lookup, picks=tuple([p for p in lookup.picks if p not in offsets]))
            self._lookups.append(lookup)
            table = self._cursors[lookup.inputs[0]]
            if lookup.entries and lookup.picks and table.operand.access is Access.BROADCAST:
                self._registers[lookup] = self._loaded_table(table, lookup)

    def complete(self, values: dict[int, Expr], column: Value, count: Value | None) -> None:
        """Adds the tables' elements to the values of the other inputs."""
        pending = self._lookups
        while pending:
            is_known = self._formula.follow_from([n in values for n in range(len(self._cursors))])
            ready = [each for each in pending if all(is_known[p.value] for p in each.picks)]
            pending = [each for each in pending if each not in ready]
            indices = self._indices([pick for each in ready for pick in each.picks], values)
            if count is None:
                self._check(ready, indices)
            for lookup in ready:
                tables = [self._cursors[n].moved(-1, column) for n in lookup.inputs]
                found = self._read(lookup, tables, indices, count)
                values.update(zip(lookup.inputs, found, strict=True))

    def _indices(self, picks: Sequence[Pick], values: dict[int, Expr]) -> dict[Pick, Expr]:
        """The formula keeps its outputs, since their uses decide what becomes a multiply-add."""
        if not picks:
            return {}
        formula, types = self._formula, [each.operand.type for each in self._cursors]
        inputs = [values.get(n, const(t.with_lanes(self._lanes), 0)) for n, t in enumerate(types)]
        wider = replace(formula, outputs=(*[pick.value for pick in picks], *formula.outputs))
        results = apply_formula(wider, inputs, self._target)
        return {p: broadcast(x, self._lanes) for p, x in zip(picks, results, strict=False)}

    def _read(
        self, lookup: Lookup, tables: list[Cursor], indices: dict[Pick, Expr], count: Value | None
    ) -> list[Expr]:
        first, lanes = tables[0], self._lanes
        if lookup.is_unread:
            return [const(first.operand.type.with_lanes(lanes), 0)]
        if not lookup.picks:
            return [table.load(lanes, count) for table in tables]
        given = {pick: indices[pick] for pick in lookup.picks}
        if count is not None:
            return self._one_by_one(given, ops.minimum(count, lanes), tables)
        positions = {pick: self._position(x, pick, lookup) for pick, x in given.items()}
        if (table := self._registers.get(lookup)) is not None:
            found = ops.permute(table, ops.cast(positions[lookup.picks[0]], table.type))
            return [ops.bitcast(found, first.operand.type)]
        return fetched(tables, positions, lookup.is_narrow, self._target)

    def _position(self, given: Expr, pick: Pick, lookup: Lookup) -> Expr:
        """Counted from the start, if the index is in range."""
        if not given.type.is_signed:
            return given
        size = axis_size(self._b, pick.axis)
        if not lookup.is_narrow:
            return from_start(given, size)
        low = ops.cast(_in_32_bits(given), U32)
        return ops.minimum(low, low + ops.cast(size, U32))  # the other one is huge, or too large

    def _check(self, lookups: Sequence[Lookup], indices: dict[Pick, Expr]) -> None:
        b, faults = self._b, {}
        for lookup in lookups:
            for pick in [pick for pick in lookup.picks if pick.is_checked]:
                given = _in_32_bits(indices[pick]) if lookup.is_narrow else indices[pick]
                word = U32 if lookup.is_narrow and given.type.bits <= 32 else U64
                size, x = ops.cast(axis_size(b, pick.axis), word), ops.cast(given, word)
                faults[pick] = x + size >= size + size if given.type.is_signed else x >= size
        if not faults:
            return
        fault, half = reduce(or_, dict.fromkeys(faults.values())), self._lanes // 2
        if self._lanes > 32:
            fault = ops.lanes_of(fault, 0, half) | ops.lanes_of(fault, half, half)
        with b.when(ops.ne(ops.mask_bits(fault), 0) if half else fault):
            self._one_by_one({pick: indices[pick] for pick in faults}, index(self._lanes), [])
            b.add(Fail(CHANGED))

    def _one_by_one(
        self, indices: dict[Pick, Expr], count: Expr, tables: Sequence[Cursor]
    ) -> list[Expr]:
        """In a loop, which names an index that is out of range. Further lanes are 0."""
        b, types = self._b, [table.operand.type.with_lanes(self._lanes) for table in tables]
        listed = {pick: spilled(b, given) for pick, given in indices.items()}
        results = [spilled(b, const(type, 0)) for type in types]
        with b.range(count) as lane:
            offset = index(0)
            for pick, given in indices.items():
                one = b.load(given.type.element, listed[pick] + lane * given.type.element_bytes)
                offset += checked_offset(b, one, pick.axis)
            for table, result in zip(tables, results, strict=True):
                element = table.moved(-1, lane).shifted(offset).load(1)
                b.store(result + lane * element.type.bytes, element)
        return list(map(b.load, types, results))

    def _loaded_table(self, table: Cursor, lookup: Lookup) -> Expr:
        """Entries past its end hold anything."""
        b, (pick,), word = self._b, lookup.picks, U8.with_bits(table.operand.type.bits)
        copy, size = b.allocate(lookup.entries * word.bytes), axis_size(b, pick.axis)
        count = b.let(ops.minimum(size, lookup.entries))
        lanes = min(self._target.lanes(word.bits), lookup.entries)
        whole = b.let(count & -lanes) if pick.step == 1 else index(0)
        if pick.step == 1:
            with b.range(whole * word.bytes, step=lanes * word.bytes) as at:
                b.store(copy + at, b.load(word.with_lanes(lanes), table.pointer + at))
        with b.range(count, start=whole) as entry:
            place = table.pointer + entry * axis_stride(b, pick.axis)
            b.store(copy + entry * word.bytes, b.load(word, place))
        return b.load(word.with_lanes(lookup.entries), copy)


def _in_32_bits(x: Expr) -> Expr:
    """An index that is in range of a narrow table where `x` is, and then has its value.

    Few targets convert floats to 64-bit integers in vectors, and none does it as fast.
    """
    source, shift = x, 0
    if x.op in (Op.ADD, Op.SUB) and abs(x.args[1].value or NARROW_BYTES) < NARROW_BYTES:
        source, shift = x.args[0], x.args[1].value * (1 if x.op is Op.ADD else -1)
    if x.type.element is not I64 or source.op is not Op.CAST or not source.args[0].type.is_float:
        return x
    limit = 2.0 * NARROW_BYTES
    return ops.cast(ops.minimum(ops.maximum(source.args[0], -limit), limit), I32) + shift
