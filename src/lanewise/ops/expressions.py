"""Records element-wise nodes: promotes their operands, and gives Python's numbers a type."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError, DTypeError, ShapeError
from lanewise.base.sizes import WORD_LIMIT, is_size, plain
from lanewise.graph.complex import (
    FUNCTIONS,
    from_parts,
    imaginary_part,
    real_part,
    reals_only,
    zero,
)
from lanewise.graph.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, is_float, is_half, part_type
from lanewise.graph.formula import CONVERSIONS, DECISIONS
from lanewise.graph.nodes import (
    VIEWS,
    DType,
    Node,
    NodeKind,
    current_graph,
    is_ours,
    refusal,
    users_line,
)
from lanewise.graph.numbers import TracedComplex, TracedFloat, computed_number
from lanewise.graph.shaping import (
    broadcast,
    broadcast_shape,
    concatenate,
    reshape,
    size_node,
    sliced_along,
)
from lanewise.kernels.functions import function_named
from lanewise.ops.promotion import OperandType, common_type, resolve_types
from lanewise.ops.varying import with_loaded_numbers
from lanewise.targets.options import current_options

# Python's numbers are weak: they take the type of the arrays beside them.
Operand: TypeAlias = Node | TracedFloat | int | float | complex

_BROADCAST, _ELEMENTWISE = NodeKind.BROADCAST, NodeKind.ELEMENTWISE
_WIDE_FLOATS, _kind_of = (FLOAT32, FLOAT64), operator.attrgetter("kind")
_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


class OutOfRangeError(ArgumentError, OverflowError):
    """A Python integer does not fit the type beside it. NumPy raises OverflowError too."""


def apply_function(name: str, operands: Sequence[Operand], dtype: DType | None = None) -> Node:
    """`dtype` is the goal of a conversion, or what `quantize` gives."""
    if name in CONVERSIONS:
        assert dtype is not None
        return convert(typed(operands[0], None), dtype, name)
    graph = current_graph()
    key = name, dtype, *[(o.dtype, o.shape) if type(o) is Node else type(o) for o in operands]
    if (known := graph.state.signatures.get(key)) is None:
        return _apply_new(name, operands, dtype, key)
    common, shape, result = known
    nodes = [o if type(o) is Node else typed(o, common) for o in operands]
    if not all(map(operator.is_, nodes, operands)):
        nodes = with_loaded_numbers(name, operands, nodes)
    if _BROADCAST in map(_kind_of, nodes):
        return _node(name, nodes, result)
    return graph.add(_ELEMENTWISE, tuple(nodes), shape, result, name)


def _apply_new(name: str, operands: Sequence[Operand], dtype: DType | None, key: object) -> Node:
    """Notes, under the key, a signature that needs no conversion and no look at any value."""
    if len(operands) != function_named(name).arity:
        raise DTypeError(
            f"{name} got {len(operands)} operands; expected {function_named(name).arity}"
        )
    try:
        types, result = resolve_types(name, [type_of(operand) for operand in operands], dtype)
    except DTypeError as error:
        raise DTypeError(f"{error}{users_line()}") from None
    if name not in FUNCTIONS and any([each.kind == "c" for each in types]):
        raise reals_only(name)
    if name == "power":  # whose code, and so whose bits, depend on a known operand
        operands = list(map(_with_plain_sizes, operands))
    if any(type(operand) is int or is_size(operand) for operand in operands):
        decided = _decided_comparison(name, operands, types)
        if decided is not None:
            return decided
        if name == "power":
            _check_exponent(operands[1], result)
    # A number beside a 16-bit float keeps the precision of f32, in which they are computed.
    rounds = name in _COMPARISONS or name == "nextafter" or current_options().strict_floats
    if name in DECISIONS:
        operands = list(map(_rounded_before_widening, operands, types))
    nodes = [
        typed(operand, FLOAT32 if type(operand) is not Node and is_half(t) and not rounds else t)
        for operand, t in zip(operands, types, strict=True)
    ]
    node, common = _node(name, with_loaded_numbers(name, operands, nodes), result), types[0]
    kinds = [o.dtype == common if type(o) is Node else common in _WIDE_FLOATS for o in operands]
    if name != "power" and not is_half(common) and set(types) == {common} and all(kinds):
        current_graph().state.signatures[key] = common, node.shape, result
    return node


def _with_plain_sizes(operand: Operand) -> Operand:
    """The operand that a trace for these very sizes would have."""
    if type(operand) is Node and operand.kind is NodeKind.NUMBER:
        number = TracedFloat(current_graph().state, operand.attr)
        return literal(number.fixed(), operand.dtype) if number.is_of_sizes else operand
    is_of_sizes = type(operand) is TracedFloat and operand.is_of_sizes
    return operand.fixed() if is_of_sizes else plain(operand)  # type: ignore[union-attr]


def _rounded_before_widening(operand: Operand, dtype: DType) -> Operand:
    """Kernels round the 16-bit operands of a decision, but cannot tell one that was promoted."""
    if type(operand) is not Node or not is_half(operand.dtype) or operand.dtype == dtype:
        return operand
    source = operand
    while source.kind in VIEWS:
        source = source.inputs[0]
    is_computed = source.kind is NodeKind.ELEMENTWISE and source.attr not in ("astype", "bitcast")
    return _node("astype", [operand], operand.dtype) if is_computed else operand


def clipped(value: Operand, low: Operand | None, high: Operand | None) -> Node:
    """A bound does not apply if it is None, or an int beyond the range of an integer result."""
    if int in (low.__class__, high.__class__):
        dtype = common_type(*[type_of(each) for each in (value, low, high) if each is not None])
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            low = max(low, limits.min) if low.__class__ is int else low
            high = min(high, limits.max) if high.__class__ is int else high
    if low is None:
        return typed(value, None) if high is None else apply_function("minimum", [value, high])
    if high is None:
        return apply_function("maximum", [value, low])
    return apply_function("clip", [value, low, high])


def type_of(operand: Operand) -> OperandType:
    if type(operand) is Node:
        return operand.dtype
    if type(operand) is TracedComplex:
        return complex
    return float if type(operand) is TracedFloat else operand.__class__


def typed(operand: Operand, dtype: DType | None) -> Node:
    """The operand promoted to `dtype`, or else in the type that NumPy would give it alone."""
    if type(operand) is Node:
        return operand if dtype is None else convert(operand, dtype, "promote")
    if dtype is None:
        dtype = np.dtype(type_of(operand))
    if type_of(operand) is complex and dtype.kind not in "cb":
        raise DTypeError(f"a number is complex; expected one that fits {dtype}{users_line()}")
    if type(operand) is TracedFloat or type(operand) is TracedComplex:
        return number_node(operand, dtype)
    if is_size(operand):
        return _size_as(operand, dtype)
    state = current_graph().state
    if state.is_repeated and type(operand) is float and (2 * operand) % 1 != 0:
        # It may come from state that changes. Whole numbers and halves make cheaper code.
        return number_node(TracedFloat.added(state, operand), dtype)
    if (
        state.is_repeated
        and type(operand) is complex
        and (operand.real % 0.5 or operand.imag % 0.5)
    ):
        return number_node(TracedFloat.added(state, operand), dtype)
    return literal(operand, dtype)


def _size_as(size: Any, dtype: DType) -> Node:
    limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    if not limits.min <= size <= min(limits.max, WORD_LIMIT - 1):
        return literal(int(size), dtype)  # which raises the error if it does not fit
    return convert(size_node(size), dtype, "astype")


def literal(value: Any, dtype: DType) -> Node:
    try:
        if type(value) is complex or (type(value) in (float, int) and abs(value) > 65504):
            with np.errstate(over="ignore"):
                scalar = np.array(value, dtype)
        else:
            scalar = np.array(value, dtype)
    except (OverflowError, ValueError):
        raise OutOfRangeError(
            f"the number {value} is out of bounds for {dtype}; expected one that fits, "
            f"or an array converted to a wider type{users_line()}"
        ) from None
    return current_graph().add(NodeKind.LITERAL, (), (), dtype, scalar.tobytes())


def number_node(number: TracedFloat, dtype: DType) -> Node:
    graph = current_graph()
    if number.state is not graph.state:
        raise refusal("a traced number was used outside the function that received it")
    if type(number) is TracedComplex:
        part = part_type(dtype) if dtype.kind == "c" else FLOAT64
        parts = number_node(number.real, part), number_node(number.imag, part)
        return convert(from_parts(*parts), dtype, "astype")
    if dtype == FLOAT16 and current_options().strict_floats:
        number = computed_number(_nearest_f16, [number])  # by way of f32 it would round twice
    passed = FLOAT32 if is_float(part := part_type(dtype)) and part.itemsize <= 4 else FLOAT64
    return convert(graph.add(NodeKind.NUMBER, (), (), passed, number.position), dtype, "astype")


def _nearest_f16(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float16(value))


def convert(node: Node, dtype: DType, how: str) -> Node:
    """`how` is one of the conversions that `Term` lists."""
    if node.dtype == dtype and how != "byteswap":
        return node
    if node.kind is NodeKind.LITERAL and how == "promote" and dtype != BOOL and not is_half(dtype):
        return literal(np.frombuffer(node.attr, node.dtype)[0], dtype)
    if node.dtype.kind == "c" or dtype.kind == "c":
        return _complex_conversion(node, dtype, how)
    if how == "bitcast" and node.dtype.itemsize != dtype.itemsize:
        raise refusal(f"a view of {node.dtype} as {dtype}, of another size, cannot be traced")
    return _node(how, [node], dtype)


def _complex_conversion(node: Node, dtype: DType, how: str) -> Node:
    if how == "bitcast":
        return _complex_view(node, dtype)
    real, imag, part = real_part(node), imaginary_part(node), part_type(dtype)
    if how == "byteswap":
        return from_parts(byteswapped(real), byteswapped(imag))
    if how not in ("astype", "promote"):
        raise reals_only(how)
    if dtype.kind == "c":
        imag = convert(imag, part, how) if node.dtype.kind == "c" else zero(part)
        return from_parts(convert(real, part, how), imag)
    if dtype == BOOL:
        return apply_function("not_equal", [node, 0])
    _warn_of_lost_part(dtype)
    return convert(real, dtype, how)


def _complex_view(node: Node, dtype: DType) -> Node:
    """The parts alternate along the last axis."""
    *outer, length = node.shape or (1,)
    if (length * node.dtype.itemsize) % dtype.itemsize or not (
        node.shape or node.dtype.itemsize == dtype.itemsize
    ):
        raise ShapeError(
            f"a view as {dtype} has got {node.dtype}{list(node.shape)}; "
            f"expected a last axis of whole elements of that type{users_line()}"
        )
    if node.dtype.kind == "c":
        columns = [reshape(x, (*outer, length, 1)) for x in (real_part(node), imaginary_part(node))]
        node = reshape(concatenate(columns, -1), (*outer, 2 * length))
    node = convert(node, part_type(dtype), "bitcast")
    if dtype.kind != "c":
        return node
    return from_parts(*[sliced_along(node, len(outer), slice(i, None, 2)) for i in (0, 1)])


def _warn_of_lost_part(dtype: DType) -> None:
    """Only the user's own `astype` or assignment may drop it: code of ours that converts whatever
    is no float was not written for complex numbers."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_globals.get("__name__") in (__name__, "lanewise.ops.tensor"):
        frame, level = frame.f_back, level + 1
    if is_ours(frame):
        raise reals_only(f"this function, which computes in {dtype},")
    warnings.warn(
        f"converting complex numbers to {dtype} drops their imaginary parts",
        np.exceptions.ComplexWarning,
        stacklevel=level,
    )


