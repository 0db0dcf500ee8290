"""What tensors are filled with."""

from collections.abc import Callable

import numpy as np

from lanewise.cli.bench.reference.sampling import Array

# Makes a given number of values.
Values = Callable[[np.random.Generator, int], Array]


def integers(low: int, high: int, share: float = 1.0) -> Values:
    """Integers from `low` to `high`, of which only `share` are kept and the others zeroed."""

    def make(random: np.random.Generator, count: int) -> Array:
        drawn = random.integers(low, high, count, np.int32, endpoint=True)
        return drawn if share >= 1 else drawn * (random.random(count, np.float32) < share)

    return make


def quarters(low: int, high: int) -> Values:
    """Multiples of 1/4: exact in sums, but in need of rounding on the way to a narrow type."""
    return lambda random, count: integers(4 * low, 4 * high)(random, count) / 4


def reals(low: float, high: float) -> Values:
    return lambda random, count: random.uniform(low, high, count)


def drawn_from(*choices: float) -> Values:
    """Any of `choices`. A lone value is the last of them."""
    return lambda random, count: random.choice(choices if count > 1 else choices[-1:], count)
