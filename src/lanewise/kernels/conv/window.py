"""An image and the window that slides over it, as run-time parameters of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields

from lanewise.base.frozen import dataclass
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, Value, const
from lanewise.ir.types import BOOL, I64, U64
from lanewise.kernels.operands import unravel

AXIS_NAMES = ("depth", "height", "width")


@dataclass(frozen=True)
class AxisParameters:
    """An `Axis` whose fields are parameters of the kernel."""

    size: Expr
    kernel: Expr
    stride: Expr
    dilation: Expr
    before: Expr
    outputs: Expr

    def first_pixel(self, output: Value) -> Expr:
        return self.stride * output - self.before

    def holds(self, pixel: Expr) -> Expr:
        """Whether a position is in the image, and not in the padding on either side."""
        return ops.bitcast(pixel, U64) < ops.bitcast(self.size, U64)


AXIS_FIELDS = tuple(field.name for field in fields(AxisParameters))


def declare_axes(b: Builder) -> list[AxisParameters]:
    return [
        AxisParameters(*(b.integer(f"{axis}_{field}") for field in AXIS_FIELDS))
        for axis in AXIS_NAMES
    ]


def image_offset(b: Builder, place: Sequence[Value]) -> Expr:
    """The bytes from the start of `x` to an image, and to a position along its leading axes."""
    terms = [b.integer(f"x_stride{axis}") * position for axis, position in enumerate(place)]
    return sum(terms[1:], start=terms[0])


def all_of(conditions: Sequence[Expr]) -> Expr:
    result = conditions[0] if conditions else const(BOOL, 1)
    for condition in conditions[1:]:
        result &= condition
    return result


def load_field(b: Builder, record: Expr, field: int) -> Expr:
    """Loads from a record, in a table or in scratch, whose fields all have 64 bits."""
    return b.load(I64, record + field * I64.bytes)


def store_fields(b: Builder, record: Expr, values: Sequence[Expr], first: int = 0) -> None:
    for field, value in enumerate(values, first):
        b.store(record + field * I64.bytes, value)


def walk(
    b: Builder,
    first: Expr,
    count: Expr,
    inner_sizes: Sequence[Expr],
    visit: Callable[[Expr, Sequence[Expr]], None],
) -> None:
    """Call `visit(number, indices)` for `count` C-order positions, dividing only for the first."""
    with b.loop(count, carry=unravel(b, first, inner_sizes)) as loop:
        visit(loop.counter, loop.carried)
        following, carry = [], const(I64, 1)
        for position, size in zip(loop.carried[:0:-1], inner_sizes[::-1], strict=True):
            wraps = ops.eq(position + carry, size)
            following.append(ops.select(wraps, 0, position + carry))
            carry = ops.cast(wraps, I64)
        loop.next = [loop.carried[0] + carry, *following[::-1]]


@contextmanager
def overlapping_vectors(b: Builder, start: Expr, end: Expr, lanes: int) -> Iterator[Expr]:
    """A loop over whole vectors, at least one, whose last is moved back to finish at `end`."""
    with b.range(end, start=start, step=lanes, never_empty=True) as nominal:
        yield b.let(ops.minimum(nominal, end - lanes))


def for_vectors(
    b: Builder, size: Expr, lanes: int, ragged: bool, write: Callable[[Expr, Expr | None], None]
) -> None:
    """Call `write(start, count)` along a row. Only a `ragged` row gets code for a partial end."""
    whole = size & -lanes if ragged else size
    with b.range(whole, step=lanes, never_empty=not ragged) as start:
        write(start, None)
    if ragged:
        with b.when(whole < size):
            write(whole, size - whole)
