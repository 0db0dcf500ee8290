"""Finds fixed-point operations in plain arithmetic that widens, operates, clamps and narrows."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I16, I32, U16, Type
from lanewise.passes.bounds import fits
from lanewise.passes.exact import exact, narrowed, peeled
from lanewise.rewrite.pattern import (
    INTEGERS,
    NARROW_INTEGERS,
    Build,
    Pattern,
    Wildcards,
    any_,
    cast,
    constant,
    integer,
    node,
    saturating_cast,
)
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target


def _common(a: Expr, b: Expr, elements: tuple[Type, ...]) -> tuple[Expr, Expr] | None:
    """Both values in the first of `elements` that has them at hand."""
    for element in elements:
        if (x := narrowed(a, element)) is not None and (y := narrowed(b, element)) is not None:
            return x, y
    return None


def _lifted(op: Op) -> Build:
    def build(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
        operands = _common(a, b, NARROW_INTEGERS)
        if operands is None or operands[0].type.bits >= root.type.bits:
            return None
        result = ops.absd(*operands) if op is Op.ABSD else binary(op, *operands)
        return ops.cast(result, root.type)

    return build


def _absd(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    return ops.cast(ops.absd(a, b), root.type)


def _clamp_then_narrow(root: Expr, target: Target, x: Expr, limit: Expr) -> Expr | None:
    clamped = peeled(root.args[0])
    if clamped.type.bits > root.type.bits and fits(clamped, root.type):
        return ops.saturating_cast(clamped, root.type)
    return None


def _clamp_after_saturating(root: Expr, target: Target, x: Expr, limit: Expr) -> Expr:
    """Saturation keeps order, so it commutes with a limit, which it often makes idle."""
    type = root.type
    within = min(max(limit.value, type.lowest), type.highest)
    return binary(peeled(root.args[0]).op, ops.saturating_cast(x, type), within)


def _saturating(op: Op) -> Build:
    def build(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
        operands = _common(a, b, (root.type.element,))
        return None if operands is None else binary(op, *operands)

    return build


def _multiply_high(root: Expr, target: Target, a: Expr, b: Expr, places: Expr) -> Expr | None:
    operands = _common(a, b, (U16, I16))
    if operands is None or not 16 <= places.value < 32:
        return None
    return ops.cast(binary(Op.MULTIPLY_HIGH, *operands) >> places.value - 16, root.type)


def _fraction_multiply(root: Expr, target: Target, a: Expr, b: Expr) -> Expr | None:
    if not fits(root, a.type):
        return None
    return ops.cast(binary(Op.FRACTION_MULTIPLY, a, b), root.type)


def rounded_fraction_product(element: Type) -> Pattern:
    """`(a * b + 16384) >> 15` for i16, and its like."""
    fraction, places = Wildcards(element), element.bits - 1
    return exact((fraction.a * fraction.b + (1 << places - 1)) >> places)


_a, _b = any_.a, any_.b
_CLAMPED = exact(node((Op.MIN, Op.MAX), any_.x, constant.limit))

RULES = [
    Rule("lift_average", exact((_a + _b + 1) >> 1), _lifted(Op.ROUNDING_AVERAGE)),
    Rule("lift_average_regrouped", exact((_a + 1 + _b) >> 1), _lifted(Op.ROUNDING_AVERAGE)),
    Rule("lift_absd", exact(abs(_a - _b)), _lifted(Op.ABSD)),
    Rule(
        "lift_absd_of_extremes",
        node(Op.SUB, node(Op.MAX, _a, _b), node(Op.MIN, _a, _b), of=INTEGERS),
        _absd,
    ),
    Rule(
        "lift_absd_of_select",
        node(Op.SELECT, node((Op.LT, Op.LE), _a, _b), _b - _a, _a - _b, of=INTEGERS),
        _absd,
    ),
    Rule(
        "lift_absd_of_widened_select",
        node(Op.SELECT, node((Op.LT, Op.LE), _a, _b), exact(_b - _a), exact(_a - _b)),
        _absd,
    ),
    Rule("lift_saturating_cast", cast(_CLAMPED, INTEGERS), _clamp_then_narrow),
    Rule("clamp_after_saturating", saturating_cast(_CLAMPED), _clamp_after_saturating),
    Rule("lift_saturating_add", saturating_cast(exact(_a + _b)), _saturating(Op.SATURATING_ADD)),
    Rule("lift_saturating_sub", saturating_cast(exact(_a - _b)), _saturating(Op.SATURATING_SUB)),
    Rule("lift_multiply_high", exact((_a * _b) >> constant.places), _multiply_high),
    *(
        rule
        for element in (I16, I32)
        for rule in (
            Rule(
                f"lift_fraction_multiply_{element}",
                rounded_fraction_product(element),
                _fraction_multiply,
            ),
            Rule(
                f"lift_saturated_fraction_multiply_{element}",
                saturating_cast(rounded_fraction_product(element), element),
                lambda root, target, a, b: binary(Op.FRACTION_MULTIPLY, a, b),
            ),
        )
    ),
    Rule(
        "idle_saturation",
        saturating_cast(integer.x),
        lambda root, target, x: ops.cast(x, root.type) if fits(x, root.type) else None,
    ),
]
