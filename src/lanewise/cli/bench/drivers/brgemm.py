"""`--brgemm`. The batch lies along the summed axis, as in benchdnn, so it is one matmul."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, strided, tensor
from lanewise.cli.bench.layouts import is_integer
from lanewise.cli.bench.outcome import invalid_arguments, invalid_case
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_matmul_problem
from lanewise.cli.bench.syntax.values import parse_count, split_fields
from lanewise.cli.bench.workloads.products import product


def build(case: Case) -> Computation:
    left, right = case.problem.shapes
    if len(left) != 2 or left[1] != right[0]:
        raise invalid_arguments(f"the problem is {case.problem.show()}; expected MxK:KxN")
    rows, depth, columns = left[0], left[1] * case.option("bs"), right[1]
    shapes = {"src": (rows, depth), "wei": (depth, columns), "dst": (rows, columns)}
    specs = []
    for index, (name, shape) in enumerate(shapes.items()):
        leading = max(case.option(option)[index] for option in ("ld", "runtime-ld"))
        if 0 < leading < shape[1]:
            raise invalid_case(f"{name} has rows of {shape[1]}, and a leading size of {leading}")
        strides = case.option("strides")[index] or ((leading, 1) if leading > shape[1] else ())
        layout = strided(case.option(f"{name[0]}tag"), strides)
        specs.append(tensor(name, shape, case.option("dt")[index], *layout))
    src, wei, dst = specs
    src.kept, wei.kept, wei.constant = (0, None), (None, 1), True  # benchdnn packs them beforehand
    alpha, beta, bias_type = map(case.option, ("alpha", "beta", "bia_dt"))
    bias = None if bias_type == "undef" else tensor("bia", (1, columns), bias_type)

    def function(a: Any, b: Any, alpha: Any, beta: Any, c: Any, dtype: Any) -> Any:
        sums = lw.matmul(a, b, dtype=dtype)
        if alpha is None:
            return sums
        real = np.float32 if is_integer(dtype) else dtype
        return alpha * sums.astype(real) if c is None else alpha * sums.astype(real) + beta * c

    def reference(a: Any, b: Any, _alpha: Any, _beta: Any, c: Any) -> Any:
        return alpha * (a @ b) + (beta * c if beta else 0)

    extra = [None if (alpha, beta) == (1, 0) else alpha, beta, dst if beta else None]
    return product(case, function, reference, src, wei, dst, depth, bias, extra)


def _parse_leading(text: str) -> tuple[int, ...]:
    return tuple(parse_count(field or "0") for field in split_fields(text, (3,), "LDA:LDB:LDD"))


_OPTIONS = (
    *(o.types("SRC", "WEI", "DST"), o.dtype("bia_dt", "undef")),
    *(o.tag(name, "abx") for name in ("stag", "wtag", "dtag")),
    o.strides("SRC", "WEI", "DST"),
    *(o.Option(name, "::", _parse_leading) for name in ("ld", "runtime-ld")),
    *(o.real("alpha", 1), o.real("beta", 0), o.count("bs", 1)),
    # These two choose among oneDNN's kernels.
    o.plain("brgemm-attr", r"\w+:\w+(\+\w+:\w+)*", "KEY:VALUE[+...]"),
    o.keyword("batch-kind", "addr", "offs", "strd"),
    *o.ATTRIBUTES,
)
DRIVER = o.Driver("brgemm", parse_matmul_problem, _OPTIONS, build, "--bs=4 --beta=1 13x32:32x48")
