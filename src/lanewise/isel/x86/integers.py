"""Fixed-point arithmetic, and narrowing."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, binary
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, I16, I32, I64, U8, U16, U32, Kind, Type
from lanewise.isel.instructions import Family, as_intrinsic, bits_in, in_registers
from lanewise.isel.x86 import instructions as x86
from lanewise.isel.x86.instructions import AVX512, BLOCK_BITS, SSE2, SSSE3
from lanewise.passes.bounds import bounds, fits
from lanewise.passes.expand import clamp_and_cast
from lanewise.passes.lift import rounded_fraction_product
from lanewise.rewrite.pattern import Wildcards, cast, i16, node, saturating_cast
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_LETTERS = {8: "b", 16: "w", 32: "d", 64: "q"}
_HALVED = {I8: (I16, U16), U8: (I16, U16), I16: (I32, U32), U16: (I32, U32)}


def _saturating(op: Op, verb: str, element: Type) -> Rule:
    mnemonic = f"p{verb}{'s' if element.is_signed else 'us'}{_LETTERS[element.bits]}"
    build = as_intrinsic(f"{'s' if element.is_signed else 'u'}{verb}.sat", mnemonic, SSE2)
    lanes = Wildcards(element)
    pattern = node(op, lanes.a, lanes.b, of=element)
    return Rule(mnemonic, pattern, build, needs=SSE2, mnemonic=mnemonic)


def _pabs(element: Type, needs: frozenset[str]) -> Rule:
    mnemonic = f"pabs{_LETTERS[element.bits]}"
    build = as_intrinsic("abs", mnemonic, needs, ", i1 0")
    pattern = node(Op.ABS, Wildcards(element).x, of=element)
    return Rule(mnemonic, pattern, build, needs=needs, mnemonic=mnemonic)


def _direct(op: Op, element: Type, family: Family) -> Rule:
    lanes = Wildcards(element)
    return Rule(
        family.mnemonic,
        node(op, lanes.a, lanes.b, of=element),
        lambda root, target, a, b: family(target, a, b),
        needs=SSE2,
        mnemonic=family.mnemonic,
    )


def _signed_average(element: Type) -> Rule:
    """Flipping the sign bit maps signed values onto unsigned ones, in order."""

    def build(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
        x, y = (ops.cast(v ^ element.lowest, element.with_kind(Kind.UINT)) for v in (a, b))
        return ops.cast(binary(Op.ROUNDING_AVERAGE, x, y), element) ^ element.lowest

    mnemonic, lanes = f"pavg{_LETTERS[element.bits]}", Wildcards(element)
    pattern = node(Op.ROUNDING_AVERAGE, lanes.a, lanes.b, of=element)
    return Rule(f"{mnemonic}_signed", pattern, build, needs=SSE2, mnemonic=mnemonic)


def _absd(element: Type) -> Rule:
    def build(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
        return binary(Op.SATURATING_SUB, a, b) | binary(Op.SATURATING_SUB, b, a)

    mnemonic, lanes = f"psubus{_LETTERS[element.bits]}", Wildcards(element)
    pattern = node(Op.ABSD, lanes.a, lanes.b, of=element)
    return Rule(f"{mnemonic}_absd", pattern, build, needs=SSE2, mnemonic=mnemonic)


def _fraction_multiply(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
    """pmulhrsw wraps -32768 * -32768 to -32768, which no other product gives."""
    product = x86.pmulhrsw(target, a, b)
    if max(bounds(a)[0], bounds(b)[0]) > I16.lowest:
        return product
    return product ^ -ops.cast(ops.eq(product, I16.lowest), I16)


def _pack(root: Expr, target: Target, x: Expr) -> Expr:
    element = root.type.element
    if not x.type.is_signed:  # a pack reads its operands as signed
        signed = x.type.with_kind(Kind.INT)
        x = ops.cast(x if fits(x, signed) else ops.minimum(x, element.highest), signed)
    family = x86.PACKS[element]
    form = family.form_for(target, bits_in(x) // 2)
    lanes, block = form.bits // x.type.bits, BLOCK_BITS // x.type.bits

    def pack_halves(pair: Expr) -> Expr:
        packed = family.once(form, ops.lanes_of(pair, 0, lanes), ops.lanes_of(pair, lanes, lanes))
        # The result has a block of the first half, then one of the second, and so on.
        starts = [*range(0, 2 * lanes, 2 * block), *range(block, 2 * lanes, 2 * block)]
        return ops.shuffle([packed], (start + lane for start in starts for lane in range(block)))

    return in_registers(2 * form.bits, pack_halves, [x])


def _pack_twice(root: Expr, target: Target, x: Expr) -> Expr:
    return ops.saturating_cast(ops.saturating_cast(x, I16), root.type)


def _pack_what_fits(root: Expr, target: Target, x: Expr) -> Expr | None:
    """A pack is the cheapest way to narrow, where its saturation cannot act."""
    if x.type.bits > root.type.bits and fits(x, root.type):
        return ops.saturating_cast(x, root.type)
    return None


def _narrow_one_register(root: Expr, target: Target, x: Expr) -> Expr | None:
    """LLVM joins a clamp and a cast into one saturating move. Packs win from two registers up."""
    narrows = x.type.bits > root.type.bits
    return clamp_and_cast(root, target, x) if narrows and bits_in(x) == target.vector_bits else None


_wide = Wildcards((I32, U32, I16, U16))

RULES = [
    *(
        _saturating(op, verb, element)
        for op, verb in ((Op.SATURATING_ADD, "add"), (Op.SATURATING_SUB, "sub"))
        for element in (U8, I8, U16, I16)
    ),
    _direct(Op.ROUNDING_AVERAGE, U8, x86.pavgb),
    _direct(Op.ROUNDING_AVERAGE, U16, x86.pavgw),
    *map(_signed_average, (I8, I16)),
    *map(_absd, (U8, U16)),
    _direct(Op.MULTIPLY_HIGH, I16, x86.pmulhw),
    _direct(Op.MULTIPLY_HIGH, U16, x86.pmulhuw),
    Rule(
        "pmulhrsw",
        cast(rounded_fraction_product(I16), I16),
        lambda root, target, a, b: x86.pmulhrsw(target, a, b),
        needs=SSSE3,
        mnemonic="pmulhrsw",
    ),
    Rule(
        "pmulhrsw_saturated",
        node(Op.FRACTION_MULTIPLY, i16.a, i16.b, of=I16),
        _fraction_multiply,
        needs=SSSE3,
        mnemonic="pmulhrsw",
    ),
    *(_pabs(element, SSSE3) for element in (I8, I16, I32)),
    _pabs(I64, AVX512),
    Rule(
        "vpmov_saturated",
        saturating_cast(_wide.x, tuple(_HALVED)),
        _narrow_one_register,
        needs=AVX512,
        mnemonic="vpmov",
    ),
    *(
        Rule(
            family.mnemonic,
            saturating_cast(Wildcards(_HALVED[element]).x, element),
            _pack,
            needs=family.forms[0].needs,
            mnemonic=family.mnemonic,
        )
        for element, family in x86.PACKS.items()
    ),
    Rule(
        "pack_twice",
        saturating_cast(Wildcards((I32, U32)).x, (U8, I8)),
        _pack_twice,
        needs=SSE2,
        mnemonic="pack",
    ),
    Rule(
        "pack_what_fits",
        cast(_wide.x, tuple(_HALVED)),
        _pack_what_fits,
        needs=SSE2 | x86.SSE41,
        without=("avx512f",),
        mnemonic="pack",
    ),
]
