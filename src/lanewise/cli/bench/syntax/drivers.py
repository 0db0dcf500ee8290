"""The grammar of each driver: its problems, and its options in the order in which they nest."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise.cli.bench.syntax import attributes, values
from lanewise.cli.bench.syntax.descriptors import (
    Descriptor,
    parse_conv_problem,
    parse_pool_problem,
)
from lanewise.cli.bench.syntax.errors import InputError, quote
from lanewise.cli.bench.syntax.problems import (
    Dimensions,
    Shape,
    parse_matmul_problem,
    parse_shape,
    parse_tensor_problem,
)
from lanewise.cli.bench.syntax.tags import ANY, Tag, parse_tag

Problem = Dimensions | Descriptor

# The drivers of benchdnn that `bench` lacks.
MISSING_DRIVERS = (
    *("binary", "bnorm", "brgemm", "concat", "deconv", "gnorm", "graph", "ip", "lrn", "prelu"),
    *("reduction", "reorder", "resampling", "rnn", "sdpa", "self", "shuffle", "sum", "zeropad"),
)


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
    options: tuple[Option, ...]


def _keyword(name: str, *known: str) -> Option:
    """An option whose default is the first of its keywords."""
    return Option(name, known[0], values.one_of(*known), str)


def _tag(name: str, default: str = "any") -> Option:
    return Option(name, default, parse_tag, str)


def _types(*tensors: str) -> Option:
    return Option("dt", "f32", values.types_of(*tensors), ":".join)


def _type(name: str) -> Option:
    return Option(name, "f32", values.parse_type, str)


def _algorithm(prefix: str, *known: str, **aliases: str) -> Option:
    def parse(text: str) -> str:
        name = text.lower().removeprefix(prefix)
        return values.parse_keyword(aliases.get(name, name), known, "the algorithm")

    return Option("alg", known[0], parse, str)


def _plain(name: str, pattern: str, form: str, default: str = "") -> Option:
    """An option whose value is only checked for its form."""

    def parse(text: str) -> str:
        if text != default and not re.fullmatch(pattern, text.lower(), re.ASCII):
            raise InputError(f"the value is {quote(text)}; expected {form}")
        return text.lower()

    return Option(name, default, parse, str)


def _parse_strides(text: str) -> tuple[Shape, ...]:
    fields = values.split_fields(text or "::", (3,), "SRC:WEI:DST, of which any may be empty")
    return tuple(parse_shape(field, "a stride") if field else () for field in fields)


def _parse_runtime_masks(text: str) -> tuple[int, int]:
    source, weights, *_ = *values.split_fields(text, (1, 2), "SRC:WEI"), "0"
    return values.parse_count(source, "the mask"), values.parse_count(weights, "the mask")


def _parse_tag_pair(text: str) -> tuple[Tag, Tag]:
    source, *result = map(parse_tag, values.split_fields(text, (1, 2), "SRC[:DST]"))
    return source, result[0] if result else ANY


def _parse_flags(text: str) -> str:
    if not set(text) <= set("GCHM"):
        raise InputError(f"the flags are {quote(text)}; expected letters of GCHM")
    return "".join(flag for flag in "GCHM" if flag in text)


_OTHER_DIRECTIONS = ("FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")
_DIRECTION = _keyword("dir", "FWD_D", "FWD_B", *_OTHER_DIRECTIONS)
_BATCH = Option("mb", "0", values.parse_count, str)
_INPLACE = Option("inplace", "false", values.parse_boolean, values.show_boolean)
_BIAS_TYPE = Option("bia-dt", "undef", values.parse_optional_type, str)
_LAYOUTS = (_tag("stag"), _tag("wtag"), _tag("dtag"), Option("strides", "", _parse_strides))
_ATTRIBUTES = (
    Option("attr-scales", "", attributes.parse_scales),
    Option("attr-zero-points", "", attributes.parse_zero_points),
    Option("attr-precomputed-reductions", "", attributes.parse_zero_points),  # the same syntax
    Option("attr-post-ops", "", attributes.parse_post_ops),
    _keyword("attr-scratchpad", "library", "user"),
    _plain(
        "attr-fpmath",
        r"(strict|bf16|f16|tf32|any)(:(true|false))?",
        "strict, bf16, f16, tf32 or any, and optionally :true",
        default="strict",
    ),
    _keyword("attr-acc-mode", "strict", "relaxed", "any", "f32", "s32", "f16"),
    Option("attr-deterministic", "false", values.parse_boolean, values.show_boolean),
    _plain("attr-dropout", r"[0-9.]+(:\w+)*", "PROBABILITY[:SEED[:TAG...]]"),
    _plain("attr-rounding-mode", r"\w+:\w+(:\w+)?(\+\w+:\w+(:\w+)?)*", "ARG:MODE[:SEED][+...]"),
)

_MATMUL = (
    _types("SRC", "WEI", "DST"),
    *_LAYOUTS,
    _plain("encoding", r"[\w+.]*:[\w+.]*:[\w+.]*", "SRC:WEI:DST"),
    Option("runtime_dims_masks", "0:0", _parse_runtime_masks),
    *_ATTRIBUTES,
    _BIAS_TYPE,
    Option("bia_mask", "2", values.parse_count, str),
)
_CONV = (
    _keyword("dir", "FWD_B", "FWD_D", *_OTHER_DIRECTIONS),
    _types("SRC", "WEI", "DST"),
    _BIAS_TYPE,
    *_LAYOUTS,
    _algorithm("convolution_", "direct", "wino", "auto", winograd="wino"),
    *_ATTRIBUTES,
    _BATCH,
)
_ELTWISE = (
    _DIRECTION,
    _type("dt"),
    _tag("tag", "abx"),
    Option("alg", "relu", attributes.parse_eltwise_algorithm, str, always_shown=True),
    Option("alpha", "0", values.parse_real, values.show_real, always_shown=True),
    Option("beta", "0", values.parse_real, values.show_real, always_shown=True),
    _BATCH,
    *_ATTRIBUTES,
    _INPLACE,
)
_SOFTMAX = (
    _DIRECTION,
    _type("sdt"),
    _type("ddt"),
    _tag("stag", "abx"),
    _tag("dtag"),
    _algorithm(
        "",
        *("SOFTMAX", "LOGSOFTMAX", "SOFTMAX_INF_AS_ZERO"),
        softmax_accurate="SOFTMAX",
        softmax_log="LOGSOFTMAX",
    ),
    Option("axis", "1", values.parse_count, str),
    _BATCH,
    *_ATTRIBUTES,
    _INPLACE,
)
_LNORM = (
    _DIRECTION,
    _types("SRC", "DST"),
    Option("tag", "abx:any", _parse_tag_pair),
    _tag("stat_tag"),
    _type("ss_dt"),
    Option("flags", "", _parse_flags, str),
    *_ATTRIBUTES,
    _INPLACE,
)
_POOL = (
    _DIRECTION,
    _types("SRC", "DST"),
    _tag("tag", "abx"),
    _algorithm(
        "pooling_",
        *("max", "avg_np", "avg_p"),
        avg_exclude_padding="avg_np",
        avg_include_padding="avg_p",
    ),
    _BATCH,
    *_ATTRIBUTES,
)

DRIVERS = {
    driver.name: driver
    for driver in (
        Driver("matmul", parse_matmul_problem, _MATMUL),
        Driver("conv", parse_conv_problem, _CONV),
        Driver("eltwise", parse_tensor_problem, _ELTWISE),
        Driver("softmax", parse_tensor_problem, _SOFTMAX),
        Driver("lnorm", parse_tensor_problem, _LNORM),
        Driver("pool", parse_pool_problem, _POOL),
    )
}
