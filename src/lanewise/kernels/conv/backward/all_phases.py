"""Plans a transposed convolution whose phases all read the same pixels, so that dy is read once.

That holds where the kernel is a multiple of the stride. A *cell* is one pixel of each phase.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import mul

import numpy as np

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import has_sizes, least, most
from lanewise.graph.geometry import Axis
from lanewise.kernels.conv.forward import PLANNERS, plan_forward
from lanewise.kernels.conv.parts import band_of, some_images
from lanewise.kernels.conv.problem import Forward
from lanewise.kernels.conv.staging import plan_after
from lanewise.kernels.conv.tasks import over_budget
from lanewise.kernels.map.plan import plan_copy
from lanewise.kernels.matmul.product import Product
from lanewise.kernels.matmul.tiled_plan import plan_tiled
from lanewise.kernels.operands import Access, Operand
from lanewise.kernels.partition import even_block
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Declined, Plan
from lanewise.runtime.memory.views import Shape, Temporary, View, collapse, dense_strides
from lanewise.runtime.steps import Step

_LONG_ROW, _LEAST_BAND = 12, 5  # cells
_PART_BYTES = 1 << 20
_LAYOUT_COST = 16  # of a vector of dx, in multiply-adds


def _why_not(transposed: Forward) -> Declined | None:
    axes = transposed.axes
    if transposed.groups > 1 or transposed.is_empty_sum or has_sizes(transposed.w.shape):
        return Declined("it needs one group, and weights of a fixed shape that are not empty")
    if any(a.dilation > 1 or a.kernel % a.stride for a in axes) or all(a.stride == 1 for a in axes):
        return Declined("it needs a stride that divides the kernel, and no dilation")
    return None


def _by_cells(view: View, axes: Sequence[Axis]) -> View:
    """With the axes 1 to 3 as six: the cells along each, and then the phases along each."""
    pairs = list(zip(view.shape[1:], view.strides[1:], axes, strict=False))
    cells = [(size // axis.stride, step * axis.stride) for size, step, axis in pairs]
    sizes, steps = zip(*cells, *[(axis.stride, step) for _, step, axis in pairs], strict=True)
    shape = (view.shape[0], *sizes, *view.shape[4:])
    return replace(view, shape=shape, strides=(view.strides[0], *steps, *view.strides[4:]))


def plan_by_rows(transposed: Forward) -> Plan | Declined:
    """With one tap for each phase, a row of dy is multiplied by all phases while it is in cache.

    `transposed` has dy, the weights from dy's channels to dx's, and the forward pass's axes.
    """
    if declined := _why_not(transposed):
        return declined
    dy, axes, target = transposed.x, transposed.axes, transposed.settings.target
    if any(a.kernel > a.stride or a.before or a.size != a.outputs * a.stride for a in axes):
        return Declined("it needs a kernel as large as the stride, and no padding")
    fit = transposed.w.size * transposed.w.dtype.itemsize <= target.l2_bytes // 2
    if not (fit and transposed.w.is_constant) or dy.shape[3] < _LONG_ROW:
        return Declined("it needs long rows, and constant weights that stay in cache")
    if transposed.group_outputs < target.lanes(32):
        return Declined("the channels do not fill a vector")
    epilogue = transposed.post.epilogue()
    if epilogue.is_strided or Operand.of(dy).access is not Access.DENSE:
        return Declined("the channels do not lie together")
    if declined := over_budget(40 * target.registers, epilogue, target.lanes(32)):
        return declined
    post = transposed.post.mapped(lambda v: _by_cells(v, axes).transposed((0, 1, 2, 4, 5, 6, 3, 7)))
    batch = post.outputs[0].shape[:6]
    left = dy.with_axis(3).with_axis(3).with_axis(3).broadcast_to((*batch, *dy.shape[3:]))
    right = transposed.w.broadcast_to((*batch, *transposed.w.shape[4:]))
    left, right, *views = collapse([left, right, *post.views], 0, 6)
    return plan_tiled(Product(left, right, post.with_views(views)), transposed.settings)


def plan_subpixel(transposed: Forward) -> Plan | Declined:
    """One convolution whose output channels are those of a whole cell, which fill vectors better.
    Its cells are then laid out as an image, and that is cropped."""
    if declined := _why_not(transposed):
        return declined
    axes, settings, channels = transposed.axes, transposed.settings, transposed.group_outputs
    lanes, phases = settings.target.lanes(8 * transposed.raw.itemsize), [a.stride for a in axes]
    columns = math.prod(phases) * channels
    vectors = ceil_div(channels, lanes)
    saved = 1 - ceil_div(columns, lanes) / (math.prod(phases) * vectors)
    depth = transposed.taps // math.prod(phases) * transposed.group_inputs
    if saved < 0.2 or saved * depth < _LAYOUT_COST or 2 * columns <= lanes:
        return Declined("a cell's channels would not fill vectors much better than a pixel's")
    w, packing = _merged_weights(transposed)
    dense = tuple(
        Axis(
            a.outputs,
            a.kernel // a.stride,
            before=a.kernel // a.stride - 1 - a.before // a.stride,
            outputs=ceil_div(a.before % a.stride + a.size, a.stride),
        )
        for a in axes
    )
    cells = View.temporary((transposed.batch, *(a.outputs for a in dense), columns), transposed.raw)
    parts = _parts(replace(transposed, w=w, post=Post.store(cells), axes=dense))
    size = reduce(most, [part.post.outputs[0].size for _, part in parts]) * cells.dtype.itemsize
    memories, steps = (Temporary(size), Temporary(size)), list(packing)
    for starts, part in parts:
        shape = part.post.outputs[0].shape
        sums, image = (replace(cells, buffer=memory) for memory in memories)
        conv = replace(part, post=Post.store(_dense(sums, shape)))
        plans = ((name, plan_forward(name, conv)) for name in PLANNERS)
        name, main = next((name, plan) for name, plan in plans if isinstance(plan, Plan))
        image = _dense(image, (shape[0], *map(mul, shape[1:4], phases), channels))
        by_phases = _dense(sums, (*shape[:4], *phases, channels))
        steps += [*main.steps, *plan_copy(by_phases, _by_cells(image, axes), settings).steps]
        steps += _plan_cropped(transposed, image, starts).steps
    note = f"{math.prod(phases)} phases are the channels of one convolution, by {name}"
    return Plan(steps, [note + f", in {len(parts)} parts" * (len(parts) > 1), *main.notes])


def _parts(conv: Forward) -> list[tuple[list[int], Forward]]:
    """Images, or bands of one, whose sums stay in cache. Each comes with its first indices. Bands
    decide the rounding, so threads have no say."""
    image_bytes = conv.image_outputs * conv.group_outputs * conv.raw.itemsize
    together = even_block(conv.batch, _PART_BYTES // image_bytes)
    position = next((i for i, axis in enumerate(conv.axes) if axis.outputs > 1), 0)
    length = conv.axes[position].outputs
    bands = int(most(1, least(image_bytes // _PART_BYTES, length // _LEAST_BAND)))
    parts = []
    for number, band in np.ndindex(int(ceil_div(conv.batch, together)), bands):
        starts, end = [number * together, 0, 0, 0], (band + 1) * length // bands
        starts[position + 1] = band * length // bands
        part = some_images(conv, starts[0], least(together, conv.batch - starts[0]))
        parts.append(
            (starts, band_of(part, position, starts[position + 1], end) if bands > 1 else part)
        )
    return parts


def _plan_cropped(transposed: Forward, image: View, starts: Sequence[int]) -> Plan:
    """Finishes the pixels of dx that lie in an image of whole cells."""
    views = [view.sliced(0, starts[0], image.shape[0]) for view in transposed.post.views]
    for position, axis in enumerate(transposed.axes, 1):
        origin = starts[position] * axis.stride - axis.before % axis.stride
        first = most(origin, 0)
        count = least(origin + image.shape[position], axis.size) - first
        image = image.sliced(position, first - origin, count)
        views = [view.sliced(position, first, count) for view in views]
    return plan_after(image, transposed.post.with_views(views), transposed.settings)


def _dense(view: View, shape: Shape) -> View:
    return replace(view, shape=shape, strides=dense_strides(shape, view.dtype.itemsize))


def _merged_weights(transposed: Forward) -> tuple[View, Sequence[Step]]:
    """With the taps of a phase reversed, and the phases among the output channels."""
    w = _by_cells(transposed.w, transposed.axes).transposed((0, 1, 2, 3, 7, 4, 5, 6, 8))
    for axis in (1, 2, 3):
        w = w.sliced(axis, w.shape[axis] - 1, w.shape[axis], -1)
    shape = (*w.shape[:5], math.prod(w.shape[5:]))
    if w.is_constant:
        return _dense(
            w.derived("merged phases", lambda: View.stored(np.array(w.array(), order="C"))), shape
        ), ()
    merged = View.temporary(w.shape, w.dtype)
    return _dense(merged, shape), plan_copy(w, merged, transposed.settings).steps
