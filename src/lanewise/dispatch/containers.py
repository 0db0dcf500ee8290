"""Lists and dicts that are passed to a jit function, and that it changes.

The trace works on copies. What it leaves in one becomes further results, which each call then puts
into the caller's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.freshness.trust import PLAIN_TYPES
from lanewise.dispatch.writes import OverlapError
from lanewise.graph.nodes import Node
from lanewise.graph.numbers import TracedFloat, concrete
from lanewise.ops.pytrees import TreeDef, flatten, items_of, still_has
from lanewise.ops.tensor import Tensor, as_tensor


class Refill(NamedTuple):
    """The new contents of the flattened argument at `position`."""

    position: int
    tree: TreeDef
    leaves: Sequence[tuple[Any, ...]]  # a value in a tuple, or an empty one for the next result
    scalars: Sequence[type | None]  # for each of those results, its type unless it is an array

    def check_alone(self, flat: FlatArguments) -> None:
        """Each place at which a call has the container gets a copy, unless they are joined."""
        container, joined = flat.values[self.position], dict(flat.aliases())
        if sum(x is container and at not in joined for at, x in enumerate(flat.values)) > 1:
            kind = type(container).__name__
            raise OverlapError(f"the function changes a {kind} that it has under two names")

    def apply(self, values: Sequence[Any], results: Iterator[Any], convert: Any) -> None:
        """`convert` gives an array in the call's library."""
        pairs = zip(self.scalars, results, strict=False)
        items = iter([kind(x) if kind else convert(x) if convert else x for kind, x in pairs])
        new = self.tree.unflatten((x[0] if x else next(items) for x in self.leaves), values)
        container = values[self.position]
        container.clear()
        (container.update if type(container) is dict else container.extend)(new)


class ContainerCopy(NamedTuple):
    position: int
    copy: Any
    first: Sequence[Any]

    @staticmethod
    def of(position: int, copy: Any) -> ContainerCopy:
        return ContainerCopy(position, copy, items_of(copy))

    def is_changed(self) -> bool:
        return not still_has(self.copy, self.first)

    def refill(self, stand_ins: Mapping[int, int], results: list[Node]) -> Refill:
        """`stand_ins` has their positions by their ids. It adds to the `results`."""
        tree, leaves = flatten(self.copy.copy(), stand_ins)
        kept: list[tuple[Any, ...]] = []
        scalars: list[type | None] = []
        for leaf in leaves:
            if type(leaf) is not TracedFloat and not isinstance(leaf, np.ndarray):
                kept.append((concrete(leaf),))
                continue
            results.append(as_tensor(leaf, "an item").node)
            kept.append(())
            scalars.append(_scalar_type(leaf))
        return Refill(self.position, tree, kept, scalars)


def _scalar_type(value: Any) -> type | None:
    if type(value) is TracedFloat:
        return type(value.value)
    is_scalar = type(value) is Tensor and value.is_surely_scalar and not value.library
    return value.dtype.type if is_scalar else None


def is_repeatable(refill: Refill) -> bool:
    """An object that the trace has made must not be shared between calls."""
    values = [leaf[0] for leaf in refill.leaves if leaf]
    return all(type(x) in PLAIN_TYPES or isinstance(x, float | np.generic) for x in values)
