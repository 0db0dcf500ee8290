"""While attention multiplies one block of keys, it prefetches the rows that it will copy next."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.runtime.memory.views import CACHE_LINE


@dataclass(frozen=True)
class ComingRows:
    start: Expr
    stride: Expr
    count: Expr  # of rows; there may be none

    @staticmethod
    def choose(b: Builder, position: Expr, choices: Sequence[ComingRows]) -> ComingRows:
        """The one at this position, or no rows past the last."""
        fields = [choices[0].start, index(0), index(0)]
        for i, each in enumerate(choices):
            pairs = zip((each.start, each.stride, each.count), fields, strict=True)
            fields = [ops.select(ops.eq(position, i), *pair) for pair in pairs]
        return ComingRows(*map(b.let, fields))

    def prefetch(self, b: Builder, first: Expr, rows: int, row_bytes: int) -> None:
        with b.range(ops.minimum(first + rows, self.count), start=first) as row:
            start = b.let(self.start + row * self.stride)
            for offset in (*range(0, row_bytes - 1, CACHE_LINE), row_bytes - 1):
                b.prefetch(start + offset, level=2)
