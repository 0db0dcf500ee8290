"""Chooses how each table of a formula is read: by rows, in registers, or element by element."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import bucket, is_size, surely_equal
from lanewise.graph.formula import Formula, Lookup, Pick
from lanewise.graph.indexing import Coordinates
from lanewise.kernels.map.gathers import NARROW_BYTES
from lanewise.runtime.memory.views import Shape, View
from lanewise.targets.target import Target

_LONGEST_WORD = 8
_MOST_ENTRIES = 256


class PickedAxis(NamedTuple):
    size: int
    stride: int
    kind: str  # of its indices: i or u


class TableAxes:
    """The axes that a formula's indices pick from. A `Pick` has its position in this list."""

    def __init__(self) -> None:
        self.axes: list[PickedAxis] = []

    def aligned(
        self, formula: Formula, inputs: Sequence[View], places: Sequence[Coordinates], shape: Shape
    ) -> tuple[Formula, list[View]]:
        """The inputs in the loops' shape, with the stride 0 where they do not move."""
        views, picked = [], []
        for view, coordinates in zip(inputs, places, strict=True):
            offset, strides, own = view.offset, [0] * len(shape), []
            for size, stride, place in zip(view.shape, view.strides, coordinates, strict=True):
                if place is None:
                    own.append((size, stride))
                elif isinstance(place, tuple):
                    offset += place[0] * stride
                else:
                    strides[place] += stride
            views.append(View(view.buffer, offset, shape, tuple(strides), view.dtype))
            picked.append(own)
        dtypes, lookups = formula.dtypes, []
        for lookup in formula.lookups:
            table, own = inputs[lookup.inputs[0]], picked[lookup.inputs[0]]
            picks = [
                self._pick(pick.value, dtypes[pick.value], *axis, table.dtype.itemsize)
                for pick, axis in zip(lookup.picks, own, strict=True)
            ]
            spans = zip(table.shape, table.strides, strict=True)
            is_narrow = sum([n * (abs(stride) or 1) for n, stride in spans]) < NARROW_BYTES
            lookups.append(replace(lookup, picks=tuple(picks), is_narrow=is_narrow))
        return replace(formula, lookups=tuple(lookups)), views

    def _pick(
        self, value: int, dtype: np.dtype[np.generic], size: int, stride: int, item: int
    ) -> Pick:
        axis = PickedAxis(size, stride, dtype.kind)
        alike = (
            n
            for n, other in enumerate(self.axes)
            if other.kind == axis.kind and surely_equal(other[:2], axis[:2])
        )
        number = next(alike, len(self.axes))
        self.axes[number : number + 1] = [axis]
        is_covered = dtype.kind == "u" and dtype.itemsize <= 2 and size >= 256**dtype.itemsize
        is_near = not is_size(stride) and 0 < stride <= _LONGEST_WORD and not stride % item
        return Pick(value, number, not is_covered, stride // item if is_near and size > 1 else 0)

    def with_methods(
        self, formula: Formula, views: Sequence[View], target: Target, *, is_whole: bool = True
    ) -> Formula:
        """For vectors along the views' last axis. Tables go into registers only if the kernel's
        row `is_whole`, since it loads them for each row."""
        tables = {n for lookup in formula.lookups for n in lookup.inputs}
        is_still = [view.shape[-1] != 1 and view.strides[-1] == 0 for view in views]
        is_shared = formula.follow_from([n not in tables and x for n, x in enumerate(is_still)])
        lookups: list[Lookup] = []
        for lookup in formula.lookups:
            table = views[lookup.inputs[0]]
            varying = [pick for pick in lookup.picks if not is_shared[pick.value]]
            if not varying:
                lookup = replace(lookup, is_by_rows=True)
            elif len(varying) == 1 and is_still[lookup.inputs[0]] and is_whole:
                lookup = replace(lookup, entries=self._entries(varying[0], table, target))
            lookups.append(lookup)
        return replace(formula, lookups=_with_words(lookups, views))

    def _entries(self, pick: Pick, table: View, target: Target) -> int:
        """How many are held in registers, or 0 where that would be slower."""
        size, item = self.axes[pick.axis].size, table.dtype.itemsize
        if not pick.is_checked and size < 1 << 16:
            size = _MOST_ENTRIES
        at_once = target.permuted_entries[item.bit_length() - 1]
        if size > min(at_once * target.lanes(8 * item) // 2, _MOST_ENTRIES):
            return 0
        entries = int(2 * bucket(size - 1)) or 1
        return entries if table.shape[-1] >= max(entries * (1 if pick.step == 1 else 4), 64) else 0

    def arguments(self) -> dict[str, int | View]:
        """A kernel leaves an index that is out of range in its `culprit`, for the message."""
        arguments: dict[str, int | View] = {}
        for n, (size, stride, kind) in enumerate(self.axes):
            arguments |= {f"axis_size{n}": size, f"axis_stride{n}": stride}
            arguments[f"culprit{n}"] = View.stored(np.zeros((), f"{kind}8"))
        return arguments


def _with_words(lookups: Sequence[Lookup], views: Sequence[View]) -> tuple[Lookup, ...]:
    """Joins the look-ups of neighbouring elements at the same indices, if a word holds them."""
    rows: dict[object, list[Lookup]] = {}
    for lookup in lookups:
        view = views[lookup.inputs[0]]
        is_plain = lookup.is_scattered and not is_size(view.offset)
        key = (lookup.picks, view.buffer, view.strides, view.dtype) if is_plain else lookup
        rows.setdefault(key, []).append(lookup)
    joined = []
    for row in rows.values():
        inputs = sorted([each.inputs[0] for each in row], key=lambda n: views[n].offset)
        first, count = views[inputs[0]], len(row)
        item = first.dtype.itemsize
        is_word = (
            1 < count <= 4
            and count * item <= _LONGEST_WORD
            and all(views[n].offset == first.offset + at * item for at, n in enumerate(inputs))
        )
        joined += [replace(row[0], inputs=tuple(inputs))] if is_word else row
    return tuple(joined)


def described(formula: Formula) -> list[str]:
    """For a plan's notes."""
    ways = Counter(_way(lookup) for lookup in formula.lookups if not lookup.is_unread)
    return [f"gathers {way}" + f", {count} times" * (count > 1) for way, count in ways.items()]


def _way(lookup: Lookup) -> str:
    if lookup.is_by_rows:
        return "rows"
    if lookup.entries:
        return f"from {lookup.entries} entries in registers"
    count = len(lookup.inputs)
    return f"{count} neighbours at once" if count > 1 else "single elements"
