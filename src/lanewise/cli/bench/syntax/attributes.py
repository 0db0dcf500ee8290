"""Scales, zero points and post-ops."""

import re
from dataclasses import dataclass

from lanewise.cli.bench.syntax.errors import InputError, quote, suggest
from lanewise.cli.bench.syntax.problems import Shape, parse_shape
from lanewise.cli.bench.syntax.tags import ANY, Tag, parse_tag
from lanewise.cli.bench.syntax.values import (
    parse_count,
    parse_integer,
    parse_keyword,
    parse_optional_type,
    parse_real,
    parse_type,
    split_fields,
)

ELTWISE_ALGORITHMS = (
    *("relu", "abs", "clip", "clip_v2", "elu", "exp", "gelu_erf", "gelu_tanh", "hardsigmoid"),
    *("hardswish", "linear", "log", "logistic", "mish", "pow", "round", "soft_relu", "sqrt"),
    *("square", "swish", "tanh"),
    *("clip_v2_dst", "elu_dst", "exp_dst", "logistic_dst", "relu_dst", "sqrt_dst", "tanh_dst"),
)
BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "min", "max", "eq", "ne", "lt", "le", "gt", "ge")

ALL_DIMENSIONS = -1
DYNAMIC_SCALES = ("mx", "dynamic_fp")  # the primitive computes these scales itself
_MASK_WORDS = {
    "common": 0,
    "host_scalar": 0,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_dim_01": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
    "per_oc": 2,
    "per_ocic": 3,
    "per_tensor": ALL_DIMENSIONS,
    **dict.fromkeys(DYNAMIC_SCALES, ALL_DIMENSIONS),
}
_ARGUMENTS = ("src", "src0", "src1", "wei", "dst", "attr_post_op_dw_wei", "attr_post_op_dw_dst")


@dataclass(frozen=True)
class Mask:
    """The dimensions along which an operand varies. Drivers give some words their own bits."""

    bits: int = 0
    word: str = ""


@dataclass(frozen=True)
class Quantization:
    """The scales or the zero points of one argument. `value` counts only if the mask is 0."""

    argument: str
    mask: Mask
    value: float
    dtype: str
    groups: Shape = ()


@dataclass(frozen=True)
class PostOp:
    """For `sum`, alpha is the scale and beta the zero point."""

    kind: str
    alpha: float = 0.0
    beta: float = 0.0
    dtype: str = "undef"
    mask: Mask = Mask()
    tag: Tag = ANY
    strides: Shape = ()


def parse_eltwise_algorithm(text: str) -> str:
    return parse_keyword(_eltwise_name(text), ELTWISE_ALGORITHMS, "the algorithm")


def parse_scales(text: str) -> tuple[Quantization, ...]:
    return tuple(_parse_quantization(entry, is_scale=True) for entry in _entries(text))


def parse_zero_points(text: str) -> tuple[Quantization, ...]:
    return tuple(_parse_quantization(entry, is_scale=False) for entry in _entries(text))


def parse_post_ops(text: str) -> tuple[PostOp, ...]:
    return tuple(map(_parse_post_op, _entries(text)))


def _entries(text: str) -> list[str]:
    return text.split("+") if text else []


def _eltwise_name(text: str) -> str:
    name = text.lower().removeprefix("eltwise_")
    return name.replace("_use_dst_for_bwd", "_dst")  # as verbose logs spell it


def _parse_mask(text: str) -> Mask:
    if text[:1].isdigit():
        return Mask(parse_count(text, "the mask"))
    word = parse_keyword(text, _MASK_WORDS, "the mask, if not an integer,")
    return Mask(_MASK_WORDS[word], word)


def _parse_quantization(entry: str, is_scale: bool) -> Quantization:
    form = "ARG:common[:VALUE[:DT]] or ARG:MASK[:DT[:GROUPS]]"
    argument, mask_text, *rest = split_fields(entry, (2, 3, 4), form)
    if not re.fullmatch("msrc(0|[1-9][0-9]*)", argument):  # an input of concat
        argument = parse_keyword(argument, _ARGUMENTS, "the argument").removesuffix("0")
    mask = _parse_mask(mask_text)
    value, dtype = (1.0, "f32") if is_scale else (0.0, "s32")
    # Verbose logs leave the value out, and give the type in its place.
    if mask.bits == 0 and rest and not rest[0].startswith(("f", "bf", "s", "u", "e8")):
        text = rest.pop(0)
        value = parse_real(text, "the scale") if is_scale else parse_integer(text, "the zero point")
    if rest:
        dtype = parse_type(rest.pop(0))
    groups = parse_shape(rest[0], "a group's size") if rest else ()
    if groups and (len(groups) != 2 or 0 in groups):
        raise InputError(f"the groups are {quote(rest[0])}; expected two sizes, such as 32x1")
    return Quantization(argument, mask, value, dtype, groups)


def _parse_post_op(entry: str) -> PostOp:
    name, *fields = entry.split(":")
    kind = _eltwise_name(name).removeprefix("binary_")
    if kind in ELTWISE_ALGORITHMS:
        alpha, beta = _with_defaults(fields[:2], "0", "0")
        return PostOp(kind, parse_real(alpha, "alpha"), parse_real(beta, "beta"))
    if kind == "sum":
        split_fields(entry, (1, 2, 3, 4), "sum[:SCALE[:ZERO_POINT[:DT]]]")
        scale, zero_point, dtype = _with_defaults(fields, "1", "0", "undef")
        offset = parse_integer(zero_point, "the zero point")
        return PostOp(kind, parse_real(scale, "the scale"), offset, parse_optional_type(dtype))
    if kind in BINARY_ALGORITHMS:
        split_fields(entry, (2, 3, 4, 5), f"{kind}:DT[:MASK[:TAG[:STRIDES]]]")
        return _with_operand(kind, fields)
    if kind == "select":
        split_fields(entry, (2, 3), "select:DT[.MASK[.TAG]]")
        return _with_operand(kind, fields[0].split(".", 2))
    if kind == "prelu":
        split_fields(entry, (1, 2), "prelu[:MASK]")
        return _with_operand(kind, ["f32", *fields])
    if kind == "dw":
        split_fields(entry, (2, 3), "dw:k3s1p1[:DT]")
        return PostOp(kind)
    hint = suggest(kind, (*ELTWISE_ALGORITHMS, *BINARY_ALGORITHMS, "sum", "select", "prelu"))
    expected = "; expected sum, select, prelu, dw, or an eltwise or binary algorithm"
    raise InputError(f"{quote(name)} is no post-op{hint or expected}")


def _with_operand(kind: str, fields: list[str]) -> PostOp:
    dtype, mask, tag, strides = _with_defaults(fields, "", "0", "any", "")
    return PostOp(
        kind,
        dtype=parse_type(dtype),
        mask=_parse_mask(mask),
        tag=parse_tag(tag),
        strides=parse_shape(strides, "a stride") if strides else (),
    )


def _with_defaults(fields: list[str], *defaults: str) -> list[str]:
    return [*fields, *defaults[len(fields) :]]
