"""The stand-in for PIL's images, which NumPy's functions take as arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from lanewise.ops.labels.base import LabelledArray
from lanewise.ops.labels.program import Label, LabelRun
from lanewise.ops.sealed import values_of
from lanewise.ops.tensor import Tensor


def split(image: Any) -> tuple[Hashable, tuple[Any, ...]]:
    return None, (np.asarray(image),)


def stand_in(run: LabelRun, source: Label, _: None, arrays: Sequence[Any]) -> Any:
    return TracedImage(run, source, arrays[0])


class TracedImage(LabelledArray):
    __slots__ = ("_pixels", "_source")

    def __init__(self, run: LabelRun, source: Label, pixels: Tensor) -> None:
        self._run, self._source, self._pixels = run, source, pixels

    __class__ = property(lambda self: self._run.ask(type, self._source))
    mode = property(lambda self: self._run.ask(getattr, self._source, "mode"))
    width = property(lambda self: self._pixels.shape[1])
    height = property(lambda self: self._pixels.shape[0])
    size = property(lambda self: (self.width, self.height))

    def _values(self) -> Tensor:
        return Tensor(self._pixels.node, read_only=True)

    def _like(self, values: Tensor) -> Any:
        return values

    def _map(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return function(*values_of(list(operands)))

    def _result(self) -> Any:
        return self._refuse("returning")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*values_of(args), **values_of(kwargs))
