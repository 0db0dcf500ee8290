"""Terms in SMT-LIB's linear arithmetic, where long sums and division by a constant are easy.

A product or quotient of two unknowns becomes a new unknown within its range. That admits more
values than the term has, so a proof holds, but a counterexample may be false.
The ranges are worked out here anew, since `passes/bounds.py` is part of what is being proved.
"""

from typing import NamedTuple

from lanewise.ir.expr import post_order
from lanewise.ir.opcodes import Op
from support.proofs.terms import Untranslatable


class Number(NamedTuple):
    text: str
    low: int
    high: int

    @property
    def is_known(self):
        return self.low == self.high

    def within(self, low, high):
        return low <= self.low and self.high <= high


def _literal(value):
    return Number(str(value) if value >= 0 else f"(- {-value})", value, value)


def denial(claim, are_equal):
    """A script that is satisfiable if `claim` can be false. `are_equal` proves two terms equal."""
    script = _Script(are_equal)
    for node in post_order([claim]):
        script.add(node)
    return "\n".join([*script.lines, f"(assert (= {script.values[claim].text} 0))"])


class _Script:
    def __init__(self, are_equal):
        self.are_equal, self.lines = are_equal, []
        self.values = {}
        self.unwrapped = {}  # congruent to the values, so that a chain of sums wraps only once
        self.factors, self.unknowns = [], {}

    def add(self, node):
        number = self.unwrapped[node] = self._unwrapped(node)
        self.values[node] = self._wrapped(number, node.type.lowest, node.type.highest)

    def _define(self, body, *ends):
        if min(ends) == max(ends):
            return _literal(ends[0])
        name = f"t{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () Int {body})")
        return Number(name, min(ends), max(ends))

    def _declare(self, name, low, high):
        limits = f"(<= {_literal(low).text} {name} {_literal(high).text})"
        self.lines.append(f"(declare-const {name} Int) (assert {limits})")
        return Number(name, low, high)

    def _wrapped(self, x, low, high):
        if x.within(low, high):
            return x
        size = high - low + 1
        if x.is_known:
            return _literal((x.low - low) % size + low)
        return self._define(f"(- (mod (+ {x.text} {-low}) {size}) {-low})", low, high)

    def _scaled(self, x, by):
        return self._define(f"(* {_literal(by).text} {x.text})", x.low * by, x.high * by)

    def _difference(self, a, b):
        return self._define(f"(- {a.text} {b.text})", a.low - b.high, a.high - b.low)

    def _choice(self, test, a, b):
        return self._define(f"(ite {test} {a.text} {b.text})", a.low, a.high, b.low, b.high)

    def _floor(self, x, by):
        return self._define(f"(div {x.text} {by})", x.low // by, x.high // by)

    def _quotient(self, x, by):
        size = self._floor(x, abs(by))
        if x.low < 0:
            mirrored = self._scaled(self._floor(self._scaled(x, -1), abs(by)), -1)
            size = self._choice(f"(< {x.text} 0)", mirrored, size)
        return size if by > 0 else self._scaled(size, -1)

    def _factor(self, node):
        """Equal factors must be one, however they are spelled, for their products to be."""
        value = self.values[node]
        for other in self.factors:
            if self.values[other] == value:
                return value
        for other in self.factors:
            if self.are_equal(other, node):
                return self.values[other]
        self.factors.append(node)
        return value

    def _nonlinear(self, node):
        a, b = map(self._factor, node.args)
        key = (node.op, *(sorted([a, b]) if node.op is Op.MUL else [a, b]))
        if key not in self.unknowns:
            if node.op is Op.MUL:
                ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
                ends = [0, max(ends)] if a == b else ends
            else:
                ends = [0, a.low, a.high]
                ends += [-end for end in ends if node.op is Op.DIV and b.low < 0]
            self.unknowns[key] = self._declare(f"u{len(self.unknowns)}", min(ends), max(ends))
        return self.unknowns[key]

    def _bitwise(self, op, a, b):
        if a.within(0, 1) and b.within(0, 1):
            ones = {Op.AND: "= 2", Op.OR: "< 0", Op.XOR: "= 1"}[op]
            return self._define(f"(ite ({ones} (+ {a.text} {b.text})) 1 0)", 0, 1)
        for x, mask in ((a, b), (b, a)):
            is_low_mask = mask.is_known and mask.low >= 0 and mask.low & mask.low + 1 == 0
            if op is Op.AND and is_low_mask:
                return self._wrapped(x, 0, mask.low)
            if op is Op.XOR and mask.within(-1, 0):
                return self._choice(f"(= {mask.text} 0)", x, self._difference(_literal(-1), x))
        raise Untranslatable(f"{op.name} is not linear")

    def _unwrapped(self, node):
        op, type = node.op, node.type
        if op is Op.VAR:
            return self._declare(f"|{node.attr}|", type.lowest, type.highest)
        if op is Op.CONST:
            return _literal(node.value)
        values = [self.values[arg] for arg in node.args]
        a, b = values[0], values[-1]
        x, y = self.unwrapped[node.args[0]], self.unwrapped[node.args[-1]]
        match op:
            case Op.CAST:
                return x if type.bits <= node.args[0].type.bits else a
            case Op.ADD:
                return self._define(f"(+ {x.text} {y.text})", x.low + y.low, x.high + y.high)
            case Op.SUB:
                return self._difference(x, y)
            case Op.MUL if a.is_known or b.is_known:
                return self._scaled(y, a.low) if a.is_known else self._scaled(x, b.low)
            case Op.DIV if b.is_known and b.low:
                return self._quotient(a, b.low)
            case Op.REM if b.is_known and b.low:
                return self._difference(a, self._scaled(self._quotient(a, b.low), b.low))
            case Op.MUL | Op.DIV | Op.REM:
                return self._nonlinear(node)
            case Op.SHL | Op.SHR if b.is_known and b.within(0, type.bits - 1):
                return self._scaled(x, 1 << b.low) if op is Op.SHL else self._floor(a, 1 << b.low)
            case Op.XOR if b.is_known and abs(b.low) == 1 << type.bits - 1:
                return self._difference(x, _literal(-b.low))  # flipping the top bit adds it
            case Op.AND | Op.OR | Op.XOR:
                return self._bitwise(op, a, b)
            case Op.EQ | Op.LT:
                relation = "=" if op is Op.EQ else "<"
                return self._define(f"(ite ({relation} {a.text} {b.text}) 1 0)", 0, 1)
            case Op.MIN | Op.MAX:
                relation, best = ("<", min) if op is Op.MIN else (">", max)
                body = f"(ite ({relation} {a.text} {b.text}) {a.text} {b.text})"
                return self._define(body, best(a.low, b.low), best(a.high, b.high))
            case Op.SELECT:
                return self._choice(f"(= {a.text} 1)", values[1], b)
        raise Untranslatable(f"{op.name} is not linear")
