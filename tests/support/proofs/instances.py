"""Draws integer expressions from a rule's pattern, and keeps those that the rule rewrites."""

from itertools import islice, zip_longest
from random import Random
from typing import NamedTuple

from lanewise.ir import ops
from lanewise.ir.expr import Expr, broadcast, const, post_order, var
from lanewise.ir.matrix import COLUMNS, ROWS, block_picks
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, Kind
from lanewise.passes.exact import Exact
from lanewise.rewrite.pattern import INTEGERS, NARROW_INTEGERS, NumberPattern, Pattern
from lanewise.rewrite.rule import RuleSet
from lanewise.targets.table import target_named
from support.lanes import variables_of

_EXTRAS = "+dotprod+i8mm+bf16"
TARGETS = ("sse41", "avx2", "avx2_vnni", "avx512", "avx512_bf16+vbmi")
TARGETS += (f"neon{_EXTRAS}", f"sve_256{_EXTRAS}", f"sve_512{_EXTRAS}")
_LANES = (1, 2, 3, 4, 8, 16, 32, 64)
_MOST_LANES = 256  # of the operand of a sum
_MOST_CHOICES = 1024  # the lanes of a look-up times its table's entries
_DRAWS = 200  # for each instance that is asked for

_COMPARISONS = (Op.EQ, Op.NE, Op.LT, Op.LE)
_CONVERSIONS = (Op.CAST, Op.SATURATING_CAST, Op.BITCAST)
_REDUCTIONS = (Op.REDUCE_ADD, Op.REDUCE_MIN, Op.REDUCE_MAX)
_UNARY = (Op.NEG, Op.ABS, Op.POPCOUNT, Op.LOOKUP, *_CONVERSIONS, *_REDUCTIONS)
_PRODUCTS = {Op.MULTIPLY_HIGH: NARROW_INTEGERS, Op.FRACTION_MULTIPLY: INTEGERS[:3]}
_BINARY = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.SHL)
_BINARY += (Op.SHR, Op.ABSD, Op.SATURATING_ADD, Op.SATURATING_SUB, Op.ROUNDING_AVERAGE)
_ARITY = {Op.SELECT: 3} | dict.fromkeys(_UNARY, 1)
_ARITY |= dict.fromkeys((*_BINARY, *_COMPARISONS, *_PRODUCTS), 2)
OPERATIONS = [op for op in _ARITY if op not in _COMPARISONS]  # those that give integers


class Instance(NamedTuple):
    before: Expr
    after: Expr
    target: str


class _IllTyped(Exception):
    """The choices of one draw do not fit together."""


