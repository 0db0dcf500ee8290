"""`--concat`."""

from typing import Any

import numpy as np

from lanewise.cli.bench.form import Computation, Near, for_each, tensor
from lanewise.cli.bench.layouts import check_axis
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import tensors_parser
from lanewise.cli.bench.syntax.tags import parse_tag
from lanewise.cli.bench.values import quarters

_MOST_SOURCES = 1024  # as in oneDNN


def build(case: Case) -> Computation:
    shapes, axis = case.problem.shapes, case.option("axis")
    check_axis(axis, shapes[0])
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise invalid_arguments(f"the sources differ along another axis than {axis}")
    sources = [
        tensor(f"msrc{index}", shapes[index], case.option("sdt"), tag, values=quarters(-160, 160))
        for index, tag in enumerate(for_each(case, "stag", len(shapes)))
    ]
    shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    dst = tensor("dst", shape, case.option("ddt"), case.option("dtag"), like=sources[0])

    def reference(*parts: Array) -> Any:
        y = np.concatenate(parts, axis)
        return Near(y, y) if case.option("attr-scales") else y

    return Computation(
        lambda *parts: np.concatenate(parts, axis),
        *(reference, sources, [dst]),
        raw=True,
        quantized=[source.name for source in sources],
        independent=[other for other in range(len(shape)) if other != axis],
    )


_OPTIONS = (
    *(o.dtype("sdt"), o.dtype("ddt"), o.each("stag", "abx", parse_tag), o.tag("dtag", "undef")),
    *(o.count("axis", 1), *o.ATTRIBUTES),
)
_PROBLEM = tensors_parser(range(1, _MOST_SOURCES + 1), f"DIMS:DIMS..., {_MOST_SOURCES} at most")
DRIVER = o.Driver("concat", _PROBLEM, _OPTIONS, build, "--stag=axb 2x16x7x7:2x24x7x7")
