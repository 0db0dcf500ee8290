"""Convolution, its gradients and pooling, one kernel tap at a time.

Tensors are indexed [image, channel, *position], and weights [output, input in group, *tap].
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.cli.bench.reference.sampling import Array, Picks, ScaledArray, pick
from lanewise.cli.bench.syntax.descriptors import Descriptor, SpatialEntry

# Given an axis, some positions and a tap: which of the positions meet an element of the other
# tensor through that tap, and where.
Link = Callable[[SpatialEntry, Array, int], tuple[Array, Array]]

_MOST_GATHERED_AT_ONCE = 1 << 18


def _inputs_of(axis: SpatialEntry, outputs: Array, tap: int) -> tuple[Array, Array]:
    inputs = outputs * axis.stride + (tap * (axis.gaps + 1) - axis.before)
    kept = np.flatnonzero((inputs >= 0) & (inputs < axis.input))
    return kept, inputs[kept]


def _outputs_of(axis: SpatialEntry, inputs: Array, tap: int) -> tuple[Array, Array]:
    outputs, rest = np.divmod(inputs + (axis.before - tap * (axis.gaps + 1)), axis.stride)
    kept = np.flatnonzero((rest == 0) & (outputs >= 0) & (outputs < axis.output))
    return kept, outputs[kept]


def _last_axes(indices: Sequence[Any]) -> Any:
    return (..., *indices)


def _taps(
    axes: Sequence[SpatialEntry], positions: Picks, link: Link, taps: Picks | None = None
) -> Iterator[tuple[tuple[int, ...], Picks, Picks]]:
    """For each tap that meets anything: its number among `taps`, and both results of `link`."""
    per_axis = []
    for index, axis in enumerate(axes):
        chosen = range(axis.kernel) if taps is None else taps[index]
        links = [(number, *link(axis, positions[index], tap)) for number, tap in enumerate(chosen)]
        per_axis.append([entry for entry in links if entry[1].size])
    for entries in itertools.product(*per_axis):
        numbers, kept, others = zip(*entries, strict=True)
        yield numbers, kept, others


def _correlate(
    problem: Descriptor, source: ScaledArray, filters: Array, picks: Picks, link: Link
) -> Array:
    """`filters` is [group, output, input, *tap]. All channels are computed."""
    images, channels, *positions = picks
    gathered = len(images) * source.values.shape[1] * math.prod(map(len, positions))
    if max(gathered * math.prod(problem.kernel), source.values.size) <= _MOST_GATHERED_AT_ONCE:
        return _correlate_at_once(problem, source, filters, picks, link)
    source_channels = np.arange(source.values.shape[1])
    total = np.zeros([len(chosen) for chosen in picks])
    for tap, kept, others in _taps(problem.axes, positions, link):
        patch = source.at([images, source_channels, *others])
        columns = patch.reshape(len(images), problem.groups, filters.shape[2], -1)
        products = np.ascontiguousarray(filters[_last_axes(tap)]) @ columns
        total[_last_axes(np.ix_(*kept))] += products.reshape(
            len(images), len(channels), *patch.shape[2:]
        )
    return total


def _correlate_at_once(
    problem: Descriptor, source: ScaledArray, filters: Array, picks: Picks, link: Link
) -> Array:
    """One product for all taps: in a small problem, a loop over them would take most time."""
    images, _, *positions = picks
    real = source.at([images, *map(np.arange, source.values.shape[1:])])
    for index, (axis, chosen) in enumerate(zip(problem.axes, positions, strict=True)):
        # The axis becomes two, of taps and of positions. Padding reads a zero put at its end.
        at = 2 + 2 * index
        table = np.full((axis.kernel, len(chosen)), real.shape[at])
        for tap in range(axis.kernel):
            kept, others = link(axis, chosen, tap)
            table[tap, kept] = others
        zero = np.zeros((*real.shape[:at], 1, *real.shape[at + 1 :]))
        real = np.concatenate([real, zero], at).take(table, at)
    taps_first = real.transpose(0, 1, *range(2, real.ndim, 2), *range(3, real.ndim, 2))
    rows = filters.reshape(*filters.shape[:2], -1)
    total: Array = rows @ taps_first.reshape(len(images), problem.groups, rows.shape[2], -1)
    return total.reshape([len(chosen) for chosen in picks])


def _grouped(problem: Descriptor, weights: ScaledArray) -> Array:
    real = weights.at([np.arange(size) for size in weights.values.shape])
    return real.reshape(problem.groups, -1, *real.shape[1:])


def conv_forward(
    problem: Descriptor, source: ScaledArray, weights: ScaledArray, picks: Picks
) -> Array:
    return _correlate(problem, source, _grouped(problem, weights), picks, _inputs_of)


def conv_data_gradient(
    problem: Descriptor, gradient: ScaledArray, weights: ScaledArray, picks: Picks
) -> Array:
    filters = _grouped(problem, weights).swapaxes(1, 2)
    return _correlate(problem, gradient, filters, picks, _outputs_of)


def conv_weights_gradient(
    problem: Descriptor, source: Array, gradient: Array, picks: Picks
) -> Array:
    """With more than one group, all output channels must be picked."""
    outputs, inputs, *taps = picks
    groups = problem.groups
    channels = (np.arange(groups)[:, None] * (problem.in_channels // groups) + inputs).ravel()
    positions = [np.arange(axis.output) for axis in problem.axes]
    total = np.zeros([len(chosen) for chosen in picks])
    for images in _image_blocks(problem):
        for numbers, kept, others in _taps(problem.axes, positions, _inputs_of, taps):
            left = pick(gradient, [images, outputs, *kept])
            right = pick(source, [images, channels, *others])
            left = left.swapaxes(0, 1).reshape(groups, len(outputs) // groups, -1)
            right = right.swapaxes(0, 1).reshape(groups, len(inputs), -1)
            total[_last_axes(numbers)] += (left @ right.swapaxes(1, 2)).reshape(total.shape[:2])
    return total


def _image_blocks(problem: Descriptor) -> Iterator[Array]:
    """The batch in parts that are small enough to be held in f64."""
    image_size = max(np.prod(problem.source_shape[1:]), np.prod(problem.result_shape[1:]))
    step = max(1, (1 << 22) // int(image_size))
    for start in range(0, problem.batch, step):
        yield np.arange(start, min(start + step, problem.batch))


def pool_forward(problem: Descriptor, source: Array, algorithm: str, picks: Picks) -> Array:
    """The maximum of a window that lies wholly in the padding is -inf."""
    images, channels, *positions = picks
    shape = [len(chosen) for chosen in picks]
    total = np.full(shape, -np.inf if algorithm == "max" else 0.0)
    combine = np.maximum if algorithm == "max" else np.add
    counts = np.zeros(shape[2:])
    for _, kept, others in _taps(problem.axes, positions, _inputs_of):
        at = _last_axes(np.ix_(*kept))
        total[at] = combine(total[at], pick(source, [images, channels, *others]))
        counts[at] += 1
    if algorithm == "max":
        return total
    average: Array = total / (counts if algorithm == "avg_np" else np.prod(problem.kernel))
    return average


def pool_gradient(problem: Descriptor, source: Array, gradient: Array, algorithm: str) -> Array:
    """Of equal elements in a window, the first takes the gradient of the maximum."""
    picks = [np.arange(size) for size in gradient.shape]
    if algorithm == "max":
        maxima = pool_forward(problem, source, algorithm, picks)
    elif algorithm == "avg_p":
        gradient = gradient / math.prod(problem.kernel)
    else:
        shares = pool_forward(problem, np.ones_like(source), "avg_p", picks)
        gradient = gradient / np.rint(shares * math.prod(problem.kernel))
    total = np.zeros_like(source)
    for _, kept, others in _taps(problem.axes, picks[2:], _inputs_of):
        outputs, inputs = _last_axes(np.ix_(*kept)), _last_axes(np.ix_(*others))
        takes = True
        if algorithm == "max":
            takes = source[inputs] == maxima[outputs]
            maxima[outputs] = np.where(takes, np.nan, maxima[outputs])
        total[inputs] += takes * gradient[outputs]
    return total


def count_inside(axis: SpatialEntry) -> int:
    """The pairs of an output position and a tap that do not fall in the padding."""
    count = 0
    for tap in range(axis.kernel):
        offset = tap * (axis.gaps + 1) - axis.before
        first = max(0, -(offset // axis.stride))
        last = min(axis.output - 1, (axis.input - 1 - offset) // axis.stride)
        count += max(0, last - first + 1)
    return count


def has_empty_window(axis: SpatialEntry) -> bool:
    """Whether some window lies wholly in the padding."""
    met = np.zeros(axis.output, bool)
    for _, (kept,), _ in _taps([axis], [np.arange(axis.output)], _inputs_of):
        met[kept] = True
    return not met.all()
