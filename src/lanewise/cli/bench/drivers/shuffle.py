"""`--shuffle`."""

from typing import Any

import numpy as np

from lanewise.cli.bench.form import Computation, tensor
from lanewise.cli.bench.layouts import check_axis, is_integer
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_tensor_problem
from lanewise.cli.bench.values import quarters


def build(case: Case) -> Computation:
    (shape,), axis, group = case.problem.shapes, case.option("axis"), case.option("group")
    check_axis(axis, shape)
    size, values = shape[axis], quarters(-128, 127)
    if not group or size % group:
        raise invalid_arguments(f"the group is {group}; expected a divisor of {size}")
    src, dst = (tensor(n, shape, *map(case.option, ("dt", "tag"))) for n in ("src", "dst"))
    src.values = values

    def function(x: Any) -> Any:
        split = x.reshape(*shape[:axis], size // group, group, *shape[axis + 1 :])
        return split.swapaxes(axis, axis + 1).reshape(shape)

    def places() -> Any:
        return np.arange(size) % group * (size // group) + np.arange(size) // group

    others = [other for other in range(len(shape)) if other != axis]
    if case.is_forward:
        return Computation(
            function,
            lambda x: x.take(np.argsort(places()), axis),
            *([src], [dst]),
            raw=True,
            independent=others,
        )
    return Computation(
        function,
        lambda x, dy: dy.take(places(), axis),
        *([src], [src.gradient()], dst.gradient(values)),
        raw=not is_integer(src.dtype),  # only floats have gradients
        independent=others,
    )


_OPTIONS = (
    *(o.DIRECTION, o.dtype("dt"), o.tag("tag", "abx"), o.count("group", 1), o.count("axis", 1)),
    *o.ATTRIBUTES,
)
DRIVER = o.Driver("shuffle", parse_tensor_problem, _OPTIONS, build, "--group=4 2x24x14x14")
