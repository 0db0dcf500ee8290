"""The element-wise steps that follow an operation, as data for the library and the reference."""

from typing import Any, NamedTuple

# How many of alpha and beta each algorithm reads; the others read neither.
_PARAMETER_COUNTS = {
    **dict.fromkeys(("relu", "elu", "swish", "soft_relu"), 1),
    **dict.fromkeys(("clip", "clip_v2", "hardsigmoid", "hardswish", "linear", "pow"), 2),
}


class EpilogueStage(NamedTuple):
    """`kind(value, *operands)`. An array has the rank of the value and broadcasts against it."""

    kind: str
    operands: tuple[Any, ...] = ()


def eltwise_stage(algorithm: str, alpha: float, beta: float) -> EpilogueStage:
    kind = algorithm.removesuffix("_dst")
    if kind == "relu" and alpha == 0:
        return EpilogueStage(kind)
    return EpilogueStage(kind, (alpha, beta)[: _PARAMETER_COUNTS.get(kind, 0)])
