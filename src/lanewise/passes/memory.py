"""Expands the strided and partial memory accesses that a target has no instruction for."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index
from lanewise.ir.types import U8, Type
from lanewise.targets.target import Target

SMALL_STEPS = (-1, 2, 3, 4)  # known strides, in elements, that take whole loads and a shuffle


def small_step(stride: int, element_bytes: int) -> int:
    """`stride` bytes as one of `SMALL_STEPS`, or 0."""
    step, remainder = divmod(stride, element_bytes)
    return step if step in SMALL_STEPS and not remainder else 0


def _reversed(x: Expr) -> Expr:
    return ops.lanes_of(x, x.type.lanes - 1, x.type.lanes, -1)


class _Expander:
    def __init__(self, target: Target) -> None:
        self._target, self._b = target, Builder("", prefix="memory")

    def block(self, block: st.Block) -> st.Block:
        def write() -> tuple[Expr, ...]:
            for statement in block.statements:
                self._statement(statement)
            return block.yields

        return self._b.block(write)

    def _statement(self, statement: st.Statement) -> None:
        b = self._b
        if isinstance(statement, st.Load) and self._lacks(statement, statement.result.type):
            b.add(st.Let(statement.result, self._load(statement)))
        elif isinstance(statement, st.Store) and self._lacks(statement, statement.value.type):
            self._store(statement)
        elif statement.BLOCKS:
            b.add(statement.mapped(lambda value: value, self.block))
        else:
            b.add(statement)

    def _lacks(self, access: st.Load | st.Store, type: Type) -> bool:
        masked = type.lanes > 1 and self._target.has_masks(type.bits)
        if isinstance(access, st.Store) and self._target.masks_slowly:
            masked = False
        return access.stride is not None or (access.count is not None and not masked)

    def _step(self, access: st.Load | st.Store, type: Type) -> int:
        """The stride in elements if it is a constant of `SMALL_STEPS`, or 0."""
        if access.stride is None or access.stride.value is None or self._target.is_gpu:
            return 0
        return small_step(access.stride.value, type.element_bytes)

    def _stepped_load(self, type: Type, pointer: Expr, step: int) -> Expr:
        lanes, size = type.lanes, type.element_bytes
        if step == -1:
            return _reversed(self._b.load(type, pointer - (lanes - 1) * size))
        # The last load ends at the last element wanted, beyond which the array may end.
        last = (lanes - 1) * step + 1 - lanes
        starts = [min(part * lanes, last) for part in range(step)]
        parts = [self._b.load(type, pointer + start * size) for start in starts]
        places = range(0, lanes * step, step)
        return ops.shuffle(parts, (p + p // lanes * lanes - starts[p // lanes] for p in places))

    def _load(self, load: st.Load) -> Expr:
        b, type, count = self._b, load.result.type, load.count
        stride = index(type.element_bytes) if load.stride is None else load.stride

        def whole() -> list[Expr]:
            if load.stride is None:
                return [b.load(type, load.pointer)]
            if step := self._step(load, type):
                return [self._stepped_load(type, load.pointer, step)]
            places = (load.pointer + stride * lane for lane in range(type.lanes))
            return [ops.concat([b.load(type.element, place) for place in places])]

        if count is None:
            return whole()[0]

        def partial() -> list[Expr]:
            if self._goes_by_halves(load, type):
                bits, wanted = U8.with_bits(type.bits), b.let(ops.maximum(count, 0))
                loaded = self._load_by_halves(bits.with_lanes(type.lanes), load.pointer, wanted)
                return [ops.bitcast(loaded, type.element)]
            staging = b.allocate(type.bytes)
            b.store(staging, const(type, 0))
            with b.range(count) as lane:
                element = b.load(type.element, load.pointer + lane * stride)
                b.store(staging + lane * type.element_bytes, element)
            return [b.load(type, staging)]

        return b.branch(count >= type.lanes, whole, partial)[0]

    def _goes_by_halves(self, access: st.Load | st.Store, type: Type) -> bool:
        return access.stride is None and type.lanes.bit_count() == 1 and not self._target.is_gpu

    def _load_by_halves(self, type: Type, pointer: Expr, count: Expr) -> Expr:
        """One load for each bit of `count`, which is less than the lanes, and zeros after them."""
        b, half = self._b, type.lanes // 2
        if not half:
            return const(type, 0)
        part = type.with_lanes(half)
        rest = self._load_by_halves(
            part, b.let(pointer + (count & half) * type.element_bytes), count
        )
        return b.branch(
            ops.ne(count & half, 0),
            lambda: [ops.concat([b.load(part, pointer), rest])],
            lambda: [ops.concat([rest, const(part, 0)])],
        )[0]

    def _store(self, store: st.Store) -> None:
        b, type, count = self._b, store.value.type, store.count
        stride = index(type.element_bytes) if store.stride is None else store.stride
        value = b.let(store.value)

        def whole() -> None:
            if store.stride is None:
                b.store(store.pointer, value)
                return
            if self._step(store, type) == -1:
                b.store(store.pointer - (type.lanes - 1) * type.element_bytes, _reversed(value))
                return
            for lane in range(type.lanes):
                b.store(store.pointer + stride * lane, ops.lanes_of(value, lane))

        if count is None:
            whole()
            return

        def partial() -> None:
            if self._goes_by_halves(store, type):
                self._store_by_halves(store.pointer, value, b.let(ops.maximum(count, 0)))
                return
            staging = b.allocate(type.bytes)
            b.store(staging, value)
            with b.range(count) as lane:
                element = b.load(type.element, staging + lane * type.element_bytes)
                b.store(store.pointer + lane * stride, element)

        b.branch(count >= type.lanes, whole, partial)

    def _store_by_halves(self, pointer: Expr, value: Expr, count: Expr) -> None:
        """One store for each bit of `count`, which is less than the lanes."""
        b, half = self._b, value.type.lanes // 2
        if not half:
            return
        lower, upper = (ops.lanes_of(value, first, half) for first in (0, half))

        def store_lower() -> list[Expr]:
            b.store(pointer, lower)
            return [upper]

        (rest,) = b.branch(ops.ne(count & half, 0), store_lower, lambda: [lower])
        self._store_by_halves(
            b.let(pointer + (count & half) * value.type.element_bytes), rest, count
        )


def expand_memory(kernel: st.Kernel, target: Target) -> st.Kernel:
    return replace(kernel, body=_Expander(target).block(kernel.body))
