"""A selected kernel as an LLVM module for a CPU.

The function is `i32 NAME(ptr words, ptr buffers, i64 task, ptr scratch)`. `words` holds the
parameters in order as i64s: one for an integer; for a pointer an index into `buffers`, then an
offset in bytes. It returns 0, or n where the n-th of `failure_messages` applies.
"""

from __future__ import annotations

from lanewise.codegen.llvm_body import BodyWriter
from lanewise.ir import statements as st
from lanewise.targets.table import architecture
from lanewise.targets.target import Target


def failure_messages(kernel: st.Kernel) -> tuple[str, ...]:
    failures = (s.message for s in kernel.body.walk() if isinstance(s, st.Fail))
    return tuple(dict.fromkeys(failures))


def feature_string(target: Target) -> str:
    family = architecture(target.arch)
    tuning = family.tuning_features(target) if family else ()
    return ",".join(f"+{feature}" for feature in (*sorted(target.features), *tuning))


class _CpuWriter(BodyWriter):
    def __init__(self, kernel: st.Kernel) -> None:
        super().__init__()
        self._kernel, self._words = kernel, 0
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

    def statement(self, statement: st.Statement) -> None:
        match statement:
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
    attributes = f'nounwind "target-features"="{feature_string(target)}" "tune-cpu"="{target.tune}"'
    if family := architecture(target.arch):
        attributes += f" {family.function_attributes(target)}"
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
