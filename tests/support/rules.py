"""Makes expressions from a rule's pattern, so that tests follow from the table of rules."""

import numpy as np

from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import I32, I64
from lanewise.isel.select import Selector
from lanewise.passes.exact import Exact
from lanewise.rewrite.pattern import NumberPattern
from support.lanes import operands_for, variables_of


class _Sampler:
    def __init__(self, rng):
        self.rng, self.leaves = rng, {}
        self.small = rng.random() < 0.25  # some rules need values that are known to be small

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def leaf(self, pattern, lanes, element):
        if pattern.ops == (Op.CONST,):
            return const(element.with_lanes(lanes), int(self.rng.integers(1, element.bits)))
        if pattern.name not in self.leaves:
            own = element if not isinstance(pattern, Exact) else None
            type = (own or self.pick(pattern.elements or [element])).with_lanes(lanes)
            x = var(f"{pattern.name}_{type}", type)
            if pattern.name == "exponent":
                x = ops.cast(ops.bitcast(x, I32.with_bits(type.bits)) >> type.bits - 7, type)
            if self.small and type.is_integer:
                x = self.pick([x & 63, x >> type.bits - 6])
            self.leaves[pattern.name] = x
        return ops.cast(self.leaves[pattern.name], element)

    def element(self, pattern):
        if isinstance(pattern, Exact):
            return self.pick([I32, I64])
        if pattern.elements or not pattern.args:
            return self.pick(pattern.elements or [I32])
        return self.element(pattern.args[0])

    def expr(self, pattern, lanes, element=None):
        element = element or self.element(pattern)
        type = element.with_lanes(lanes)
        if isinstance(pattern, NumberPattern):
            return const(type, pattern.number)
        if pattern.ops in (None, (Op.CONST,)):
            return self.leaf(pattern, lanes, element)
        op = self.pick(pattern.ops)
        if op in (Op.CAST, Op.SATURATING_CAST):
            return Expr(op, type, (self.expr(pattern.args[0], lanes),))
        if op is Op.BROADCAST:
            return broadcast(self.expr(pattern.args[0], 1, element), lanes)
        if op is Op.COMPRESS:
            x, chosen = (self.expr(arg, lanes, element) for arg in pattern.args)
            return ops.compress(x, ops.eq(chosen & 1, 0))
        if op is Op.PERMUTE:
            parts = [var(f"table{n}_{type}", type) for n in range(self.pick([1, 2, 4]))]
            table = ops.lanes_of(ops.concat(parts), 0, min(self.pick([4, 256]), len(parts) * lanes))
            return ops.permute(table, self.expr(pattern.args[1], lanes, element))
        if op is Op.LOOKUP:
            entries = self.rng.integers(1, 1 << 62, 2 ** self.rng.integers(1, 6))
            return ops.lookup(element, entries.tolist(), self.expr(pattern.args[0], lanes))
        if op is Op.ABSD and not isinstance(pattern, Exact):
            own = self.element(pattern.args[0])
            return ops.absd(*(self.expr(arg, lanes, own) for arg in pattern.args))
        if op is Op.ABSD:
            return ops.cast(ops.absd(*(self.expr(a, lanes, element) for a in pattern.args)), type)
        lanes *= pattern.factor * self.pick([1, 1, 2]) if op is Op.REDUCE_ADD else 1
        return Expr(op, type, tuple(self.expr(arg, lanes, element) for arg in pattern.args))


def fires(rule, root, target):
    selector = Selector(target)
    selector(root)
    return rule in selector.select.fired


def examples(rule, target, bits, count=2):
    """Expressions on which `rule` fires among all rules, and whose widest variable has `bits`."""
    rng, found = np.random.default_rng(bits), []
    for _ in range(150):
        seed = rng.integers(1 << 32)
        trial = _Sampler(np.random.default_rng(seed)).expr(rule.pattern, 8)
        lanes = 8 * bits // max(8 * variable.type.bytes for variable in variables_of([trial]))
        if lanes < 2:
            continue
        root = _Sampler(np.random.default_rng(seed)).expr(rule.pattern, lanes)
        if root not in found and fires(rule, root, target):
            found.append(root)
            if len(found) == count:
                break
    return found


def values_for(root, rng, rounds=16):
    """Arrays for the variables of `root`: all pairs of extremes, or of bytes, then random lanes."""
    variables = variables_of([root])
    arrays = operands_for(rng, [variable.type for variable in variables], rounds)
    return dict(zip(variables, arrays, strict=True))
