"""What a driver declares: its tensors, a function for the library, and a reference in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lanewise.cli.bench.layouts import DType, TensorLayout, channels_last_order, tagged_layout
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.compare import Near as Near
from lanewise.cli.bench.reference.sampling import Cost
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Shape
from lanewise.cli.bench.syntax.tags import ANY, Tag
from lanewise.cli.bench.values import Values, integers

Function = Callable[..., Any]

_SMALL_INTEGERS = integers(-8, 8)


@dataclass(eq=False)
class TensorSpec:
    """A tensor that is yet to be allocated. Attributes refer to it by its name."""

    name: str
    layout: TensorLayout
    values: Values = _SMALL_INTEGERS
    constant: bool = False
    whole: bool = False  # it is not sliced along a computation's independent axes
    reshaped: Shape | None = None  # as the function and the reference see it
    order: Shape | None = None  # in place of the computation's
    # The mask words that have other bits than usual: in its scales, and in its post-ops.
    mask_words: Mapping[str, int] = field(default_factory=dict)
    post_op_words: Mapping[str, int] = field(default_factory=dict)
    # Of a product's factor: for each axis of the result, its own axis that this comes from.
    kept: Sequence[int | None] | None = None

    @property
    def shape(self) -> Shape:
        return self.layout.shape if self.reshaped is None else self.reshaped

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    def gradient(self, values: Values = _SMALL_INTEGERS) -> "TensorSpec":
        return replace(self, name=f"diff_{self.name}", values=values, constant=False)

    def image_order(self) -> tuple[Shape, str]:
        """The order of axes, and the library's `layout`, that suit this image's tag."""
        logical = tuple(range(len(self.layout.shape)))
        if self.layout.order == logical and not self.layout.blocks:
            return logical, "channels_first"
        return channels_last_order(len(logical)), "channels_last"


def tensor(
    name: str,
    shape: Shape,
    dtype: str = "f32",
    tag: Tag = ANY,
    strides: Shape = (),
    *,
    like: TensorSpec | Sequence[int] | None = None,
    **fields: Any,
) -> TensorSpec:
    """With the tag `any` it is laid out `like` a tensor or an order of axes, or else by rows."""
    preferred = like.layout if isinstance(like, TensorSpec) else like
    return TensorSpec(name, tagged_layout(name, shape, dtype, tag, strides, preferred), **fields)


def strided(tag: Tag, strides: Shape) -> tuple[Tag, Shape]:
    """For a tag that is `abx` by default, and so gives way to strides."""
    return ANY if strides and tag.text == "abx" else tag, strides


def for_each(case: Case, option: str, count: int) -> Sequence[Any]:
    """The fields of an option that has one for all tensors, or one for each."""
    fields: Sequence[Any] = case.option(option)
    if len(fields) not in (1, count):
        raise invalid_arguments(f"--{option} has {len(fields)} fields; expected 1 or {count}")
    return [*fields] * (count // len(fields))


@dataclass
class Computation:
    """One call of the library, and the way to check it.

    `function` is traced with the inputs in f32 or f64, and `reference` gets them in f64. Each gives
    a result, or a tuple with one for each output. A result of the reference is an array, which must
    match exactly, or `Near`, or a list of those that count as right. The attributes of the case are
    applied to the first output.
    """

    function: Function
    reference: Function
    inputs: Sequence[TensorSpec | float | None]
    outputs: Sequence[TensorSpec | None]
    # With it `function` goes through `lw.vjp`: the outputs are the gradients of the inputs, and the
    # reference takes `(*inputs, dy)`.
    dy: TensorSpec | None = None
    use_output: bool = False  # as `lw.vjp` takes it
    raw: bool = False  # `function` gets the inputs that have no scales in their own types
    rounds_once: bool = False  # so it is raw too, if the result goes as it is to a like tensor
    order: Shape = ()  # `function` alone sees all tensors of this rank with their axes so
    quantized: Sequence[str] = ()  # the tensors that take scales and zero points
    scales_result: bool = False  # src's scale applies to the result, as in oneDNN's norms
    sum_has_zero_point: bool = False  # a sum post-op takes that of dst off, as in a reorder
    independent: Sequence[int] = ()  # the axes along which a huge problem may be sampled
    elementwise: bool = False  # all axes are independent, and `function` takes any rank
    cost: Cost | None = None  # with it the reference takes `(picks, *ScaledArrays)` and samples
    zeros_are_normal: bool = False
    operations: int = 0
    is_product: bool = False  # of the first two inputs
    bias: TensorSpec | None = None
