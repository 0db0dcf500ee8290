"""Plans `depthwise.py` for depthwise layers, groups of a few channels, and small first layers."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import compress

from lanewise.base.integers import ceil_div
from lanewise.base.sizes import estimate, is_size, least
from lanewise.ir.types import I16, I32, stored_type
from lanewise.kernels.conv.depthwise import DepthwiseSpec
from lanewise.kernels.conv.lanes import Lanes, SharedLanes
from lanewise.kernels.conv.problem import Arguments, Forward
from lanewise.kernels.conv.staging import Needs, by_parts, fuses_well, kernel_post, part_arguments
from lanewise.kernels.conv.tasks import (
    Blocks,
    filled,
    finish_lanes,
    grid_step,
    lanes_within,
    over_budget,
    simple_blocks,
)
from lanewise.kernels.conv.weights import after, lane_arguments, lane_weights
from lanewise.kernels.formulas import formula_cost
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.pack import odd_lines
from lanewise.kernels.partition import times, useful_threads
from lanewise.kernels.problem import Declined, Plan, with_tasks
from lanewise.runtime.memory.views import CACHE_LINE, View

_FEW_CHANNELS = 4
_SHORT_SUM = 40
_MOST_SHARING_TAPS = 7
_LOADS_TO_WIDEN = 8  # of each pixel, from which a widened copy of the image pays
_STRIP_PIXELS = (14, 12, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)


def plan_depthwise(conv: Forward) -> Plan | Declined:
    if conv.groups == 1 or conv.group_inputs != 1:
        return Declined("it is for several groups of one input channel each")
    return _plan_groups(conv)


def plan_grouped(conv: Forward) -> Plan | Declined:
    if conv.groups == 1 or conv.group_inputs < 2:
        return Declined("it is for several groups of a few input channels each")
    return _plan_groups(conv)


def plan_few_channels(conv: Forward) -> Plan | Declined:
    """So short a sum does not pay for the bookkeeping that direct convolution does for a pixel."""
    summed, target = conv.summed_type, conv.settings.target
    factor = gemm_for(conv.x_type, conv.w_type, target).factor
    if conv.groups > 1 or conv.is_empty_sum or conv.group_outputs < target.lanes(summed.bits):
        return Declined("it is for one group, with a vector of output channels or more")
    width, channels = conv.axes[2], conv.group_inputs
    # Direct convolution has the dot unit, but with a dilation it takes the taps one by one.
    lacks_dot = factor <= (1 if width.dilation == 1 else 2)
    is_few = channels <= _FEW_CHANNELS and width.stride == 1 and lacks_dot
    most_terms = _SHORT_SUM if width.dilation == 1 else 4 * _SHORT_SUM
    # With one channel, a dot unit for bytes takes several taps of a row at once. One for floats may
    # not, as the pixel past the last tap could be NaN, so it wastes half of its products.
    direct_is_faster = factor >= 4 and width.kernel > width.dilation == 1 and not conv.settings.impl
    is_single = channels == 1 and not direct_is_faster
    most_terms *= 2 if is_single and summed.is_float and not lacks_dot else 1
    if not (is_single or is_few) or conv.taps * channels > most_terms or width.outputs < 8:
        return Declined("it is for short sums over very few input channels, along long rows")
    count = target.lanes(summed.bits)
    # With a stride, a loaded pixel serves few taps, so it should serve two vectors.
    is_wide = width.stride > 1 and width.kernel <= 3 and conv.group_outputs % (2 * count) == 0
    vector = summed.with_lanes(2 * count if is_wide else count)
    return _plan(conv, SharedLanes(vector, conv.group_inputs, 1, summed, summed))


def _plan_groups(conv: Forward) -> Plan | Declined:
    if conv.is_empty_sum:
        return Declined("there is nothing to multiply")
    target, summed, unit = conv.settings.target, conv.summed_type, _dot_unit(conv)
    count, width = target.lanes(summed.bits), conv.axes[2]
    # With a stride, a strip has more cache lines than stay in their sets until the next vector.
    if conv.group_inputs == 1 and width.stride > 1 and width.kernel <= 3:
        count *= 2 if 2 * count * conv.x.dtype.itemsize == CACHE_LINE else 1
    count = lanes_within(conv.groups * conv.group_outputs, count)
    sizes = conv.group_inputs, conv.group_outputs
    if unit:
        vector = unit.sum_type.with_lanes(count)
        lanes = Lanes(vector, *sizes, unit.left, unit.weights.decoded.element, unit.factor)
    else:
        lanes = Lanes(summed.with_lanes(count), *sizes, summed, summed)
    if count % conv.group_outputs or conv.group_outputs % lanes.passes:
        return Declined("its groups do not fill a vector evenly")
    return _plan(conv, lanes)


def _dot_unit(conv: Forward) -> Gemm | None:
    """The best `Gemm` whose factor divides a group's inputs, and that flips no signs."""
    pairs = [(conv.x_type, conv.w_type), *[(I16, I16)] * (conv.raw.kind == "i")]
    units = (gemm_for(*pair, conv.settings.target, pairs_rows=False) for pair in pairs)
    usable = (u for u in units if u.factor > 1 and not u.flips_left)
    return next((unit for unit in usable if conv.group_inputs % unit.factor == 0), None)


