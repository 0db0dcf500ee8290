"""Assignment to part of an array, as a new value."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.graph import shaping
from lanewise.graph.nodes import Node, refusal


def replaced(whole: Node, ranges: Sequence[range], part: Node) -> Node:
    """`whole` with `part`, of its type, at these positions."""
    shape = tuple(map(len, ranges))
    if math.prod(shape) == 0:
        return whole
    if any(len(positions) > 1 and positions.step != 1 for positions in ranges):
        raise refusal("assignment to a slice with a step cannot be traced; use np.where")
    result, covered = shaping.reshape(part, shape), [range(r[0], r[-1] + 1) for r in ranges]
    for axis in reversed(range(len(shape))):
        inside, size = covered[axis], whole.shape[axis]
        sides = [range(inside.start), range(inside.stop, size)]
        before, after = (
            shaping.sliced(whole, [*covered[:axis], side, *covered[axis + 1 :]]) for side in sides
        )
        result = shaping.concatenate([before, result, after], axis)
        covered[axis] = range(size)
    return result
