"""Numbers, keywords and data types."""

import re
from collections.abc import Callable, Collection

from lanewise.cli.bench.syntax.errors import InputError, quote

DATA_TYPES = (
    *("f64", "f32", "bf16", "f16", "s32", "s8", "u8"),
    *("f8_e5m2", "f8_e4m3", "f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4"),
)

_INTEGER = re.compile(r"[+-]?[0-9]+")
_REAL = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)")
_MOST_DIGITS = 18


def parse_integer(text: str, what: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise InputError(f"{what} is {quote(text)}; expected an integer")
    if len(text.lstrip("+-")) > _MOST_DIGITS:
        raise InputError(f"{what} is {quote(text)}; expected at most {_MOST_DIGITS} digits")
    return int(text)


def parse_count(text: str, what: str = "the value", least: int = 0) -> int:
    number = parse_integer(text, what)
    if number < least:
        raise InputError(f"{what} is {number}; expected {least} or more")
    return number


def parse_real(text: str, what: str = "the value") -> float:
    if not _REAL.fullmatch(text.lower()):
        raise InputError(f"{what} is {quote(text)}; expected a number")
    return float(text)


def show_real(number: float) -> str:
    return repr(number).removesuffix(".0").replace("e+", "e")


def parse_keyword(text: str, known: Collection[str], what: str = "the value") -> str:
    """The member of `known` that `text` spells, in either case."""
    for keyword in known:
        if keyword.lower() == text.lower():
            return keyword
    raise InputError(f"{what} is {quote(text)}; expected one of {', '.join(known)}")


def one_of(*known: str) -> Callable[[str], str]:
    return lambda text: parse_keyword(text, known)


def parse_boolean(text: str) -> bool:
    return parse_keyword(text, ("true", "false", "1", "0")) in ("true", "1")


def show_boolean(value: bool) -> str:
    return "true" if value else "false"


def parse_type(text: str) -> str:
    return parse_keyword(text, DATA_TYPES, "the data type")


def parse_optional_type(text: str) -> str:
    return parse_keyword(text, ("undef", *DATA_TYPES), "the data type")


def split_fields(text: str, counts: Collection[int], form: str) -> list[str]:
    """The fields of `text` between colons, of which there must be one of `counts`."""
    fields = text.split(":")
    if len(fields) not in counts:
        raise InputError(f"{quote(text)} has {len(fields)} field(s); expected {form}")
    return fields


def types_of(*tensors: str) -> Callable[[str], tuple[str, ...]]:
    """A parser of one type for all of `tensors`, or a type for each."""

    def parse(text: str) -> tuple[str, ...]:
        fields = split_fields(text, (1, len(tensors)), f"one type or {':'.join(tensors)}")
        return tuple(map(parse_type, fields)) * (len(tensors) // len(fields))

    return parse
