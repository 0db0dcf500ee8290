"""Loads with a small known stride, such as one channel of an image: whole loads, and shuffles.

None reads before the first element that is wanted or beyond the last, where the array may end.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import reduce
from operator import or_

from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr
from lanewise.ir.types import F64, U8, Type
from lanewise.targets.target import Target

_LONGEST_STEP, _LONGEST_STRIDE = 4, 8  # in elements, and in bytes; either will do
_WHOLE_NUMBERS = 2.0**52  # from here on, the last bit of an f64 stands for 1


def small_step(stride: int, element_bytes: int) -> int:
    """`stride` bytes in elements, if whole loads and shuffles serve it, and otherwise 0."""
    step, remainder = divmod(stride, element_bytes)
    longest = max(_LONGEST_STEP, _LONGEST_STRIDE // element_bytes)
    is_small = -longest <= step <= longest and step != 1 and not remainder
    return int(step) if is_small else 0


def stepped_load(b: Builder, type: Type, pointer: Expr, step: int, target: Target) -> Expr:
    lanes, size = type.lanes, type.element_bytes
    if step not in (-1, 2) and shuffles_bytes(type, step, target):
        return widened_load(b, type, pointer, step, type, target)
    lowest, count = min((lanes - 1) * step, 0), abs(step)
    starts = [min(part * lanes, (lanes - 1) * (count - 1)) for part in range(count)]
    parts = [b.load(type, pointer + (lowest + start) * size) for start in starts]
    places = [lane * step - lowest for lane in range(lanes)]
    return ops.shuffle(parts, (p + p // lanes * lanes - starts[p // lanes] for p in places))


def shuffles_bytes(type: Type, step: int, target: Target) -> bool:
    """Whether `widened_load` serves such a load."""
    span = ((type.lanes - 1) * abs(step) + 1) * type.element_bytes
    return type.bits <= 16 and type.lanes.bit_count() == 1 and span >= 16 <= target.shuffle_bytes


def widened_load(
    b: Builder, type: Type, pointer: Expr, step: int, wide: Type, target: Target
) -> Expr:
    """Each element lands in the low bytes of a lane of `wide`, and zeros fill the others. For
    f64, the bytes of 2**52 fill them, which is subtracted.

    A shuffle reaches only within a block of a register, so each block loads windows of its own.
    """
    size = type.element_bytes
    wanted = [
        lane * step * size + byte if byte < size else None
        for lane in range(type.lanes)
        for byte in range(wide.element_bytes)
    ]
    places = [place for place in wanted if place is not None]
    low, end = min(places), max(places) + 1
    window = min(target.shuffle_bytes, 1 << (end - low).bit_length() - 1)
    register = min(target.vector_bytes, len(wanted))
    padding = struct.pack("<d", _WHOLE_NUMBERS) if wide.element is F64 else bytes(1)
    block, loaded = min(window, register), dict[int, Expr]()

    def windows_for(places: Sequence[int | None]) -> list[int]:
        needed = sorted(place for place in places if place is not None)
        covering = [start for start in loaded if start <= needed[0] and needed[-1] < start + window]
        starts = covering[:1]
        for place in needed:
            if not starts or place >= starts[-1] + window:
                starts.append(min(place, end - window))
        return starts

    def load(start: int) -> Expr:
        if start not in loaded:
            loaded[start] = b.load(U8.with_lanes(window), pointer + start)
        return loaded[start]

    def filled(places: Sequence[int | None]) -> Expr:
        starts = [windows_for(places[at : at + block]) for at in range(0, register, block)]
        parts = []
        for turn in range(max(map(len, starts))):
            own = [each[min(turn, len(each) - 1)] for each in starts]
            source, picks = ops.concat(list(map(load, own))), []
            for at, place in enumerate(places):
                offset = -1 if place is None else place - own[at // block]
                picks.append(at // block * window + offset if 0 <= offset < window else None)
            count = source.type.lanes
            filler = ops.vector(U8, [padding[at % len(padding)] for at in range(count)])
            chosen = [count + at % count if pick is None else pick for at, pick in enumerate(picks)]
            parts.append(ops.shuffle([source, filler], chosen))
        return reduce(or_, parts)

    registers = [filled(wanted[at : at + register]) for at in range(0, len(wanted), register)]
    result = ops.concat([ops.bitcast(each, wide.element) for each in registers])
    return result - _WHOLE_NUMBERS if wide.element is F64 else result
