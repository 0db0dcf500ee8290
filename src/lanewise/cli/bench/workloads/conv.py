"""`--conv`: the forward pass, and the choice among the directions."""

import math
from collections.abc import Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import dense_layout, numpy_type
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Picks, product_cost
from lanewise.cli.bench.reference.windows import conv_forward
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import Tensors, integers
from lanewise.cli.bench.workloads import conv_gradients, epilogue, products
from lanewise.cli.bench.workloads.conv_tensors import ConvTensors, allowing_for
from lanewise.cli.bench.workloads.fpmath import allowing_rounding
from lanewise.cli.bench.workloads.functions import fuse, operands_of
from lanewise.cli.bench.workloads.quantization import Quantizer
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload


def build(case: Case, tensors: Tensors) -> Workload:
    direction = case.option("dir")
    if direction == "BWD_DW":
        raise invalid_case("BWD_DW is a direction of normalizations")
    conv = ConvTensors(case)
    is_constant = conv.weights_are_free and not direction.startswith("BWD_W")
    copied = (conv.weights,) * is_constant
    tensors.require_room(conv.source, conv.weights, conv.result, copied=copied)
    bias_type = "f32" if direction in ("FWD_B", "BWD_WB") else case.option("bia-dt")
    if direction.startswith("FWD"):
        steps = [_forward(case, tensors, conv, bias_type)]
    else:
        epilogue.refuse_attributes_in_backward(case)
        if direction == "BWD_D":
            steps = [conv_gradients.data_step(case, tensors, conv)]
        elif conv.algorithm == "winograd":
            raise not_supported("for the gradient of the weights, only --alg=auto takes Winograd")
        else:
            steps = conv_gradients.weights_steps(case, tensors, conv, bias_type)
    return Workload(steps, conv.operations(), conv.source.dtype)


def _forward(case: Case, tensors: Tensors, conv: ConvTensors, bias_type: str) -> CheckedCall:
    problem = conv.problem
    rank = len(problem.source_shape)
    terms = problem.in_channels // problem.groups * math.prod(problem.kernel)
    compute = epilogue.compute_type(conv.source.dtype, conv.weights.dtype)

    def mask_words(argument: str) -> dict[str, int]:
        return {"per_oc": 3 if problem.has_groups else 1} if argument == "wei" else {}

    quantizer = Quantizer(case, tensors, ("src", "wei", "dst"), mask_words)
    values = products.product_values(case, conv.source, conv.weights, conv.result, terms)
    source = quantizer.operand("src", tensors.input(conv.source, values[0]))
    weights = quantizer.operand("wei", tensors.input(conv.weights, values[1]))
    weights = products.rearranged(weights, conv.without_groups)
    result = epilogue.make_result(case, tensors, conv.result)
    source, source_scale = products.split_float_scales(source, range(1, rank))
    weights, weights_scale = products.split_float_scales(weights, range(1, rank))
    if isinstance(weights_scale, np.ndarray):
        weights_scale = weights_scale.swapaxes(0, 1)

    scaling = [
        EpilogueStage("mul", (s,)) for s in (source_scale, weights_scale) if not products.is_one(s)
    ]
    bias, biasing = None, []
    if bias_type != "undef":
        layout = dense_layout((problem.out_channels,), numpy_type(bias_type))
        bias = tensors.input(layout, integers(-8, 8))
        biasing = [EpilogueStage("add", (bias.reshape(1, -1, *(1,) * (rank - 2)),))]
    closing = [
        *epilogue.post_op_stages(case, tensors, result, conv.result, compute),
        *quantizer.result_stages(result.shape),
    ]
    stages = [*scaling, *biasing, *closing]
    # The bias is an argument of the call, unless a scale must come before it.
    fused = stages if scaling else closing

    def prepare() -> Prepared:
        x = products.rearranged(source, lambda array: array.transpose(conv.order))
        w = products.rearranged(weights, lambda array: array.transpose(conv.weights_order))
        prepared: Prepared = lw.conv.prepare(
            products.library_operand(x),
            products.library_operand(w, conv.weights_are_free),
            bias=None if scaling else bias,
            algorithm=conv.algorithm,
            post=fuse(fused, compute) if fused else None,
            post_args=operands_of(fused, conv.order),
            out=result.transpose(conv.order),
            **conv.options(),
        )
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        sums = conv_forward(problem, source, weights, picks)
        expected = allowing_for(impl, products.expected_sums(sums, source, weights))
        return [apply_stages(allowing_rounding(case, expected), stages, picks, compute)]

    def cost(counts: Sequence[int]) -> float:
        pixels = math.prod(counts) // problem.out_channels
        gathered = pixels * (problem.in_channels + problem.out_channels)
        return product_cost(math.prod(counts), terms, gathered, math.prod(problem.kernel))

    return CheckedCall("DST", result.shape, prepare, expect, result, whole_axes=(1,), cost=cost)
