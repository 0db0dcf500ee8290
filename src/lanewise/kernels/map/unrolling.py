"""Writes out a short last axis, such as an image's channels, so that vectors run along another."""

from __future__ import annotations

from dataclasses import replace

from lanewise.base.sizes import is_size
from lanewise.graph.formula import Formula
from lanewise.kernels.post import Post
from lanewise.runtime.memory.views import View

_MOST_CHANNELS = 4
_MOST_TERMS = 400  # when written out


def can_unroll(post: Post) -> bool:
    shape = post.outputs[0].shape
    if len(shape) < 2 or is_size(shape[-1]) or shape[-1] > _MOST_CHANNELS:
        return False
    return len(post.formula.terms) * shape[-1] <= _MOST_TERMS


def unrolled(post: Post) -> Post:
    """The formula once for each channel, on views without that axis.

    Channels that read the same view share an input, and with it what is computed from that alone.
    """
    formula, channels = post.formula, range(post.outputs[0].shape[-1])
    inputs: dict[View, int] = {}
    numbers = [
        [inputs.setdefault(_channel(view, channel), len(inputs)) for view in post.operands]
        for channel in channels
    ]
    terms = []
    for own in numbers:
        for term in formula.terms:
            own.append(len(inputs) + len(terms))
            terms.append(replace(term, operands=tuple([own[n] for n in term.operands])))
    results = tuple([own[output] for output in formula.outputs for own in numbers])
    outputs = tuple([_channel(view, channel) for view in post.outputs for channel in channels])
    types = tuple([view.dtype for view in inputs])
    return Post(Formula(types, tuple(terms), results), tuple(inputs), outputs)


def _channel(view: View, channel: int) -> View:
    offset = view.offset + channel * view.strides[-1]
    return View(view.buffer, offset, view.shape[:-1], view.strides[:-1], view.dtype)
