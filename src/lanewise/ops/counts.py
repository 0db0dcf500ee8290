"""Numbers that operations derive from shapes."""

from __future__ import annotations

from lanewise.base.sizes import is_size
from lanewise.graph.complex import from_parts
from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.graph.nodes import DType
from lanewise.graph.scalars import loaded
from lanewise.ops.expressions import literal, typed
from lanewise.ops.tensor import Tensor


def count_operand(count: float, dtype: DType) -> Tensor:
    """A count as a scalar that kernels load, so that a new size compiles nothing.

    Unlike a Python number it takes part in promotion, so `dtype` is the type that it is used in.
    """
    return Tensor(typed(count, dtype) if is_size(count) else loaded(literal(count, dtype)))


def divided_by_count(total: Tensor, count: float) -> Tensor:
    """`total / count`, for a total that is not a 16-bit float."""
    if total.dtype.kind == "c":
        real, imag = (divided_by_count(part, count).node for part in (total.real, total.imag))
        return Tensor(from_parts(real, imag))
    dtype = total.dtype if is_float(total.dtype) else FLOAT64
    quotient: Tensor = total / count_operand(count, dtype)
    return quotient
