"""The operations that planners and the scheduler know. Convolution's are in convolution.py."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from lanewise.base.frozen import dataclass
from lanewise.base.sizes import least
from lanewise.graph.dtypes import INT64
from lanewise.graph.formula import Formula
from lanewise.graph.operation import ArrayType, Fusible, Operation
from lanewise.graph.spans import Span
from lanewise.runtime.memory.views import Shape, View, memory_order

# By a reduction's kind, the element-wise function that combines two of its terms.
COMBINING = {"sum": "add", "min": "minimum", "max": "maximum"}

if TYPE_CHECKING:
    from lanewise.graph.geometry import Axis


@dataclass(frozen=True)
class Map(Fusible):
    """Element-wise work on its own: it has no raw result, so the fused formula is all it does.

    An output may be the very same memory, with the same strides, as an operand.
    """

    name: ClassVar[str] = "map"


@dataclass(frozen=True)
class Matmul(Fusible):
    """`a[*batch, rows, depth] @ b[*batch, depth, columns]`, both already broadcast to the batch.

    The inputs are floats or 8-bit integers, in any pairing; `dtype` is the accumulator's.
    """

    name: ClassVar[str] = "matmul"
    packs_constants: ClassVar[bool] = True

    depth: int
    precision: str | None = None  # the option where it was traced; by default the call's

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape) * self.depth


class IntegerMatmul(Matmul):
    """Both inputs have its `dtype`, int32 or int64, in which the sums wrap."""

    name: ClassVar[str] = "integer_matmul"


@dataclass(frozen=True)
class MappedMatmul(Fusible):
    """Each operand of the `product` is a formula of some of the inputs, transposed by its `axes`.

    A formula without terms stands for an input that is the operand as it is.
    """

    name: ClassVar[str] = "mapped_matmul"
    packs_constants: ClassVar[bool] = True

    product: Matmul
    formulas: tuple[Formula, ...]
    axes: tuple[tuple[int, ...], ...]
    is_one_operand: bool  # whether both are the same work on the same inputs, as in `x.T @ x`

    @property
    def flops(self) -> int:
        return self.product.flops


@dataclass(frozen=True)
class Reduce(Fusible):
    """`kind` over `axes` of `pre(*inputs)`. The inputs broadcast to `full_shape`.

    `shape` is `full_shape` with the reduced axes either dropped or of size 1. A sum converts
    `pre`'s one output to `dtype` (f32 for 16-bit floats) and adds in that. `min` and `max` have
    the type of that output.
    """

    name: ClassVar[str] = "reduce"

    kind: str  # sum, min or max
    full_shape: Shape
    axes: tuple[int, ...]  # ascending, and not negative
    pre: Formula

    @property
    def is_linear(self) -> bool:
        return self.kind == "sum" and not self.pre.terms

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        view = first_input.broadcast_to(self.full_shape)
        if len(self.shape) < view.ndim:
            view = view.transposed([axis for axis in range(view.ndim) if axis not in self.axes])
        return memory_order(view)


@dataclass(frozen=True)
class GroupSums(Fusible):
    """Its inputs are a vector of integers and a matrix with a row for each. Row `k` of the result
    is the sum of the rows whose integer is `first + k`."""

    name: ClassVar[str] = "group_sums"

    first: int


@dataclass(frozen=True)
class Position(Operation):
    """The first place of the extreme along the last axis, which holds 64 or more integers."""

    name: ClassVar[str] = "position"

    kind: str  # min or max

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return [ArrayType(inputs[0].shape[:-1], INT64)]


@dataclass(frozen=True)
class Ragged(Operation):
    """A Map or a Reduce in a rolled loop, with lengths that differ by round.

    Its inputs are the operation's, and then an int64 with the present length for each extent.
    """

    name: ClassVar[str] = "ragged"

    operation: Fusible
    extents: tuple[int, ...]

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return self.operation.result_types()


@dataclass(frozen=True)
class Normalize(Fusible):
    """Its inputs are x and, for the norms, a scalar epsilon of type `dtype`.

    On a GPU, lowering may replace x by the inputs of `pre`, which computes it.
    """

    axis: int
    pre: Formula | None = None

    @property
    def axes(self) -> Sequence[int]:
        """Those of a line."""
        return (self.axis,)

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


class Softmax(Normalize):
    name: ClassVar[str] = "softmax"


class LogSoftmax(Normalize):
    name: ClassVar[str] = "log_softmax"


class LayerNorm(Normalize):
    name: ClassVar[str] = "layer_norm"


class PlaneNorm(Normalize):
    """A layer norm over `axis` and all the axes after it. Only GPUs have it."""

    name: ClassVar[str] = "plane_norm"

    @property
    def axes(self) -> Sequence[int]:
        return range(self.axis, len(self.shape))


class RmsNorm(Normalize):
    name: ClassVar[str] = "rms_norm"


BAD_KEY_LENGTH = "key_lengths has an entry out of range; expected from 0 to the number of keys"


@dataclass(frozen=True)
class Attention(Fusible):
    """Its inputs are q, k, v, a scalar scale of type `dtype`, and up to two masks.

    All but the scale have at least two axes, and their batch axes broadcast to the result's.
    A boolean mask before a float one makes a score 0 where it is false, and not minus infinity,
    so that the float mask's entry replaces that score.
    """

    name: ClassVar[str] = "attention"

    depth: int
    keys: int
    causal: bool
    clears_nans: bool = False  # whether a query whose weights are NaN gives zeros
    has_lengths: bool = False  # whether a last input, `[..., 1, 1]`, says how many keys count
    precision: str | None = None  # as a matmul's

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input) if first_input.ndim == len(self.shape) else None

    @property
    def flops(self) -> int:
        queries = self.shape[-2]
        pairs = queries * self.keys
        if self.causal:
            diagonal = least(queries, self.keys)
            pairs = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * self.keys
        return 2 * math.prod(self.shape[:-2]) * pairs * (self.depth + self.shape[-1])


@dataclass(frozen=True)
class AttentionBackward(Operation):
    """Its inputs are those of `forward`, with one mask at most, and then dy. Its results are the
    gradients of q, k and v, each with all of the batch axes."""

    name: ClassVar[str] = "attention_backward"

    forward: Attention

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        batch, dtype = self.forward.shape[:-2], self.forward.dtype
        return [ArrayType((*batch, *each.shape[-2:]), dtype) for each in inputs[:3]]

    @property
    def flops(self) -> int:
        return self.forward.flops * 5 // 2


@dataclass(frozen=True)
class Pool(Fusible):
    axes: tuple[Axis, ...]
    channels_first: bool
    counts_padding: bool = False

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


class MaxPool(Pool):
    """`dtype` is the input's."""

    name: ClassVar[str] = "max_pool"


