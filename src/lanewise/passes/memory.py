"""Expands the strided and partial memory accesses that a target has no instruction for."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, index, post_order
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F64, I32, U8, Kind, Type
from lanewise.passes.strided_loads import shuffles_bytes, small_step, stepped_load, widened_load
from lanewise.targets.target import Target


def _reversed(x: Expr) -> Expr:
    return ops.lanes_of(x, x.type.lanes - 1, x.type.lanes, -1)


class _Expander:
    def __init__(self, kernel: st.Kernel, target: Target) -> None:
        self._target, self._b = target, Builder("", prefix="memory")
        self._casts = self._widening_casts(kernel)
        self.replaced: dict[Expr, Expr] = {}  # those casts, by what their loads give instead

    def _widening_casts(self, kernel: st.Kernel) -> dict[Expr, list[Expr]]:
        """Of the stepped loads whose shuffles can widen their elements for free."""
        statements = list(kernel.body.walk())
        casts: dict[Expr, list[Expr]] = {
            load.result: []
            for load in statements
            if isinstance(load, st.Load) and load.count is None
            if load.result.type.kind is Kind.UINT and (step := self._step(load, load.result.type))
            if shuffles_bytes(load.result.type, step, self._target)
        }
        is_whole_register = self._target.shuffle_bytes == self._target.vector_bytes
        if casts:
            roots = [root for each in statements for root in each.operands()]
            roots += [root for each in statements for arm in each.blocks() for root in arm.yields]
            for node in post_order(roots):
                source = node.args[0] if node.op is Op.CAST else node
                if node.type.element is F64 and source.op is Op.CAST and is_whole_register:
                    if source.type.element is I32 and source.args[0] in casts:
                        casts[source.args[0]].append(node)
                elif source in casts and node.type.is_integer and node.type.bits > source.type.bits:
                    casts[source].append(node)
        return casts

    def block(self, block: st.Block) -> st.Block:
        def write() -> tuple[Expr, ...]:
            for statement in block.statements:
                self._statement(statement)
            return block.yields

        return self._b.block(write)

    def _statement(self, statement: st.Statement) -> None:
        b = self._b
        if isinstance(statement, st.Load) and self._lacks(statement, statement.result.type):
            type, step = statement.result.type, self._step(statement, statement.result.type)
            for cast in self._casts.get(statement.result, ()):
                wide = widened_load(b, type, statement.pointer, step, cast.type, self._target)
                self.replaced[cast] = b.let(wide)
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
        """The stride in elements if it is a small constant, or 0."""
        if access.stride is None or access.stride.value is None or self._target.is_gpu:
            return 0
        return small_step(access.stride.value, type.element_bytes)

    def _load(self, load: st.Load) -> Expr:
        b, type, count = self._b, load.result.type, load.count
        stride = index(type.element_bytes) if load.stride is None else load.stride

        def whole() -> list[Expr]:
            if load.stride is None:
                return [b.load(type, load.pointer)]
            if step := self._step(load, type):
                return [stepped_load(b, type, load.pointer, step, self._target)]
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

        if count.op is Op.MIN and (count.args[1].value or type.lanes) < type.lanes:
            partial()
        else:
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
    expander = _Expander(kernel, target)
    kernel, new = replace(kernel, body=expander.block(kernel.body)), expander.replaced

    def substituted(root: Expr) -> Expr:
        for node in post_order([root], new):
            new[node] = node.with_args(tuple([new[arg] for arg in node.args]))
        return new[root]

    return kernel.mapped(substituted) if new else kernel
