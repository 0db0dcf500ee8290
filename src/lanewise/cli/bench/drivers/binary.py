"""`--binary`."""

from typing import Any

import numpy as np

from lanewise.cli.bench.form import Computation, Near, strided, tensor
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.post_ops import BINARY
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.attributes import BINARY_ALGORITHMS
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import show_shape, tensors_parser
from lanewise.cli.bench.syntax.tags import ANY, parse_tag
from lanewise.cli.bench.syntax.values import parse_type
from lanewise.cli.bench.values import drawn_from, integers, quarters
from lanewise.cli.bench.workloads.functions import stage_function


def build(case: Case) -> Computation:
    kind, strides = case.option("alg").lower(), case.option("strides")
    shapes = case.problem.shapes[: 3 if kind == "select" else 2]
    if any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True)):
        listed = " and ".join(map(show_shape, shapes))
        raise invalid_arguments(f"the sources are {listed}; expected sizes that are equal or 1")
    shape = tuple(min(set(sizes) - {1}, default=1) for sizes in zip(*shapes, strict=True))
    types, tags = case.option("sdt"), (*case.option("stag"), ANY, ANY)
    is_comparison = kind in ("eq", "ne", "lt", "le", "gt", "ge")
    src = tensor("src", shapes[0], types[0], *strided(tags[0], strides[0]))
    src1 = tensor("src1", shapes[1], types[:2][-1], tags[1], strides[1], like=src)
    src.values = src1.values = integers(-2, 2) if is_comparison else quarters(-16, 16)
    if kind == "div":
        src1.values = drawn_from(-5, -2, -1, 1, 2, 3)
    dst = tensor("dst", shape, case.option("ddt"), case.option("dtag"), strides[2], like=src)
    inputs = [src, src1]
    if kind == "select":
        own_shape, own_type = (*shapes[2:], shape)[0], (*types[2:], "s8")[0]
        inputs.append(tensor("src2", own_shape, own_type, tags[2], like=dst, values=integers(0, 1)))

    def reference(a: Array, b: Array, *condition: Array) -> Any:
        y = BINARY[kind](a, b, *condition)
        if is_comparison:  # scales may part or join two numbers as they are rounded
            return [y, BINARY[kind](a.astype(np.float32), b.astype(np.float32))]
        if kind != "div" and not case.option("attr-scales"):
            return y
        return Near(y, abs(a) + abs(b) if kind in ("add", "sub") else 2 * y)

    fields: dict[str, Any] = {"quantized": ("src", "src1", "dst"), "elementwise": True}
    fields["zeros_are_normal"] = is_comparison and src1.layout.size < 10
    return Computation(stage_function(kind), reference, inputs, [dst], **fields)


_OPTIONS = (
    *(o.each("sdt", "f32:f32", parse_type), o.dtype("ddt"), o.each("stag", "abx:any", parse_tag)),
    *(o.tag("dtag"), o.strides("SRC0", "SRC1", "DST")),
    o.algorithm("binary_", *map(str.upper, BINARY_ALGORITHMS), "SELECT"),
    *(*o.ATTRIBUTES, o.INPLACE),
)
_PROBLEM = tensors_parser((2, 3), "DIMS:DIMS")
DRIVER = o.Driver("binary", _PROBLEM, _OPTIONS, build, "--alg=ADD,MAX --stag=axb 8x32x7x7:1x32")
