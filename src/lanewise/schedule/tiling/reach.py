"""How much of a producer each tile needs, given what its readers need and where they read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import is_size, least, most, present
from lanewise.graph.stencils import Box, Position, Reach
from lanewise.runtime.memory.views import Shape
from lanewise.schedule.tiling.candidates import box_volume, volume
from lanewise.schedule.tiling.positions import touched

_LARGEST_SCALE = 16
_MOST_UNTILED = 1 << 14  # elements along the axes of which each tile needs all


class Demand(NamedTuple):
    """A read by a patch in a sweep."""

    reach: Sequence[Reach]
    box: Box
    position: Position


class Footprint(NamedTuple):
    reach: tuple[Reach, ...]
    needed: Box  # by all tiles together; it sticks out where the array continues periodically
    shifts: list[tuple[int, ...]]  # for each demand, the whole periods by which it reads further on


def footprint(shape: Shape, demands: Sequence[Demand]) -> Footprint | None:
    """None if the array is not read near the tile along each of the tiles' axes."""
    main = max(demands, key=lambda demand: box_volume(demand.box))
    reaches, shifts = [], []
    for axis, (_, reader_axis, step) in enumerate(main.position):
        reader = None if reader_axis is None or step < 0 else main.reach[reader_axis]
        if reader is None or reader.axis is None:
            reaches.append(Reach(None, 0, 0, shape[axis]))
            shifts.append([0] * len(demands))
        elif found := _along(
            axis, shape[axis], Reach(reader.axis, reader.scale * step, 0, 0), main, demands
        ):
            reaches.append(found[0])
            shifts.append(found[1])
        else:
            return None
    tiled, wanted = ([r.axis for r in each if r.axis is not None] for each in (reaches, main.reach))
    untiled = [reach.high for reach in reaches if reach.axis is None]
    if (
        sorted(tiled) != sorted(wanted)
        or any(map(is_size, untiled))
        or volume(untiled) > _MOST_UNTILED
    ):
        return None
    needed = []
    for axis, periods in enumerate(shifts):
        ends = [touched(demand.position[axis], demand.box) for demand in demands]
        first = min([low + shift for (low, _), shift in zip(ends, periods, strict=True)])
        last = max([high + shift for (_, high), shift in zip(ends, periods, strict=True)])
        needed.append((first, last + 1))
    by_demand = [tuple([periods[i] for periods in shifts]) for i in range(len(demands))]
    return Footprint(tuple(reaches), tuple(needed), by_demand)


def _along(
    axis: int, size: int, own: Reach, main: Demand, demands: Sequence[Demand]
) -> tuple[Reach, list[int]] | None:
    if own.scale > _LARGEST_SCALE:
        return None
    usual, lows, highs, shifts = main.position[axis].start, [], [], []
    for reach, box, position in demands:
        along = next(i for i, each in enumerate(reach) if each.axis == own.axis)
        ratio, rest = divmod(own.scale, reach[along].scale)
        if rest:
            return None
        # How far the read index is from `ratio` times the reader's.
        coordinate = position[axis]
        if coordinate.axis == along:
            near, far = touched(coordinate._replace(step=coordinate.step - ratio), box)
        else:
            near, far = touched(coordinate, box)
            near, far = near - ratio * (box[along][1] - 1), far - ratio * box[along][0]
        shift = min((0, -size, size), key=lambda shift: _distance(near + shift - usual))
        shifts.append(shift)
        lows.append(ratio * reach[along].low + near + shift)
        highs.append(ratio * (reach[along].high - 1) + far + shift + 1)
    low = _extreme(lows, min, least)
    high = _extreme([*highs, low], max, most)
    if is_size(high - low) and own.scale == 1:  # it may grow with the array
        return None
    return own._replace(low=low, high=high), shifts


def _distance(offset: int) -> tuple[bool, int]:
    return is_size(offset), abs(present(offset))


def _extreme(
    values: Sequence[int], of_ints: Callable[[int, int], int], of_sizes: Callable[[int, int], int]
) -> int:
    """The least or the greatest, without a condition on run-time sizes."""
    found = values[0]
    for value in values[1:]:
        gap = value - found
        found = of_sizes(found, value) if is_size(gap) else found + of_ints(0, gap)
    return found
