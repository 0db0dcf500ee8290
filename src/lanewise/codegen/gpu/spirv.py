"""A kernel as an LLVM module that becomes SPIR-V for OpenCL."""

from __future__ import annotations

from lanewise.base.errors import CompileError
from lanewise.codegen.gpu.writer import GpuWriter
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.types import Type
from lanewise.targets.target import Target

_COORDINATES = {
    gpu.Coordinate.THREAD: "_Z12get_local_idj",
    gpu.Coordinate.GROUP: "_Z12get_group_idj",
    gpu.Coordinate.GROUP_SIZE: "_Z14get_local_sizej",
}
_LOCAL_MEMORY_FENCE = 1


class _SpirvWriter(GpuWriter):
    def type_name(self, type: Type) -> str:
        if type.lanes > 1:
            raise CompileError(f"a SPIR-V kernel has scalars only, not {type}")
        return super().type_name(type)

    def node(self, node: Expr, args: list[str]) -> str:
        self.type_name(node.type)  # refuses a vector, which a constant would slip past
        return super().node(node, args)

    def locate(self, coordinate: gpu.Coordinate, axis: int) -> str:
        function = _COORDINATES[coordinate]
        self.declarations[f"declare spir_func i64 @{function}(i32)"] = None
        value = self.assign(f"call spir_func i64 @{function}(i32 {axis})")
        return self.assign(f"trunc i64 {value} to i32")

    def barrier(self) -> None:
        self.declarations["declare spir_func void @_Z7barrierj(i32) convergent"] = None
        self.lines.append(f"call spir_func void @_Z7barrierj(i32 {_LOCAL_MEMORY_FENCE})")


def emit_spirv_module(kernel: st.Kernel, target: Target) -> str:
    # Unless its name begins with the kernel's, pocl gives all work-groups the same memory.
    writer = _SpirvWriter(kernel, f"@{kernel.name}.local")
    if writer.local_bytes:
        memory = f"[{writer.local_bytes} x i8] undef, align {gpu.CHUNK}"
        writer.declarations[f"{writer.local_name} = internal addrspace(3) global {memory}"] = None
    return writer.module(target.triple, "spir_kernel", "")
