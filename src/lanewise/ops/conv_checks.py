"""Checks a convolution's shapes and options, and describes it as a Layer."""

from __future__ import annotations

from typing import Any

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from lanewise.graph.convolution import Layer, why_not_winograd
from lanewise.graph.geometry import is_channels_first, whole_number, window_axes
from lanewise.runtime.memory.views import Shape

ALGORITHMS = ("auto", "direct", "winograd")
_FORMS = {
    False: "layout='channels_last' takes x[N, *spatial, C] and w[*kernel, C/groups, O]",
    True: "layout='channels_first' takes x[N, C, *spatial] and w[O, C/groups, *kernel]",
}


def checked_shape(value: Any, name: str) -> Shape:
    try:
        entries = tuple(value)
    except TypeError:
        raise DTypeError(f"{name} is {value!r}; expected a sequence of integers") from None
    return tuple(whole_number(entry, f"{name}[{axis}]", 0) for axis, entry in enumerate(entries))


def checked_layer(
    x_shape: Shape,
    w_shape: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    layout: Any,
) -> Layer:
    first, groups = is_channels_first(layout), whole_number(groups, "groups", 1)
    shapes = f"x has shape {x_shape} and w has shape {w_shape}"
    if len(x_shape) != len(w_shape) or not 3 <= len(x_shape) <= 5:
        raise ShapeError(f"{shapes}; expected both to have 3, 4 or 5 axes: {_FORMS[first]}")
    channels, image = (x_shape[1], x_shape[2:]) if first else (x_shape[-1], x_shape[1:-1])
    outputs, depth = (w_shape[0], w_shape[1]) if first else (w_shape[-1], w_shape[-2])
    kernel = w_shape[2:] if first else w_shape[:-2]
    try:
        if channels % groups or (outputs % groups and depth * groups == channels):
            raise ShapeError(
                f"groups is {groups}; expected it to divide both the {channels} input channels "
                f"and the {outputs} output channels, as {shapes}"
            )
        if depth * groups != channels:
            raise ShapeError(
                f"{shapes}, so w takes {depth} input channels a group; expected "
                f"{channels // groups}, for {channels} channels and groups={groups}: "
                f"{_FORMS[first]}"
            )
        axes = window_axes(image, kernel, stride, padding, dilation, kernel_name="w's kernel")
    except ShapeError as error:
        other_depth, hint = w_shape[-2] if first else w_shape[1], ""
        if other_depth * groups in (x_shape[1], x_shape[-1]):
            hint = f". If the arrays are in the other layout: {_FORMS[not first]}"
        raise ShapeError(f"{error}{hint}") from None
    return Layer(x_shape[0], channels, outputs, groups, axes, first)


def check_gradient_shape(dy_shape: Shape, layer: Layer) -> None:
    if dy_shape != layer.y_shape:
        raise ShapeError(
            f"dy has shape {dy_shape}; expected {layer.y_shape}, which is what conv gives for x of "
            f"shape {layer.x_shape} and w of shape {layer.w_shape} with these options"
        )


def checked_algorithm(algorithm: Any, layer: Layer, sums_floats: bool) -> str:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ArgumentError(f"algorithm is {algorithm!r}; expected 'auto', 'direct' or 'winograd'")
    if algorithm == "winograd" and (reason := why_not_winograd(layer.axes, sums_floats)):
        kernel, stride = zip(*((axis.kernel, axis.stride) for axis in layer.axes), strict=True)
        raise UnsupportedError(
            f"algorithm is 'winograd', for a kernel of {kernel} and a stride of {stride}, but "
            f"{reason}; expected 'auto' or 'direct' here"
        )
    return algorithm