class AveragePool(Pool):
    """`dtype` is f32 or f64."""

    name: ClassVar[str] = "avg_pool"


@dataclass(frozen=True)
class Take(Fusible):
    """Its inputs are x, of type `dtype`, and integer indices."""

    name: ClassVar[str] = "take"
    is_linear: ClassVar[bool] = True

    axis: int
    is_in_range: bool = False  # whether the indices surely are, so that a GPU need not report any


@dataclass(frozen=True)
class Gather(Fusible):
    """Its inputs are x, and indices for each of its first axes. Those and x's other axes broadcast
    to `shape`."""

    name: ClassVar[str] = "gather"
    is_linear: ClassVar[bool] = True

    is_in_range: bool = False  # as for `Take`


@dataclass(frozen=True)
class Resample(Fusible):
    """Folds `weights[k] * take_along_axis(x, positions[k], axis)` over the taps `k`, in order.

    Its inputs are x, int32 positions and weights of type `dtype`, which is f32 or f64. They
    broadcast to `shape`, apart from the taps and x's `axis`. A position outside x is skipped.
    """

    name: ClassVar[str] = "resample"

    axis: int
    fold: str = "sum"  # or max

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


@dataclass(frozen=True)
class SeparableResample(Fusible):
    """A `Resample` along each of `axes` in turn, whose taps depend only on the place along it.

    Its inputs are x, and for each axis a table and the weights, `[tap, output]`. The table's rows
    hold the count of taps, the least pixel that this or a later output reads, one more than the
    greatest that this or an earlier one reads, and then the taps' positions.
    """

    name: ClassVar[str] = "separable_resample"

    axes: tuple[int, ...]
    filters: tuple[object, ...]  # that the tables were made from, for the gradient
    fold: str = "sum"  # or max, of one tap with the weight 1

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


