"""A kernel as an LLVM module that becomes PTX. Local memory is sized at the launch."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.errors import CompileError
from lanewise.codegen.gpu.writer import GpuWriter
from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.types import I32, U32, U64
from lanewise.targets.gpu import MATRIX_UNITS, TEAM_MATRIX_UNITS
from lanewise.targets.target import Target

_REGISTERS = {
    gpu.Coordinate.THREAD: "tid",
    gpu.Coordinate.GROUP: "ctaid",
    gpu.Coordinate.GROUP_SIZE: "ntid",
}
_CONSTRAINTS = {"float": "f", "i16": "h", "i32": "r", "i64": "l"}
_FEATURES = {
    gpu.StartCopy: MATRIX_UNITS,
    gpu.LoadFragments: MATRIX_UNITS,
    gpu.MultiplyFragments: MATRIX_UNITS,
    gpu.StartTileProduct: TEAM_MATRIX_UNITS,
}


def _operand_list(start: int, count: int) -> str:
    return "{" + ", ".join(f"${start + i}" for i in range(count)) + "}"


def _local_address(pointer: Expr) -> Expr:
    return ops.cast(ops.cast(pointer, U64), U32)


def _tile_descriptor(tile: Expr, deep: bool, step: int) -> Expr:
    """wgmma's description of the `step`-th 16 of a tile's 64 positions along the summed axis."""
    eight_rows, swizzle_128 = 8 * gpu.ROW_BYTES, 1
    layout = (gpu.PANEL_BYTES >> 4) << 16 | (eight_rows >> 4) << 32 | swizzle_128 << 62
    offset = step * (2 * gpu.CHUNK if deep else 2 * eight_rows)
    start = (_local_address(tile) & 0x3FFFF) >> 4
    return ops.cast(start, U64) + const(U64, layout + (offset >> 4))


class _PtxWriter(GpuWriter):
    def locate(self, coordinate: gpu.Coordinate, axis: int) -> str:
        return self.call(I32, f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[coordinate]}.{'xyz'[axis]}", [])

    def barrier(self) -> None:
        self._assembly("bar.sync 0;")

    def store(self, store: st.Store) -> None:
        """A narrow integer is stored from a register of its own.

        LLVM would store the low bits of a wider register, and where that holds the result of
        float arithmetic, ptxas 13.0 converts the float instead.
        """
        type = store.value.type
        if type.lanes > 1 or not type.is_integer or type.bits == 64:
            super().store(store)
            return
        held = ops.cast(store.value, type.with_bits(max(type.bits, 16)))
        name = self.type_name(held.type)
        move = f'"mov.b{held.type.bits} $0, $1;", "={_CONSTRAINTS[name]},{_CONSTRAINTS[name]}"'
        value = self.assign(f"call {name} asm {move}({self.typed(held)})")
        if type.bits == 8:
            value = self.assign(f"trunc i16 {value} to i8")
        place = f"{self.typed(store.pointer)}, align {type.bytes}"
        self.lines.append(f"store {self.type_name(type)} {value}, {place}")

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case gpu.Exchange():
                text = f"shfl.sync.bfly.b32 $0, $1, {statement.distance}, 31, 0xffffffff;"
                self._assembly(text, [statement.value], [statement.result])
            case gpu.StartCopy():
                places = [_local_address(statement.destination), ops.cast(statement.source, U64)]
                text = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
                self._assembly(text, [*places, statement.size])
            case gpu.CommitCopies():
                self._assembly("cp.async.commit_group;")
            case gpu.AwaitCopies():
                self._assembly(f"cp.async.wait_group {statement.pending};")
            case gpu.LoadFragments():
                shape = "m8n8.x4.trans" if statement.transposed else "m8n8.x4"
                text = f"ldmatrix.sync.aligned.{shape}.shared.b16 {_operand_list(0, 4)}, [$4];"
                self._assembly(text, [_local_address(statement.pointer)], statement.results)
            case gpu.MultiplyFragments():
                types = f"f32.{statement.element}.{statement.element}.f32"
                sums, left, right = _operand_list(0, 4), _operand_list(4, 4), _operand_list(8, 2)
                text = f"mma.sync.aligned.m16n8k16.row.col.{types} {sums}, {left}, {right}, {sums};"
                inputs = statement.left + statement.right
                self._assembly(text, inputs, statement.results, statement.sums)
            case gpu.PublishTiles():
                self._assembly("fence.proxy.async.shared::cta;")
            case gpu.StartTileProduct():
                self._tile_product(statement)
            case gpu.AwaitTileProducts():
                text = f"wgmma.wait_group.sync.aligned {statement.pending};"
                self._assembly(text, [], statement.results, statement.sums)
            case _:
                super().statement(statement)

    def _tile_product(self, product: gpu.StartTileProduct) -> None:
        count = len(product.sums)
        name = f"m64n{2 * count}k16.f32.{product.element}.{product.element}"
        flags = f"1, 1, 1, {int(not product.left_deep)}, {int(not product.right_deep)}"
        lines, descriptors = ["wgmma.fence.sync.aligned;"], []
        for step in range(4):
            first = count + 2 * step
            operands = f"{_operand_list(0, count)}, ${first}, ${first + 1}, {flags}"
            lines.append(f"wgmma.mma_async.sync.aligned.{name} {operands};")
            descriptors.append(_tile_descriptor(product.left, product.left_deep, step))
            descriptors.append(_tile_descriptor(product.right, product.right_deep, step))
        lines.append("wgmma.commit_group.sync.aligned;")
        self._assembly("\\0A\\09".join(lines), descriptors, product.results, product.sums)

    def _assembly(
        self,
        text: str,
        inputs: Sequence[Expr] = (),
        results: Sequence[Expr] = (),
        initial: Sequence[Expr] = (),
    ) -> None:
        """`text` numbers the results first, then the inputs. The results start as `initial`."""
        result_types = [self.type_name(result.type) for result in results]
        constraints = [f"={_CONSTRAINTS[name]}" for name in result_types]
        constraints += [_CONSTRAINTS[self.type_name(value.type)] for value in inputs]
        constraints += [*map(str, range(len(initial))), "~{memory}"]
        operands = ", ".join([self.typed(value) for value in (*inputs, *initial)])
        call = f'asm sideeffect "{text}", "{",".join(constraints)}"({operands}) convergent'
        if not results:
            self.lines.append(f"call void {call}")
            return
        if len(results) == 1:
            self.values[results[0]] = self.assign(f"call {result_types[0]} {call}")
            return
        record = "{" + ", ".join(result_types) + "}"
        values = self.assign(f"call {record} {call}")
        for position, result in enumerate(results):
            self.values[result] = self.assign(f"extractvalue {record} {values}, {position}")


def emit_ptx_module(kernel: st.Kernel, target: Target, threads: int, is_greedy: bool) -> str:
    """ptxas may spill to fit another work-group on a multiprocessor, unless it `is_greedy`."""
    for statement in kernel.body.walk():
        feature = _FEATURES.get(type(statement))
        if feature is not None and feature not in target.features:
            raise CompileError(f"{target.name} has no {type(statement).__name__} statement")
    writer = _PtxWriter(kernel, "@local")
    if writer.local_bytes:
        memory = f"[0 x i8], align {gpu.LOCAL_ALIGNMENT}"
        writer.declarations[f"{writer.local_name} = external addrspace(3) global {memory}"] = None
    bounds = f'"nvvm.maxntid"="{threads}"' + ' "nvvm.minctasm"="1"' * is_greedy
    return writer.module(target.triple, "ptx_kernel", bounds)
