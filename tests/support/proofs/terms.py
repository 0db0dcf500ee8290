"""Takes a vector expression apart into one scalar term for each lane.

Terms are Exprs of a few basic operations, at any width. A bool is an integer of one bit, and a
float, which may only be moved, is its bits. Instructions are replaced by their meanings.
"""

from functools import reduce

from lanewise.ir.expr import Expr, const, placeholders, post_order, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, Kind, Type

_BASIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
_BASIC += (Op.SHL, Op.SHR, Op.EQ, Op.LT, Op.SELECT)
_REDUCTIONS = {Op.REDUCE_ADD: Op.ADD, Op.REDUCE_MIN: Op.MIN, Op.REDUCE_MAX: Op.MAX}


class Untranslatable(Exception):
    """An operation has no form in these terms, or in one of the solver's theories."""


def term(op, *operands):
    """A node that is never folded: the folding in `ir/expr.py` is part of what is being proved."""
    type = next(x.type for x in operands[op is Op.SELECT :] if isinstance(x, Expr))
    args = tuple(x if isinstance(x, Expr) else const(type, x) for x in operands)
    return Expr(op, BOOL if op in (Op.EQ, Op.LT) else type, args)


def converted(x, type):
    if x.op is Op.CONST:
        return const(type, x.value)
    return x if x.type is type else Expr(Op.CAST, type, (x,))


def negation(truth):
    return term(Op.XOR, truth, 1)


def conjunction(truths):
    return reduce(lambda a, b: term(Op.AND, a, b), truths, const(BOOL, 1))


def equal_values(a, b):
    both = Type(Kind.INT, max(a.type.bits, b.type.bits) + 1)
    return term(Op.EQ, converted(a, both), converted(b, both))


def specified(root):
    """What must hold for each shift and division in a term to have a value."""
    for node in post_order([root]):
        if node.op in (Op.SHL, Op.SHR):
            amount = converted(node.args[1], node.type.with_kind(Kind.UINT))
            if amount.op is not Op.CONST or amount.value >= node.type.bits:
                yield term(Op.LT, amount, node.type.bits)
        elif node.op in (Op.DIV, Op.REM) and node.args[1].value in (None, 0, -1):
            a, b = node.args
            yield negation(term(Op.EQ, b, 0))
            if node.type.is_signed:
                yield negation(term(Op.AND, term(Op.EQ, a, a.type.lowest), term(Op.EQ, b, -1)))


def lane_variables(variable):
    element = _element(variable.type)
    return [var(f"{variable.attr}[{lane}]", element) for lane in range(variable.type.lanes)]


def lanes_of(root, known=None):
    """The terms of `root`. `known` has those of nodes that were taken apart before."""
    known = {} if known is None else known
    for node in post_order([root], known):
        known[node] = _lanes(node, [known[arg] for arg in node.args])
    return known[root]


def _element(type):
    return Type(Kind.UINT, type.bits) if type.is_float else type.element


def _lanes(node, args):
    element, count = _element(node.type), node.type.lanes
    match node.op:
        case Op.VAR:
            return lane_variables(node)
        case Op.CONST:
            return [const(element, node.attr)] * count
        case Op.VECTOR:
            return [const(element, bits) for bits in node.attr]
        case Op.BROADCAST:
            return args[0] * count
        case Op.SHUFFLE:
            joined = [lane for arg in args for lane in arg]
            return [joined[pick] for pick in node.attr]
        case Op.BITCAST:
            return _bitcast(args[0], element)
        case Op.LOOKUP:
            entries = [const(element, bits) for bits in node.attr]
            return [_lookup(entries, position) for position in args[0]]
        case Op.PERMUTE:
            return [_lookup(args[0], position) for position in args[1]]
        case Op.COMPRESS:
            packed = [const(element, 0)] * count
            for x, is_chosen in reversed(list(zip(*args, strict=True))):
                pairs = zip([x, *packed], packed, strict=False)
                packed = [_lane(Op.SELECT, element, is_chosen, *pair) for pair in pairs]
            return packed
        case Op.INSTRUCTION:
            operands = placeholders(arg.type for arg in node.args)
            return lanes_of(node.attr.meaning(*operands), dict(zip(operands, args, strict=True)))
    if node.op is not Op.SELECT and any(x.type.is_float for x in (node, *node.args)):
        raise Untranslatable("it computes with floats")
    if node.op in _REDUCTIONS:
        combine, size = _REDUCTIONS[node.op], len(args[0]) // count
        groups = (args[0][lane * size : (lane + 1) * size] for lane in range(count))
        return [reduce(lambda a, b: term(combine, a, b), group) for group in groups]
    return [_lane(node.op, element, *operands) for operands in zip(*args, strict=True)]


