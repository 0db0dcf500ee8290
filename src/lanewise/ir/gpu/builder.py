"""The builder, with the statements of GPU kernels."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.errors import REPORT
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, const, index
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.types import F32, I32, I64, SHARED_PTR, U32, Type


def wide(value: Value) -> Expr:
    """An index as the i64 that addresses are made of."""
    return ops.cast(index(value), I64)


class GpuBuilder(Builder):
    def locate(self, coordinate: gpu.Coordinate, axis: int = 0) -> Expr:
        """Unsigned, so that dividing it by a power of two is a shift."""
        result = self.fresh(I32)
        self.add(gpu.Locate(result, coordinate, axis))
        return ops.cast(result, U32)

    def thread(self) -> Expr:
        return self.locate(gpu.Coordinate.THREAD)

    def group(self) -> Expr:
        return self.locate(gpu.Coordinate.GROUP)

    def local(self, size: int) -> Expr:
        return self.allocate(size, SHARED_PTR)

    def barrier(self) -> None:
        self.add(gpu.Barrier())

    def exchange(self, value: Expr, distance: int) -> Expr:
        """The value of the thread whose number differs in the bits of `distance`. Of any type."""
        type = value.type
        if type.lanes > 1:
            lanes = (ops.lanes_of(value, lane) for lane in range(type.lanes))
            return ops.concat([self.exchange(lane, distance) for lane in lanes])
        if type.bits == 64:
            return ops.bitcast(self.exchange(ops.bitcast(value, U32), distance), type)
        if type.bits < 32:
            return ops.cast(self.exchange(ops.cast(value, U32), distance), type)
        result = self.fresh(type)
        self.add(gpu.Exchange(result, value, distance))
        return result

    def report(self, message: str, culprit: Expr | None = None) -> None:
        """Makes the call raise `kernel_error(message)`. Unlike after `Fail`, the thread goes on.

        The message's fields are the step's int arguments, and `culprit` with any suffix. With
        `_unsigned`, it is read as a u64.
        """
        record = self.pointer(REPORT + message)
        self.store(record, const(I64, 1))
        if culprit is not None:
            self.store(record + I64.bytes, ops.cast(culprit, I64))

    def load_fragments(self, pointer: Expr, transposed: bool) -> tuple[Expr, ...]:
        results = self._several(U32, 4)
        self.add(gpu.LoadFragments(results, pointer, transposed))
        return results

    def multiply_fragments(
        self, left: Sequence[Expr], right: Sequence[Expr], sums: Sequence[Expr], element: Type
    ) -> tuple[Expr, ...]:
        results = self._several(F32, 4)
        self.add(gpu.MultiplyFragments(results, tuple(left), tuple(right), tuple(sums), element))
        return results

    def start_tile_product(
        self, tiles: Sequence[Expr], deep: Sequence[bool], sums: Sequence[Expr], element: Type
    ) -> tuple[Expr, ...]:
        results = self._several(F32, len(sums))
        self.add(
            gpu.StartTileProduct(
                results, tiles[0], tiles[1], tuple(sums), element, deep[0], deep[1]
            )
        )
        return results

    def await_tile_products(self, sums: Sequence[Expr], pending: int) -> tuple[Expr, ...]:
        results = self._several(F32, len(sums))
        self.add(gpu.AwaitTileProducts(results, tuple(sums), pending))
        return results

    def _several(self, type: Type, count: int) -> tuple[Expr, ...]:
        return tuple(self.fresh(type) for _ in range(count))
