"""What softmax, lnorm and pool share: one operation on a tensor, and stages after it."""

from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise.cli.bench.layouts import DType, TensorLayout
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import Tensors
from lanewise.cli.bench.workloads import epilogue
from lanewise.cli.bench.workloads.functions import Function, fuse, operands_of, stored_as
from lanewise.cli.bench.workloads.quantization import Quantizer
from lanewise.cli.bench.workloads.workload import Prepared


def require_forward(case: Case) -> None:
    if not case.option("dir").startswith("FWD"):
        raise not_supported(f"the backward pass of {case.driver}")


def result_or_source(
    case: Case, tensors: Tensors, source: Array, source_layout: TensorLayout, layout: TensorLayout
) -> Array:
    if not case.option("inplace"):
        return epilogue.make_result(case, tensors, layout)
    if layout != source_layout:
        raise invalid_case("in place, src and dst need the same type and tag")
    return source


def scaled_stages(
    case: Case, tensors: Tensors, result: Array, layout: TensorLayout, compute: DType
) -> list[EpilogueStage]:
    """The post-ops between the two scales. oneDNN applies the source's to the result, too."""
    mask_words = epilogue.shared_mask_words(case, layout)
    quantizer = Quantizer(case, tensors, ("src", "dst"), lambda argument: mask_words)
    if quantizer.has_zero_point("src"):
        raise not_supported(f"a zero point of src in --{case.driver}")
    scaling = [EpilogueStage("mul", (quantizer.scale("src", layout.shape),))] * quantizer.has("src")
    post_ops = epilogue.post_op_stages(case, tensors, result, layout, compute)
    return [*scaling, *post_ops, *quantizer.result_stages(layout.shape)]


def prepare_fused(
    operation: Function,
    inputs: Sequence[Array],
    stages: Sequence[EpilogueStage],
    result: Array,
    compute: DType,
    order: Sequence[int] | None = None,
) -> Prepared:
    """One `jit` function of `operation(*inputs)` in the type `compute`, and then the stages."""
    fused, store = fuse(stages, compute), stored_as(result.dtype)
    element, count = compute.type, len(inputs)

    def function(*arguments: Any) -> Any:
        value = operation(*[argument.astype(element) for argument in arguments[:count]])
        return store(fused(value, *arguments[count:]))

    arguments = (*inputs, *operands_of(stages, order))
    out = result.transpose(order) if order else result
    prepared: Prepared = lw.jit(function).prepare(*arguments, out=out)
    return prepared
