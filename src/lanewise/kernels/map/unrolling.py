"""Writes out a short last axis, such as an image's channels, so that vectors run along another."""

from __future__ import annotations

from dataclasses import replace

from lanewise.base.sizes import is_size
from lanewise.graph.formula import Formula, Lookup, Term
from lanewise.kernels.post import Post
from lanewise.passes.strided_loads import small_step
from lanewise.runtime.memory.views import View

_MOST_CHANNELS = 4
_MOST_TERMS = 400  # when written out


def can_unroll(post: Post) -> bool:
    shape = post.outputs[0].shape
    if len(shape) < 2 or is_size(shape[-1]) or shape[-1] > _MOST_CHANNELS:
        return False
    return len(post.formula.terms) * shape[-1] <= _MOST_TERMS


def with_channels_last(post: Post) -> Post | None:
    """If an operand interleaves the channels that the outputs keep in planes."""
    shape, tables = post.outputs[0].shape, {each.inputs[0] for each in post.formula.lookups}
    for axis, size in enumerate(shape[:-1]):
        if is_size(size) or size > _MOST_CHANNELS:
            continue
        for n, view in enumerate(post.operands):
            item = view.dtype.itemsize
            if abs(view.strides[axis]) == item and (
                n in tables or small_step(view.strides[-1], item)
            ):
                order = [*range(axis), *range(axis + 1, len(shape)), axis]
                moved = post.with_views([each.transposed(order) for each in post.views])
                return moved if can_unroll(moved) else None
    return None


def unrolled(post: Post) -> Post:
    """The formula once for each channel, on views without that axis.

    Channels that read the same view share an input, and with it what is computed from that alone.
    """
    formula, channels = post.formula, range(post.outputs[0].shape[-1])
    tables = {lookup.inputs[0] for lookup in formula.lookups}
    is_shared = shared_values(post)
    inputs: dict[tuple[View, object], int] = {}
    numbers: list[list[int]] = [[] for _ in channels]
    for channel, own in enumerate(numbers):
        for n, view in enumerate(post.operands):
            table = (n, 0 if is_shared[n] else channel) if n in tables else None
            own.append(inputs.setdefault((channel_of(view, channel), table), len(inputs)))
    terms: list[Term] = []
    lookups: dict[Lookup, None] = {}
    for own in numbers:
        for term in formula.terms:
            own.append(len(inputs) + len(terms))
            terms.append(replace(term, operands=tuple([own[n] for n in term.operands])))
        for lookup in formula.lookups:
            picks = [
                replace(pick, value=(numbers[0] if is_shared[pick.value] else own)[pick.value])
                for pick in lookup.picks
            ]
            lookups[replace(lookup, inputs=(own[lookup.inputs[0]],), picks=tuple(picks))] = None
    results = tuple([own[output] for output in formula.outputs for own in numbers])
    outputs = tuple([channel_of(view, channel) for view in post.outputs for channel in channels])
    views = tuple([view for view, _ in inputs])
    types = tuple([view.dtype for view in views])
    return Post(Formula(types, tuple(terms), results, tuple(lookups)), views, outputs)


def shared_values(post: Post) -> list[bool]:
    """Which values of the formula are the same for all channels."""
    formula, inputs = post.formula, [view.strides[-1] == 0 for view in post.operands]
    for lookup in formula.lookups:  # each comes after those that its indices need
        marks = formula.follow_from(inputs)
        inputs[lookup.inputs[0]] &= all(marks[pick.value] for pick in lookup.picks)
    return formula.follow_from(inputs)


def channel_of(view: View, channel: int) -> View:
    offset = view.offset + channel * view.strides[-1]
    return View(view.buffer, offset, view.shape[:-1], view.strides[:-1], view.dtype)
