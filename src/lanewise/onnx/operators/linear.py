"""Matrix products."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph.dtypes import is_float
from lanewise.onnx.operators.spelled_attention import recognized_attention
from lanewise.onnx.operators.table import operator
from lanewise.onnx.values import Value
from lanewise.ops.matmul import matmul
from lanewise.ops.tensor import Tensor

Labels = list[str]


@operator("MatMul")
def product(a: Value, b: Value, /) -> Value:
    if not is_float(a.dtype):
        return _integer_product(a, b)
    attended = recognized_attention(a, b)
    return matmul(a, b) if attended is None else attended


def _integer_product(a: Value, b: Value) -> Value:
    """The matmul kernels take no integers wider than 8 bits."""
    if b.ndim == 1:
        return np.sum(a * b, -1, a.dtype)
    terms = a[..., None] * (b if a.ndim == 1 else b[..., None, :, :])
    return np.sum(terms, -2, a.dtype)


@operator("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Value = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = product(a.mT if transA and a.ndim > 1 else a, b.mT if transB and b.ndim > 1 else b)
    y = y if alpha == 1 else alpha * y
    if c is not None and beta != 0:
        y = y + np.broadcast_to(c if beta == 1 else beta * c, y.shape)
    return y.astype(a.dtype)


@operator("Einsum")
def einsum(first: Tensor, /, *others: Tensor, equation: str) -> Value:
    """Operands are multiplied from left to right, each pair as one batched product."""
    operands = [first, *others]
    terms, result = _parsed(equation, operands)
    pairs = [_diagonals(x, labels) for x, labels in zip(operands, terms, strict=True)]
    x, labels = pairs[0]
    for position, (other, other_labels) in enumerate(pairs[1:], 2):
        needed = {*result, *(label for _, later in pairs[position:] for label in later)}
        x, labels = _summed(x, labels, needed | {*other_labels})
        other, other_labels = _summed(other, other_labels, needed | {*labels})
        x, labels = _contracted(x, labels, other, other_labels, needed)
    x, labels = _summed(x, labels, {*result})
    return x.transpose([labels.index(label) for label in result])


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    """The axes of an ellipsis are labelled by their distance from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    terms = [_labels(text, x.ndim) for text, x in zip(texts, operands, strict=False)]
    if len(texts) != len(operands) or [*map(len, terms)] != [x.ndim for x in operands]:
        shapes = ", ".join(str(x.shape) for x in operands)
        raise ArgumentError(f"equation is {equation!r}; expected one that fits the shapes {shapes}")
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        right = "..." + "".join(sorted(c for c in counts if c.isalpha() and counts[c] == 1))
    dots = sum(label.isdigit() for label in counts)
    return terms, _labels(right, len(right.replace("...", "")) + dots)


def _labels(text: str, rank: int) -> Labels:
    before, dots, after = text.partition("...")
    count = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, reversed(range(count))), *after]


def _diagonals(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """A label that is repeated picks a diagonal."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            axes = [axis for axis, each in enumerate(labels) if each == label][:2]
            size, square = x.shape[axes[0]], np.moveaxis(x, axes, (-2, -1))
            x = square.reshape((*square.shape[:-2], size * size))[..., :: size + 1]
            labels = [each for axis, each in enumerate(labels) if axis not in axes] + [label]
    return x, labels


def _summed(x: Value, labels: Labels, kept: set[str]) -> tuple[Value, Labels]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    return np.sum(x, axes, x.dtype) if axes else x, [label for label in labels if label in kept]


def _contracted(
    a: Value, left: Labels, b: Value, right: Labels, needed: set[str]
) -> tuple[Value, Labels]:
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    sizes = dict(zip(left, a.shape, strict=True))
    sizes |= {c: n for c, n in zip(right, b.shape, strict=True) if sizes.get(c, 1) == 1}

    def matrices(x: Value, labels: Labels, first: Labels, second: Labels) -> Any:
        x = x.transpose([labels.index(label) for label in batch + first + second])
        leading = x.shape[: len(batch)]
        x = np.broadcast_to(x, (*leading, *(sizes[label] for label in first + second)))
        return x.reshape(
            (*leading, *(math.prod(map(sizes.__getitem__, g)) for g in (first, second)))
        )

    y = product(matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    labels = batch + rows + columns
    return y.reshape([sizes[label] for label in labels]), labels
