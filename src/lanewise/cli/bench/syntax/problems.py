"""Problems that are lists of dimensions: `2x3x4`, and matmul's `8x4:4x2`."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from lanewise.cli.bench.syntax.errors import InputError
from lanewise.cli.bench.syntax.tags import MOST_DIMENSIONS
from lanewise.cli.bench.syntax.values import parse_count, split_fields

Shape = tuple[int, ...]

_UNSAFE_IN_SHELL = re.compile(r"[^\w:.*+\-/,=@%]")
_QUOTED_LABEL = re.compile(r'"[^"$`\\!\s]*"')


@dataclass(frozen=True)
class Dimensions:
    shapes: tuple[Shape, ...]
    label: str = ""

    def with_batch(self, batch: int) -> Self:
        return replace(self, shapes=tuple((batch, *shape[1:]) for shape in self.shapes))

    def show(self, canonical: bool = False) -> str:
        text = ":".join(map(show_shape, self.shapes))
        return f"{text}_n{self.label}" if self.label else text


def show_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def split_label(text: str) -> tuple[str, str]:
    """A problem's sizes and its label, the latter made safe to paste into a shell."""
    sizes, _, label = text.partition("n")
    if not (_QUOTED_LABEL.fullmatch(label) and label.isprintable()):
        label = _UNSAFE_IN_SHELL.sub("_", label)
    return sizes.removesuffix("_"), label


def parse_shape(text: str, what: str = "a dimension") -> Shape:
    shape = tuple(parse_count(size, what) for size in text.split("x"))
    if len(shape) > MOST_DIMENSIONS:
        raise InputError(f"there are {len(shape)} dimensions; expected at most {MOST_DIMENSIONS}")
    return shape


def parse_tensor_problem(text: str) -> Dimensions:
    sizes, label = split_label(text)
    return Dimensions((parse_shape(sizes),), label)


def tensors_parser(counts: Collection[int], form: str) -> Callable[[str], Dimensions]:
    """For several tensors, of which those of lower rank get ones on the right."""

    def parse(text: str) -> Dimensions:
        sizes, label = split_label(text)
        shapes = [parse_shape(field) for field in split_fields(sizes, counts, form)]
        rank = max(map(len, shapes))
        return Dimensions(tuple(shape + (1,) * (rank - len(shape)) for shape in shapes), label)

    return parse


def parse_matmul_problem(text: str) -> Dimensions:
    sizes, label = split_label(text)
    source, weights = map(parse_shape, split_fields(sizes, (2,), "[Bx...]MxK:[Bx...]KxN"))
    if len(source) < max(2, len(weights)):
        raise InputError(
            f"the source has {len(source)} dimension(s); expected at least {max(2, len(weights))}"
        )
    return Dimensions((source, weights + (1,) * (len(source) - len(weights))), label)
