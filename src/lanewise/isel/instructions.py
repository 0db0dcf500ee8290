"""Instruction nodes made from LLVM's intrinsics, for vectors of any length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from lanewise.base.integers import ceil_div
from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const, placeholders
from lanewise.ir.opcodes import Instruction, Op
from lanewise.ir.spelling import type_name, type_suffix
from lanewise.ir.types import F32, Kind, Type
from lanewise.rewrite.pattern import Build
from lanewise.targets.target import Target

ROUNDING_INTRINSICS = {Op.FLOOR: "floor", Op.CEIL: "ceil", Op.TRUNC: "trunc", Op.ROUND: "roundeven"}


def native_name(type: Type) -> str:
    """As intrinsics spell the type. Elsewhere a 16-bit float travels as an integer."""
    if not type.is_half:
        return type_name(type)
    return type_name(type).replace("i16", "bfloat" if type.kind is Kind.BFLOAT else "half")


def _llvm(template: str, result: Type, operands: Sequence[Type]) -> str:
    """An instruction's lines. `template` has `{result}` and `{operands}` for the typed parts."""
    lines, typed = [], []
    for position, type in enumerate(operands):
        value = f"{{{position}}}"
        if type.is_half:
            cast = f"bitcast {type_name(type)} {value} to {native_name(type)}"
            value = f"{{out}}.in{position}"
            lines.append(f"{value} = {cast}")
        typed.append(f"{native_name(type)} {value}")
    body = template.format(result=native_name(result), operands=", ".join(typed))
    if not result.is_half:
        return "\n".join([*lines, f"{{out}} = {body}"])
    back = f"{{out}} = bitcast {native_name(result)} {{out}}.native to {type_name(result)}"
    return "\n".join([*lines, f"{{out}}.native = {body}", back])


def _call(function: str, trailing: str = "") -> str:
    return f"call {{result}} @llvm.{function}({{operands}}{trailing})"


def intrinsic_llvm(function: str, result: Type, operands: Sequence[Type], trailing: str) -> str:
    """The lines of an instruction that is one call of `llvm.FUNCTION`."""
    return _llvm(_call(function, trailing), result, operands)


@cache
def _element_wise(
    op: Op,
    template: str,
    mnemonic: str,
    needs: frozenset[str],
    result: Type,
    operands: tuple[Type, ...],
) -> Instruction:
    name = f"{mnemonic}.{op.name.lower()}.{operands[0]}.{result}"
    llvm = _llvm(template.replace("SUFFIX", type_suffix(result)), result, operands)
    return Instruction(name, mnemonic, needs, llvm, lambda *args: Expr(op, result, args))


def _in_place_of_root(template: str, mnemonic: str, needs: Iterable[str]) -> Build:
    features = frozenset(needs)

    def build(root: Expr, target: Target, **_: Expr) -> Expr:
        types = tuple([arg.type for arg in root.args])
        instruction = _element_wise(root.op, template, mnemonic, features, root.type, types)
        return Expr(Op.INSTRUCTION, root.type, root.args, instruction)

    return build


def as_intrinsic(function: str, mnemonic: str, needs: Iterable[str], trailing: str = "") -> Build:
    """A rule's `build` for a node that is an overloaded intrinsic, such as `uadd.sat`.

    LLVM itself fits those to the registers. It must be able to, with the features in `needs`.
    """
    return _in_place_of_root(_call(f"{function}.SUFFIX", trailing), mnemonic, needs)


def as_float_conversion(to: Type, mnemonic: str, needs: Iterable[str]) -> Build:
    """The same for a cast from or to a 16-bit float."""
    how = "fpext" if to is F32 else "fptrunc"
    return _in_place_of_root(f"{how} {{operands}} to {{result}}", mnemonic, needs)


