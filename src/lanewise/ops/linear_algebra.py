"""NumPy's products and norms that need no factorisation."""

from __future__ import annotations

import math
import string
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from lanewise.graph.nodes import refusal
from lanewise.graph.shaping import checked_axes
from lanewise.graph.spans import as_index
from lanewise.ops.arguments import as_array, inexact, promoted, wrong_shape, wrong_value
from lanewise.ops.einsum import einsum
from lanewise.ops.matmul import numpy_product
from lanewise.ops.numpy_names import numpy_name, numpy_names


def _conjugated(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@numpy_name("vecdot", "linalg.vecdot")
def _vecdot(a: Any, b: Any, *, axis: int = -1, keepdims: bool = False) -> Any:
    """Unlike NumPy's, it broadcasts the summed axis too, which programs may rely on."""
    a, b = (x if axis == -1 else np.moveaxis(x, axis, -1) for x in promoted("vecdot", a, b))
    total = np.sum(_conjugated(a) * b, -1, a.dtype)
    return np.expand_dims(total, axis) if keepdims else total


@numpy_name("matvec")
def _matvec(a: Any, b: Any) -> Any:
    a, b = as_array(a, "matvec"), as_array(b, "matvec")
    if a.ndim < 2 or b.ndim < 1:
        raise wrong_shape("matvec", "a matrix and a vector, or stacks of them", x1=a, x2=b)
    return numpy_product(a, b) if b.ndim == 1 else numpy_product(a, b[..., None]).squeeze(-1)


@numpy_name("vecmat")
def _vecmat(a: Any, b: Any) -> Any:
    a, b = as_array(a, "vecmat"), as_array(b, "vecmat")
    if a.ndim < 1 or b.ndim < 2:
        raise wrong_shape("vecmat", "a vector and a matrix, or stacks of them", x1=a, x2=b)
    return numpy_product(_conjugated(a)[..., None, :], b).squeeze(-2)


@numpy_name("vdot")
def _vdot(a: Any, b: Any) -> Any:
    return np.dot(_conjugated(as_array(a, "vdot").reshape(-1)), as_array(b, "vdot").reshape(-1))


@numpy_name("linalg.outer")
def _outer(x1: Any, x2: Any) -> Any:
    a, b = as_array(x1, "linalg.outer"), as_array(x2, "linalg.outer")
    if a.ndim != 1 or b.ndim != 1:
        raise wrong_shape("linalg.outer", "two vectors", x1=a, x2=b)
    return np.outer(a, b)


@numpy_name("kron")
def _kron(a: Any, b: Any) -> Any:
    a, b = as_array(a, "kron"), as_array(b, "kron")
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([size for n in outer for size in (n, 1)])
    b = b.reshape([size for n in inner for size in (1, n)])
    return (a * b).reshape([m * n for m, n in zip(outer, inner, strict=True)]).copy()


@numpy_name("cross")
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted("cross", a, b)
    u, v = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    lengths = u.shape[-1], v.shape[-1]
    if any(length not in (2, 3) for length in lengths):
        raise wrong_shape("cross", "vectors of 2 or 3 components", a=a, b=b)

    def minor(i: int, j: int) -> Any:
        """A vector of two components lacks the third, so that no NaN comes from a zero there."""
        plus, minus = (
            u[..., m] * v[..., n] if m < lengths[0] and n < lengths[1] else None
            for m, n in ((i, j), (j, i))
        )
        return plus if minus is None else -minus if plus is None else plus - minus

    if lengths == (2, 2):
        return minor(0, 1)
    return np.moveaxis(np.stack([minor(1, 2), minor(2, 0), minor(0, 1)], -1), -1, axisc)


@numpy_name("linalg.cross")
def _cross_of_three(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = promoted("linalg.cross", x1, x2)
    if any(np.moveaxis(x, axis, -1).shape[-1] != 3 for x in (a, b)):
        raise wrong_shape("linalg.cross", "vectors of 3 components", x1=a, x2=b)
    return _cross(a, b, axis=axis)


@numpy_name("linalg.matrix_power")
def _matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise wrong_shape("linalg.matrix_power", "square matrices", a=a)
    if (n := int(as_index(n))) < 0:
        raise refusal("np.linalg.matrix_power with a negative exponent cannot be traced")
    if n == 0:
        return np.triu(np.tril(np.ones_like(a)))
    squares = [a]
    while len(squares) < n.bit_length():
        squares.append(numpy_product(squares[-1], squares[-1]))
    return reduce(numpy_product, [x for bit, x in enumerate(squares) if n >> bit & 1])


@numpy_name("linalg.multi_dot")
def _multi_dot(arrays: Any) -> Any:
    chain, letters = [as_array(x, "linalg.multi_dot") for x in arrays], string.ascii_letters
    if len(chain) < 2:
        raise wrong_value("linalg.multi_dot", "at least two arrays", arrays=arrays)
    if len(chain) == 2:
        return np.dot(*chain)
    if len(chain) >= len(letters):
        raise refusal(f"np.linalg.multi_dot of {len(letters)} arrays or more cannot be traced")
    terms = [letters[i : i + 2] for i in range(len(chain))]
    ends = terms[0][: chain[0].ndim - 1] + terms[-1][1 : chain[-1].ndim]
    terms[0], terms[-1] = terms[0][-chain[0].ndim :], terms[-1][: chain[-1].ndim]
    for a, b in pairwise(chain):
        if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[0]:
            raise wrong_shape("linalg.multi_dot", "neighbours that can be multiplied", a=a, b=b)
    return einsum(f"{','.join(terms)}->{ends}", *chain)


def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, over = inexact(x), {"axis": axis, "keepdims": keepdims}
    if isinstance(ord, str):
        raise wrong_value("linalg.norm", "a number for vectors", ord=ord)
    if ord is None or ord == 2:
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else np.square(x)
        return np.sqrt(np.sum(squares, **over))
    sizes = np.abs(x)
    if ord in (math.inf, -math.inf):
        return np.max(sizes, initial=0, **over) if ord > 0 else np.min(sizes, **over)
    if ord in (0, 1):
        return np.sum(sizes if ord else (x != 0).astype(sizes.dtype), **over)
    return np.sum(sizes ** float(ord), **over) ** (1 / float(ord))


def _matrix_norm(x: Any, axes: tuple[int, ...], keepdims: bool, ord: Any) -> Any:
    if ord in (None, "fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        raise refusal(f"np.linalg.norm of a matrix with ord={ord!r} cannot be traced")
    if ord not in (1, -1, math.inf, -math.inf):
        raise wrong_value("linalg.norm", "±1, ±2, ±inf, 'fro' or 'nuc' for matrices", ord=ord)
    sums = _vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return _vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, ord))


@numpy_name("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else checked_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 and ord != "fro":
        raise wrong_shape("linalg.norm", "one or two axes to reduce", x=x)
    return _matrix_norm(x, axes, keepdims, ord)


numpy_names(
    {
        "linalg.vector_norm": _vector_norm,
        "linalg.matrix_norm": lambda x, *, keepdims=False, ord="fro": _norm(
            x, ord, (-2, -1), keepdims
        ),
        "linalg.matmul": lambda x1, x2: np.matmul(x1, x2),
        "linalg.matrix_transpose": lambda x: x.mT,
    }
)
