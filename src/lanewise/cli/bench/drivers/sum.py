"""`--sum`."""

import functools
import operator
from typing import Any

from lanewise.cli.bench.form import Computation, Near, for_each, tensor
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_tensor_problem
from lanewise.cli.bench.syntax.tags import parse_tag
from lanewise.cli.bench.syntax.values import parse_real, parse_type
from lanewise.cli.bench.values import quarters


def build(case: Case) -> Computation:
    (shape,), types = case.problem.shapes, case.option("sdt")
    count = len(types)
    sources = [
        tensor(f"msrc{index}", shape, types[index], tag, values=quarters(-32, 32))
        for index, tag in enumerate(for_each(case, "stag", count))
    ]
    dst = tensor("dst", shape, case.option("ddt"), case.option("dtag"), like=sources[0])

    def function(*arguments: Any) -> Any:
        terms = map(operator.mul, arguments[:count], arguments[count:])
        return functools.reduce(operator.add, terms)

    def reference(*arguments: Any) -> Near:
        terms = [arguments[index] * arguments[count + index] for index in range(count)]
        return Near(sum(terms), (1 + count / 2) * sum(map(abs, terms)))

    inputs = [*sources, *for_each(case, "scales", count)]
    return Computation(function, reference, inputs, [dst], elementwise=True)


_OPTIONS = (
    *(o.each("sdt", "f32:f32", parse_type), o.dtype("ddt"), o.each("stag", "abx", parse_tag)),
    *(o.tag("dtag", "undef"), o.each("scales", "1", parse_real), *o.ATTRIBUTES, o.INPLACE),
)
_EXAMPLE = "--sdt=f32:bf16:s8 --scales=0.5:2:1 4x16x8x10"
DRIVER = o.Driver("sum", parse_tensor_problem, _OPTIONS, build, _EXAMPLE)
