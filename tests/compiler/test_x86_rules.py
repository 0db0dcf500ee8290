"""Each x86 rule, at each vector width. The cases are made from the rules' own patterns."""

import re
from functools import cache

import numpy as np
import pytest
from llvmlite import binding

from lanewise.codegen.cpu import emit_module
from lanewise.codegen.machine import assembly
from lanewise.codegen.pipeline import lower
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, const, post_order
from lanewise.ir.interpreter import evaluate
from lanewise.ir.meaning import bits_of_lanes
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, F64, I8, I32, U8
from lanewise.isel.select import Selector
from lanewise.isel.x86 import RULES
from lanewise.targets.host import host_target, runs_here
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

NAMES = ["sse41", "avx2", "avx2_vnni", "avx512", "avx512_bf16", "avx512_bf16+vbmi"]
TARGETS = [target_named(name) for name in NAMES]
REGISTERS = {128: "xmm", 256: "ymm", 512: "zmm"}


def first_to_serve(rule):
    """For each vector width, the least target that has the rule."""
    return list({t.vector_bits: t for t in reversed(TARGETS) if rule.serves(t)}.values())


CASES = [(rule, target) for rule in RULES for target in first_to_serve(rule)]
each_case = pytest.mark.parametrize(
    ("rule", "target"), CASES, ids=[f"{rule.name}-{target.name}" for rule, target in CASES]
)


@cache
def roots_of(rule, target):
    """By width: vectors that fill two registers, one, and less than one."""
    sizes = (2 * target.vector_bits, target.vector_bits, target.vector_bits // 2)
    return [root for bits in sizes for root in examples(rule, target, bits)]


def kernel_of(roots):
    variables = variables_of(roots)
    return vector_kernel(
        lambda *loaded: substituted(roots, dict(zip(variables, loaded, strict=True))),
        [variable.type for variable in variables],
    )


def without_denormals(values):
    """vdpbf16ps flushes them, which API.md allows."""
    for variable, array in values.items():
        with np.errstate(all="ignore"):
            size = np.abs(array.astype(np.float32))
            values[variable] = np.where((size > 1e-15) & (size < 1e15), array, 0).astype(
                array.dtype
            )
    return values


def test_every_rule_has_a_case():
    """One that needs features which no target has would otherwise go untested."""
    assert set(RULES) - {rule for rule, _ in CASES} == set()


@each_case
def test_it_fires_and_its_instruction_is_in_the_assembly(rule, target):
    roots = roots_of(rule, target)
    assert roots, "an earlier rule or a simplification hides this one"
    lowered = lower(kernel_of(roots), target)
    assert rule.name in lowered.rules
    text = assembly(lowered.llvm, target)
    assert re.search(rf"\sv?{rule.mnemonic}\w*\s.*%{REGISTERS[target.vector_bits]}", text) or (
        rule.mnemonic == "round" and re.search(r"vrndscale.*%zmm", text)
    )
    assert "call" not in text


@each_case
def test_it_keeps_the_result(rule, target):
    """By the instructions' meanings on any host, and by running them where the host can."""
    rng = np.random.default_rng(3)
    for root in roots_of(rule, target):
        values, selected = values_for(root, rng), Selector(target)(root)
        if rule.name == "vfmadd" and root.type.bits == 64:  # slow to interpret
            values = {v: array[-32 * v.type.lanes :] for v, array in values.items()}
        if rule.name == "vdpbf16ps":
            values = without_denormals(values)
            expected = evaluate(Selector(target_named("generic"))(root), values)
        else:
            expected = evaluate(root, values)
        assert_same_lanes(evaluate(selected, values), expected, root)
        if runs_here(target):
            assert_compiled_as_interpreted([selected], values, target)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_no_instruction_of_a_better_target_is_chosen(target):
    for rule, better in CASES:
        if not rule.serves(target):
            for node in post_order(map(Selector(target), roots_of(rule, better))):
                assert node.op is not Op.INSTRUCTION or node.attr.needs <= target.features


def test_llvm_computes_what_the_meanings_say():
    """LLVM folds many intrinsics on constants, which checks operand order with no such CPU."""
    rng, target, folded = np.random.default_rng(4), TARGETS[-1], set()
    nodes = {
        node.attr: node
        for rule, case_target in CASES
        if case_target.vector_bits == 512
        for node in post_order(map(Selector(case_target), roots_of(rule, case_target)))
        if node.op is Op.INSTRUCTION and "llvm.x86" in node.attr.llvm
    }
    binding.initialize_all_targets()
    machine = binding.Target.from_triple(target.triple).create_target_machine()
    for node in nodes.values():
        lanes = [awkward(rng, arg.type.dtype, arg.type.lanes) for arg in node.args]
        operands = [
            Expr(Op.VECTOR, arg.type, (), tuple(bits_of_lanes(np.nan_to_num(array))))
            for arg, array in zip(node.args, lanes, strict=True)
        ]
        root = ops.bitcast(node.with_args(tuple(operands)), I32.with_bits(node.type.bits))
        b = Builder("constant")
        b.store(b.pointer("out"), root)
        module = binding.parse_assembly(emit_module(b.finish(), target))
        passes = binding.create_new_module_pass_manager()
        passes.add_instruction_combine_pass()
        options = binding.create_pipeline_tuning_options()
        passes.run(module, binding.create_pass_builder(machine, options))
        if stored := re.search(r"store <\d+ x \w+> <(i\d+ .*?)>", str(module)):
            numbers = [int(lane.split()[1]) for lane in stored[1].split(",")]
            assert numbers == evaluate(root, {}).tolist(), node.attr
            folded.add(node.attr.mnemonic)
    assert folded >= {"packssdw", "packsswb", "packusdw", "packuswb", "pmaddubsw", "pmaddwd"}
    assert folded >= {"pmulhrsw", "vpermps", "vpermpd", "vpermi2ps", "vpermi2pd"}


@pytest.mark.parametrize(
    ("mnemonic", "first", "second", "compute"),
    [
        ("vpdpbusd", U8, I8, lambda a, b: ops.dot(const(I32.with_lanes(16), 1), b, a)),
        ("vscalefps", F32, F32, ops.ldexp),
        ("vscalefpd", F64, F64, ops.ldexp),
    ],
)
def test_operands_are_where_the_manual_has_them(mnemonic, first, second, compute):
    """For what LLVM cannot fold. Only the signed bytes, or the exponent, can come from memory."""
    b, target = Builder("order"), target_named("avx512_vnni")
    x = b.load(first.with_lanes(512 // first.bits), b.pointer("data") + 1024)
    y = b.load(second.with_lanes(512 // second.bits), b.pointer("data") + 2048)
    b.store(b.pointer("data"), compute(x, y))
    assert re.search(rf"{mnemonic}\s+2048\(", assembly(lower(b.finish(), target).llvm, target))


@pytest.mark.core
def test_the_hosts_rules_run_in_one_kernel():
    target, rng = host_target(), np.random.default_rng(6)
    rules = [rule for rule in RULES if rule.serves(target) and rule.name != "vdpbf16ps"]
    if not rules:
        pytest.skip("no x86 rule serves this host")
    roots = [root for rule in rules for root in examples(rule, target, target.vector_bits, 1)]
    values = {v: awkward(rng, v.type.dtype, 8 * v.type.lanes) for v in variables_of(roots)}
    assert_compiled_as_interpreted(roots, values, target)
