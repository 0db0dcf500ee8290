"""Matrix products and running products of complex arrays, by way of real ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.graph import shaping
from lanewise.graph.known import known_number
from lanewise.graph.nodes import VIEWS, Node
from lanewise.graph.records import ComplexProduct, Matmul, PartProducts, Scan
from lanewise.ops.complex.arithmetic import multiply
from lanewise.ops.complex.pairs import Pair, unbroadcast
from lanewise.ops.rules import apply, decomposition, result_nodes
from lanewise.ops.tensor import Tensor, as_tensor
from lanewise.runtime.memory.views import Shape

_LEAST_FOR_ONE_PASS = 4096


def matrix_product(product: Matmul, a: Pair, b: Pair) -> Pair:
    """One real product, which reads the larger operand as it lies packed."""
    *batch, rows, columns = product.shape
    is_stored = all(z.is_packed or z.conjugate_of for z in (a, b))
    if is_stored and math.prod(product.shape) == 1 and a.shape[-1] >= _LEAST_FOR_ONE_PASS:
        return _long_dot(a, b).mapped(lambda part: shaping.reshape(part, product.shape))
    a, b = _without_repeats(a), _without_repeats(b)
    if _is_real(b):
        return a.mapped(lambda part: _product(batch, Tensor(part), b.tensors[0]).node)
    if _is_real(a):
        packed = _product(batch, a.tensors[0], _merged(Tensor(b.packed), -2))
    elif rows == columns == 1:  # a tile of 2 x 2 would leave the vectors almost empty
        terms = multiply(a.tensors, (b.tensors[0].mT, b.tensors[1].mT))
        sums = [np.broadcast_to(x.sum(-1, keepdims=True), product.shape) for x in terms]
        return Pair(*[as_tensor(each, "a sum").node for each in sums])
    elif rows > columns:
        c, d = b.tensors
        turned = Pair((-d).node, c.node)
        right = np.stack([_merged(Tensor(each.packed), -2) for each in (b, turned)], -2)
        packed = _product(batch, _merged(Tensor(a.packed), -2), _merged(right, -3))
    else:
        left = _merged(np.swapaxes(Tensor(a.packed), -1, -2), -3)
        both = _product(batch, left, _merged(Tensor(b.packed), -2))
        both = both.reshape(*batch, rows, 2, columns, 2)
        (ac, ad), (bc, bd) = ([both[..., i, :, j] for j in (0, 1)] for i in (0, 1))
        return Pair((ac - bd).node, (ad + bc).node)
    return Pair(shaping.reshape(packed.node, (*product.shape, 2)))


def _long_dot(z: Pair, w: Pair) -> Pair:
    flat = (Tensor(each.conjugate_of or each.packed).reshape(-1) for each in (z, w))
    ac, bd, ad, bc = apply(PartProducts(), *flat).sum(0)
    bd, bc = (-bd, -bc) if z.conjugate_of else (bd, bc)
    bd, ad = (-bd, -ad) if w.conjugate_of else (bd, ad)
    return Pair((ac - bd).node, (ad + bc).node)


@decomposition(PartProducts)
def _by_parts(products: PartProducts, *vectors: Any) -> Any:
    padded = (np.pad(x, (0, -x.size % products.piece)) for x in vectors)
    (a, b), (c, d) = (np.moveaxis(x.reshape(-1, products.piece // 2, 2), -1, 0) for x in padded)
    return np.stack([terms.sum(-1) for terms in (a * c, b * d, a * d, b * c)], -1)


def running_product(scan: Scan, z: Pair) -> Pair:
    return Pair(*result_nodes(ComplexProduct(scan.function, scan.axis, scan.keeps_last), z.parts))


@decomposition(ComplexProduct)
def _by_doubling(scan: ComplexProduct, *parts: Any) -> Any:
    """Each pass doubles the stretch that a result covers."""

    def split(at: int) -> Any:
        return zip(*[np.split(x, [at], scan.axis) for x in parts], strict=True)

    for power in range((parts[0].shape[scan.axis] - 1).bit_length()):
        (first, later), (earlier, _) = split(1 << power), split(-1 << power)
        pieces = zip(first, multiply(later, earlier), strict=True)
        parts = tuple([np.concatenate(both, scan.axis) for both in pieces])
    return list(split(-1))[1] if scan.keeps_last else parts


def _product(batch: list[int], a: Any, b: Any) -> Any:
    shape: Shape = (*batch, a.shape[-2], b.shape[-1])
    inputs = (Tensor(shaping.broadcast(x.node, (*batch, *x.shape[-2:]))) for x in (a, b))
    return apply(Matmul(shape, a.dtype, a.shape[-1], "highest"), *inputs)


def _merged(x: Any, axis: int) -> Any:
    """With this axis, counted from the end, and the next one as one."""
    before, (outer, inner, *after) = x.shape[:axis], x.shape[axis:]
    return x.reshape(*before, outer * inner, *after)


def _without_repeats(z: Pair) -> Pair:
    """Without the batch axes that it was broadcast along, which copies need not have."""
    least = [unbroadcast(node) for node in z.nodes]
    if z.is_packed:
        keeps_matrices = least[0].shape[-3:] == z.nodes[0].shape[-3:]
        return Pair(*least) if keeps_matrices else z
    shape = shaping.broadcast_shapes(shaping.broadcast_shape(least, "matmul"), z.shape[-2:])
    return Pair(*[shaping.broadcast(node, shape) for node in least])


def _is_real(z: Pair) -> bool:
    imag: Node = z.parts[1]
    while imag.kind in VIEWS and 0 not in imag.shape:
        imag = imag.inputs[0]
    return imag.is_constant and not imag.shape and known_number(imag) == 0