def _plan(conv: Forward, lanes: Lanes) -> Plan | Declined:
    count, (pixels, taps, stride) = lanes.type.lanes, _strip(conv, lanes)
    loads = lanes.passes * conv.taps / taps / math.prod(axis.stride for axis in conv.axes[:2])
    loads *= ceil_div(conv.group_outputs, count)
    right = I16 if lanes.right is I32 else lanes.right  # the weights are bytes, so they fit
    wide = gemm_for(lanes.left, right, conv.settings.target, pairs_rows=False)
    widens = loads >= _LOADS_TO_WIDEN and wide.left is lanes.left
    needs = Needs(
        groups=1,
        gemm=wide if widens else None,
        fuses=fuses_well(conv, conv.taps * conv.group_inputs),
        tile=(1, 1, pixels * conv.axes[2].dilation),
    )
    source, raw = lanes.left if widens else conv.x_type, stored_type(conv.raw)
    epilogue = kernel_post(conv, needs).epilogue()
    spec = DepthwiseSpec(source, lanes, raw, pixels, taps, stride, (), count, epilogue)
    arithmetic, copies = pixels * (taps + 2) + 16 * spec.columns, 2 if epilogue.is_cheap else 1
    if declined := over_budget(arithmetic, epilogue, count, copies):
        return declined
    weights, packing = lane_weights(conv, lanes)
    return after(packing, by_parts(conv, needs, partial(_plan_part, spec, weights)))


def _strip(conv: Forward, lanes: Lanes) -> tuple[int, int, int]:
    """The outputs in a strip, the taps that share its pixels, and the stride among those."""
    width, target = conv.axes[2], conv.settings.target
    is_regular = width.dilation == 1 or (width.stride == 1 and width.outputs >= 4 * width.dilation)
    shares = is_regular and width.stride < width.kernel <= _MOST_SHARING_TAPS
    taps, stride, gap = (width.kernel, width.stride, width.dilation) if shares else (1, 1, 1)
    registers = ceil_div(lanes.type.bytes, target.vector_bytes)  # for one vector
    spare = 2 // registers + (lanes.factor > 1)  # for pixels, and for products
    outputs = width.outputs
    if is_size(outputs):  # a strip spans `gap` outputs for each of its own
        outputs = estimate(least(outputs, max(64, 16 * gap)), 16)
    most = min(outputs // gap, target.registers // registers - taps - spare)

    def time(pixels: int) -> tuple[int, int]:
        """Of strips that are bound by latency alike, those that repeat fewer outputs are faster."""
        strips = ceil_div(outputs, pixels * gap)
        return strips * (max(pixels, 6 // registers) + 2), strips * pixels

    return min((pixels for pixels in _STRIP_PIXELS if pixels <= most), key=time), taps, stride


def _prefetched(spec: DepthwiseSpec, conv: Forward, x: View, threads: int) -> tuple[bool, ...]:
    """The arrays whose rows are dense, where they come from beyond the cores' own caches."""
    target, views = conv.settings.target, (x, *conv.post.views)
    dense = tuple(view.strides[3] == view.shape[-1] * view.dtype.itemsize for view in views)
    size = sum(view.size * view.dtype.itemsize for view in compress(views, dense))
    room = (
        target.l3_bytes // 2
        if spec.lanes.type.bytes > target.vector_bytes
        else threads * target.l2_bytes
    )
    vectors = ceil_div(conv.groups * conv.group_outputs, spec.lanes.type.lanes)
    reads_ahead = dense[0] and conv.groups > 1 and spec.taps > 1
    if size <= room or vectors == 1:
        return ()
    if vectors == 2:  # hardware follows such short pixels, except in the rows that a stride adds
        return (True, *[False] * len(dense[1:])) if reads_ahead and spec.stride > 1 else ()
    return reads_ahead, *dense[1:]


def _plan_part(spec: DepthwiseSpec, weights: View, conv: Forward, x: View) -> Plan:
    gap = conv.axes[2].dilation if spec.taps > 1 else 1
    row_strips = ceil_div(conv.axes[2].outputs, spec.pixels * gap)
    strips = conv.batch * conv.image_outputs // conv.axes[2].outputs * row_strips * gap
    vectors = weights.shape[0]
    cost = conv.taps * conv.group_inputs + formula_cost(conv.post.formula) + 4
    registers = ceil_div(spec.lanes.type.bytes, conv.settings.target.vector_bytes)
    work = times(strips * vectors * registers * spec.pixels, cost)
    threads = least(strips * vectors, useful_threads(work, conv.settings))
    rows = simple_blocks("row", strips, threads, work)
    # Channels are divided only where there are too few strips for an even division.
    column_blocks = estimate(least(vectors, ceil_div(8 * threads, strips))) if threads > 1 else 1
    lanes, size = spec.lanes.type.lanes, spec.lanes.type.element_bytes
    if not spec.epilogue.is_cheap:
        columns = conv.groups * conv.group_outputs
        narrowest = columns if column_blocks == 1 else max(vectors // column_blocks - 1, 1) * lanes
        spec = replace(spec, finish_lanes=finish_lanes(conv.post.formula, lanes, narrowest))
    if column_blocks == 1:
        spec = replace(spec, prefetched=_prefetched(spec, conv, x, threads))
    sums_at = odd_lines(conv.taps // spec.taps * spec.entry_bytes)
    sums_stride = odd_lines(ceil_div(vectors, column_blocks) * lanes * size)
    grid = [rows, Blocks("column", vectors, column_blocks)]
    arguments: Arguments = {
        **part_arguments(conv, x),
        **conv.post.arguments(),
        **lane_arguments(conv, weights),
        "zeros": filled(x.shape[-1] * x.dtype.itemsize),
        "gap": gap,
        "strips": row_strips,
        "sums_at": sums_at,
        "sums_stride": sums_stride,
    }
    note = f"strips of {spec.pixels} pixels"
    step = grid_step(spec, arguments, grid, threads, sums_at + spec.pixels * sums_stride)
    return Plan([step], [with_tasks(note, step)])
