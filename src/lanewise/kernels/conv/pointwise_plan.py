"""Plans a convolution whose kernel is 1 x 1 as a matrix product."""

from __future__ import annotations

from lanewise.kernels.conv.parts import parts
from lanewise.kernels.conv.problem import Forward, split_channels
from lanewise.kernels.conv.tasks import over_budget
from lanewise.kernels.problem import Declined, Plan
from lanewise.runtime.memory.views import Temporary, View, collapse, dense_strides
from lanewise.runtime.steps import Step

_LONG_ROW = 6  # outputs, from which each row of a strided image is a product of its own


def plan_pointwise(conv: Forward) -> Plan | Declined:
    if conv.taps != 1 or any(axis.reads_padding for axis in conv.axes) or conv.is_empty_sum:
        return Declined("it needs a kernel of one tap, and no padding")
    target, epilogue = conv.settings.target, conv.post.epilogue()
    if declined := over_budget(40 * target.registers, epilogue, target.lanes(32)):
        return declined
    strided = any(axis.stride > 1 for axis in conv.axes[:2] if axis.outputs > 1)
    # Each row is a product of its own if the result or an operand has gaps between its rows.
    by_rows = strided or collapse([subsampled(conv), *conv.post.views], 2, 4)[0].ndim == 5
    if conv.x.shape[-1] == 1 or conv.x.strides[-1] == conv.x.dtype.itemsize:
        stay_in_cache = conv.w.size * conv.w.dtype.itemsize <= target.l2_bytes // 4
        if by_rows and not (stay_in_cache and conv.axes[2].outputs >= _LONG_ROW):
            return Declined("with these strides, the pixels are not the rows of one matrix")
    elif strided or conv.axes[2].stride > 1:
        return _plan_subsampled(conv)
    return _plan_product(conv, subsampled(conv))


def subsampled(conv: Forward) -> View:
    x = conv.x
    for position, axis in enumerate(conv.axes, 1):
        x = x.sliced(position, -axis.before, axis.outputs, axis.stride)
    return x


def _plan_subsampled(conv: Forward) -> Plan:
    """Planes of pixels are first copied without those that the stride skips."""
    from lanewise.kernels.map.plan import plan_copy

    size = conv.x.dtype.itemsize
    pieces = parts(conv, conv.image_outputs * conv.x.shape[-1] * size)
    memory = Temporary(max(subsampled(part).size for part in pieces) * size)
    steps: list[Step] = []
    for part in pieces:
        x = subsampled(part)
        dense = View(memory, 0, x.shape, dense_strides(x.shape, size, (0, 4, 1, 2, 3)), x.dtype)
        product = _plan_product(part, dense)
        steps += [*plan_copy(x, dense, conv.settings).steps, *product.steps]
    return Plan(steps, [*product.notes, f"x is subsampled first, in {len(pieces)} parts"])


def _plan_product(conv: Forward, x: View) -> Plan:
    from lanewise.kernels.matmul.plan import plan_matmul

    def by_group(view: View) -> View:
        return split_channels(view, conv.groups).transposed((4, 0, 1, 2, 3, 5))

    left, *views = collapse([by_group(view) for view in (x, *conv.post.views)], 2, 5)
    if left.ndim == 3:
        left, *views = (view.with_axis(2) for view in (left, *views))
    right = conv.w.reshaped((conv.groups, *[1] * (left.ndim - 3), *conv.w.shape[4:]))
    assert right is not None
    right = right.broadcast_to((*left.shape[:-2], *right.shape[-2:]))
    return plan_matmul(left, right, conv.post.with_views(views), conv.settings)
