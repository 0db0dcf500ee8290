"""Writes values into an array at indices, with no atomics: one thread writes each element.

All arrays are seen as `[*walked, *own]`. The array's own position moves along the `own` axes, so
only values that differ in the `walked` ones can meet, and those are taken in C order.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const, index
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.statements import Kernel
from lanewise.ir.types import Type
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.formulas import apply_formula
from lanewise.kernels.gpu.indices import Picked, Picker
from lanewise.kernels.gpu.items import ItemSpec
from lanewise.kernels.gpu.search import bisected
from lanewise.kernels.operands import Access, Cursor, Operand, unravel
from lanewise.targets.target import Target


@dataclass(frozen=True)
class _WalkSpec(ItemSpec):
    """The grid is `[turns, *own]`, where a turn is a position among all of the walked axes."""

    picker: Picker
    walked_rank: int

    @property
    def rank(self) -> int:
        return self.walked_rank + self.grid.rank - 1

    def place(self, b: GpuBuilder, turn: Expr, own: Sequence[Expr]) -> list[Expr]:
        sizes = [b.integer(f"walked{axis}", turn.type) for axis in range(1, self.walked_rank)]
        return list(map(wide, (*unravel(b, turn, sizes), *own)))

    def picked(self, b: GpuBuilder, place: Sequence[Expr]) -> Picked:
        return self.picker.picked(b, [each.at(place) for each in self.picker.declare(b, self.rank)])

    def keys(self, b: GpuBuilder, type: Type, own: Sequence[Expr]) -> Cursor:
        """A key is the number of an element, with a turn in its low `turn_bits`."""
        keys = Operand(type, Access.STRIDED).declare(b, "keys", self.grid.rank)
        return keys.at([0, *map(wide, own)])


@dataclass(frozen=True)
class GpuScatterSpec(_WalkSpec):
    """For few turns: the grid has one, and each thread takes them all."""

    copy: Epilogue  # from the values to the array. A second operand is the array too.

    def build(self, target: Target) -> Kernel:
        b, lanes = GpuBuilder("scatter"), self.grid.lanes
        copy = self.copy.declare(b, self.rank, target)
        with self.grid.place(b) as (_, *own), b.range(b.integer("turns", own[0].type)) as turn:
            place = self.place(b, turn, own)
            picked, here = self.picked(b, place), copy.at(place)
            with b.when(picked.is_inside):
                element = here.outputs[0].shifted(picked.offset)
                values, *old = here.operands
                given = [values.load(lanes), *[element.load(lanes) for _ in old]]
                (new,) = apply_formula(copy.formula, given, target)
                element.store(broadcast(new, lanes))
        return b.finish()


@dataclass(frozen=True)
class ScatterKeysSpec(_WalkSpec):
    """A value whose index is out of range gets the key -1."""

    key: Type

    def build(self, target: Target) -> Kernel:
        b = GpuBuilder("scatter_keys")
        with self.grid.place(b) as (turn, *own):
            picked = self.picked(b, self.place(b, turn, own))
            key = ops.select(
                picked.is_inside, picked.number << b.integer("turn_bits") | wide(turn), -1
            )
            self.keys(b, self.key, own).moved(0, wide(turn)).store(ops.cast(key, self.key))
        return b.finish()


@dataclass(frozen=True)
class SortedScatterSpec(_WalkSpec):
    """In sorted keys, the values for one element form a run. The thread at its end writes."""

    key: Type
    copy: Epilogue

    def build(self, target: Target) -> Kernel:
        b, lanes, counter = GpuBuilder("sorted_scatter"), self.grid.lanes, self.grid.counter
        copy, bits = self.copy.declare(b, self.rank, target), b.integer("turn_bits")
        with self.grid.place(b) as (last, *own):
            keys, turns = self.keys(b, self.key, own), b.integer("turns", counter)

            def key_at(position: Expr) -> Expr:
                return wide(keys.moved(0, wide(position)).load(1))

            def place_of(key: Expr) -> list[Expr]:
                return self.place(b, ops.cast(key & (index(1) << bits) - 1, counter), own)

            key, following = key_at(last), key_at(ops.minimum(last + 1, turns - 1))
            is_last = ops.eq(last + 1, turns) | ops.ne(key >> bits, following >> bits)
            with b.when(is_last & (key >= 0)):
                place = place_of(key)
                element = copy.outputs[0].at(place).shifted(self.picked(b, place).offset)
                if len(copy.operands) == 1:
                    element.store(copy.operands[0].at(place).load(lanes))
                else:
                    lowest, zero = b.let(key >> bits << bits), const(counter, 0)
                    is_alone = key_at(ops.maximum(last, 1) - 1) < lowest
                    low = ops.select(is_alone, last, zero)
                    first = bisected(b, low, last, lambda at: key_at(at) < lowest)
                    with b.loop(last + 1, start=first, carry=[element.load(lanes)]) as loop:
                        value = copy.operands[0].at(place_of(key_at(loop.counter))).load(lanes)
                        (new,) = apply_formula(copy.formula, [value, *loop.carried], target)
                        loop.next = [broadcast(new, lanes)]
                    element.store(loop.results[0])
        return b.finish()
