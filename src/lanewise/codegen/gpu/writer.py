"""What the PTX and SPIR-V writers share.

A kernel's parameters are passed by value, in order. A pointer is two: a buffer, then an i64
offset in bytes, since OpenCL has no other way to point into a buffer.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from lanewise.base.errors import CompileError, UnsupportedError
from lanewise.codegen.llvm_body import BodyWriter
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.opcodes import Op
from lanewise.ir.spelling import type_suffix
from lanewise.ir.types import PTR, SHARED_PTR, Type

GLOBAL_POINTER = "ptr addrspace(1)"


class GpuWriter(BodyWriter, ABC):
    def __init__(self, kernel: st.Kernel, local_name: str) -> None:
        super().__init__()
        self.kernel, self.local_name = kernel, local_name
        self.local_offsets, self.local_bytes = gpu.local_memory(kernel)
        self.signature: list[str] = []
        for parameter in kernel.parameters:
            value = self._parameter(self.type_name(parameter.type))
            if parameter.type.is_pointer:
                offset = self._parameter("i64")
                value = self.assign(f"getelementptr i8, {GLOBAL_POINTER} {value}, i64 {offset}")
            self.values[parameter] = value

    def _parameter(self, type_name: str) -> str:
        name = self.name("%parameter")
        self.signature.append(f"{type_name} {name}")
        return name

    @abstractmethod
    def locate(self, coordinate: gpu.Coordinate, axis: int) -> str: ...

    @abstractmethod
    def barrier(self) -> None: ...

    def type_name(self, type: Type) -> str:
        return GLOBAL_POINTER if type is PTR else super().type_name(type)

    def alignment(self, type: Type) -> int:
        return min(type.bytes, gpu.CHUNK)

    def table(self, data: bytes) -> str:
        raise UnsupportedError("this function needs a table in memory, which GPU targets lack")

    def node(self, node: Expr, args: list[str]) -> str:
        if node.op is Op.MULADD:  # fmuladd would leave the choice to the driver
            typed = [f"{self.type_name(node.type)} {arg}" for arg in args]
            return self.call(node.type, f"llvm.fma.{type_suffix(node.type)}", typed)
        return super().node(node, args)

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case gpu.Locate():
                self.values[statement.result] = self.locate(statement.coordinate, statement.axis)
            case gpu.Barrier():
                self.barrier()
            case st.Allocate() if statement.result.type is SHARED_PTR:
                offset = self.local_offsets[statement.result]
                place = f"getelementptr i8, ptr addrspace(3) {self.local_name}, i64 {offset}"
                self.values[statement.result] = self.assign(place)
            case st.Allocate():
                raise CompileError("a GPU kernel has no stack")
            case st.Load() | st.Store() if statement.count is not None:
                raise CompileError("a GPU kernel has no partial accesses")
            case _:
                super().statement(statement)

    def module(self, triple: str, convention: str, attributes: str) -> str:
        self.block(self.kernel.body)
        heading = f"{convention} void @{self.kernel.name}({', '.join(self.signature)})"
        return "\n".join(
            [
                f'target triple = "{triple}"',
                *self.declarations,
                f"define {heading} convergent nounwind {attributes} {{",
                "entry:",
                *self.lines,
                "ret void",
                "}",
            ]
        )
