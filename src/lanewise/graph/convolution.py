"""The three directions of a convolution, as nodes of the graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from lanewise.base.frozen import dataclass
from lanewise.graph.geometry import Axis
from lanewise.graph.operation import Fusible
from lanewise.runtime.memory.views import Shape, View, axis_order

MOST_TAPS = 7  # along one axis, of the kernels that Winograd's filters take


@dataclass(frozen=True)
class Layer:
    """The sizes of a forward convolution, which also describe its two gradients."""

    batch: int
    in_channels: int  # of all groups together
    out_channels: int
    groups: int
    axes: tuple[Axis, ...]
    channels_first: bool = False

    @property
    def x_shape(self) -> Shape:
        return self._image_shape([axis.size for axis in self.axes], self.in_channels)

    @property
    def y_shape(self) -> Shape:
        return self._image_shape([axis.outputs for axis in self.axes], self.out_channels)

    @property
    def w_shape(self) -> Shape:
        kernel, depth = [axis.kernel for axis in self.axes], self.in_channels // self.groups
        if self.channels_first:
            return (self.out_channels, depth, *kernel)
        return (*kernel, depth, self.out_channels)

    @property
    def flops(self) -> int:
        pixels = self.batch * math.prod(axis.outputs for axis in self.axes)
        return 2 * pixels * math.prod(self.w_shape)

    def image(self, view: View) -> View:
        """An input or output image as [batch, *spatial, channels]."""
        return view.transposed((0, *range(2, view.ndim), 1)) if self.channels_first else view

    def weights(self, view: View) -> View:
        """Weights or their gradient as [*kernel, in_channels / groups, out_channels]."""
        return view.transposed((*range(2, view.ndim), 1, 0)) if self.channels_first else view

    def _image_shape(self, spatial: Sequence[int], channels: int) -> Shape:
        if self.channels_first:
            return (self.batch, channels, *spatial)
        return (self.batch, *spatial, channels)


@dataclass(frozen=True)
class _Direction(Fusible):
    """Inputs, result and fused operands are all in the layer's layout."""

    layer: Layer
    algorithm: str = "auto"

    @property
    def flops(self) -> int:
        return self.layer.flops


@dataclass(frozen=True)
class _ToImage(_Direction):
    def axis_order(self, first_input: View) -> Sequence[int] | None:
        """That of the input. Axes that say nothing about order keep their usual place."""
        shape, strides = first_input.shape, first_input.strides
        telling = [axis for axis in range(len(shape)) if shape[axis] > 1 and strides[axis]]
        order = axis_order(shape, strides)
        if self.layer.channels_first and 1 in telling:
            channels_last = [0, *range(2, len(shape)), 1]
            moved = [axis for axis in order if axis in telling]
            if moved != telling and moved == [axis for axis in channels_last if axis in telling]:
                return channels_last
        return order


@dataclass(frozen=True)
class Conv(_ToImage):
    """From `x` and `w` to `y`."""

    name: ClassVar[str] = "conv"
    packs_constants: ClassVar[bool] = True

    stores_channels_last: bool = False  # whatever the order of a channels-first input in memory
    precision: str | None = None  # as a matmul's

    def axis_order(self, first_input: View) -> Sequence[int] | None:
        if self.stores_channels_last:
            return (0, *range(2, len(self.shape)), 1)
        return super().axis_order(first_input)


@dataclass(frozen=True)
class ConvBackwardData(_ToImage):
    """From `dy` and `w` to `dx`: the transposed convolution."""

    name: ClassVar[str] = "conv_backward_data"
    packs_constants: ClassVar[bool] = True


@dataclass(frozen=True)
class ConvBackwardWeights(_Direction):
    """From `x` and `dy` to `dw`."""

    name: ClassVar[str] = "conv_backward_weights"
    packs_constants: ClassVar[bool] = True


def why_not_winograd(axes: tuple[Axis, ...], sums_floats: bool) -> str | None:
    if not sums_floats:
        return "it is for floats, and not for integers"
    if not 1 < max(axis.kernel for axis in axes[-2:]) <= MOST_TAPS:
        return f"it needs the longer of the kernel's last two axes to have 2 to {MOST_TAPS} taps"
    if any(axis.stride > 1 for axis in axes[-2:]):
        return "it needs a stride of 1"
    return None