@cache
def _sum_in_order(type: Type) -> Instruction:
    integers, floats = type_name(type), type.with_kind(Kind.FLOAT)
    fence = f"llvm.arithmetic.fence.{type_suffix(floats)}"
    lines = [
        f"{{out}}.sum = add {integers} {{0}}, {{1}}",
        f"{{out}}.in = bitcast {integers} {{out}}.sum to {type_name(floats)}",
        f"{{out}}.out = call {type_name(floats)} @{fence}({type_name(floats)} {{out}}.in)",
        f"{{out}} = bitcast {type_name(floats)} {{out}}.out to {integers}",
    ]
    return Instruction(f"add_in_order.{type}", "add", frozenset(), "\n".join(lines), Expr.__add__)


def add_in_order(total: Expr, term: Expr) -> Expr:
    """A sum of 32-bit integers that LLVM may not regroup.

    It would add the terms of an unrolled loop to each other first, and spill them meanwhile.
    """
    return Expr(Op.INSTRUCTION, total.type, (total, term), _sum_in_order(total.type))


class Encoding(NamedTuple):
    """An instruction at one width."""

    bits: int  # of its first operand
    needs: frozenset[str]
    function: str  # the intrinsic, without `llvm.`
    trailing: str = ""  # constant arguments after the operands, each behind a comma


class Family:
    """An instruction at each of its widths, from the narrowest to the widest."""

    def __init__(
        self, mnemonic: str, meaning: Callable[..., Expr], forms: Iterable[Encoding]
    ) -> None:
        self.mnemonic, self.meaning, self.forms = mnemonic, meaning, tuple(forms)
        self._made: dict[tuple[Encoding, tuple[Type, ...]], tuple[Instruction, Type]] = {}

    def form_for(self, target: Target, bits: int) -> Encoding:
        """The narrowest form that holds `bits`, or else the widest."""
        usable = [form for form in self.forms if form.needs <= target.features]
        return next((form for form in usable if form.bits >= bits), usable[-1])

    def once(self, form: Encoding, *operands: Expr) -> Expr:
        """One instruction, on operands that fill its registers."""
        types = tuple([operand.type for operand in operands])
        if (form, types) not in self._made:
            result = self.meaning(*placeholders(types)).type
            llvm = intrinsic_llvm(form.function, result, types, form.trailing)
            name = ".".join([self.mnemonic, *map(str, types)])
            instruction = Instruction(name, self.mnemonic, form.needs, llvm, self.meaning)
            self._made[form, types] = instruction, result
        instruction, result = self._made[form, types]
        return Expr(Op.INSTRUCTION, result, operands, instruction)

    def __call__(self, target: Target, *operands: Expr) -> Expr:
        """As many instructions as the operands need."""
        form = self.form_for(target, bits_in(operands[0]))
        return in_registers(form.bits, lambda *shares: self.once(form, *shares), operands)


def bits_in(x: Expr) -> int:
    return x.type.bits * x.type.lanes


def in_registers(bits: int, apply: Callable[..., Expr], operands: Sequence[Expr]) -> Expr:
    """Cut the first operand into pieces of `bits` and the others alike, and join the results."""
    total = bits_in(operands[0])
    if total == bits:
        return apply(*operands)
    sizes = [operand.type.lanes * bits // total for operand in operands]
    results = [
        apply(*(piece(x, n * size, size) for x, size in zip(operands, sizes, strict=True)))
        for n in range(ceil_div(total, bits))
    ]
    return ops.shuffle(results, range(results[0].type.lanes * total // bits))


def piece(x: Expr, start: int, count: int) -> Expr:
    """`count` lanes of `x`. Those beyond its end hold anything."""
    if x.op is Op.CONST:
        return Expr(Op.CONST, x.type.with_lanes(count), (), x.attr)
    if x.op is Op.BROADCAST:
        return broadcast(x.args[0], count)
    if start + count <= x.type.lanes:
        return ops.lanes_of(x, start, count)
    picks = (min(lane, x.type.lanes) for lane in range(start, start + count))
    return ops.shuffle([x, const(x.type, 0)], picks)


def tiled(x: Expr, start: int, count: int) -> Expr:
    """`count` lanes of `x`, which is repeated without end."""
    return ops.shuffle([x], (lane % x.type.lanes for lane in range(start, start + count)))
