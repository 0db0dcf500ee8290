"""Checks a kernel's types, scopes and features. LLVM would end the process on some such faults."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from lanewise.base.errors import CompileError
from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, post_order
from lanewise.ir.opcodes import Op
from lanewise.ir.types import BOOL, F32, I64, PTR, Kind, Type
from lanewise.targets.target import Target

Check = Callable[..., bool]  # of a node, its type, and its operands' types


def _is_real(type: Type) -> bool:
    return type.is_float and not type.is_half


def _is_number(type: Type) -> bool:
    return type.is_integer or _is_real(type)


def _alike(operands: int, admits: Callable[[Type], bool]) -> Check:
    return lambda node, type, *args: args == (type,) * operands and admits(type)


def _comparison(node: Expr, type: Type, a: Type, b: Type) -> bool:
    return a is b and not a.is_half and type is BOOL.with_lanes(a.lanes)


def _cast(node: Expr, type: Type, source: Type) -> bool:
    if type.lanes != source.lanes or type.is_pointer or type.kind is Kind.BOOL:
        return False
    if type.is_half or source.is_half:
        return F32 in (type.element, source.element)
    return type.is_integer if source.is_pointer else source is not type


def _bitcast(node: Expr, type: Type, source: Type) -> bool:
    is_data = not (type.is_pointer or source.is_pointer)
    return is_data and type.bits * type.lanes == source.bits * source.lanes


def _shuffle(node: Expr, type: Type, first: Type, *others: Type) -> bool:
    return (
        all(other is first for other in others)
        and type is first.with_lanes(len(node.attr))
        and 0 <= min(node.attr) <= max(node.attr) < first.lanes * len(node.args)
    )


def _lookup(node: Expr, type: Type, position: Type) -> bool:
    size = len(node.attr)
    same_shape = (position.bits, position.lanes) == (type.bits, type.lanes)
    return position.is_integer and same_shape and size > 0 and size & size - 1 == 0


def _permute(node: Expr, type: Type, table: Type, position: Type) -> bool:
    is_reached = table.lanes.bit_count() == 1 and table.lanes <= 1 << type.bits
    return (
        type is position and type.kind is Kind.UINT and table.element is type.element and is_reached
    )


def _reduction(node: Expr, type: Type, source: Type) -> bool:
    return source.element is type.element and source.lanes % type.lanes == 0 and _is_number(type)


def _absd(node: Expr, type: Type, a: Type, b: Type) -> bool:
    return a is b and _is_number(a) and type is (a if a.is_float else a.with_kind(Kind.UINT))


_CHECKS: dict[Op, Check] = {
    op: check
    for kinds, check in (
        ((Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX), _alike(2, _is_number)),
        ((Op.NEG, Op.ABS), _alike(1, _is_number)),
        ((Op.MULADD,), _alike(3, _is_real)),
        ((Op.LDEXP,), _alike(2, _is_real)),
        ((Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND), _alike(1, _is_real)),
        ((Op.AND, Op.OR, Op.XOR), _alike(2, lambda t: t.is_integer or t.kind is Kind.BOOL)),
        ((Op.REM, Op.SHL, Op.SHR, Op.ROUNDING_AVERAGE), _alike(2, lambda t: t.is_integer)),
        ((Op.SATURATING_ADD, Op.SATURATING_SUB), _alike(2, lambda t: t.is_integer)),
        ((Op.MULTIPLY_HIGH,), _alike(2, lambda t: t.is_integer and t.bits < 64)),
        ((Op.FRACTION_MULTIPLY,), _alike(2, lambda t: t.is_signed and t.bits < 64)),
        ((Op.POPCOUNT,), _alike(1, lambda t: t.is_integer)),
        ((Op.BYTESWAP,), _alike(1, lambda t: t.is_integer and t.bits > 8)),
        ((Op.EQ, Op.NE, Op.LT, Op.LE), _comparison),
        ((Op.SELECT,), lambda _, t, test, a, b: t is a is b and test is BOOL.with_lanes(t.lanes)),
        ((Op.CAST,), _cast),
        ((Op.SATURATING_CAST,), lambda _, t, x: t.is_integer and t.lanes == x.lanes and x.bits > 1),
        ((Op.BITCAST,), _bitcast),
        ((Op.BROADCAST,), lambda _, t, x: x is t.element and not t.is_pointer),
        ((Op.SHUFFLE,), _shuffle),
        ((Op.OFFSET,), lambda _, t, base, step: t is base and t.is_pointer and step is I64),
        ((Op.LOOKUP,), _lookup),
        ((Op.PERMUTE,), _permute),
        ((Op.COMPRESS,), lambda _, t, x, mask: x is t and mask is BOOL.with_lanes(t.lanes)),
        ((Op.REDUCE_ADD, Op.REDUCE_MIN, Op.REDUCE_MAX), _reduction),
        ((Op.ABSD,), _absd),
        ((Op.CONST,), lambda node, t: not t.is_pointer and 0 <= node.attr < 1 << t.bits),
        ((Op.VECTOR,), lambda node, t: len(node.attr) == t.lanes),
        ((Op.TABLE,), lambda node, t: t is PTR),
    )
    for op in kinds
}


def _types(values: Iterable[Expr]) -> list[Type]:
    return [value.type for value in values]


def _is_index(value: Expr | None) -> bool:
    return value is None or value.type is I64


def _accesses(access: st.Load | st.Store, type: Type) -> bool:
    is_data = type.kind is not Kind.BOOL
    extent_fits = _is_index(access.count) and _is_index(access.stride)
    return is_data and access.pointer.type.is_pointer and extent_fits


def _is_well_typed(statement: st.Statement) -> bool:
    match statement:
        case st.Let():
            return statement.result.type is statement.value.type
        case st.Load():
            return _accesses(statement, statement.result.type)
        case st.Store():
            return _accesses(statement, statement.value.type)
        case st.Prefetch():
            return statement.pointer.type is PTR and statement.level in (1, 2, 3)
        case st.Allocate():
            return statement.result.type.is_pointer and statement.size >= 0
        case st.For(counter=counter, start=start, stop=stop, step=step):
            carried = _types(statement.carried)
            others = (statement.initial, statement.body.yields, statement.results)
            return (
                counter.type.is_integer
                and _types((start, stop, step)) == [counter.type.element] * 3
                and (step.op is not Op.CONST or step.value > 0)
                and (not statement.is_conditional or carried[:1] == [BOOL])
                and all(_types(values) == carried for values in others)
            )
        case st.If():
            results = _types(statement.results)
            arms_fit = all(_types(arm.yields) == results for arm in statement.blocks())
            return statement.condition.type is BOOL and arms_fit
    return True


class _Verifier:
    def __init__(self, kernel: st.Kernel, target: Target) -> None:
        self._name, self._target = kernel.name, target
        given = st.TASK, st.SCRATCH, *kernel.parameters
        self._valid = dict.fromkeys(given)  # here, in order of arrival

    def _fail(self, problem: str) -> CompileError:
        return CompileError(f"kernel {self._name} for {self._target.name}: {problem}")

    def block(self, block: st.Block, own: Sequence[Expr] = ()) -> None:
        valid = self._valid
        known = len(valid)
        self._define(own)
        for statement in block.statements:
            self._values(statement.operands())
            if not _is_well_typed(statement):
                operands = ", ".join(map(str, _types(statement.operands())))
                raise self._fail(f"a {type(statement).__name__} of ({operands}) is ill-typed")
            if isinstance(statement, st.For):
                self.block(statement.body, (statement.counter, *statement.carried))
            elif statement.BLOCKS:
                for inner in statement.blocks():
                    self.block(inner)
            self._define(statement.defines())
        self._values(block.yields)
        while len(valid) > known:
            valid.popitem()

    def _define(self, variables: Sequence[Expr]) -> None:
        for variable in variables:
            if variable.op is not Op.VAR or variable in self._valid:
                raise self._fail(f"{variable} is defined twice, or is no variable")
            self._valid[variable] = None

    def _values(self, roots: Iterable[Expr]) -> None:
        valid = self._valid
        for node in post_order(roots, valid):
            if node.op is Op.VAR:
                raise self._fail(f"{node} is used outside its scope")
            if node.op is Op.INSTRUCTION:
                if missing := node.attr.needs - self._target.features:
                    raise self._fail(f"{node.attr} needs {', '.join(sorted(missing))}")
            elif not _fits_its_operands(node):
                operands = ", ".join(map(str, _types(node.args)))
                raise self._fail(f"{node.op.name} of ({operands}) cannot give {node.type}")
            valid[node] = None


def _fits_its_operands(node: Expr) -> bool:
    try:
        return _CHECKS[node.op](node, node.type, *[arg.type for arg in node.args])
    except TypeError:  # the wrong number of operands
        return False


def verify(kernel: st.Kernel, target: Target) -> None:
    """Raise CompileError at the first fault.

    Of a statement that it does not know, it checks the operands and the blocks.
    """
    _Verifier(kernel, target).block(kernel.body)
