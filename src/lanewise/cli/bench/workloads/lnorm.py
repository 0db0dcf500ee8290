"""`--lnorm`. The statistics that a training pass would keep are not produced."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import dense_layout, is_integer, numpy_type, tagged_layout
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Array, Picks, pick
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Dimensions
from lanewise.cli.bench.tensors import Tensors, drawn_from, integers
from lanewise.cli.bench.workloads import epilogue, unary
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload

_EPSILON = 1 / 16  # benchdnn's, large enough to be missed if it is left out
# In epsilons of the type that is computed in, and of the size of the terms before they cancel.
_ERROR = 8


def build(case: Case, tensors: Tensors) -> Workload:
    assert isinstance(case.problem, Dimensions)
    unary.require_forward(case)
    (shape,), flags = case.problem.shapes, case.option("flags")
    (source_type, result_type), (source_tag, result_tag) = case.option("dt"), case.option("tag")
    source_layout = tagged_layout("src", shape, source_type, source_tag)
    layout = tagged_layout("dst", shape, result_type, result_tag, preferred=source_layout.order)
    tensors.require_room(source_layout, layout)
    compute = epilogue.compute_type(source_layout.dtype, layout.dtype)
    source = tensors.input(source_layout, integers(-5, 11))
    result = unary.result_or_source(case, tensors, source, source_layout, layout)
    is_rms, has_statistics = "M" in flags, "G" in flags

    row = dense_layout((1,) * (len(shape) - 1) + shape[-1:], numpy_type(case.option("ss_dt")))
    scale = tensors.input(row, drawn_from(-2, -0.5, 0.25, 1, 4)) if "C" in flags else None
    shift = tensors.input(row, integers(-4, 4)) if "H" in flags else None
    affine = [EpilogueStage("mul", (scale,))] if scale is not None else []
    affine += [EpilogueStage("add", (shift,))] if shift is not None else []
    closing = unary.scaled_stages(case, tensors, result, layout, compute)
    statistics = _given_statistics(case, tensors, shape, is_rms) if has_statistics else []

    def prepare() -> Prepared:
        is_plain = source.dtype == result.dtype and not is_integer(source.dtype) and not closing
        if is_plain and not has_statistics and not (is_rms and shift is not None):
            return _prepare_plain(source, scale, shift, result, is_rms)
        operation = _normalize_with if has_statistics else _rms_norm if is_rms else _layer_norm
        return unary.prepare_fused(
            operation, [source, *statistics], affine + closing, result, compute
        )

    def expect(picks: Picks, impl: str) -> list[Expected]:
        x = pick(source, picks)
        if has_statistics:
            variance = pick(statistics[0], picks)
            mean = 0.0 if is_rms else pick(statistics[1], picks)
        else:
            mean = 0.0 if is_rms else x.mean(-1, keepdims=True)
            variance = np.square(x - mean).mean(-1, keepdims=True)
        deviation = np.sqrt(variance + _EPSILON)
        slack = _ERROR * np.finfo(compute).eps * (np.abs(x) + np.abs(mean) + 1) / deviation
        return [
            apply_stages(Expected((x - mean) / deviation, slack), affine + closing, picks, compute)
        ]

    step = CheckedCall("DST", shape, prepare, expect, result, whole_axes=(len(shape) - 1,))
    return Workload([step])


def _given_statistics(
    case: Case, tensors: Tensors, shape: tuple[int, ...], is_rms: bool
) -> list[Array]:
    """The variance, and the mean unless the norm has none."""
    layout = tagged_layout("the statistics", shape[:-1], "f32", case.option("stat_tag"))
    values = [drawn_from(0.5, 1, 4, 10), *([] if is_rms else [integers(-2, 4)])]
    return [tensors.input(layout, make)[..., None] for make in values]


def _prepare_plain(
    source: Array, scale: Array | None, shift: Array | None, result: Array, is_rms: bool
) -> Prepared:
    scale, shift = (None if array is None else array.reshape(-1) for array in (scale, shift))
    operation, affine = (lw.rms_norm, [scale]) if is_rms else (lw.layer_norm, [scale, shift])
    prepared: Prepared = operation.prepare(source, *affine, eps=_EPSILON, out=result)
    return prepared


def _layer_norm(x: Any) -> Any:
    return lw.layer_norm(x, eps=_EPSILON)


def _rms_norm(x: Any) -> Any:
    return lw.rms_norm(x, eps=_EPSILON)


def _normalize_with(x: Any, variance: Any, mean: Any = None) -> Any:
    return (x if mean is None else x - mean) / lw.sqrt(variance + _EPSILON)