class _Draw:
    """One expression. Its leaves are whole variables, or have the bounds that guards ask for."""

    def __init__(self, rng, spreads):
        self.rng, self.pick, self.leaves = rng, rng.choice, {}
        self.spreads = spreads  # whether factors are laid out as for a matrix product
        self.is_bounded = rng.random() < 0.6
        self.source = self.pick([None, self.pick(NARROW_INTEGERS)])  # what leaves are widened from
        self.mixes_widths = rng.random() < 0.3  # `exact` sees through casts inside a pattern
        self.places = rng.randrange(1, self.pick([9, 17, 33]))

    def number(self, element):
        power = 1 << self.rng.randrange(element.bits)
        edge = self.pick([other for other in INTEGERS if other.bits <= max(element.bits, 8)])
        small = self.pick([3, 5, 7, 10, 100, -1, -7])
        anything = self.rng.getrandbits(element.bits)
        options = [0, 1, power, power - 1, -power, edge.lowest, edge.highest, small, anything]
        return const(element, self.pick(options)).value

    def constant(self, name, type):
        named = {"places": self.places, "half": 1 << self.places - 1}
        is_usual = name in named and self.rng.random() < 0.9
        return const(type, named[name] if is_usual else self.number(type.element))

    def variable(self, name, type):
        x = var(f"{name}_{type}", type)
        if self.spreads and name in "ab" and type.lanes % 32 == 0:
            x, side = (
                var(x.attr, type.with_lanes(type.lanes // 2)),
                ROWS if name == "a" else COLUMNS,
            )
            return ops.shuffle([x], block_picks(x.type.lanes, 8, side))
        if not self.is_bounded or type.element is BOOL:
            return x
        low, high = sorted(self.number(type.element) for _ in range(2))
        places = self.rng.randrange(1, type.bits)
        shared = broadcast(var(f"{name}_{type.element}", type.element), type.lanes)
        bounded = [x & (1 << places) - 1, x >> places, x >> 1, ops.clamp(x, low, high)]
        return self.pick([x, x, shared, const(type, low), *bounded])

    def leaf(self, pattern, type):
        if pattern.ops == (Op.CONST,):
            return self.constant(pattern.name, type)
        if pattern.name not in self.leaves:
            own = type.element
            if isinstance(pattern, Exact) and pattern.elements:
                own = self.pick(pattern.elements)
            elif self.source and self.source.bits < own.bits:
                own = self.source
            self.leaves[pattern.name] = self.variable(pattern.name, own.with_lanes(type.lanes))
        return ops.cast(self.leaves[pattern.name], type.element)

    def free_operand(self, pattern, position):
        """For a pattern that says nothing of its operands, or only what kind of node they are."""
        kinds = getattr(pattern, "kinds", None)
        kind = self.pick(kinds) if kinds else self.pick([None, None, None, Op.CONST])
        return Pattern(kind and (kind,), name=f"x{position}")

    def element(self, *patterns):
        """A type that all of these patterns admit, as the operands of one node."""
        options = [*INTEGERS, BOOL]
        for pattern in patterns:
            options = [element for element in options if _admits(pattern, element)]
        if not options:
            raise _IllTyped
        return self.pick([element for element in options if element is not BOOL] or options)

    def condition(self, pattern, operands):
        type = BOOL.with_lanes(operands[0].type.lanes)
        if pattern.ops:
            return self.expr(pattern, type)
        compared = Expr(self.pick(_COMPARISONS), type, self.pick([operands, operands[::-1]]))
        return self.pick([compared, var("test", type), const(type, self.pick([0, 1]))])

    def operand(self, pattern, type):
        if self.mixes_widths and isinstance(pattern, Exact) and pattern.args:
            own = self.element(pattern).with_lanes(type.lanes)
            if own.bits <= type.bits:
                return ops.cast(self.expr(pattern, own), type.element)
        return self.expr(pattern, type)

    def expr(self, pattern, type):
        if isinstance(pattern, NumberPattern):
            return const(type, pattern.number)
        if pattern.ops in (None, (Op.CONST,)):
            return self.leaf(pattern, type)
        if pattern.ops == (Op.VECTOR,):
            return ops.vector(type.element, (self.number(type.element) for _ in range(type.lanes)))
        if pattern.ops == (Op.BROADCAST,):
            return broadcast(var(f"{pattern.name}_{type.element}", type.element), type.lanes)
        if pattern.ops == (Op.COMPRESS,):
            x = self.expr(pattern.args[0], type)
            return ops.compress(x, var("mask", BOOL.with_lanes(type.lanes)))
        if pattern.ops == (Op.PERMUTE,):
            table = type.with_lanes(1 << self.rng.randrange(8))
            if type.lanes * table.lanes > _MOST_CHOICES:
                raise _IllTyped
            return ops.permute(var(f"table_{table}", table), self.expr(pattern.args[1], type))
        op = self.pick([op for op in _ARITY if op in pattern.ops])
        args = pattern.args or [self.free_operand(pattern, n) for n in range(_ARITY[op])]
        if op is Op.SELECT:
            a, b = (self.expr(arg, type) for arg in args[1:])
            return Expr(op, type, (self.condition(args[0], (a, b)), a, b))
        inner = self.operand_type(op, pattern, args, type)
        operands = tuple(self.operand(arg, inner) for arg in args)
        if op in _COMPARISONS:
            return Expr(op, BOOL.with_lanes(type.lanes), operands)
        if op is Op.ABSD:
            return ops.cast(ops.absd(*operands), type.element)
        if op is Op.LOOKUP:
            entries = [self.rng.getrandbits(type.bits) for _ in range(1 << self.rng.randrange(6))]
            return ops.lookup(type.element, entries, *operands)
        return Expr(op, type, operands)

    def operand_type(self, op, pattern, args, type):
        if type.element is BOOL and op not in _COMPARISONS:
            raise _IllTyped
        if type.element not in _PRODUCTS.get(op, [type.element]):
            raise _IllTyped
        if op in _REDUCTIONS:
            factor = pattern.factor * self.pick([1, 1, 1, 2, 2, 3, 4])
            if factor == 1 or type.lanes * factor > _MOST_LANES:
                raise _IllTyped
            return type.with_lanes(type.lanes * factor)
        if op not in (*_CONVERSIONS, *_COMPARISONS, Op.ABSD, Op.LOOKUP):
            return type
        inner = self.element(*args).with_lanes(type.lanes)
        if op is Op.BITCAST:
            lanes, rest = divmod(type.bits * type.lanes, inner.bits)
            inner = inner.with_lanes(0 if rest else lanes)
        if op in (Op.ABSD, Op.LOOKUP):
            inner = inner if isinstance(pattern, Exact) else inner.with_bits(type.bits)
        if not inner.lanes or (op in _CONVERSIONS and inner is type):
            raise _IllTyped
        return inner


def _admits(pattern, element):
    if isinstance(pattern, Exact):
        is_leaf = pattern.ops is None and pattern.elements
        least = min(own.bits for own in pattern.elements) if is_leaf else 8
        return element.bits >= least and all(_admits(arg, element) for arg in pattern.args)
    if pattern.elements and element not in pattern.elements:
        return False
    op = pattern.ops[0] if pattern.args else None
    if op is Op.ABSD:
        return element.kind is Kind.UINT
    if op in (None, Op.LOOKUP, Op.SELECT, *_CONVERSIONS, *_COMPARISONS):
        return True
    return all(_admits(arg, element) for arg in pattern.args)


def rewritten(rule, rules, root):
    """What the driver would put in the place of `root`, or None where the rule does not fire."""
    bindings = {}
    if root.args and rule in rules[root.op, root.type] and rule.pattern.match(root, bindings):
        result = rule.build(root, rules.target, **bindings)
        return None if result is root else result
    return None


def instances(rule, count, seed, keeps):
    """Up to `count` firings on what `keeps` admits, spread over results, bounds and types."""
    rng, kinds, seen = Random(f"{rule.name} {seed}"), {}, set()
    rule_sets = [RuleSet([rule], t) for t in map(target_named, TARGETS) if rule.serves(t)]
    for _ in range(_DRAWS * count if rule_sets else 0):
        draw, rules = _Draw(rng, "mmla" in rule.name), rng.choice(rule_sets)
        try:
            root = draw.expr(
                rule.pattern, draw.element(rule.pattern).with_lanes(rng.choice(_LANES))
            )
        except _IllTyped:
            continue
        if root in seen or (result := rewritten(rule, rules, root)) is None:
            continue
        seen.add(root)
        made = frozenset(node.op for node in post_order([result], set(post_order([root]))))
        types = root.type.element, frozenset(v.type.element for v in variables_of([root]))
        kind = kinds.setdefault((root.op, made), {}).setdefault(draw.is_bounded, {})
        kind.setdefault(types, []).append(Instance(root, result, rules.target.name))
        if len(seen) == 6 * count:
            break
    return list(islice((x for x in _in_turn(kinds) if keeps(x.before)), count))


def _in_turn(tree):
    """The leaves of nested dicts of lists, with each branch taking its turn."""
    if isinstance(tree, list):
        return tree
    return [x for turn in zip_longest(*map(_in_turn, tree.values())) for x in turn if x]
