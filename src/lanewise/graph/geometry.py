"""How a window slides over an image, for convolution and pooling, and the checks of its options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.frozen import dataclass
from lanewise.base.integers import ceil_div
from lanewise.base.sizes import is_size
from lanewise.graph.spans import as_index

LAYOUTS = ("channels_last", "channels_first")
_LARGEST_OPTION = 2**31 - 1  # so that positions and byte offsets cannot overflow 64 bits


@dataclass(frozen=True)
class Axis:
    """One spatial axis. Tap `k` of output `i` reads pixel `i * stride - before + k * dilation`."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    outputs: int = 1

    @property
    def span(self) -> int:
        """The pixels from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def margins(self) -> tuple[int, int]:
        """The pixels of padding that windows read before the image, and after it."""
        end = (self.outputs - 1) * self.stride - self.before + self.span
        return max(self.before, 0), max(end - self.size, 0)

    @property
    def reads_padding(self) -> bool:
        return any(self.margins)

    @property
    def share_inside(self) -> float:
        """Of all outputs' taps, those that are not padding."""
        if not self.reads_padding:
            return 1.0
        shifts = np.arange(self.kernel) * self.dilation - self.before
        first, end = (
            np.clip(-((shifts - edge) // self.stride), 0, self.outputs) for edge in (0, self.size)
        )
        return float((end - first).mean()) / self.outputs

    def padded(self) -> Axis:
        """The same windows on an image that includes its `margins`."""
        before, after = self.margins
        return replace(self, size=before + self.size + after, before=self.before - before, after=0)


def is_channels_first(layout: Any) -> bool:
    if not isinstance(layout, str) or layout not in LAYOUTS:
        raise ArgumentError(f"layout is {layout!r}; expected 'channels_last' or 'channels_first'")
    return layout == "channels_first"


def whole_number(value: Any, name: str, lowest: int) -> int:
    if isinstance(value, bool) or not (
        is_size(value) or (hasattr(value, "__index__") and not np.ndim(value))
    ):
        raise DTypeError(f"{name} is {value!r}; expected an integer")
    number = as_index(value)
    if number < lowest:
        raise ArgumentError(f"{name} is {number}; expected at least {lowest}")
    if number > _LARGEST_OPTION:
        raise ArgumentError(f"{name} is {number}; expected at most {_LARGEST_OPTION}")
    return number


def per_axis(value: Any, name: str, rank: int) -> tuple[int, ...]:
    """A positive integer for each spatial axis, from one for all or from a sequence."""
    return tuple(whole_number(entry, label, 1) for entry, label in _entries(value, name, rank))


def window_axes(
    image: Sequence[int],
    kernel: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    *,
    ceil_mode: bool = False,
    kernel_name: str = "the kernel",
) -> tuple[Axis, ...]:
    """The geometry that a user's options describe. `image` and `kernel` are spatial sizes.

    With `ceil_mode` a last window may hang over the padding's end, if it starts before the
    image ends, as in PyTorch.
    """
    if 0 in kernel:
        raise ShapeError(f"{kernel_name} has spatial sizes {tuple(kernel)}; expected at least 1")
    strides = per_axis(stride, "stride", len(image))
    dilations = per_axis(dilation, "dilation", len(image))
    spans = tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True))
    margins = _margins(padding, image, spans, strides)
    padded = tuple(size + sum(margin) for size, margin in zip(image, margins, strict=True))
    axes = []
    for i, (before, after) in enumerate(margins):
        room = padded[i] - spans[i]
        outputs = (ceil_div(room, strides[i]) if ceil_mode else room // strides[i]) + 1
        if ceil_mode and (outputs - 1) * strides[i] >= image[i] + before:
            outputs -= 1
        if image[i] == 0 and isinstance(padding, str) and padding == "same":
            outputs = 0
        elif outputs < 1:
            dilated = f", which span {spans} when dilated" if spans != tuple(kernel) else ""
            raise ShapeError(
                f"{kernel_name} has spatial sizes {tuple(kernel)}{dilated}; expected it to be no "
                f"larger than the image {tuple(image)}, which is {padded} when padded"
            )
        axes.append(Axis(image[i], kernel[i], strides[i], dilations[i], before, after, outputs))
    return tuple(axes)


def spatial_axes(rank: int, channels_first: bool) -> tuple[int, ...]:
    return tuple(range(2, rank) if channels_first else range(1, rank - 1))


def pool_windows(
    shape: tuple[int, ...],
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    channels_first: bool,
) -> tuple[tuple[int, ...], tuple[Axis, ...]]:
    """The shape of a pool's result, and its geometry."""
    if not 3 <= len(shape) <= 5:
        raise ShapeError(
            f"x has the shape {shape}; expected a batch, channels and 1 to 3 spatial axes"
        )
    image = [shape[axis] for axis in spatial_axes(len(shape), channels_first)]
    kernel = per_axis(window, "window", len(image))
    stride = kernel if stride is None else stride
    axes = window_axes(
        image, kernel, stride, padding, dilation, ceil_mode=bool(ceil_mode), kernel_name="window"
    )
    outputs = tuple(axis.outputs for axis in axes)
    return (*shape[:2], *outputs) if channels_first else (shape[0], *outputs, shape[-1]), axes


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _entries(value: Any, name: str, rank: int) -> list[tuple[Any, str]]:
    """The option for each axis, with what an error should call it."""
    if not _is_sequence(value):
        return [(value, name)] * rank
    if len(value) != rank:
        raise ArgumentError(
            f"{name} is {value!r}; expected one integer, or one entry for each of the "
            f"{rank} spatial axes"
        )
    return [(entry, f"{name}[{axis}]") for axis, entry in enumerate(value)]


def _margins(
    padding: Any, image: Sequence[int], spans: Sequence[int], strides: Sequence[int]
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [_margin(*entry) for entry in _entries(padding, "padding", len(image))]
    if padding == "valid":
        return [(0, 0)] * len(image)
    if padding != "same":
        raise ArgumentError(f"padding is {padding!r}; expected 'same', 'valid' or integers")
    totals = [
        max(0, (ceil_div(size, stride) - 1) * stride + span - size)
        for size, span, stride in zip(image, spans, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _margin(entry: Any, name: str) -> tuple[int, int]:
    pair = entry if _is_sequence(entry) else (entry, entry)
    if len(pair) != 2:
        raise ArgumentError(f"{name} is {entry!r}; expected an integer or (before, after)")
    return whole_number(pair[0], name, 0), whole_number(pair[1], name, 0)