@dataclass(frozen=True)
class Enlarge(Fusible):
    """Repeats each element of x, along each axis as often as `factors` says."""

    name: ClassVar[str] = "enlarge"

    factors: tuple[int, ...]

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        return memory_order(first_input)


@dataclass(frozen=True)
class Scan(Operation):
    """Element `i` along `axis` combines the elements up to `i`: integers, f32 or f64."""

    name: ClassVar[str] = "scan"

    function: str  # add or multiply
    axis: int
    keeps_last: bool = False  # whether the result is the last element of each line alone
    follows_zero: bool = False  # whether a sum goes on from a 0, so that none of it is -0

    @property
    def is_linear(self) -> bool:
        return self.function == "add"

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        if not self.keeps_last:
            return inputs
        shape, dtype = inputs[0]
        return [ArrayType((*shape[: self.axis], 1, *shape[self.axis + 1 :]), dtype)]


class ComplexProduct(Scan):
    """A scan that multiplies. Its inputs, and its results, are the real and imaginary parts."""

    name: ClassVar[str] = "complex_product"

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return [*Scan.result_types(self, inputs[0])] * 2


@dataclass(frozen=True)
class PartProducts(Operation):
    """Its inputs are the vectors a0, b0, a1, b1, ... and c0, d0, c1, d1, ... The result has a row
    for each piece of them, with the sums of ac, bd, ad and bc."""

    name: ClassVar[str] = "part_products"
    piece: ClassVar[int] = 4096

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        (length,), dtype = inputs[0]
        return [ArrayType((-(-length // self.piece), 4), dtype)]


@dataclass(frozen=True)
class Update(Operation):
    """Its first input with some elements replaced by those of the second, which has the same type.

    It is a new value, which is written in place if nothing reads the old one afterwards.
    """

    overwrites: ClassVar[bool] = True

    def result_types(self, *inputs: ArrayType) -> Sequence[ArrayType]:
        return inputs[:1]


@dataclass(frozen=True)
class UpdateSlice(Update):
    """`x[region] = values`, which have the region's shape. It needs no kernel but a copy."""

    name: ClassVar[str] = "update_slice"
    is_linear: ClassVar[bool] = True

    region: tuple[Span, ...]  # the positions along each axis; none is empty


@dataclass(frozen=True)
class Scatter(Update):
    """Writes its second input, the values, into `x[region]`. The other inputs are indices.

    Each of those broadcasts to the values' shape, and gives the position along one of `axes`.
    Of equal positions the last in C order wins, unless `combine` makes the new element from each
    value in turn and from what is there. A planner gets no x, which its output holds.
    """

    name: ClassVar[str] = "scatter"

    region: tuple[Span, ...]
    axes: tuple[int, ...]
    places: tuple[int | None, ...]  # for each of x's axes, the values' axis that runs along it
    combine: Formula | None = None

    @property
    def is_linear(self) -> bool:
        functions = {term.function for term in self.combine.terms} if self.combine else set()
        return functions <= {"promote", "astype", "add", "subtract"}


@dataclass(frozen=True)
class Require(Fusible):
    """Raises a ValueError unless its input, one bool, is true. Nothing reads its result."""

    name: ClassVar[str] = "require"
    may_fold: ClassVar[bool] = False

    message: str
    is_of_index: bool = False  # if so, it raises an IndexError
