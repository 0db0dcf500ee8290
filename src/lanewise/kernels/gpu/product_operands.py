"""Lays out a product's operands for its kernel: constants once, and others on each call."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lanewise.base.integers import round_up
from lanewise.ir.gpu.statements import CHUNK
from lanewise.kernels.gpu.map_plan import copy_steps
from lanewise.kernels.gpu.panels import CHUNK_ELEMENTS
from lanewise.kernels.gpu.product_forms import Side, WindowedProblem
from lanewise.kernels.gpu.vectors import rows_are_aligned
from lanewise.kernels.problem import Settings
from lanewise.runtime.memory.views import Stored, Temporary, View
from lanewise.runtime.steps import Step


def readable(
    form: WindowedProblem, pitch: int, in_chunks: bool, settings: Settings
) -> tuple[WindowedProblem, list[Step]]:
    """Also the steps that come first. The matrix units read their operands `in_chunks`."""
    steps: list[Step] = []
    left, right = form.left, form.right
    is_dense = pitch == left.channels
    right = right.as_matrix() if is_dense else right
    if in_chunks:
        left, right = (_chunked(side, settings, steps) for side in (left, right))
    elif right.axes and right.view.is_constant:
        right = _copied(right, 1, settings, steps)
    return replace(form, left=left, right=right.as_matrix() if is_dense else right), steps


def runs_in_chunks(view: View, settings: Settings) -> bool:
    """Whether the last axis can be moved in chunks."""
    return view.strides[-1] == view.dtype.itemsize and rows_are_aligned(view, CHUNK, settings)


def copy_of(source: View, layout: View, settings: Settings, steps: list[Step]) -> View:
    """`layout` is a view of a temporary. A constant's copy is a constant that lies alike."""
    if not source.is_constant or not source.size:
        steps += copy_steps(source, layout, settings) if source.size else ()
        return layout
    assert isinstance(layout.buffer, Temporary)
    size = layout.buffer.size

    def make() -> View:
        copy = replace(layout, buffer=Stored(np.zeros(size, np.uint8)))
        copy.array()[...] = source.array()
        return copy

    return source.derived(("laid out", layout.strides), make)


def _chunked(side: Side, settings: Settings, steps: list[Step]) -> Side:
    """`side`, or a copy of it whose rows start on a chunk."""
    rank = side.view.ndim
    swapped = side.view.transposed([*range(rank - 2), rank - 1, rank - 2])
    if runs_in_chunks(side.view, settings) or (not side.axes and runs_in_chunks(swapped, settings)):
        return side
    return _copied(side, CHUNK_ELEMENTS, settings, steps)


def _copied(side: Side, multiple: int, settings: Settings, steps: list[Step]) -> Side:
    """Each row of the copy takes a `multiple` of elements. What is broadcast stays so."""
    source, order = side.view, list(range(side.view.ndim))
    for axis, stride in enumerate(source.strides[: -2 - len(side.axes)]):
        if stride == 0:
            source = source.sliced(axis, 0, 1)
    if not side.is_deep and not side.axes:
        order[-2:] = order[-1], order[-2]
    shape, fast = list(source.shape), order[-1]
    shape[fast] = round_up(shape[fast], multiple)
    layout = View.temporary(tuple(shape), source.dtype, order).sliced(fast, 0, source.shape[fast])
    copy = copy_of(source, layout, settings, steps)
    batch = side.view.shape[: -2 - len(side.axes)]
    spread = copy.broadcast_to(side.view.shape).strides[: len(batch)]
    copy = replace(copy, shape=side.view.shape, strides=spread + copy.strides[len(batch) :])
    return replace(side, view=copy)
