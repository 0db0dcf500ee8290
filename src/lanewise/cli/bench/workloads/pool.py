"""`--pool`."""

import math
from collections.abc import Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, channels_last_order, is_integer, tagged_layout
from lanewise.cli.bench.outcome import invalid_case
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Array, Picks, product_cost
from lanewise.cli.bench.reference.windows import has_empty_window, pool_forward
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.descriptors import Descriptor
from lanewise.cli.bench.tensors import Tensors, integers
from lanewise.cli.bench.workloads import epilogue, unary
from lanewise.cli.bench.workloads.conv_tensors import (
    check_padding,
    has_channels_last,
    window_options,
)
from lanewise.cli.bench.workloads.quantization import refuse_quantization
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload

_AVERAGE_ERROR = 10  # benchdnn's, in epsilons of the type that is computed in


def build(case: Case, tensors: Tensors) -> Workload:
    problem, algorithm = case.problem, case.option("alg")
    assert isinstance(problem, Descriptor)
    unary.require_forward(case)
    check_padding(problem)
    refuse_quantization(case)
    (source_type, result_type), tag = case.option("dt"), case.option("tag")
    rank = len(problem.source_shape)
    last = channels_last_order(rank)
    source_layout = tagged_layout("src", problem.source_shape, source_type, tag, preferred=last)
    layout = tagged_layout("dst", problem.result_shape, result_type, tag, preferred=last)
    tensors.require_room(source_layout, layout)
    if algorithm == "avg_np" and any(map(has_empty_window, problem.axes)):
        raise invalid_case("a window lies wholly in the padding, so it has no average")
    compute = epilogue.compute_type(source_layout.dtype, layout.dtype)
    source = tensors.input(source_layout, integers(-100, 100))
    result = epilogue.make_result(case, tensors, layout)
    stages = epilogue.post_op_stages(case, tensors, result, layout, compute)

    channels_last = has_channels_last(source_layout)
    order = last if channels_last else tuple(range(rank))
    options = window_options(problem, channels_last)
    operation = lw.max_pool if algorithm == "max" else lw.avg_pool
    if algorithm != "max":
        options["count_padding"] = algorithm == "avg_p"

    def prepare() -> Prepared:
        x, window = source.transpose(order), problem.kernel
        keeps_type = algorithm == "max" or not is_integer(source.dtype)
        if stages or source.dtype != result.dtype or not keeps_type:
            return unary.prepare_fused(
                lambda value: operation(value, window, **options),
                [x],
                stages,
                result,
                compute,
                order,
            )
        prepared: Prepared = operation.prepare(x, window, out=result.transpose(order), **options)
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        values = pool_forward(problem, source, algorithm, picks)
        if algorithm == "max":
            accepted = [Expected(values), Expected(_at_least_lowest(values, source.dtype))]
        else:
            accepted = [Expected(values, _AVERAGE_ERROR * np.finfo(compute).eps * np.abs(values))]
        return [apply_stages(expected, stages, picks, compute) for expected in accepted]

    def cost(counts: Sequence[int]) -> float:
        return product_cost(math.prod(counts), 0, 2 * math.prod(counts), math.prod(problem.kernel))

    return Workload([CheckedCall("DST", layout.shape, prepare, expect, result, cost=cost)])


def _at_least_lowest(values: Array, dtype: DType) -> Array:
    """oneDNN's maximum of an empty window is not -inf but the lowest number of the type."""
    import ml_dtypes  # its limits cover NumPy's types too

    limits = ml_dtypes.iinfo(dtype) if is_integer(dtype) else ml_dtypes.finfo(dtype)
    lowest: Array = np.maximum(values, float(limits.min))
    return lowest
