"""Which outputs are checked: all of them, or for a huge problem a grid of indices."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# For each axis, distinct indices in rising order.
Picks = Sequence[NDArray[np.intp]]
# The work that the reference has with so many indices on each axis; an output costs at least 1.
Cost = Callable[[Sequence[int]], float]

# A few seconds of NumPy, and a few hundred megabytes.
BUDGET = 1 << 22


def product_cost(outputs: int, terms: int, gathered: int, taps: int = 1) -> float:
    """The cost of `outputs` sums of `terms` products, which read `gathered` inputs for each tap.

    One tap's inputs are held at a time, so memory bounds a few taps, and time many.
    """
    return outputs * (1 + terms / 4096) + gathered * max(1 / 8, taps / 64)


def choose_picks(shape: Sequence[int], whole_axes: Sequence[int], cost: Cost = math.prod) -> Picks:
    counts = list(shape)
    axes = [axis for axis in range(len(shape)) if axis not in whole_axes]
    while axes and cost(counts) > BUDGET:
        longest = max(axes, key=counts.__getitem__)
        if counts[longest] <= 1:
            break
        counts[longest] = (counts[longest] + 1) // 2
    return [_spread(size, count) for size, count in zip(shape, counts, strict=True)]


def _spread(size: int, count: int) -> NDArray[np.intp]:
    """`count` indices below `size`, half of them at the two ends, where padding and tails are."""
    if count == size:
        return np.arange(size)
    head, tail = (count + 2) // 4, (count + 3) // 4
    inner = np.random.default_rng(size).choice(size - head - tail, count - head - tail, False)
    return np.concatenate([np.arange(head), head + np.sort(inner), np.arange(size - tail, size)])


def pick(array: Array, picks: Picks) -> Array:
    """The picked elements in f64. An axis of one element is broadcast, and stays as it is."""
    indices = [
        np.zeros(1, np.intp) if size == 1 else chosen
        for size, chosen in zip(array.shape, picks, strict=True)
    ]
    if tuple(map(len, indices)) != array.shape:
        array = array[np.ix_(*indices)]
    return array.astype(np.float64)


class ScaledArray(NamedTuple):
    """Stands for `(values - zero_point) * scale`. The arrays have one rank.

    The ints 1 and 0 mean that there is none; unlike floats, a trace can see them.
    """

    values: Array
    scale: Array | float = 1
    zero_point: Array | float = 0

    def at(self, picks: Picks) -> Array:
        real = pick(self.values, picks)
        if isinstance(self.zero_point, np.ndarray):
            real -= pick(self.zero_point, picks)
        elif self.zero_point:
            real -= self.zero_point
        if isinstance(self.scale, np.ndarray):
            real *= pick(self.scale, picks)
        elif self.scale != 1:
            real *= self.scale
        return real
