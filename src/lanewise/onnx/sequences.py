"""Sequences of tensors, and optional values. They exist only while a model is traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import present
from lanewise.onnx.limits import MOST_ITEMS
from lanewise.onnx.structure import ModelError
from lanewise.onnx.values import Value, traced


class NoTensor:
    """An optional value without an element, or a sequence."""

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError("a value is a sequence, or is optional and absent; expected a tensor")


class Stack(NamedTuple):
    """Items of one shape along a first axis, whose length may be a run-time size."""

    rows: Value


class Earlier:
    """In a loop's body, the items from before this round. Nothing can be asked of them."""


class TensorSequence(NoTensor):
    def __init__(self, parts: Sequence[Value | Stack | Earlier] = ()) -> None:
        self._parts = tuple([x for x in parts if type(x) is not Stack or x.rows.shape[0]])

    @property
    def parts(self) -> tuple[Any, ...]:
        if any(type(part) is Earlier for part in self._parts):
            raise UnsupportedError("a loop reads the sequence that it builds")
        return self._parts

    @property
    def length(self) -> int:
        return sum(part.rows.shape[0] if type(part) is Stack else 1 for part in self.parts)

    def extended(self, part: Value | Stack) -> TensorSequence:
        return TensorSequence([*self._parts, part])

    def added_to(self, start: TensorSequence) -> list[Value]:
        """The items that follow those of `start`, which is one `Earlier`."""
        first, *rest = self._parts or (None,)
        if first is not start._parts[0] or any(type(x) in (Stack, Earlier) for x in rest):
            raise UnsupportedError("a loop does more to a sequence than to add items")
        return rest

    def items(self) -> list[Value]:
        check_length(self.length)
        return [
            item
            for part in self.parts
            for item in ([part] if type(part) is not Stack else _rows(part.rows))
        ]

    def stacked(self) -> Value | None:
        """All items along a new first axis. None if there are none, or their shapes differ."""
        stacks = [x.rows if type(x) is Stack else traced(x)[None] for x in self.parts]
        if not stacks or any(each.shape[1:] != stacks[0].shape[1:] for each in stacks):
            return None
        return np.concatenate(stacks) if stacks[1:] else stacks[0]


def check_length(length: int) -> None:
    if present(length) > MOST_ITEMS:
        raise UnsupportedError(
            f"a sequence has {length:,} items that must be traced one by one; "
            f"expected at most {MOST_ITEMS:,}"
        )


def _rows(stack: Value) -> list[Value]:
    return [stack[i, ...] for i in range(stack.shape[0])]
