"""`--reorder`. The copy is the framework's store of a result, in the output's type and layout."""

from typing import Any

from lanewise.cli.bench.form import Computation, Near, strided, tensor
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import parse_tensor_problem
from lanewise.cli.bench.values import quarters


def build(case: Case) -> Computation:
    (shape,), strides = case.problem.shapes, case.option("strides")
    if "comp" in case.option("oflag"):
        raise not_supported("oneDNN's private format with compensation for int8 weights")
    if case.option("cross-engine") != "none" and case.settings.engine != "gpu":
        raise invalid_case("--cross-engine needs --engine=gpu")
    src = tensor("src", shape, case.option("sdt"), *strided(case.option("stag"), strides[0]))
    dst = tensor("dst", shape, case.option("ddt"), *strided(case.option("dtag"), strides[1]))
    src.values = quarters(-160, 160)

    def reference(x: Array) -> Any:
        return Near(x, x) if case.option("attr-scales") else x

    return Computation(
        lambda x: x,
        *(reference, [src], [dst]),
        raw=True,
        quantized=("src", "dst"),
        sum_has_zero_point=True,
        elementwise=True,
    )


_FLAG = r"(none|s8s8_comp|zp_comp)(:\d+)?"
_OPTIONS = (
    *(o.dtype("sdt"), o.dtype("ddt"), o.tag("stag", "abx"), o.tag("dtag", "abx")),
    o.strides("SRC", "DST"),
    o.plain("oflag", rf"{_FLAG}(\+{_FLAG})*", "s8s8_comp:MASK, zp_comp:MASK, or both with +"),
    o.keyword("cross-engine", "none", "cpu2gpu", "gpu2cpu"),
    *(*o.ATTRIBUTES, o.count("runtime-dim-mask", 0)),
)
_EXAMPLE = "--ddt=s8 --dtag=axb,aBx16b 2x35x7x7"
DRIVER = o.Driver("reorder", parse_tensor_problem, _OPTIONS, build, _EXAMPLE)
