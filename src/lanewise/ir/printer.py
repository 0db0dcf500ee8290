"""IR as text. It is complete and deterministic, so it can serve as a cache key."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from lanewise.ir.expr import Expr, ExprPrinter
from lanewise.ir.statements import Block, Kernel


class _Printer(ExprPrinter):
    def field(self, value: Any, indent: str) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(self.field(item, indent) for item in value)}]"
        return self.expr(value, indent) if isinstance(value, Expr) else repr(value)

    def block(self, block: Block, indent: str) -> None:
        for statement in block.statements:
            values = [(field.name, getattr(statement, field.name)) for field in fields(statement)]
            shown = [
                f"{name}={self.field(value, indent)}"
                for name, value in values
                if name not in statement.BLOCKS and value is not None and value != ()
            ]
            self.lines.append(f"{indent}{type(statement).__name__.lower()} {' '.join(shown)}")
            for name in statement.BLOCKS:
                self.lines.append(f"{indent}{name}:")
                self.block(getattr(statement, name), indent + "  ")
        if block.yields:
            self.lines.append(f"{indent}yield {self.field(block.yields, indent)}")


def format_kernel(kernel: Kernel) -> str:
    printer = _Printer()
    printer.lines.append(f"kernel {kernel.name}{printer.field(kernel.parameters, '')}")
    printer.block(kernel.body, "  ")
    return "\n".join(printer.lines)
