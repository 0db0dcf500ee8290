"""Lets a guard serve calls that run in pieces, for as long as their layouts repeat."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.dispatch import cache
from lanewise.dispatch.compiled import CacheEntry
from lanewise.dispatch.freshness.flattening import FlatArguments
from lanewise.dispatch.pieces.paths import Ending, Paths
from lanewise.dispatch.pieces.steps import Values
from lanewise.dispatch.tracing import UnchangedNumbers
from lanewise.graph.snapshots import Lifetime


class Shortcut(CacheEntry):
    """A guard leaves the check of the arrays to `call`, and pieces check only those they read."""

    nbytes = 1000

    def __init__(self, paths: Paths, ending: Ending, flat: FlatArguments) -> None:
        numbers = UnchangedNumbers([], [], list(range(len(flat.numbers))))
        super().__init__(ending.tree, numbers, ending.options, ending.written)
        self.layouts, self.exact_values = _layouts(flat.arrays), paths.exact_values
        self._paths, self._symbols = paths, ending.values.symbols[: len(paths.sources)]

    def call(self, *inputs: Any) -> Any:
        count = len(self.layouts)
        if _layouts(inputs[:count]) != self.layouts:
            return None
        values = Values(list(inputs[:count]), list(inputs[count:]), self._symbols.copy())
        try:
            ending = self._paths.ending(values, self.options)
            if ending is None or ending.tree != self.tree or not ending.only_returns:
                return None
            results = ending.run((), None)
        except Exception:
            return None  # the slow path meets it again, and knows what to do
        return results[0] if len(results) == 1 else tuple(results)


def shortcut_for(
    ending: Ending, flat: FlatArguments, lifetimes: Iterable[Lifetime]
) -> Shortcut | None:
    """None, unless the call before had the same layouts."""
    paths, layouts = ending.paths, _layouts(flat.arrays)
    if paths is None or not ending.only_returns:
        return None
    latest, paths.latest = paths.latest, layouts
    if type(latest) is Shortcut and latest.is_kept and latest.layouts == layouts:
        paths.latest = latest
    elif latest == layouts:
        paths.latest = Shortcut(paths, ending, flat)
        cache.keep(paths.latest, paths.latest, lifetimes)
    return paths.latest if type(paths.latest) is Shortcut else None


def _layouts(arrays: Iterable[Any]) -> list[Any]:
    return [type(a) is np.ndarray and (a.shape, a.strides, a.dtype) for a in arrays]
