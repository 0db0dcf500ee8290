"""Sums for each channel of an array that may outgrow the caches, and is read little more than once.

They are taken around the mean of every eighth slice. That lies within three standard deviations of
the true one, so a variance loses a digit at the very most.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.dtypes import computed_in
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import Node
from lanewise.graph.sums import Sums, squared_deviations, unwidened
from lanewise.ops import reduce
from lanewise.ops.counts import count_operand
from lanewise.ops.rules import apply_all, decomposition
from lanewise.ops.tensor import Tensor

_SAMPLED = 8


def sums(terms: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    """Of arrays of one shape, over `axes`, which are kept. All are in the widest one's type."""
    dtypes = tuple([each.dtype for each in terms])
    dtype = max(map(computed_in, dtypes), key=lambda each: each.itemsize)
    pre = Formula(dtypes, (), tuple(range(len(terms))))
    return apply_all(Sums(terms[0].shape, tuple(axes), dtype, pre), *terms)


@decomposition(Sums)
def _sums(node: Sums, *terms: Any) -> Any:
    return [reduce.sum(each, node.axes, True, dtype=node.dtype) for each in terms]


def guessed_mean(x: Any, axes: Sequence[int]) -> Any:
    sampled = next((axis for axis in axes if x.shape[axis] >= _SAMPLED), None)
    index = [slice(None, None, _SAMPLED if axis == sampled else 1) for axis in range(x.ndim)]
    sample = Tensor(unwidened(x.node))[tuple(index)]
    return reduce.mean(sample, tuple(axes), True, dtype=computed_in(x.dtype))


def squares_around(x: Any, centre: Any, axes: Sequence[int]) -> Any:
    """The sum of `(x - centre)**2` over `axes`, along which the centre does not vary. The pass
    over x does not wait for the centre."""
    guess = guessed_mean(x, axes)
    rough, count = x - guess, count_operand(math.prod(x.shape[i] for i in axes), guess.dtype)
    drift, squares = sums([rough, rough * rough], axes)
    error = drift / count
    total = np.maximum(squares - drift * error, 0) + count * np.square((guess - centre) + error)
    # An infinity in x gives a NaN, and shows in both the drift and the centre.
    overflows = np.isinf(squares) & (np.isfinite(drift) | np.isfinite(centre) | np.isinf(guess))
    return np.where(overflows, squares, total)


def in_one_pass(node: Node) -> Sequence[Node] | None:
    """A rewrite, for the sum in a variance."""
    if (found := squared_deviations(node)) is None:
        return None
    total = squares_around(Tensor(found.x), Tensor(found.mean), found.axes)
    return [total.reshape(node.shape).node]
