"""Statements: the ordered part of a kernel, which touches memory and steers control."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr, var
from lanewise.ir.types import I64, PTR

TASK = var("task", I64)  # which of the step's tasks this call does
SCRATCH = var("scratch", PTR)  # 64-byte aligned, the task's own, and of unspecified content


@dataclass(frozen=True, eq=False, repr=False)
class Statement:
    """`printer.format_kernel` shows statements, so none pays at import for a `repr`."""

    USES: ClassVar[tuple[str, ...]] = ()  # fields with an Expr, a tuple of them, or None
    BLOCKS: ClassVar[tuple[str, ...]] = ()

    def operands(self) -> Iterator[Expr]:
        for name in self.USES:
            field = getattr(self, name)
            if isinstance(field, tuple):
                yield from field
            elif field is not None:
                yield field

    def blocks(self) -> Iterator[Block]:
        return (getattr(self, name) for name in self.BLOCKS)

    def defines(self) -> tuple[Expr, ...]:
        """The variables that the statements after this one may use."""
        return getattr(self, "results", ())

    def mapped(self, on_expr: Callable[[Expr], Expr], on_block: Callable[[Block], Block]) -> Self:
        changes: dict[str, Any] = {}
        for name in self.USES:
            field = getattr(self, name)
            if field is not None:
                new = tuple(map(on_expr, field)) if isinstance(field, tuple) else on_expr(field)
                if new != field:
                    changes[name] = new
        for name in self.BLOCKS:
            changes[name] = on_block(getattr(self, name))
        return replace(self, **changes) if changes else self


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """Statements, and the values that they hand to the loop or branch around them."""

    statements: tuple[Statement, ...] = ()
    yields: tuple[Expr, ...] = ()

    def mapped(self, on_expr: Callable[[Expr], Expr]) -> Block:
        """The block with every expression in it, at any depth, replaced."""

        def on_block(block: Block) -> Block:
            statements = [statement.mapped(on_expr, on_block) for statement in block.statements]
            return Block(tuple(statements), tuple(map(on_expr, block.yields)))

        return on_block(self)

    def walk(self) -> Iterator[Statement]:
        for statement in self.statements:
            yield statement
            for block in statement.blocks():
                yield from block.walk()


@dataclass(frozen=True, eq=False, repr=False)
class Binding(Statement):
    """A statement that defines one variable."""

    result: Expr

    def defines(self) -> tuple[Expr, ...]:
        return (self.result,)


@dataclass(frozen=True, eq=False, repr=False)
class Let(Binding):
    """Computes `value` here. Otherwise a value is computed where it is first needed."""

    USES = ("value",)
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Load(Binding):
    """Reads lanes `stride` bytes apart (None: adjacent), at any alignment.

    With a `count`, which may be any i64, only lanes below it are touched, and the rest read as 0.
    """

    USES = ("pointer", "count", "stride")
    pointer: Expr
    count: Expr | None = None
    stride: Expr | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Store(Statement):
    """The counterpart of Load. A streaming store needs a whole, aligned vector, and a Fence."""

    USES = ("pointer", "value", "count", "stride")
    pointer: Expr
    value: Expr
    count: Expr | None = None
    stride: Expr | None = None
    streaming: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Allocate(Binding):
    """`size` bytes, 64-byte aligned, on the stack; in local memory if the result is SHARED_PTR."""

    size: int


@dataclass(frozen=True, eq=False, repr=False)
class Prefetch(Statement):
    """A hint, for any address, to bring a line into cache `level`."""

    USES = ("pointer",)
    pointer: Expr
    level: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Fence(Statement):
    """Orders streaming stores before whatever follows."""


@dataclass(frozen=True, eq=False, repr=False)
class Fail(Statement):
    """Ends the task and the whole call, which raises `kernel_error(message)`."""

    message: str


@dataclass(frozen=True, eq=False, repr=False)
class For(Statement):
    """`for counter in range(start, stop, step)`, with `step` above 0.

    The counter, and its value after the last step, must fit the signed type of its width.
    `carried` start as `initial` and take the body's yields; their last values are the `results`.
    """

    USES = ("start", "stop", "step", "initial")
    BLOCKS = ("body",)
    counter: Expr
    start: Expr
    stop: Expr
    step: Expr
    carried: tuple[Expr, ...]
    initial: tuple[Expr, ...]
    body: Block
    results: tuple[Expr, ...]
    never_empty: bool = False  # a promise, which saves the test before the first round
    is_conditional: bool = False  # whether a round runs only if the first carried value is true

    @property
    def is_innermost(self) -> bool:
        return not any(isinstance(statement, For) for statement in self.body.walk())


@dataclass(frozen=True, eq=False, repr=False)
class If(Statement):
    """Runs one of two blocks, whose yields become the `results`."""

    USES = ("condition",)
    BLOCKS = ("then", "otherwise")
    condition: Expr
    then: Block
    otherwise: Block
    results: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """One task's work, as a function of TASK, SCRATCH and named pointers and integers."""

    name: str
    parameters: tuple[Expr, ...]
    body: Block

    def mapped(self, on_expr: Callable[[Expr], Expr]) -> Self:
        return replace(self, body=self.body.mapped(on_expr))
