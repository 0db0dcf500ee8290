"""While a task multiplies one block of the right operand, its tiles prefetch the next one.

Each tile takes a share of the panel that will stand in its own panel's place. The prefetches are
spread over its loop, since a burst of them waits for memory just as loads do.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.kernels.gemm import Gemm, Lookahead
from lanewise.kernels.gemm.pack import Matrix, Order
from lanewise.kernels.operands import quotient
from lanewise.runtime.memory.views import CACHE_LINE


@dataclass(frozen=True)
class NextBlock:
    """As one strip sees it."""

    b: Builder
    gemm: Gemm  # with the weights' format as they are stored
    right: Expr | Matrix  # constant panels, or the matrix that will be packed
    panel_stride: Expr
    k: Expr  # its corner
    column: Expr
    strip: Expr  # its number in the task
    sharers: int  # the fewest strips that cover a block between them

    def lookahead(self, offset: Expr, unroll: int) -> Lookahead | None:
        """For the tile at this offset in its block.

        Nothing lies far past the operand's end: a prefetch from an unmapped page is very slow.
        """
        last = self.b.integer("columns") - self.gemm.panel_columns
        column = ops.minimum(self.column + offset, last)
        if not isinstance(self.right, Matrix):
            return self._of_panel(self.right, column + (self.gemm.panel_columns - 1), unroll)
        if self.right.layout.order is Order.COLUMNS:
            return self._of_columns(self.right, column, unroll)
        return self._of_rows(self.right, column) if unroll == self.gemm.most_unroll else None

    def _of_panel(self, panels: Expr, column: Expr, unroll: int) -> Lookahead:
        """All strips take part, each with one stretch of the panel."""
        gemm, size = self.gemm, self.b.integer
        start = panels + quotient(column, gemm.panel_columns) * self.panel_stride
        start += gemm.panel_bytes(quotient(self.k, gemm.factor))
        start += self.strip * size("ahead_per_tile")
        every = ceil_div(unroll * gemm.panel_step, CACHE_LINE)
        lines = ceil_div(every, self.sharers)
        return Lookahead(self.b.let(start), size("ahead_step") * ceil_div(every, lines), lines)

    def _of_columns(self, source: Matrix, column: Expr, unroll: int) -> Lookahead:
        """Each of the first strips runs down a few columns side by side."""
        gemm = self.gemm
        lines = ceil_div(gemm.panel_columns, self.sharers)
        first = column + ops.minimum(self.strip * lines, gemm.panel_columns - lines)
        advance = unroll * gemm.factor * source.layout.type.bytes
        return Lookahead(
            self.b.let(source.address(self.k, first)), source.column_stride, lines, advance
        )

    def _of_rows(self, source: Matrix, column: Expr) -> Lookahead:
        """Each of the first strips takes a row in each round. The others stay on one."""
        b, gemm, size = self.b, self.gemm, self.b.integer
        rounds = quotient(size("chunk"), gemm.most_unroll * gemm.factor)
        takes_part = self.strip < gemm.most_unroll * gemm.factor
        row = ops.minimum(self.k + self.strip * rounds, size("depth") - rounds)
        width = gemm.panel_columns * source.layout.type.bytes
        # Of an unaligned row, the first line came with the panel before.
        start = source.address(ops.select(takes_part, row, self.k), column)
        return Lookahead(
            b.let(start + (min(width, CACHE_LINE) - 1)),
            CACHE_LINE,
            ceil_div(width, CACHE_LINE),
            b.let(ops.select(takes_part, source.row_stride, 0)),
        )
