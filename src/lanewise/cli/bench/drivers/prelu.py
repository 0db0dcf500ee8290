"""`--prelu`."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.layouts import reduced_axes
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import tensors_parser
from lanewise.cli.bench.values import drawn_from, quarters


def build(case: Case) -> Computation:
    shapes, types, tags = case.problem.shapes, case.option("sdt"), case.option("stag")
    axes = reduced_axes(shapes[0], "wei", shapes[1])
    src = tensor("src", shapes[0], types[0], tags[0], values=quarters(-16, 16))
    slopes = drawn_from(-3, -1.5, 0.25, 1.25, 2)
    wei = tensor("wei", shapes[1], types[1], tags[1], like=src, values=slopes)
    dst, every = tensor("dst", shapes[0], types[0], tags[0]), range(len(src.shape))

    def function(x: Any, w: Any) -> Any:
        return lw.where(x > 0, x, w * x)

    def reference(x: Array, w: Array) -> Any:
        return np.maximum(x, 0) + w * np.minimum(x, 0)

    def gradient(x: Array, w: Array, dy: Array) -> Any:
        terms = np.minimum(x, 0) * dy
        return np.where(x > 0, dy, w * dy), Near(terms.sum(axes), abs(terms).sum(axes))

    if case.is_forward:
        return Computation(function, reference, [src, wei], [dst], elementwise=True)
    outputs = [src.gradient(), wei.gradient() if case.option("dir") != "BWD_D" else None]
    return Computation(function, gradient, [src, wei], outputs, dst.gradient(), independent=every)


_OPTIONS = (o.DIRECTION, o.types("SRC", "WEI", name="sdt"), o.tag_pair("stag"), *o.ATTRIBUTES)
_EXAMPLE = "--dir=FWD_D,BWD_DW 4x16x7x7:1x16x1x1"
DRIVER = o.Driver("prelu", tensors_parser((2,), "SRC:WEI"), _OPTIONS, build, _EXAMPLE)