def byteswapped(node: Node) -> Node:
    """The value, of the same type, whose bytes are in the other order."""
    if node.dtype.kind == "c":
        return convert(node, node.dtype, "byteswap")
    bits = np.dtype(f"u{node.dtype.itemsize}")
    return convert(convert(convert(node, bits, "bitcast"), bits, "byteswap"), node.dtype, "bitcast")


def _node(name: str, nodes: Sequence[Node], dtype: DType) -> Node:
    """Broadcasts move behind the function, which then runs on the fewest elements."""
    shape = least = broadcast_shape(nodes, name)
    if any(node.kind is NodeKind.BROADCAST for node in nodes):
        nodes = [node.inputs[0] if node.kind is NodeKind.BROADCAST else node for node in nodes]
        least = broadcast_shape(nodes, name)
    return broadcast(
        current_graph().add(NodeKind.ELEMENTWISE, tuple(nodes), least, dtype, name), shape
    )


def _decided_comparison(
    name: str, operands: Sequence[Operand], types: Sequence[DType]
) -> Node | None:
    """The answer of a comparison with an integer that lies outside the array's range."""
    if name not in _COMPARISONS:
        return None
    arrays = [operand for operand in operands if type(operand) is Node]
    if len(arrays) != 1 or types[0].kind not in "iu":
        return None
    limits = np.iinfo(types[operands[0] is not arrays[0]])
    values = [0 if operand is arrays[0] else operand for operand in operands]
    if all(limits.min <= value <= limits.max for value in values):  # type: ignore[operator]
        return None
    return broadcast(literal(_COMPARISONS[name](*values), BOOL), arrays[0].shape)  # type: ignore[arg-type]


def _check_exponent(exponent: Operand, result: DType) -> None:
    if result.kind in "iu" and type(exponent) is int and exponent < 0:
        raise ArgumentError(
            f"the exponent is {exponent}; expected one that is not negative, "
            f"since the base is an integer{users_line()}"
        )


def literal_value(node: Node) -> float | None:
    is_known = node.kind is NodeKind.LITERAL and node.dtype.kind != "c"
    return float(np.frombuffer(node.attr, node.dtype)[0]) if is_known else None
