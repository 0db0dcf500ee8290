"""Matrix and dot products, and pairwise sums. The last take the first stage of a longer sum too."""

from __future__ import annotations

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.matrix import COLUMNS, ROWS, block_picks, matrix_dot
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I8, I16, I32, I64, U8, U16, U32, U64, Kind, Type
from lanewise.isel.arm.instructions import BF16_ARITHMETIC, DOTPROD, I8MM, SVE, ArmInstruction
from lanewise.isel.instructions import in_registers
from lanewise.passes.exact import exact
from lanewise.passes.reductions import BF16_DOT, factor_of, finish_sum
from lanewise.rewrite.pattern import INTEGERS, Build, Wildcards, bf16, cast, f32, reduce_add
from lanewise.rewrite.rule import Rule
from lanewise.targets.target import Target

_BYTE_PAIRS = {"u": (U8, U8), "s": (I8, I8), "us": (U8, I8)}
_word = Wildcards((I32, U32))

# These two flush denormals, and round each addition to odd: the last bit is not the meaning's.
_bfmmla = ArmInstruction("bfmmla", matrix_dot, BF16_ARITHMETIC, SVE | BF16_ARITHMETIC)
_bfdot = ArmInstruction("bfdot", ops.dot, BF16_ARITHMETIC, SVE | BF16_ARITHMETIC)
_MMLA = {sign: ArmInstruction(f"{sign}mmla", matrix_dot, I8MM, SVE | I8MM) for sign in _BYTE_PAIRS}
_DOT = {
    "u": ArmInstruction("udot", ops.dot, DOTPROD, SVE),
    "s": ArmInstruction("sdot", ops.dot, DOTPROD, SVE),
    "us": ArmInstruction("usdot", ops.dot, I8MM, SVE | I8MM),
}


def _source(spread: Expr, factor: int, side: tuple[int, ...]) -> Expr | None:
    """The operand that `matrix_dot` made `spread` of."""
    if spread.op is not Op.SHUFFLE or len(spread.args) > 1:
        return None
    (source,) = spread.args
    return source if spread.attr == block_picks(source.type.lanes, factor, side) else None


def _spread_last(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Only the second operand has a by-lane form, into which LLVM folds a broadcast."""
    is_spread = a.op is Op.BITCAST and a.args[0].op is Op.BROADCAST
    return (b, a) if is_spread and a.type is b.type else (a, b)


def _matrix(instruction: ArmInstruction, factor: int) -> Build:
    def build(root: Expr, target: Target, total: Expr, a: Expr, b: Expr) -> Expr | None:
        if a.type.lanes != total.type.lanes * factor:
            return None
        for first, second in [(a, b), (b, a)] if a.type is b.type else [(a, b)]:
            rows, columns = _source(first, factor, ROWS), _source(second, factor, COLUMNS)
            if rows is not None and columns is not None:
                return instruction(target, total, rows, columns)
        return None

    return build


def _byte_products(sign: str) -> list[Rule]:
    left, right = (Wildcards(element) for element in _BYTE_PAIRS[sign])
    product, dot, mmla = exact(left.a * right.b), _DOT[sign], _MMLA[sign]

    def accumulate(root: Expr, target: Target, total: Expr, a: Expr, b: Expr) -> Expr | None:
        if a.type.lanes != 4 * total.type.lanes:
            return None
        return dot(target, total, *_spread_last(a, b))

    def from_zero(root: Expr, target: Target, a: Expr, b: Expr) -> Expr:
        return finish_sum(dot(target, const(I32.with_lanes(a.type.lanes // 4), 0), a, b), root)

    quads = reduce_add(product, 4, INTEGERS)
    return [
        *mmla.rules(_word.total + reduce_add(product, 8, INTEGERS), _matrix(mmla, 8)),
        *dot.rules(_word.total + quads, accumulate),
        *dot.rules(quads, from_zero, f"{dot.mnemonic}_from_zero"),
    ]


def _byte_sums(sign: str) -> list[Rule]:
    dot = _DOT[sign]

    def build(root: Expr, target: Target, x: Expr) -> Expr | None:
        if root.type.bits < 32:
            return None
        zero = const(I32.with_lanes(x.type.lanes // 4), 0)
        return finish_sum(dot(target, zero, x, const(x.type, 1)), root)

    pattern = reduce_add(exact(Wildcards(_BYTE_PAIRS[sign][0]).x), 4, INTEGERS)
    return dot.rules(pattern, build, f"{dot.mnemonic}_sum")


def _widening_pairs(sign: str) -> list[Rule]:
    addlp = ArmInstruction(f"{sign}addlp", lambda x: ops.reduce(Op.REDUCE_ADD, ops.widen(x), 2))
    kind = Kind.INT if sign == "s" else Kind.UINT
    pairs = reduce_add(exact(Wildcards([Type(kind, bits) for bits in (8, 16, 32)]).x), 2, INTEGERS)

    def first_stage(root: Expr, target: Target, x: Expr) -> Expr | None:
        return finish_sum(addlp(target, x), root) if root.type.bits > x.type.bits else None

    def accumulate(root: Expr, target: Target, total: Expr, x: Expr) -> Expr | None:
        if (root.type.bits, 2 * root.type.lanes) != (2 * x.type.bits, x.type.lanes):
            return None
        return total + ops.cast(addlp(target, x), root.type)

    totals = Wildcards((I16, U16, I32, U32, I64, U64))
    return [
        *addlp.rules(totals.total + pairs, accumulate, mnemonic=f"{sign}adalp"),
        *addlp.rules(pairs, first_stage),
    ]


def _pairs(mnemonic: str, elements: tuple[Type, ...]) -> list[Rule]:
    addp = ArmInstruction(mnemonic, lambda a, b: ops.reduce(Op.REDUCE_ADD, ops.concat([a, b]), 2))

    def of_halves(target: Target, x: Expr) -> Expr:
        half = x.type.lanes // 2
        return addp(target, ops.lanes_of(x, 0, half), ops.lanes_of(x, half, half))

    def build(root: Expr, target: Target, x: Expr) -> Expr | None:
        if root.type.lanes == 1:  # adding halves is cheaper
            return None
        return finish_sum(in_registers(256, lambda two: of_halves(target, two), [x]), root)

    return addp.rules(reduce_add(Wildcards(elements).x, 2, elements), build)


def _bf16_dot(root: Expr, target: Target, total: Expr, a: Expr, b: Expr, sums: Expr) -> Expr | None:
    return _bfdot(target, total, *_spread_last(a, b)) if factor_of(sums) == 2 else None


_BF16_QUADS = f32.total + reduce_add(cast(bf16.a, F32) * cast(bf16.b, F32), 4)

RULES = [
    *_bfmmla.rules(_BF16_QUADS, _matrix(_bfmmla, 4)),
    *_bfdot.rules(BF16_DOT, _bf16_dot),
    *(rule for sign in _BYTE_PAIRS for rule in _byte_products(sign)),
    *(rule for sign in "us" for rule in _byte_sums(sign)),
    *(rule for sign in "us" for rule in _widening_pairs(sign)),
    *_pairs("addp", INTEGERS),
    *_pairs("faddp", (F32,)),
]
