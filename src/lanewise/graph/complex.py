"""Complex values in a traced graph, which `ops/complex` turns into pairs of reals.

Three element-wise nodes exist only until then: `real`, `imag`, and `complex` of two parts.
"""

from __future__ import annotations

from lanewise.base.errors import DTypeError, TraceError
from lanewise.graph.dtypes import complex_type, part_type
from lanewise.graph.nodes import DType, Node, NodeKind, current_graph, refusal
from lanewise.graph.shaping import broadcast, broadcast_shape

# The element-wise functions that take complex operands.
FUNCTIONS = frozenset(
    "add subtract multiply divide negative positive conjugate square reciprocal absolute sign "  # noqa: SIM905
    "rint round where equal not_equal less less_equal greater greater_equal maximum minimum fmax "
    "fmin isnan isinf isfinite logical_not logical_and logical_or logical_xor power float_power "
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan "
    "arcsinh arccosh arctanh".split()
)


class RealsOnlyError(TraceError, DTypeError):
    """Something that is traced only for real numbers has met complex ones."""


def reals_only(what: str) -> TraceError:
    return refusal(
        f"{what} cannot be traced for complex numbers; "
        "expected reals, such as z.real, z.imag or np.abs(z)",
        RealsOnlyError,
    )


def zero(dtype: DType) -> Node:
    return current_graph().add(NodeKind.LITERAL, (), (), dtype, bytes(dtype.itemsize))


def real_part(node: Node) -> Node:
    return _part(node, 0) if node.dtype.kind == "c" else node


def imaginary_part(node: Node) -> Node:
    return _part(node, 1) if node.dtype.kind == "c" else broadcast(zero(node.dtype), node.shape)


def from_parts(real: Node, imag: Node) -> Node:
    """Both are f32, or both f64."""
    shape = broadcast_shape([real, imag], "complex")
    dtype = complex_type(real.dtype)
    return current_graph().add(NodeKind.ELEMENTWISE, (real, imag), shape, dtype, "complex")


def _part(node: Node, which: int) -> Node:
    graph, dtype = current_graph(), part_type(node.dtype)
    if node.kind is NodeKind.ELEMENTWISE and node.attr == "complex":
        return broadcast(graph.own(node.inputs[which]), node.shape)
    if node.kind is NodeKind.LITERAL:
        data = node.attr[which * dtype.itemsize :][: dtype.itemsize]
        return graph.add(NodeKind.LITERAL, (), (), dtype, data)
    return graph.add(NodeKind.ELEMENTWISE, (node,), node.shape, dtype, ("real", "imag")[which])
