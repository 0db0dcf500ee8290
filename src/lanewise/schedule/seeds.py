"""The nodes around which schedule/indexing.py fuses. Graphs without any do not import that."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.base.sizes import surely_equal
from lanewise.graph.control import Control
from lanewise.graph.dtypes import is_half
from lanewise.graph.nodes import Node, NodeKind
from lanewise.graph.records import UpdateSlice
from lanewise.graph.rounds import is_ragged
from lanewise.schedule.regions import MOST_CHANNELS, is_reduction

_FEWEST_PIXELS = 1024


def may_index(nodes: Sequence[Node]) -> bool:
    for node in nodes:
        if node.kind is NodeKind.OPERATION or node.kind is NodeKind.CONCATENATE:
            blocks = node.attr.blocks if isinstance(node.attr, Control) else ()
            if is_seed(node) or any(may_index(block.nodes) for block in blocks):
                return True
    return False


def is_seed(node: Node) -> bool:
    is_tally = node.kind is NodeKind.OPERATION and node.attr.name == "tally"
    return is_tally or is_gather(node) or is_stack(node) or folds_channels(node)


def is_gather(node: Node) -> bool:
    return node.kind is NodeKind.OPERATION and node.attr.name in ("take", "gather")


def is_stack(node: Node) -> bool:
    """Whether it joins a few channels of many pixels, or replaces some that are narrow."""
    if node.kind is NodeKind.CONCATENATE:
        return node.attr == len(node.shape) - 1 and _has_channels(node.shape)
    # To store narrow elements one by one takes longer than to copy all channels.
    if type(node.attr) is not UpdateSlice or node.dtype.itemsize > 2 or len(node.shape) < 2:
        return False
    *pixels, channels = node.attr.region
    if not all(type(n) is int for n in (*channels, *[span.start for span in pixels])):
        return False
    lengths = tuple([span.length for span in pixels])
    is_whole = all(span.step == 1 for span in pixels) and surely_equal(lengths, node.shape[:-1])
    is_whole = is_whole and not is_ragged(lengths)
    return is_whole and _has_channels(node.shape) and channels.length < node.shape[-1]


def folds_channels(node: Node) -> bool:
    """Whether it reduces just a few channels, of each of many pixels."""
    if not is_reduction(node) or node.attr.axes != (len(node.attr.full_shape) - 1,):
        return False
    is_rounded = is_half(node.inputs[0].dtype) or is_half(node.dtype)
    return not is_rounded and _has_channels(node.attr.full_shape)


def _has_channels(shape: Sequence[int]) -> bool:
    *pixels, channels = shape
    is_short = type(channels) is int and 1 < channels <= MOST_CHANNELS
    return is_short and not is_ragged(pixels) and math.prod(pixels) >= _FEWEST_PIXELS
