"""Turns the attributes of a case into stages and the data that these read."""

import numpy as np

from lanewise.cli.bench.form import TensorSpec, tensor
from lanewise.cli.bench.layouts import DType, is_integer, masked_shape, numpy_type
from lanewise.cli.bench.outcome import invalid_arguments, invalid_case, not_supported
from lanewise.cli.bench.stages import EpilogueStage, eltwise_stage
from lanewise.cli.bench.syntax.attributes import DYNAMIC_SCALES, ELTWISE_ALGORITHMS, PostOp
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import Held, Rearranged, Tensors
from lanewise.cli.bench.values import Values, drawn_from, integers

# Factors are never 0, which would hide the value that they multiply.
_OPERAND_VALUES: dict[str, Values] = {
    "mul": drawn_from(-2, -1, 1, 2),
    "div": drawn_from(-4, -2, -1, 1, 2, 4),
    "prelu": drawn_from(-2, -0.5, 0.25, 0.5, 2),
}


def refuse_missing_attributes(case: Case) -> None:
    """Those that permit less precision and demand nothing pass."""
    if case.option("attr-dropout"):
        raise not_supported("dropout")
    if case.option("attr-precomputed-reductions"):
        raise not_supported("precomputed reductions")
    for entry in (*case.option("attr-scales"), *case.option("attr-zero-points")):
        if entry.mask.word in DYNAMIC_SCALES:
            raise not_supported(f"dynamic quantization, {entry.argument}:{entry.mask.word}")
    if "stochastic" in case.option("attr-rounding-mode"):
        raise not_supported("stochastic rounding")
    if case.option("attr-acc-mode") == "f16":
        raise not_supported("accumulation in f16")
    if any(post_op.kind == "dw" for post_op in case.option("attr-post-ops")):
        raise not_supported("a fused depthwise convolution")
    if case.settings.cold_cache:
        raise not_supported("--cold-cache")
    for name in ("attr-scales", "attr-zero-points", "attr-post-ops"):
        if case.option(name) and not case.is_forward:
            raise not_supported(f"--{name} in a backward pass")


def compute_type(*dtypes: DType) -> DType:
    return np.dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)


def as_computed(number: float, compute: DType) -> float:
    """`number` as the kernel will see it."""
    return float(compute.type(number))


def checked_eltwise_stage(
    algorithm: str, alpha: float, beta: float, compute: DType
) -> EpilogueStage:
    if algorithm.startswith("clip") and beta < alpha:
        raise invalid_case(f"{algorithm} needs alpha <= beta")
    if algorithm in ("elu_dst", "relu_dst") and alpha < 0:
        raise invalid_case(f"{algorithm} needs alpha >= 0")
    if algorithm == "soft_relu" and alpha == 0:
        raise invalid_case("soft_relu needs an alpha other than 0")
    return eltwise_stage(algorithm, as_computed(alpha, compute), as_computed(beta, compute))


def post_op_stages(
    case: Case, tensors: Tensors, spec: TensorSpec, result: Held, compute: DType
) -> list[EpilogueStage]:
    stages = []
    for post_op in case.option("attr-post-ops"):
        if post_op.kind in ELTWISE_ALGORITHMS:
            stage = checked_eltwise_stage(post_op.kind, post_op.alpha, post_op.beta, compute)
        elif post_op.kind == "sum":
            stage = _sum_stage(post_op, result, spec.dtype, compute)
        else:
            stage = _binary_stage(post_op, tensors, spec)
        stages.append(stage)
    return stages


def _sum_stage(post_op: PostOp, old: Held, written: DType, compute: DType) -> EpilogueStage:
    if post_op.dtype != "undef":
        read = numpy_type(post_op.dtype)
        if read.itemsize != written.itemsize or is_integer(read) != is_integer(written):
            raise invalid_case(f"sum cannot read an output of {written} as {post_op.dtype}")
        if isinstance(old, Rearranged):
            old = old._replace(stored=old.stored.view(read))
        else:
            old = old.view(read)
    return EpilogueStage("sum", (old, as_computed(post_op.alpha, compute), float(post_op.beta)))


def _binary_stage(post_op: PostOp, tensors: Tensors, result: TensorSpec) -> EpilogueStage:
    bits, rank = result.post_op_words.get(post_op.mask.word, post_op.mask.bits), len(result.shape)
    if bits >= 1 << rank:
        raise invalid_arguments(
            f"{post_op.kind} has the mask {bits}, and the output only {rank} dimension(s)"
        )
    name, shape = f"the operand of {post_op.kind}", masked_shape(result.shape, bits)
    order = result.layout.order if result.reshaped is None else None
    values = _OPERAND_VALUES.get(post_op.kind, integers(-16, 16))
    specs = [
        tensor(name, shape, post_op.dtype, post_op.tag, post_op.strides, like=order, values=values)
    ]
    if post_op.kind == "select":
        specs.append(tensor("condition", result.shape, "s8", like=order, values=integers(0, 1)))
    return EpilogueStage(post_op.kind, tuple(map(tensors.held, specs)))
