"""A selected kernel as an LLVM module for a CPU.

The function is `i32 NAME(ptr words, ptr buffers, i64 task, ptr scratch)`. `words` holds the
parameters in order as i64s: one for an integer; for a pointer an index into `buffers`, then an
offset in bytes. It returns 0, or n where the n-th of `failure_messages` applies.
"""

from __future__ import annotations

from lanewise.codegen.llvm_body import BodyWriter
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I64, PTR
from lanewise.targets.table import architecture
from lanewise.targets.target import Target


def failure_messages(kernel: st.Kernel) -> tuple[str, ...]:
    failures = (s.message for s in kernel.body.walk() if isinstance(s, st.Fail))
    return tuple(dict.fromkeys(failures))


def feature_string(target: Target) -> str:
    family = architecture(target.arch)
    tuning = family.tuning_features(target) if family else ()
    known = [feature for feature in sorted(target.features) if "=" not in feature]  # not `vl=256`
    return ",".join(f"+{feature}" for feature in (*known, *tuning))


def function_attributes(target: Target) -> str:
    attributes = f'nounwind "target-features"="{feature_string(target)}" "tune-cpu"="{target.tune}"'
    if family := architecture(target.arch):
        attributes += f" {family.function_attributes(target)}"
    return attributes


def _is_address_part(value: Expr) -> bool:
    return value.type is PTR or value.type is I64


class _CpuWriter(BodyWriter):
    def __init__(self, kernel: st.Kernel) -> None:
        super().__init__()
        self._kernel, self._words = kernel, 0
        self._in_innermost_loop = False
        self.values.update({st.TASK: "%task", st.SCRATCH: "%scratch"})
        for parameter in kernel.parameters:
            value = self._next_word()
            if parameter.type.is_pointer:
                slot = self.assign(f"getelementptr ptr, ptr %buffers, i64 {value}")
                base = self.assign(f"load ptr, ptr {slot}")
                value = self.assign(f"getelementptr i8, ptr {base}, i64 {self._next_word()}")
            elif parameter.type.bits < 64:
                value = self.assign(f"trunc i64 {value} to i{parameter.type.bits}")
            self.values[parameter] = value

    def _next_word(self) -> str:
        address = self.assign(f"getelementptr i64, ptr %words, i64 {self._words}")
        self._words += 1
        return self.assign(f"load i64, ptr {address}")

    def _opaque(self, root: Expr) -> str:
        """The value, with its origin hidden from LLVM's strength reduction of inner loops.

        That pass would spend half of the compile time on trying every way to recompute it. A
        constant term stays visible, to become an address's displacement.
        """
        if root.op in (Op.OFFSET, Op.ADD) and root.args[1].op is Op.CONST:
            return self.node(root, [self._opaque(root.args[0]), self.value(root.args[1])])
        if not root.args:
            return self.value(root)
        hidden = var(f"opaque {self.value(root)}", root.type)  # a key that ends with the block
        if hidden not in self.values:
            self.values[hidden] = self.assign(f"freeze {self.typed(root)}")
        return self.values[hidden]

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Let() if not self._in_innermost_loop and _is_address_part(statement.value):
                self.values[statement.result] = self._opaque(statement.value)
            case st.For():
                self._in_innermost_loop = statement.is_innermost
                super().statement(statement)
                self._in_innermost_loop = False
            case st.Prefetch():
                operands = f"{self.typed(statement.pointer)}, i32 0, i32 {4 - statement.level}"
                self.lines.append(f"call void @llvm.prefetch.p0({operands}, i32 1)")
            case st.Fence():
                self.lines.append("fence seq_cst")
            case st.Fail():
                code = failure_messages(self._kernel).index(statement.message) + 1
                self.lines.append(f"ret i32 {code}")
                self.begin(self.name("unreached"))
            case _:
                super().statement(statement)


def emit_module(kernel: st.Kernel, target: Target) -> str:
    writer = _CpuWriter(kernel)
    writer.block(kernel.body)
    attributes = function_attributes(target)
    signature = "ptr %words, ptr %buffers, i64 %task, ptr %scratch"
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *writer.declarations,
            f"define i32 @{kernel.name}({signature}) {attributes} {{",
            "entry:",
            *writer.allocations,
            *writer.lines,
            "ret i32 0",
            "}",
        ]
    )
