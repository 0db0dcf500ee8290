"""Replaces some instructions of a code object, and moves its jumps and tables to match."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from types import CodeType
from typing import Any

from lanewise.base.frozen import NamedTuple

_CACHE = dis.opmap["CACHE"]
_LONG_LOCATION, _NO_LOCATION = 0xF0, 0xF8  # the first byte of an entry for one code unit


class PyInstruction(NamedTuple):
    name: str
    argument: int = 0
    caches: int = 0  # the code units that the interpreter keeps behind it

    def encoded(self) -> bytes:
        *high, low = self.argument.to_bytes(4).lstrip(b"\0") or b"\0"
        prefix = [byte for part in high for byte in (dis.EXTENDED_ARG, part)]
        return bytes([*prefix, dis.opmap[self.name], low, *[_CACHE, 0] * self.caches])


def instructions_of(code: CodeType) -> dict[int, PyInstruction]:
    """By the code unit at which each starts, with any EXTENDED_ARG before it."""
    found: dict[int, PyInstruction] = {}
    start = last = argument = 0
    for unit, (opcode, byte) in enumerate(zip(code.co_code[::2], code.co_code[1::2], strict=True)):
        if opcode == dis.EXTENDED_ARG:
            argument = (argument | byte) << 8
            continue
        if opcode == _CACHE:
            found[last] = found[last]._replace(caches=found[last].caches + 1)
        else:
            last, found[start] = start, PyInstruction(dis.opname[opcode], argument | byte)
        start, argument = unit + 1, 0
    return found


def jump_targets(code: CodeType) -> dict[int, int]:
    """From the start of each jump to that of its target."""
    found = instructions_of(code)
    decoded = [each for each in dis.get_instructions(code) if each.opcode != dis.EXTENDED_ARG]
    pairs = zip(found, decoded, strict=True)
    return {start: each.argval // 2 for start, each in pairs if each.opcode in dis.hasjrel}


def edited(
    code: CodeType, edits: Mapping[int, Sequence[PyInstruction]], constants: Sequence[Any]
) -> CodeType:
    """`edits` replace the instructions at those starts. They do not jump, or use more stack."""
    old, targets = instructions_of(code), jump_targets(code)
    bounds = [*old, len(code.co_code) // 2]
    pieces = {
        start: b"".join(each.encoded() for each in edits.get(start, [instruction]))
        for start, instruction in old.items()
    }
    while True:  # a longer jump may need an EXTENDED_ARG, which lengthens others
        sizes = [len(piece) // 2 for piece in pieces.values()]
        moved = dict(zip(bounds, accumulate(sizes, initial=0), strict=True))
        for start, target in targets.items():
            distance = abs(moved[target] - moved[start] - len(pieces[start]) // 2)
            pieces[start] = old[start]._replace(argument=distance).encoded()
        if sizes == [len(piece) // 2 for piece in pieces.values()]:
            break
    places = list(code.co_positions())
    spread = [places[start] for start, size in zip(old, sizes, strict=True) for _ in range(size)]
    return code.replace(
        co_code=b"".join(pieces.values()),
        co_consts=tuple(constants),
        co_linetable=bytes(_line_table(spread, code.co_firstlineno)),
        co_exceptiontable=bytes(_exception_table(code, moved)),
    )


def _line_table(places: Sequence[tuple[int | None, ...]], previous: int) -> Iterator[int]:
    """As CPython's InternalDocs/code_objects.md lays it out."""
    for line, last_line, *columns in places:
        if line is None:
            yield _NO_LOCATION
            continue
        yield _LONG_LOCATION
        step, previous = line - previous, line
        numbers = [abs(step) << 1 | (step < 0), (last_line or line) - line]
        for number in numbers + [0 if column is None else column + 1 for column in columns]:
            *low, high = _digits(number)
            yield from (*(digit | 64 for digit in low), high)


def _exception_table(code: CodeType, moved: Mapping[int, int]) -> Iterator[int]:
    """As CPython's InternalDocs/exception_handling.md lays it out."""
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined, unused-ignore]
        start, end, target = (moved[at // 2] for at in (entry.start, entry.end, entry.target))
        encoded: list[int] = []
        for number in start, end - start, target, entry.depth << 1 | entry.lasti:
            low, *high = _digits(number)
            encoded += (*(digit | 64 for digit in reversed(high)), low)
        yield from (encoded[0] | 128, *encoded[1:])


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]
