"""The prover finds planted faults, and its translations mean what the interpreter computes."""

import numpy as np
import pytest

from lanewise.ir import ops
from lanewise.ir.expr import binary, broadcast, const, var
from lanewise.ir.interpreter import evaluate
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I8, I16, I64, U8, U32
from lanewise.isel import instructions
from lanewise.isel.arm import narrows
from lanewise.isel.x86 import instructions as x86
from lanewise.isel.x86 import integers, sums
from lanewise.passes import bounds, division, exact, lift, narrow, reductions, simplify
from lanewise.rewrite.pattern import INTEGERS, i32, node, reduce_add, u8
from lanewise.rewrite.rule import Rule
from support.lanes import awkward, variables_of

z3 = pytest.importorskip("z3")

from support.proofs import arithmetic, bit_vectors, solver, terms  # noqa: E402
from support.proofs.report import report  # noqa: E402
from support.proofs.solver import Verdict, compare  # noqa: E402
from support.proofs.verdicts import GROUPS, bounds_claims, examine, is_integer_rule  # noqa: E402

RULES = {rule.name: rule for rules in (bounds_claims(), *GROUPS.values()) for rule in rules}


def accumulating_psadbw(keeps_total):
    def build(root, target, total, a, b):
        partial = reductions.finish_sum(x86.psadbw(target, a, b), root)
        return total + partial if keeps_total else partial

    pattern = i32.total + reduce_add(exact.exact(node(Op.ABSD, u8.a, u8.b)), 8)
    return Rule("psadbw_into", pattern, build, needs=x86.SSE2)


def test_psadbw_that_drops_its_accumulator_is_refuted(capsys):
    assert report({"x86": [accumulating_psadbw(True)]}, [], 2) == 0
    assert "1 proved, 0 undecided, 0 refuted" in capsys.readouterr().out
    others = [RULES["paddusb"]] * 10  # so that the share alone would pass
    assert report({"x86": [accumulating_psadbw(False), *others]}, [], 2) == 1
    assert "refuted: psadbw_into" in capsys.readouterr().out


def _always(*_):
    return True


def _shifted_piece(x, start, count, piece=instructions.piece):
    return piece(x, 0, count)


