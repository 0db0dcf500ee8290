"""Each AArch64 rule, at each vector width. The cases are made from the rules' own patterns."""

import re
from functools import cache

import numpy as np
import pytest

from lanewise.codegen.machine import assembly
from lanewise.codegen.pipeline import lower
from lanewise.ir import ops
from lanewise.ir.expr import broadcast, post_order, var
from lanewise.ir.interpreter import evaluate
from lanewise.ir.matrix import matrix_dot
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BF16, F32, I8, I32, U8, U16, U32, U64
from lanewise.isel.arm import RULES
from lanewise.isel.select import Selector
from lanewise.targets.host import host_target
from lanewise.targets.table import target_named
from support.kernels import vector_kernel
from support.lanes import (
    assert_compiled_as_interpreted,
    assert_same_lanes,
    awkward,
    substituted,
    variables_of,
)
from support.rules import examples, values_for

EXTRAS = "+dotprod+i8mm+bf16"
NAMES = ["neon", f"neon{EXTRAS}", "sve_128", f"sve_256{EXTRAS}", f"sve_512{EXTRAS}"]
TARGETS = [target_named(name) for name in NAMES]
MATRIX_TYPES = {"bf": (BF16, BF16), "s": (I8, I8), "u": (U8, U8), "us": (U8, I8)}
CASES = [
    (rule, target)
    for rule in RULES
    for target in {t.vector_bits: t for t in reversed(TARGETS) if rule.serves(t)}.values()
    # At 128 bits, an SVE rule is hidden by its NEON twin wherever that serves.
    if "sve" not in rule.needs or target.vector_bits > 128
]
each_case = pytest.mark.parametrize(
    ("rule", "target"), CASES, ids=[f"{rule.name}-{target.name}" for rule, target in CASES]
)


def _written_example(rule, bits):
    """For the rules whose operands are too particular to be drawn at random."""

    def vector(name, element):
        type = element.with_lanes(bits // element.bits)
        return var(f"{name}_{type}", type)

    if rule.mnemonic.endswith("mmla"):
        left, right = MATRIX_TYPES[rule.mnemonic.removesuffix("mmla")]
        total = vector("total", F32 if left is BF16 else I32)
        return matrix_dot(total, vector("a", left), vector("b", right))
    if rule.name == "fmla_by_lane":
        lane = broadcast(ops.lanes_of(vector("a", F32), 1), bits // 32)
        return ops.muladd(lane, vector("b", F32), vector("c", F32))
    if rule.mnemonic.endswith("abal"):
        a, b = (vector(name, I8 if rule.name == "sabal" else U8) for name in "ab")
        return var(f"sums_{bits}", U16.with_lanes(bits // 8)) + ops.cast(ops.absd(a, b), U16)
    if rule.name == "umull_u32":
        return ops.cast(vector("a", U32), U64) * ops.cast(vector("b", U32), U64)
    if "rshr" in rule.name:
        x = vector("x", I32 if rule.name.startswith("s") else U32)
        narrow = (I8 if rule.name == "sqrshrn" else U8).with_bits(16)
        if rule.name == "rshrn":
            return ops.cast(x + 16 >> 5, narrow)
        return ops.saturating_cast((x >> 3 | x & 7) + 16 >> 5, narrow)
    return None


@cache
def roots_of(rule, target, widths=(2, 1, 0.5)):
    sizes = [int(width * target.vector_bits) for width in widths]
    if _written_example(rule, 128) is not None:
        return [_written_example(rule, bits) for bits in sizes if bits >= 128]
    return [root for bits in sizes for root in examples(rule, target, bits, 1)]


def exactly_summed(values, rng):
    """bfdot and bfmmla round to odd and flush denormals, so they get small whole numbers."""
    return {v: rng.integers(-99, 99, len(array)).astype(array.dtype) for v, array in values.items()}


def test_every_rule_has_a_case():
    """One that needs features which no target has would otherwise go untested."""
    assert set(RULES) - {rule for rule, _ in CASES} == set()


@each_case
def test_it_fires_and_its_instruction_is_in_the_assembly(rule, target):
    roots = roots_of(rule, target)
    assert roots, "an earlier rule or a simplification hides this one"
    variables = variables_of(roots)
    kernel = vector_kernel(
        lambda *loaded: substituted(roots, dict(zip(variables, loaded, strict=True))),
        [variable.type for variable in variables],
    )
    lowered = lower(kernel, target)
    assert rule.name in lowered.rules
    text = assembly(lowered.llvm, target)
    mnemonic = "(fmla|fmad)" if rule.mnemonic == "fmla" else rule.mnemonic
    operands = r"v\d.*\]$" if rule.name == "fmla_by_lane" else "z" if target.has_ldexp else "v"
    assert re.search(rf"\s{mnemonic}[ln]?2?\s+{operands}", text, re.M)
    assert not re.search(r"\sbl\s", text)


@each_case
def test_it_keeps_the_result(rule, target):
    rng = np.random.default_rng(3)
    for root in roots_of(rule, target):
        values = values_for(root, rng)
        if rule.mnemonic in ("bfdot", "bfmmla"):
            values = exactly_summed(values, rng)
        if rule.mnemonic == "fmla":  # slow to interpret
            values = {v: array[-32 * v.type.lanes :] for v, array in values.items()}
        assert_same_lanes(evaluate(Selector(target)(root), values), evaluate(root, values), root)


@pytest.mark.parametrize("name", ["neon", "neon+i8mm", "sve_128", "sve_256", "sve_256+bf16"])
def test_no_instruction_of_a_better_target_is_chosen(name):
    target = target_named(name)
    roots = [roots_of(rule, better)[0] for rule, better in CASES if not rule.serves(target)]
    for node in post_order(map(Selector(target), roots)):
        assert node.op is not Op.INSTRUCTION or node.attr.needs <= target.features


def test_sve_128_takes_sves_dot_product_where_neon_has_none():
    total, x = var("total", I32.with_lanes(4)), var("x", I8.with_lanes(16))
    for name, unit in (("sve_128", "sve.sdot"), ("sve_128+dotprod", "neon.sdot")):
        assert Selector(target_named(name))(ops.dot(total, x, x)).attr.name.startswith(unit)


@pytest.mark.core
def test_the_hosts_rules_run():
    target, rng = host_target(), np.random.default_rng(6)
    rules = [rule for rule in RULES if rule.serves(target)]
    if not rules:
        pytest.skip("no AArch64 rule serves this host")
    for is_bf16 in (False, True):
        chosen = [rule for rule in rules if (rule.mnemonic in ("bfdot", "bfmmla")) == is_bf16]
        hidden = {f"sve_{rule.name}" for rule in chosen}
        roots = [r for c in chosen if c.name not in hidden for r in roots_of(c, target, (1,))]
        values = {v: awkward(rng, v.type.dtype, 32 * v.type.lanes) for v in variables_of(roots)}
        if roots:
            values = exactly_summed(values, rng) if is_bf16 else values
            assert_compiled_as_interpreted(roots, values, target)
