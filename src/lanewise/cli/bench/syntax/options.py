"""The parts of a driver's grammar, and the table of drivers."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise.cli.bench.syntax import attributes, values
from lanewise.cli.bench.syntax.errors import InputError, quote
from lanewise.cli.bench.syntax.problems import Shape, parse_shape
from lanewise.cli.bench.syntax.tags import ANY, Tag, parse_tag

# Has `label`, `show(canonical)` and, if its driver takes `--mb`, `with_batch(size)`.
Problem = Any

_DRIVERS = importlib.import_module("lanewise.cli.bench.drivers")  # which are built on this module
DRIVER_NAMES = tuple(module.name for module in pkgutil.iter_modules(_DRIVERS.__path__))


@dataclass(frozen=True)
class Option:
    """An option that takes a list. Without `show`, reproducers repeat a value as it was written."""

    name: str
    default: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] | None = None
    always_shown: bool = False


@dataclass(frozen=True)
class Driver:
    name: str
    parse_problem: Callable[[str], Problem]
    options: tuple[Option, ...]  # in the order in which they nest
    build: Callable[[Any], Any]  # from a case to a `Computation`, or a list of them
    example: str


def driver_named(name: str) -> Driver:
    driver: Driver = importlib.import_module(f"{_DRIVERS.__name__}.{name}").DRIVER
    return driver


def keyword(name: str, *known: str) -> Option:
    """An option whose default is the first of its keywords."""
    return Option(name, known[0], values.one_of(*known), str)


def direction(default: str) -> Option:
    known = ("FWD_D", "FWD_B", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")
    return Option("dir", default, values.one_of(*known), str)


def count(name: str, default: int | str) -> Option:
    return Option(name, str(default), values.parse_count, str)


def real(name: str, default: float | str, always_shown: bool = False) -> Option:
    return Option(name, str(default), values.parse_real, values.show_real, always_shown)


def boolean(name: str) -> Option:
    return Option(name, "false", values.parse_boolean, values.show_boolean)


def dtype(name: str, default: str = "f32") -> Option:
    parse = values.parse_optional_type if default == "undef" else values.parse_type
    return Option(name, default, parse, str)


def types(*tensors: str, name: str = "dt") -> Option:
    return Option(name, "f32", values.types_of(*tensors), ":".join)


def tag(name: str, default: str = "any") -> Option:
    return Option(name, default, parse_tag, str)


def tag_pair(name: str) -> Option:
    def parse(text: str) -> tuple[Tag, Tag]:
        first, *second = map(parse_tag, values.split_fields(text, (1, 2), "TAG[:TAG]"))
        return first, second[0] if second else ANY

    return Option(name, "abx:any", parse)


def each(name: str, default: str, parse: Callable[[str], Any]) -> Option:
    """An option with a field for each of any number of tensors."""
    return Option(name, default, lambda text: tuple(map(parse, text.split(":"))))


def strides(*tensors: str) -> Option:
    def parse(text: str) -> tuple[Shape, ...]:
        form = f"{':'.join(tensors)}, of which any may be empty"
        fields = values.split_fields(text or ":" * (len(tensors) - 1), (len(tensors),), form)
        return tuple(parse_shape(field, "a stride") if field else () for field in fields)

    return Option("strides", "", parse)


def flags(letters: str) -> Option:
    def parse(text: str) -> str:
        if not set(text) <= set(letters):
            raise InputError(f"the flags are {quote(text)}; expected letters of {letters}")
        return "".join(flag for flag in letters if flag in text)

    return Option("flags", "", parse, str)


def algorithm(prefix: str, *known: str, **aliases: str) -> Option:
    def parse(text: str) -> str:
        name = text.lower().removeprefix(prefix)
        return values.parse_keyword(aliases.get(name, name), known, "the algorithm")

    return Option("alg", known[0], parse, str)


def plain(name: str, pattern: str, form: str, default: str = "") -> Option:
    """An option whose value is only checked for its form."""

    def parse(text: str) -> str:
        if text != default and not re.fullmatch(pattern, text.lower(), re.ASCII):
            raise InputError(f"the value is {quote(text)}; expected {form}")
        return text.lower()

    return Option(name, default, parse, str)


DIRECTION = direction("FWD_D")
BATCH = count("mb", 0)
INPLACE = boolean("inplace")
BIAS_TYPE = dtype("bia-dt", "undef")
LAYOUTS = (tag("stag"), tag("wtag"), tag("dtag"), strides("SRC", "WEI", "DST"))
ATTRIBUTES = (
    Option("attr-scales", "", attributes.parse_scales),
    Option("attr-zero-points", "", attributes.parse_zero_points),
    Option("attr-precomputed-reductions", "", attributes.parse_zero_points),  # the same syntax
    Option("attr-post-ops", "", attributes.parse_post_ops),
    keyword("attr-scratchpad", "library", "user"),
    plain(
        "attr-fpmath",
        r"(strict|bf16|f16|tf32|any)(:(true|false))?",
        "strict, bf16, f16, tf32 or any, and optionally :true",
        default="strict",
    ),
    keyword("attr-acc-mode", "strict", "relaxed", "any", "f32", "s32", "f16"),
    boolean("attr-deterministic"),
    plain("attr-dropout", r"[0-9.]+(:\w+)*", "PROBABILITY[:SEED[:TAG...]]"),
    plain("attr-rounding-mode", r"\w+:\w+(:\w+)?(\+\w+:\w+(:\w+)?)*", "ARG:MODE[:SEED][+...]"),
)