def _bitcast(lanes, element):
    bits = lanes[0].type.bits
    if element.bits <= bits:
        places = range(0, bits, element.bits)
        return [converted(term(Op.SHR, x, n) if n else x, element) for x in lanes for n in places]
    parts = [converted(converted(x, Type(Kind.UINT, bits)), element) for x in lanes]
    size = element.bits // bits
    groups = (parts[start : start + size][::-1] for start in range(0, len(parts), size))
    return [
        reduce(lambda high, low: term(Op.ADD, term(Op.SHL, high, bits), low), g) for g in groups
    ]


def _lookup(entries, position):
    place, found = term(Op.AND, position, len(entries) - 1), entries[0]
    for number, entry in enumerate(entries[1:], 1):
        found = term(Op.SELECT, term(Op.EQ, place, number), entry, found)
    return found


def _saturated(x, type):
    if x.type.lowest < type.lowest:
        x = term(Op.MAX, x, type.lowest)
    if x.type.highest > type.highest:
        x = term(Op.MIN, x, type.highest)
    return converted(x, type)


def _lane(op, type, *args):
    if op in _BASIC:
        return term(op, *args)
    a, b, bits = args[0], args[-1], args[0].type.bits
    match op:
        case Op.CAST:
            return converted(a, type)
        case Op.SATURATING_CAST:
            return _saturated(a, type)
        case Op.NE:
            return negation(term(Op.EQ, a, b))
        case Op.LE:
            return negation(term(Op.LT, b, a))
        case Op.NEG:
            return term(Op.SUB, 0, a)
        case Op.ABS:
            return term(Op.SELECT, term(Op.LT, a, 0), term(Op.SUB, 0, a), a)
        case Op.BYTESWAP:
            return _bitcast(_bitcast([a], Type(Kind.UINT, 8))[::-1], type)[0]
        case Op.POPCOUNT:
            ones = (term(Op.AND, term(Op.SHR, a, place), 1) for place in range(bits))
            return reduce(lambda x, y: term(Op.ADD, x, y), ones)
        case Op.MULTIPLY_HIGH | Op.FRACTION_MULTIPLY:
            product = term(Op.MUL, *(converted(x, type.with_bits(2 * bits)) for x in args))
            if op is Op.MULTIPLY_HIGH:
                return converted(term(Op.SHR, product, bits), type)
            return _saturated(term(Op.SHR, term(Op.ADD, product, 1 << bits - 2), bits - 1), type)
    a, b = (converted(x, Type(Kind.INT, bits + 2)) for x in (a, b))
    match op:
        case Op.ABSD:
            size = term(Op.MAX, term(Op.SUB, a, b), term(Op.SUB, b, a))
            return converted(term(Op.MAX, size, 0), type)  # so that its range shows it cannot wrap
        case Op.SATURATING_ADD:
            return _saturated(term(Op.ADD, a, b), type)
        case Op.SATURATING_SUB:
            return _saturated(term(Op.SUB, a, b), type)
        case Op.ROUNDING_AVERAGE:
            return converted(term(Op.SHR, term(Op.ADD, term(Op.ADD, a, b), 1), 1), type)
    raise Untranslatable(f"{op.name} has no translation")
