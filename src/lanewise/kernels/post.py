"""The element-wise work that is fused behind an operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.frozen import dataclass
from lanewise.graph.formula import Formula
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.operands import Operand, numbered_arguments
from lanewise.runtime.memory.views import View


@dataclass(frozen=True)
class Post:
    """`outputs = formula(raw result, *operands)`. Every view has the operation's shape.

    The views may have any strides. No output overlaps another or anything that the operation reads.
    """

    formula: Formula
    operands: tuple[View, ...]
    outputs: tuple[View, ...]

    @staticmethod
    def store(*outs: View) -> Post:
        """The raw results, as they are."""
        dtypes = tuple([out.dtype for out in outs])
        return Post(Formula(dtypes, (), tuple(range(len(outs)))), (), outs)

    @staticmethod
    def copy(source: View, destination: View) -> Post:
        """Between views of one type. It moves bits, so all types of a size share kernels."""
        bits = np.dtype(f"u{source.dtype.itemsize}")
        views = (replace(source, dtype=bits),), (replace(destination, dtype=bits),)
        return Post(Formula.identity(bits), *views)

    @property
    def views(self) -> tuple[View, ...]:
        return self.operands + self.outputs

    def with_views(self, views: Sequence[View]) -> Post:
        split = len(self.operands)
        return Post(self.formula, tuple(views[:split]), tuple(views[split:]))

    def mapped(self, change: Callable[[View], View]) -> Post:
        """With every view transposed, sliced or reshaped alike."""
        return self.with_views([change(view) for view in self.views])

    def epilogue(self) -> Epilogue:
        operands, outputs = map(Operand.of, self.operands), map(Operand.of, self.outputs)
        return Epilogue(self.formula, tuple(operands), tuple(outputs))

    def arguments(self) -> dict[str, int | View]:
        return numbered_arguments("post", self.operands) | numbered_arguments("out", self.outputs)