def _short_multiplier(x, divisor, largest, quotient=division._unsigned_quotient):
    return quotient(x, divisor, largest // 4)


@pytest.mark.parametrize(
    "rule, module, name, fault",
    [
        ("pmaddubsw_small", sums, "_products_fit", _always),
        ("pmaddwd", sums, "_products_fit", _always),  # wrong only if all four words are -32768
        ("pmulhrsw_saturated", integers, "bounds", lambda x: (0, 0)),
        ("packuswb", integers, "fits", _always),
        ("pavgb", instructions, "piece", _shifted_piece),
        ("sqrshrn", narrows, "never_wraps", _always),
        ("lift_average", exact, "never_wraps", _always),
        ("lift_fraction_multiply_i16", lift, "fits", _always),
        ("divide_by_constant", division, "_unsigned_quotient", _short_multiplier),
        ("sum_narrowly", reductions, "contains", _always),
        ("wrap_early", narrow, "_shifts_within", _always),
        ("narrow", narrow, "contains", _always),
        ("power_of_two_divisor", simplify, "bounds", lambda x: (0, 0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_planted_fault_is_refuted(rule, module, name, fault, monkeypatch):
    monkeypatch.setattr(module, name, fault)
    assert examine(RULES[rule]).verdict is Verdict.REFUTED


def test_bounds_that_are_too_tight_fail_the_run(monkeypatch):
    monkeypatch.setitem(bounds._RULES, Op.POPCOUNT, lambda node, a: (0, node.type.bits - 1))
    assert report({"x86": [RULES["paddusb"]]}, [RULES["popcount"]], 4) == 1


def test_a_rule_that_never_fires_is_not_proved(capsys):
    idle = Rule("idle", u8.a + u8.b, lambda root, target, a, b: None)
    assert report({"passes": [idle, *[RULES["paddusb"]] * 9]}, [], 1) == 0
    assert report({"passes": [idle, *[RULES["paddusb"]] * 8]}, [], 1) == 1
    printed = capsys.readouterr().out
    assert "fired on no instance" in printed and "under 90%" in printed


def test_a_counterexample_holds_in_the_interpreter():
    a, b = (var(name, I16.with_lanes(4)) for name in "ab")
    before, after = binary(Op.FRACTION_MULTIPLY, a, b), x86.pmulhrsw.meaning(a, b)
    found = compare(before, after).values
    values = {v: [found.get(lane, 0) for lane in terms.lane_variables(v)] for v in (a, b)}
    assert evaluate(before, values)[0] == 32767 and evaluate(after, values)[0] == -32768


def test_a_false_counterexample_of_linear_arithmetic_is_not_believed():
    a, b = (var(name, U8) for name in "ab")
    assert compare(a * (b + 1), a * b + a).verdict is Verdict.PROVED


def test_what_is_unspecified_may_be_lost_and_not_gained():
    x = var("x", U32)
    assert compare(x // x, const(U32, 1)).verdict is Verdict.PROVED
    assert compare(x & 0, x >> x & 0).verdict is Verdict.REFUTED
    assert not solver.is_ever_specified(x >> 32) and solver.is_ever_specified(x >> x)


def test_only_rules_on_floats_are_left_out():
    left_out = {name for name, rule in RULES.items() if not is_integer_rule(rule)}
    assert {"float_from_i32", "vdpbf16ps", "faddp"} <= left_out
    assert not {"fold", "divide_as_floats", "vpermps", "addp"} & left_out


def every_operation(a, b):
    type = a.type
    kinds = [Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR]
    kinds += [Op.SATURATING_ADD, Op.SATURATING_SUB, Op.ROUNDING_AVERAGE]
    if type.bits < 64:
        kinds += [Op.MULTIPLY_HIGH] + [Op.FRACTION_MULTIPLY] * type.is_signed
    divisor, amount = ops.select(ops.eq(b, 0) | ops.eq(b, -1), 7, b), b & type.bits - 1
    yield from (binary(op, a, b) for op in kinds)
    yield from (a // divisor, a % divisor, a // 7, a % 7, a // -3, a % -3, a * a, a * -3)
    yield from (a << amount, a >> amount, a << 3, a >> 3, -a, abs(a), ~a, ops.absd(a, b))
    yield from (a ^ 1 << type.bits - 1, a ^ b >> type.bits - 1, a + b & 15)
    yield from (a < b, a <= b, ops.eq(a, b), ops.ne(a, b), (a < b) ^ (a < 3), (a < b) & (a < 3))
    yield from (ops.cast(a < b, I16), ops.unary(Op.POPCOUNT, a), ops.unary(Op.BYTESWAP, a))
    yield from (how(a + b, to) for how in (ops.cast, ops.saturating_cast) for to in INTEGERS)
    yield from (ops.reduce(op, a, 2) for op in (Op.REDUCE_ADD, Op.REDUCE_MIN, Op.REDUCE_MAX))
    yield from (ops.bitcast(ops.concat([a, b, b, a]), to) for to in (I8, U32, I64))
    yield ops.lookup(type.element, [5, -1, 0, 77], a)
    yield ops.interleave([a, broadcast(ops.lanes_of(b, 1), 2)]) + ops.ramp(type.with_lanes(4))
    if type.element is I16:
        wide = ops.concat([a, b, a + b, a - b])
        yield x86.pmaddwd.once(x86.pmaddwd.forms[0], wide, wide - 1)
        yield x86.PACKS[U8].once(x86.PACKS[U8].forms[0], wide, -wide)


def interpreted(root, rng, trials):
    """Values for the lanes' variables, and the claim that each lane is the interpreter's."""
    values = {v: awkward(rng, v.type.dtype, trials * v.type.lanes) for v in variables_of([root])}
    results, lanes = evaluate(root, values).reshape(trials, -1).tolist(), terms.lanes_of(root)
    for trial, result in enumerate(results):
        given = {}
        for variable, array in values.items():
            numbers = array.reshape(trials, -1)[trial].tolist()
            given.update(zip(terms.lane_variables(variable), numbers, strict=True))
        right = terms.conjunction(
            terms.term(Op.EQ, *two) for two in zip(lanes, result, strict=True)
        )
        yield {v: const(v.type, given[v]) for v in variables_of([right])}, right


@pytest.mark.parametrize("element", [U8, I16, U32, I64], ids=str)
def test_the_translations_agree_with_the_interpreter(element):
    rng, context = np.random.default_rng(element.bits), z3.Context()

    def is_satisfiable(script, given):
        pins = "".join(f"(assert (= |{v.attr}| {number}))" for v, number in given.items())
        check = "(check-sat-using (then simplify solve-eqs simplify smt))"
        answer = z3.Z3_eval_smtlib2_string(context.ref(), f"(push){script}{pins}{check}(pop)")
        return {"sat": True, "unsat": False}[answer.strip()]

    for root in every_operation(*(var(name, element.with_lanes(2)) for name in "ab")):
        for given, right in interpreted(root, rng, 6):
            wrong = terms.negation(right)
            bits = {v: f"(_ bv{c.attr} {c.type.bits})" for v, c in given.items()}
            assert is_satisfiable(bit_vectors.denial(wrong), bits), root
            assert not is_satisfiable(bit_vectors.denial(right), bits), root
            try:
                admits, denies = (arithmetic.denial(c, lambda a, b: False) for c in (wrong, right))
            except terms.Untranslatable:
                continue
            numbers = {v: c.value if c.value >= 0 else f"(- {-c.value})" for v, c in given.items()}
            assert is_satisfiable(admits, numbers), root
            has_unknown_product = "declare-const u" in denies
            assert has_unknown_product or not is_satisfiable(denies, numbers), root
