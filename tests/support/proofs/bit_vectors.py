"""Terms in SMT-LIB's theory of bit vectors. It takes every term, and says exactly what it means."""

from lanewise.ir.expr import post_order
from lanewise.ir.opcodes import Op

_ANY_SIGN = {Op.ADD: "bvadd", Op.SUB: "bvsub", Op.MUL: "bvmul", Op.SHL: "bvshl"}
_ANY_SIGN |= {Op.AND: "bvand", Op.OR: "bvor", Op.XOR: "bvxor"}
_BY_SIGN = {
    Op.DIV: ("bvudiv", "bvsdiv"),
    Op.REM: ("bvurem", "bvsrem"),
    Op.SHR: ("bvlshr", "bvashr"),
}


def denial(claim):
    """A script that is satisfied by just those values for which the bool `claim` is false."""
    names, lines = {}, []
    for node in post_order([claim]):
        sort = f"(_ BitVec {node.type.bits})"
        if node.op is Op.VAR:
            names[node] = f"|{node.attr}|"
            lines.append(f"(declare-const {names[node]} {sort})")
        else:
            body = _spelled(node, *(names[arg] for arg in node.args))
            names[node] = f"t{len(names)}"
            lines.append(f"(define-fun {names[node]} () {sort} {body})")
    return "\n".join([*lines, f"(assert (= {names[claim]} #b0))"])


def _spelled(node, a=None, b=None, c=None):
    if node.op is Op.CONST:
        return f"(_ bv{node.attr} {node.type.bits})"
    source = node.args[0].type
    if node.op in _ANY_SIGN:
        return f"({_ANY_SIGN[node.op]} {a} {b})"
    if node.op in _BY_SIGN:
        return f"({_BY_SIGN[node.op][source.is_signed]} {a} {b})"
    less = f"({'bvslt' if source.is_signed else 'bvult'} {a} {b})"
    match node.op:
        case Op.EQ:
            return f"(ite (= {a} {b}) #b1 #b0)"
        case Op.LT:
            return f"(ite {less} #b1 #b0)"
        case Op.MIN:
            return f"(ite {less} {a} {b})"
        case Op.MAX:
            return f"(ite {less} {b} {a})"
        case Op.SELECT:
            return f"(ite (= {a} #b1) {b} {c})"
        case Op.CAST if node.type.bits <= source.bits:
            return f"((_ extract {node.type.bits - 1} 0) {a})"
        case Op.CAST:
            extend = "sign_extend" if source.is_signed else "zero_extend"
            return f"((_ {extend} {node.type.bits - source.bits}) {a})"
    raise ValueError(f"{node.op.name} is not a basic operation")
