"""A kernel's statements as LLVM basic blocks in SSA form."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.errors import CompileError
from lanewise.codegen.llvm_values import ValueWriter
from lanewise.ir import ops
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, post_order
from lanewise.ir.spelling import type_suffix
from lanewise.ir.types import I8, I16, Type


class BodyWriter(ValueWriter):
    """What CPUs and GPUs share. A subclass writes the function around the body."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Expr, str] = {}  # those that dominate the current block
        self.allocations: list[str] = []  # for the entry block
        self._label = "entry"

    def value(self, root: Expr) -> str:
        values = self.values
        if root not in values:
            for node in post_order([root], values):
                values[node] = self.node(node, [values[arg] for arg in node.args])
        return values[root]

    def typed(self, root: Expr) -> str:
        return f"{self.type_name(root.type)} {self.value(root)}"

    def block(self, block: st.Block) -> list[str]:
        """Write a block, and give its yields. What it computed is forgotten after it."""
        known = len(self.values)
        for statement in block.statements:
            self.statement(statement)
        yields = [self.value(value) for value in block.yields]
        while len(self.values) > known:
            self.values.popitem()
        return yields

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Let():
                self.values[statement.result] = self.value(statement.value)
            case st.Load():
                self.values[statement.result] = self.load(statement)
            case st.Store():
                self.store(statement)
            case st.For():
                self._loop(statement)
            case st.If():
                self._if(statement)
            case st.Allocate():
                name = self.values[statement.result] = self.name()
                self.allocations.append(f"{name} = alloca [{statement.size} x i8], align 64")
            case _:
                raise CompileError(f"this target has no {type(statement).__name__} statement")

    def alignment(self, type: Type) -> int:
        return 1

    def load(self, load: st.Load) -> str:
        type, pointer = load.result.type, self.typed(load.pointer)
        if load.count is None:
            return self.assign(
                f"load {self.type_name(type)}, {pointer}, align {self.alignment(type)}"
            )
        operands = [
            f"ptr align 1 {self.value(load.pointer)}",
            self._mask(type, load.count),
            f"{self.type_name(type)} zeroinitializer",
        ]
        return self.call(type, f"llvm.masked.load.{type_suffix(type)}.p0", operands)

    def store(self, store: st.Store) -> None:
        type, value = store.value.type, self.typed(store.value)
        if store.count is not None:
            operands = f"ptr align 1 {self.value(store.pointer)}, {self._mask(type, store.count)}"
            function = f"llvm.masked.store.{type_suffix(type)}.p0"
            self.lines.append(f"call void @{function}({value}, {operands})")
            return
        suffix = f"align {self.alignment(type)}"
        if store.streaming:
            suffix = f"align {min(type.bytes, 64)}, !nontemporal !{{i32 1}}"
        self.lines.append(f"store {value}, {self.typed(store.pointer)}, {suffix}")

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._label = label

    def _mask(self, type: Type, count: Expr) -> str:
        # Lanes as wide as the data's make the cheapest mask, but bytes cannot count to 128.
        counter = I16 if type.bits == 8 and type.lanes > I8.highest else I16.with_bits(type.bits)
        limit = ops.cast(ops.clamp(count, 0, type.lanes), counter)
        return self.typed(ops.ramp(counter.with_lanes(type.lanes)) < limit)

    def _phis(self, variables: Sequence[Expr], *edges: tuple[str, Sequence[str]]) -> None:
        for position, variable in enumerate(variables):
            sources = ", ".join(f"[{values[position]}, %{label}]" for label, values in edges)
            self.values[variable] = self.assign(f"phi {self.type_name(variable.type)} {sources}")

    def _loop(self, loop: st.For) -> None:
        start, stop, step = (self.value(bound) for bound in (loop.start, loop.stop, loop.step))
        initial = [self.value(value) for value in loop.initial]
        counter_type = self.type_name(loop.counter.type)
        before, body, after = self._label, self.name("loop"), self.name("done")
        if loop.never_empty:
            self.lines.append(f"br label %{body}")
        else:
            enters = self.assign(f"icmp slt {counter_type} {start}, {stop}")
            if loop.is_conditional:
                enters = self.assign(f"and i1 {enters}, {initial[0]}")
            self.lines.append(f"br i1 {enters}, label %{body}, label %{after}")
        self.begin(body)
        variables, phis_at = (loop.counter, *loop.carried), len(self.lines)
        names = [self.name() for _ in variables]
        self.values.update(zip(variables, names, strict=True))
        self.lines.append("")  # the phis, which need the body's last label
        yields = self.block(loop.body)
        following = self.assign(f"add nsw {counter_type} {names[0]}, {step}")
        again = self.assign(f"icmp slt {counter_type} {following}, {stop}")
        if loop.is_conditional:
            again = self.assign(f"and i1 {again}, {yields[0]}")
        self.lines.append(f"br i1 {again}, label %{body}, label %{after}")
        latch = self._label
        self.lines[phis_at] = "\n".join(
            f"{name} = phi {self.type_name(variable.type)} [{first}, %{before}], [{last}, %{latch}]"
            for variable, name, first, last in zip(
                variables, names, [start, *initial], [following, *yields], strict=True
            )
        )
        self.begin(after)
        skipped = [] if loop.never_empty else [(before, initial)]
        self._phis(loop.results, (latch, yields), *skipped)

    def _if(self, branch: st.If) -> None:
        first, second, after = self.name("then"), self.name("else"), self.name("merge")
        self.lines.append(f"br {self.typed(branch.condition)}, label %{first}, label %{second}")
        edges = []
        for label, block in ((first, branch.then), (second, branch.otherwise)):
            self.begin(label)
            yields = self.block(block)
            edges.append((self._label, yields))
            self.lines.append(f"br label %{after}")
        self.begin(after)
        self._phis(branch.results, *edges)
