"""Sorts the lanes of a few registers by a bitonic network.

Each lane carries the number of its *wire*, which is the rank that its value ends with. A layer
compares wire `w` with wire `w ^ mask`. Lanes move only where partners do not face each other, and
are never moved back, so most layers are just a minimum and a maximum of two registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import NamedTuple
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr


class _Register(NamedTuple):
    value: Expr
    wires: tuple[int, ...]


def sorted_lanes(b: Builder, vectors: Sequence[Expr]) -> list[Expr]:
    """Takes two or more vectors of integers. Their number and their lanes are powers of two."""
    count, lanes = len(vectors), vectors[0].type.lanes
    # The low bits of a wire, which most layers compare across, choose the register.
    registers = [_Register(x, tuple(range(i, count * lanes, count))) for i, x in enumerate(vectors)]
    previous = 1
    for stage in range((count * lanes).bit_length() - 1):
        for mask in ((2 << stage) - 1, *[1 << bit for bit in reversed(range(stage))]):
            registers, previous = _layer(b, registers, mask, previous), mask
    return _in_order(b, registers)


def _layer(b: Builder, registers: list[_Register], mask: int, previous: int) -> list[_Register]:
    is_apart = registers[0].wires[0] ^ mask not in registers[0].wires
    result = []
    # Partners in one register are parted with the help of the one that it was just compared with.
    for pair in _pairs(registers, mask if is_apart else previous):
        wires = pair[0].wires
        if not is_apart:
            wires = _half(pair, 1 << mask.bit_length() - 1, 0)
        first, second = _picked(b, pair, wires), _picked(b, pair, [w ^ mask for w in wires])
        for choose, extreme in ((min, ops.minimum), (max, ops.maximum)):
            value = b.let(extreme(first, second))
            result.append(_Register(value, tuple([choose(w, w ^ mask) for w in wires])))
    return result


def _in_order(b: Builder, registers: list[_Register]) -> list[Expr]:
    """Trades the high bits that vary within a register for low ones, one bit at a time."""
    lanes = len(registers[0].wires)
    while True:
        wires = registers[0].wires
        spread = max(w ^ wires[0] for w in wires)
        if spread < lanes:
            break
        low = next(1 << i for i in range(lanes) if wires[0] ^ 1 << i not in wires)
        high, traded = 1 << spread.bit_length() - 1, []
        for pair in _pairs(registers, low):
            for half in (_half(pair, high, 0), _half(pair, high, high)):
                half = tuple(sorted(half)) if max(half) - min(half) < lanes else half
                traded.append(_Register(_picked(b, pair, half), half))
        registers = traded
    registers = sorted(registers, key=lambda register: register.wires[0])
    return [_picked(b, [register], sorted(register.wires)) for register in registers]


def _pairs(registers: list[_Register], mask: int) -> list[list[_Register]]:
    homes = {wire: number for number, each in enumerate(registers) for wire in each.wires}
    partners = [homes[each.wires[0] ^ mask] for each in registers]
    return [[registers[a], registers[b]] for a, b in enumerate(partners) if a < b]


def _half(pair: Sequence[_Register], bit: int, value: int) -> tuple[int, ...]:
    """The wires of two registers that have this value of a bit, near the lanes that they are in."""
    lanes = zip(*[register.wires for register in pair], strict=True)
    return tuple([wire for wires in lanes for wire in wires if wire & bit == value])


def _picked(b: Builder, registers: Sequence[_Register], wires: Sequence[int]) -> Expr:
    sources = [each for each in registers if not set(wires).isdisjoint(each.wires)]
    held = [wire for each in sources for wire in each.wires]
    return b.let(ops.shuffle([each.value for each in sources], map(held.index, wires)))
