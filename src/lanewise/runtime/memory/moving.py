"""Views whose address changes from one round of a loop to the next."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any
from weakref import WeakValueDictionary

from lanewise.base.sizes import is_size
from lanewise.runtime.memory.views import Moving, View

_known: WeakValueDictionary[object, Moving] = WeakValueDictionary()


def home_of(view: View) -> Any:
    """The buffer that holds its elements in every round."""
    return view.buffer.home if type(view.buffer) is Moving else view.buffer


def moving(view: View, steps: Sequence[int], lookups: Sequence[tuple[View, int]] = ()) -> View:
    """The view with these terms, which `Moving` explains, added to its address."""
    if type(view.buffer) is Moving:
        steps = [a + b for a, b in zip_longest(view.buffer.steps, steps, fillvalue=0)]
        lookups = [*view.buffer.lookups, *lookups]
    steps, lookups = list(steps), [each for each in lookups if not _is_zero(each[1])]
    while steps and _is_zero(steps[-1]):
        steps.pop()
    buffer = home_of(view)
    if steps or lookups:
        key = buffer, *map(_key, steps), *[(index, _key(stride)) for index, stride in lookups]
        buffer = _known.setdefault(key, Moving(buffer, tuple(steps), tuple(lookups)))
    return View(buffer, view.offset, view.shape, view.strides, view.dtype)


def depth_of(buffer: Moving) -> int:
    """How many loops lie around the innermost one that moves it."""
    indices = [index.buffer for index, _ in buffer.lookups]
    return max([len(buffer.steps) - 1, *[depth_of(b) for b in indices if type(b) is Moving]])


def _is_zero(stride: int) -> bool:
    return not is_size(stride) and stride == 0


def _key(stride: int) -> object:
    """Hashing a run-time size may pin it."""
    return ("size", id(stride)) if is_size(stride) else stride
