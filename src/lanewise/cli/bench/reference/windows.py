"""Convolution, pooling and their gradients, from the windows that the picked outputs read.

Tensors are indexed [image, channel, *position], and weights [output, input in group, *tap].
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.cli.bench.reference.sampling import Array, Picks, ScaledArray, pick
from lanewise.cli.bench.syntax.descriptors import Descriptor, SpatialEntry

# For a column of taps and a row of positions, the elements of the other tensor that they meet.
# Where they meet none, it gives -1.
Link = Callable[[SpatialEntry, Array, Array], Array]

_MOST_GATHERED_AT_ONCE = 1 << 20


def _inputs_of(axis: SpatialEntry, taps: Array, outputs: Array) -> Array:
    inputs = outputs * axis.stride + taps * (axis.gaps + 1) - axis.before
    return np.where((inputs >= 0) & (inputs < axis.input), inputs, -1)


def _outputs_of(axis: SpatialEntry, taps: Array, inputs: Array) -> Array:
    outputs, rest = np.divmod(inputs + axis.before - taps * (axis.gaps + 1), axis.stride)
    return np.where((rest == 0) & (outputs >= 0) & (outputs < axis.output), outputs, -1)


def _every(shape: Sequence[int]) -> Picks:
    return [np.arange(size) for size in shape]


def _windows(
    problem: Descriptor,
    source: ScaledArray,
    picks: Picks,
    link: Link = _inputs_of,
    padding: float = 0.0,
    taps: Picks = (),
) -> Array:
    """[image, channel, tap, *position], for all taps or for some."""
    axes = zip(problem.axes, taps or _every(problem.kernel), picks[2:], strict=True)
    tables = [link(axis, chosen[:, None], positions) for axis, chosen, positions in axes]
    read = [np.unique(np.maximum(table, 0)) for table in tables]
    widths = [(0, 0), (0, 0), *[(0, 1)] * len(tables)]
    real = np.pad(source.at([*picks[:2], *read]), widths, constant_values=padding)
    for index, table in enumerate(tables):  # each axis becomes two, of taps and of positions
        real = real.take(np.where(table < 0, -1, read[index].searchsorted(table)), 2 + 2 * index)
    taps_first = real.transpose(0, 1, *range(2, real.ndim, 2), *range(3, real.ndim, 2))
    return taps_first.reshape(*real.shape[:2], -1, *map(len, picks[2:]))


def _parts(picks: Picks, gathered: int, whole: Sequence[int] = ()) -> Iterator[tuple[slice, ...]]:
    """Slices of the picks that are small enough, if each element needs so many gathered."""
    counts = [1 if axis in whole else len(chosen) for axis, chosen in enumerate(picks)]
    steps = list(counts)
    while math.prod(steps) * gathered > _MOST_GATHERED_AT_ONCE and max(steps) > 1:
        steps[steps.index(max(steps))] = (max(steps) + 1) // 2
    for at in np.ndindex(*(-(-n // max(step, 1)) for n, step in zip(counts, steps, strict=True))):
        yield tuple(
            slice(None) if axis in whole else slice(at[axis] * step, (at[axis] + 1) * step)
            for axis, step in enumerate(steps)
        )


def _sliced(picks: Picks, part: Sequence[slice]) -> Picks:
    return [chosen[piece] for chosen, piece in zip(picks, part, strict=True)]


def _correlate(
    problem: Descriptor, source: ScaledArray, filters: Array, picks: Picks, link: Link
) -> Array:
    """`filters` is [group, output, input, *tap]. All channels are computed."""
    total, rows = np.zeros(list(map(len, picks))), filters.reshape(*filters.shape[:2], -1)
    picks = [picks[0], np.arange(source.values.shape[1]), *picks[2:]]
    for part in _parts(picks, problem.groups * rows.shape[2], whole=[1]):
        columns = _windows(problem, source, _sliced(picks, part), link)
        sums = rows @ columns.reshape(len(columns), problem.groups, rows.shape[2], -1)
        total[part] = sums.reshape(total[part].shape)
    return total


def _grouped(problem: Descriptor, weights: ScaledArray) -> Array:
    real = weights.at(_every(weights.values.shape))
    return real.reshape(problem.groups, -1, *real.shape[1:])


def conv_forward(problem: Descriptor, x: ScaledArray, w: ScaledArray, picks: Picks) -> Array:
    return _correlate(problem, x, _grouped(problem, w), picks, _inputs_of)


def conv_data_gradient(problem: Descriptor, dy: ScaledArray, w: ScaledArray, picks: Picks) -> Array:
    return _correlate(problem, dy, _grouped(problem, w).swapaxes(1, 2), picks, _outputs_of)


def conv_weights_gradient(problem: Descriptor, x: Array, dy: Array, picks: Picks) -> Array:
    """With more than one group, all output channels must be picked."""
    (outputs, inputs, *taps), groups = picks, problem.groups
    channels = (np.arange(groups)[:, None] * (problem.in_channels // groups) + inputs).ravel()
    total, every = np.zeros(list(map(len, picks))), _every(dy.shape)
    for part in _parts(every, len(outputs) + len(channels) * total[0, 0].size, whole=[1]):
        images, _, *positions = _sliced(every, part)
        left = pick(dy, [images, outputs, *positions]).swapaxes(0, 1)
        right = _windows(problem, ScaledArray(x), [images, channels, *positions], taps=taps)
        right = np.moveaxis(right, 0, 2).reshape(groups, total[0].size, -1)
        total += (left.reshape(groups, -1, right.shape[2]) @ right.mT).reshape(total.shape)
    return total


def pool_forward(problem: Descriptor, x: Array, algorithm: str, picks: Picks) -> Array:
    """The maximum of a window that lies wholly in the padding is -inf."""
    total = np.zeros(list(map(len, picks)))
    reduce: Any = {"max": np.max, "avg_p": np.mean, "avg_np": np.nanmean}[algorithm]
    padding = {"max": -np.inf, "avg_p": 0.0, "avg_np": np.nan}[algorithm]
    for part in _parts(picks, math.prod(problem.kernel)):
        own = _sliced(picks, part)
        total[part] = reduce(_windows(problem, ScaledArray(x), own, padding=padding), axis=2)
    return total


def pool_gradient(problem: Descriptor, x: Array, dy: Array, algorithm: str) -> Array:
    """Of equal elements in a window, the first takes the gradient of the maximum."""
    # The last element stands for the padding.
    values, total = np.append(x, -np.inf), np.zeros(x.size + 1)
    numbers, every = ScaledArray(np.arange(x.size).reshape(x.shape)), _every(dy.shape)
    for part in _parts(every, math.prod(problem.kernel)):
        places = _windows(problem, numbers, _sliced(every, part), padding=-1).astype(np.intp)
        if algorithm == "max":
            places = np.take_along_axis(places, values[places].argmax(2, keepdims=True), 2)
        count = (places >= 0).sum(2) if algorithm == "avg_np" else places.shape[2]
        shares = np.broadcast_to((dy[part] / count)[:, :, None], places.shape)
        np.add.at(total, places.ravel(), shares.ravel())
    return total[:-1].reshape(x.shape)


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
    inputs = _inputs_of(axis, np.arange(axis.kernel)[:, None], np.arange(axis.output))
    return bool((inputs < 0).all(0).any())
