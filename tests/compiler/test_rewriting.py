"""The engine: patterns, the order of rules, and the driver."""

import gc
import sys
import threading

import numpy as np
import pytest

from lanewise.base.errors import CompileError
from lanewise.ir import expr, ops
from lanewise.ir.expr import const, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import F32, I16, I32, I64, U8, U16
from lanewise.passes.exact import exact
from lanewise.rewrite.driver import Rewriter
from lanewise.rewrite.pattern import any_, constant, i16, node, reduce_add, u8
from lanewise.rewrite.rule import Rule, RuleSet
from lanewise.targets.host import host_target
from lanewise.targets.table import target_named
from support.lanes import assert_compiled_as_interpreted, awkward

a, b = (var(name, U8.with_lanes(8)) for name in "ab")
x, y = (var(name, F32.with_lanes(8)) for name in "xy")


def match(pattern, root):
    bindings = {}
    return bindings if pattern.match(root, bindings) else None


def rewriter(*rules, top_down=False, target="avx2"):
    return Rewriter(RuleSet(rules, target_named(target)), top_down)


def test_a_wildcard_takes_its_own_type_only():
    assert match(u8.p + u8.q, a + b) == {"p": a, "q": b}
    assert match(i16.p + i16.q, a + b) is None


def test_a_repeated_name_takes_one_expression():
    assert match(any_.p - any_.p, a - a) == {"p": a}
    assert match(any_.p - any_.p, a - b) is None


def test_operands_swap_only_where_the_operation_commutes():
    assert match(any_.p & constant.c, const(a.type, 3) & a)["p"] is a
    assert match(any_.p - constant.c, 3 - a) is None
    assert match(node(Op.MIN, any_.p, 3), ops.minimum(3, a)) == {"p": a}
    assert match(node(Op.MIN, any_.p, 3), ops.minimum(3, x)) is None  # NaN makes the order matter


def test_a_reduction_matches_multiples_of_its_factor():
    pattern = reduce_add(any_.p, 4)
    found = [bool(match(pattern, ops.reduce(Op.REDUCE_ADD, a, factor))) for factor in (2, 4, 8)]
    assert found == [False, True, True]


def test_an_exact_pattern_sees_through_widening_and_refuses_wrapping():
    for wide in (I16, U16, I64):
        assert match(exact(u8.p - u8.q), ops.cast(a, wide) - ops.cast(b, wide)) == (
            {"p": a, "q": b} if wide.is_signed else None
        )
    assert match(exact(u8.p + u8.q), a + b) is None
    assert match(exact(u8.p + u8.q), ops.cast(a, I32) + 256) is None


def test_the_first_rule_that_serves_and_accepts_wins_and_is_reported():
    rules = [
        Rule("unserved", abs(any_.p), lambda root, target, p: p + 1, needs={"avx512f"}),
        Rule("excluded", abs(any_.p), lambda root, target, p: p + 2, without={"avx2"}),
        Rule("declines", abs(any_.p), lambda root, target, p: None),
        Rule("wins", abs(any_.p), lambda root, target, p: p + 3),
        Rule("late", abs(any_.p), lambda root, target, p: p + 4),
    ]
    rewrite = rewriter(*rules)
    assert rewrite(abs(a) * abs(b) - abs(a)) is (a + 3) * (b + 3) - (a + 3)
    assert rewrite.fired == {rules[3]: 2}


def test_top_down_prefers_the_larger_pattern():
    small = Rule("small", abs(any_.p), lambda root, target, p: p)
    large = Rule("large", abs(any_.p) + any_.q, lambda root, target, p, q: p * q)
    assert rewriter(small, large)(abs(x) + y) is x + y
    assert rewriter(small, large, top_down=True)(abs(x) + y) is x * y


@pytest.mark.parametrize("top_down", [False, True])
def test_faulty_rules_are_errors(top_down):
    swap = Rule("swap", any_.p - any_.q, lambda root, target, p, q: q - p)
    with pytest.raises(CompileError, match=r"in a circle.*swap"):
        rewriter(swap, top_down=top_down)(a - b)
    widen = Rule("widen", abs(any_.p), lambda root, target, p: ops.cast(p, I16))
    with pytest.raises(CompileError, match="turned a u8x8 into a i16x8"):
        rewriter(widen, top_down=top_down)(abs(a))


def test_a_chain_deeper_than_pythons_stack_compiles():
    chain = ops.cast(a, I64)
    for step in range(sys.getrecursionlimit()):
        chain = chain + ops.cast(b, I64) ^ step
    rng = np.random.default_rng(0)
    values = {variable: awkward(rng, np.uint8, 32) for variable in (a, b)}
    assert_compiled_as_interpreted([ops.cast(chain, U8)], values, host_target())


def test_unused_nodes_are_freed():
    gc.collect()
    before, chain = len(expr._interned), x
    for _ in range(30_000):
        chain = chain * y
    assert len(expr._interned) >= before + 29_000
    del chain
    assert len(expr._interned) <= before


def test_threads_agree_on_each_node():
    made, interval = [], sys.getswitchinterval()

    def make():
        made.append([var(f"shared{n}", I32) + n for n in range(3000)])

    sys.setswitchinterval(1e-6)
    try:
        threads = [threading.Thread(target=make) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert made == [made[0]] * 4
