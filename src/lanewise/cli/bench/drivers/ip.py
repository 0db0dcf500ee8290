"""`--ip`: the inner product, a matmul of flattened images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.drivers.conv import bias_gradient, bias_tensor, layer_direction
from lanewise.cli.bench.form import Computation, TensorSpec, tensor
from lanewise.cli.bench.layouts import channels_last_order
from lanewise.cli.bench.reference.sampling import Picks, ScaledArray, product_cost
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed
from lanewise.cli.bench.workloads.products import product


def build(case: Case) -> Computation | list[Computation]:
    image, outputs = case.problem.image(), case.problem["oc"]
    direction, types, wtag = layer_direction(case), case.option("dt"), case.option("wtag")
    wei = tensor("wei", (outputs, *image[1:]), types[1], wtag, like=channels_last_order(len(image)))
    summed = [axis for axis in wei.layout.order if axis]
    src = tensor("src", image, types[0], case.option("stag"), like=(0, *summed))
    dst = tensor("dst", (image[0], outputs), types[2], case.option("dtag"))
    if wtag.is_any:
        summed = [axis for axis in src.layout.order if axis]
        wei = tensor("wei", wei.shape, types[1], like=(0, *summed), constant=True)
    for spec in (src, wei):  # flattened in the order of memory, which copies nothing
        spec.layout = spec.layout.transposed([0, *summed])
        spec.reshaped = (spec.shape[0], math.prod(image[1:]))
    src.kept, wei.kept, wei.mask_words = (0, None), (None, 0), {"per_oc": 1}
    bias = bias_tensor(case, (1, outputs))
    if case.is_forward:
        return _matmul(case, src, wei, dst, (1, 1), bias)
    dy = dst.gradient()
    if direction == "BWD_D":
        return _matmul(case, dy, wei, src.gradient(), (1, 0))
    first = _matmul(case, dy, src, wei.gradient(), (0, 0))
    return [first, bias_gradient(dy, bias)] if bias else first


def _matmul(
    case: Case,
    left: TensorSpec,
    right: TensorSpec,
    result: TensorSpec,
    summed: tuple[int, int],
    bias: TensorSpec | None = None,
) -> Computation:
    """`summed` has an axis of each factor."""
    depth = left.shape[summed[0]]

    def function(a: Any, b: Any, dtype: Any) -> Any:
        return lw.matmul(a if summed[0] else a.T, b.T if summed[1] else b, dtype=dtype)

    def reference(picks: Picks, *factors: ScaledArray) -> Any:
        a, b = (
            factor.at([kept, np.arange(depth)] if axis else [np.arange(depth), kept])
            for factor, kept, axis in zip(factors, picks, summed, strict=True)
        )
        return np.tensordot(a, b, summed)

    def cost(counts: Sequence[int]) -> float:
        return product_cost(math.prod(counts), depth, sum(counts) * depth)

    specs = left, right, result
    return product(case, function, reference, *specs, depth, bias, independent=(0, 1), cost=cost)


_OPTIONS = (
    *(o.direction("FWD_B"), o.types("SRC", "WEI", "DST"), o.BIAS_TYPE),
    *(o.tag("stag"), o.tag("wtag"), o.tag("dtag"), *o.ATTRIBUTES, o.BATCH),
)
_EXAMPLE = "--dir=FWD_B,BWD_D,BWD_WB mb16ic32ih3oc100"
DRIVER = o.Driver("ip", keyed(mb=2, ic=None, oc=None), _OPTIONS, build, _EXAMPLE)
