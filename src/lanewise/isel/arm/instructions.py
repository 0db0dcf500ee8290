"""AArch64 instructions, each with its meaning and its spelling for NEON, for SVE, or for both.

With 128-bit vectors NEON is taken wherever it has the instruction: it needs no predicate and no
copy of an operand, and has the by-lane forms. SVE then serves for masks and for what NEON lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr, placeholders
from lanewise.ir.opcodes import Instruction, Op
from lanewise.ir.spelling import type_name
from lanewise.ir.types import Type
from lanewise.isel.instructions import in_registers, intrinsic_llvm, native_name
from lanewise.rewrite.pattern import Build, Pattern
from lanewise.rewrite.rule import Rule
from lanewise.targets.arm import length_feature
from lanewise.targets.target import Target

NEON, SVE = frozenset({"neon"}), frozenset({"sve"})
DOTPROD, I8MM, BF16_ARITHMETIC = NEON | {"dotprod"}, NEON | {"i8mm"}, NEON | {"bf16"}
WIDE = frozenset({length_feature(256), length_feature(512)})
SEGMENT_BITS = 128


def _sve_llvm(function: str, result: Type, operands: Sequence[Type], predicated: bool) -> str:
    """SVE's intrinsics take scalable vectors, into which ours fit exactly."""

    def scalable(type: Type, element: str) -> str:
        return f"<vscale x {SEGMENT_BITS // type.bits} x {element}>"

    lines: list[str] = []
    typed = [f"{scalable(result, 'i1')} splat (i1 true)"] if predicated else []
    for position, type in enumerate(operands):
        stored = scalable(type, type_name(type.element))
        native = scalable(type, native_name(type.element))
        name, fixed = f"{{out}}.{position}", f"{type_name(type)} {{{position}}}"
        lines.append(f"{name} = call {stored} @llvm.vector.insert({stored} poison, {fixed}, i64 0)")
        if type.is_half:
            lines.append(f"{name}.native = bitcast {stored} {name} to {native}")
            name += ".native"
        typed.append(f"{native} {name}")
    whole = scalable(result, type_name(result.element))
    lines.append(f"{{out}}.whole = call {whole} @llvm.aarch64.sve.{function}({', '.join(typed)})")
    extract = f"call {type_name(result)} @llvm.vector.extract({whole} {{out}}.whole, i64 0)"
    return "\n".join([*lines, f"{{out}} = {extract}"])


@dataclass(frozen=True)
class ArmInstruction:
    mnemonic: str
    meaning: Callable[..., Expr]
    neon: frozenset[str] | None = NEON  # the features of that form, or None where there is none
    sve: frozenset[str] | None = None
    sve_function: str = ""  # the intrinsics are named as the mnemonic, unless this says otherwise
    predicated: bool = False
    trailing: str = ""  # NEON's constant arguments, each behind a comma
    first_bits: int = 128  # of NEON's first operand
    _made: dict[tuple[Type, ...], dict[bool, Expr]] = field(default_factory=dict, compare=False)

    def __call__(self, target: Target, *operands: Expr) -> Expr:
        """As many instructions as the operands need."""
        has_neon = self.neon is not None and self.neon <= target.features
        use_sve = target.vector_bits > SEGMENT_BITS or not has_neon
        bits = target.vector_bits if use_sve else self.first_bits
        return in_registers(bits, lambda *shares: self._once(use_sve, shares), operands)

    def _once(self, use_sve: bool, operands: tuple[Expr, ...]) -> Expr:
        types = tuple([operand.type for operand in operands])
        made = self._made.setdefault(types, {})
        if use_sve not in made:
            result = self.meaning(*placeholders(types)).type
            if use_sve:
                llvm = _sve_llvm(self.sve_function or self.mnemonic, result, types, self.predicated)
            else:
                llvm = intrinsic_llvm(f"aarch64.neon.{self.mnemonic}", result, types, self.trailing)
            needs = self.sve if use_sve else self.neon
            assert needs is not None
            unit = "sve" if use_sve else "neon"
            name = ".".join([unit, self.mnemonic + self.trailing, *map(str, types)])
            instruction = Instruction(name, self.mnemonic, needs, llvm, self.meaning)
            made[use_sve] = Expr(Op.INSTRUCTION, result, (), instruction)
        return made[use_sve].with_args(operands)

    def rules(
        self, pattern: Pattern, build: Build, name: str = "", mnemonic: str = ""
    ) -> list[Rule]:
        """A rule for each form. `mnemonic` is for an instruction that LLVM joins with an add."""
        forms: list[tuple[str, dict[str, Any]]] = []
        if self.neon is not None:
            forms.append(("", {"needs": self.neon, "without": WIDE}))
        if self.sve is not None:
            forms.append(("sve_", {"needs": self.sve}))
        shown = mnemonic or self.mnemonic
        return [
            Rule(prefix + (name or shown), pattern, build, mnemonic=shown, **guards)
            for prefix, guards in forms
        ]

    def in_place_of(self, pattern: Pattern) -> list[Rule]:
        """Rules for a node that is this instruction on the node's own operands."""
        return self.rules(pattern, lambda root, target, **_: self(target, *root.args))


def sign_letter(element: Type) -> str:
    return "s" if element.is_signed else "u"
