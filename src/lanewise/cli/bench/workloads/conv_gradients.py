"""`--conv`: the backward passes."""

import math
from collections.abc import Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, numpy_type
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.sampling import Array, Picks, product_cost
from lanewise.cli.bench.reference.windows import conv_data_gradient, conv_weights_gradient
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import Tensors
from lanewise.cli.bench.workloads.conv_tensors import ConvTensors, allowing_for
from lanewise.cli.bench.workloads.fpmath import allowing_rounding
from lanewise.cli.bench.workloads.products import product_values
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared


def data_step(case: Case, tensors: Tensors, conv: ConvTensors) -> CheckedCall:
    problem = conv.problem
    taps = math.prod(problem.kernel)
    terms = problem.out_channels // problem.groups * taps
    values = product_values(case, conv.result, conv.weights, conv.source, terms)
    gradient = tensors.input(conv.result, values[0])
    weights = conv.without_groups(tensors.input(conv.weights, values[1]))
    result = tensors.output(conv.source)

    def prepare() -> Prepared:
        w, out = weights.transpose(conv.weights_order), result.transpose(conv.order)
        prepared: Prepared = lw.conv_backward_data.prepare(
            gradient.transpose(conv.order),
            lw.constant(w) if conv.weights_are_free else w,
            out.shape,
            algorithm=conv.algorithm,
            out=out,
            **conv.options(),
        )
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        sums = Expected(conv_data_gradient(problem, gradient, weights, picks))
        return [allowing_rounding(case, allowing_for(impl, sums))]

    def cost(counts: Sequence[int]) -> float:
        pixels = math.prod(counts) // problem.in_channels
        gathered = pixels * (problem.in_channels + problem.out_channels)
        return product_cost(math.prod(counts), terms, gathered, taps)

    return CheckedCall("SRC", result.shape, prepare, expect, result, whole_axes=(1,), cost=cost)


def weights_steps(
    case: Case, tensors: Tensors, conv: ConvTensors, bias_type: str
) -> list[CheckedCall]:
    problem = conv.problem
    terms = conv.result.size // problem.out_channels
    values = product_values(case, conv.source, conv.result, conv.weights, terms)
    source = tensors.input(conv.source, values[0])
    gradient = tensors.input(conv.result, values[1])
    result = conv.without_groups(tensors.output(conv.weights))

    def prepare() -> Prepared:
        out = result.transpose(conv.weights_order)
        prepared: Prepared = lw.conv_backward_weights.prepare(
            source.transpose(conv.order),
            gradient.transpose(conv.order),
            out.shape,
            algorithm=conv.algorithm,
            out=out,
            **conv.options(),
        )
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        sums = Expected(conv_weights_gradient(problem, source, gradient, picks))
        return [allowing_rounding(case, allowing_for(impl, sums))]

    def cost(counts: Sequence[int]) -> float:
        gathered = terms * (counts[0] + problem.groups * counts[1])
        return product_cost(math.prod(counts), terms, gathered, math.prod(counts[2:]))

    whole_axes = (0,) if problem.groups > 1 else ()
    step = CheckedCall("WEI", result.shape, prepare, expect, result, whole_axes, cost, not terms)
    return [step] if bias_type == "undef" else [step, _bias_step(gradient, numpy_type(bias_type))]


def _bias_step(gradient: Array, dtype: DType) -> CheckedCall:
    axes = (0, *range(2, gradient.ndim))

    def prepare() -> Prepared:
        prepared: Prepared = lw.sum.prepare(gradient, axis=axes, dtype=dtype)
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        return [Expected(gradient.sum(axes, dtype=np.float64)[picks[0]])]

    return CheckedCall("BIA", gradient.shape[1:2], prepare, expect, None, zeros_are_normal=True)
