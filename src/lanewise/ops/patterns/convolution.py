"""Zeros around an image become the padding of the convolution that reads it, and need no copy."""

from __future__ import annotations

from dataclasses import replace

from lanewise.graph.convolution import Conv
from lanewise.graph.known import known_number
from lanewise.graph.nodes import Node, NodeKind
from lanewise.ops.patterns.matching import operation_pattern
from lanewise.ops.rules import apply
from lanewise.ops.tensor import Tensor


@operation_pattern(Conv)
def _padded_conv(conv: Conv, padded: Node, weights: Node) -> Tensor | None:
    image, axes, first = padded, list(conv.layer.axes), 2 if conv.layer.channels_first else 1
    while image.kind is NodeKind.CONCATENATE and 0 <= image.attr - first < len(axes):
        inner = [position for position, part in enumerate(image.inputs) if not _is_zeros(part)]
        if len(inner) != 1:
            break
        (at,), sizes = inner, [part.shape[image.attr] for part in image.inputs]
        axis = axes[image.attr - first]
        before, after = axis.before + sum(sizes[:at]), axis.after + sum(sizes[at + 1 :])
        axes[image.attr - first] = replace(axis, size=sizes[at], before=before, after=after)
        image = image.inputs[at]
    if image is padded:
        return None
    layer = replace(conv.layer, axes=tuple(axes))
    return apply(replace(conv, layer=layer), Tensor(image), Tensor(weights))


def _is_zeros(node: Node) -> bool:
    return known_number(node.inputs[0] if node.kind is NodeKind.BROADCAST else node) == 0
