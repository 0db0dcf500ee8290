"""`Product`: a matmul on views of memory, in the simplest form that its strides allow."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.base.frozen import dataclass
from lanewise.kernels.gemm.pack import transposed
from lanewise.kernels.post import Post
from lanewise.runtime.memory.views import Shape, View, collapse


@dataclass(frozen=True)
class Product:
    left: View  # [*batch, rows, depth]
    right: View  # [*batch, depth, columns]
    post: Post  # [*batch, rows, columns]

    @staticmethod
    def simplified(left: View, right: View, post: Post) -> Product:
        """Merge batch axes, and turn those that share one right operand into more rows."""
        rank = left.ndim - 2
        order = [*sorted(range(rank), key=lambda axis: right.strides[axis] == 0), rank, rank + 1]
        right = right.transposed(order)
        # Given an axis for the rows, the right operand's view has the others' leading shape.
        spread = right.with_axis(rank).broadcast_to(
            (*right.shape[:rank], left.shape[-2], *right.shape[rank:])
        )
        views = [spread, *(view.transposed(order) for view in (left, *post.views))]
        views = collapse(views, 0, rank + 1)
        rank = views[1].ndim - 2
        if rank < 0 or views[0].strides[rank] != 0:
            rank += 1
            views = [view.with_axis(rank) for view in views]
        spread, left, *rest = views
        right = replace(
            spread,
            shape=spread.shape[:rank] + spread.shape[rank + 1 :],
            strides=spread.strides[:rank] + spread.strides[rank + 1 :],
        )
        return Product(left, right, post.with_views(rest))

    @property
    def batch(self) -> Shape:
        return self.left.shape[:-2]

    @property
    def items(self) -> int:
        return math.prod(self.batch)

    @property
    def rows(self) -> int:
        return self.left.shape[-2]

    @property
    def depth(self) -> int:
        return self.left.shape[-1]

    @property
    def columns(self) -> int:
        return self.right.shape[-1]

    def transposed(self) -> Product:
        """The product that writes the same memory, with the operands' roles exchanged."""
        return Product(transposed(self.right), transposed(self.left), self.post.mapped(transposed))
