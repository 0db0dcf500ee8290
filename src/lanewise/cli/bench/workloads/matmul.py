"""`--matmul`."""

import math
from collections.abc import Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import dense_layout, masked_shape, numpy_type, tagged_layout
from lanewise.cli.bench.outcome import invalid_arguments, invalid_case, not_supported
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Picks, product_cost
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Dimensions, Shape, show_shape
from lanewise.cli.bench.tensors import Tensors, integers
from lanewise.cli.bench.workloads import epilogue, products
from lanewise.cli.bench.workloads.fpmath import allowing_rounding
from lanewise.cli.bench.workloads.functions import fuse, operands_of
from lanewise.cli.bench.workloads.quantization import Quantizer
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload


def build(case: Case, tensors: Tensors) -> Workload:
    assert isinstance(case.problem, Dimensions)
    shapes = (*case.problem.shapes, _result_shape(*case.problem.shapes))
    rank, depth = len(shapes[0]), shapes[0][-1]
    tags = [case.option(name) for name in ("stag", "wtag", "dtag")]
    strides = case.option("strides")
    is_free = [tag.is_any and not given for tag, given in zip(tags, strides, strict=True)]
    _check_runtime_masks(case, rank, is_free)
    if case.option("encoding").strip(":"):
        raise not_supported("sparse encodings")
    layouts = list(
        map(tagged_layout, ("src", "wei", "dst"), shapes, case.option("dt"), tags, strides)
    )
    left_layout, right_layout, result_layout = layouts
    compute = epilogue.compute_type(left_layout.dtype, right_layout.dtype)
    is_constant = is_free[1]
    tensors.require_room(*layouts, copied=(right_layout,) * is_constant)

    last = 1 << (rank - 1)
    mask_words = {"per_oc": last, "per_dim_1": last, "per_ocic": 3 << (rank - 2)}
    quantizer = Quantizer(case, tensors, ("src", "wei", "dst"), lambda argument: mask_words)
    values = products.product_values(case, left_layout, right_layout, result_layout, depth)
    left = quantizer.operand("src", tensors.input(left_layout, values[0]))
    right = quantizer.operand("wei", tensors.input(right_layout, values[1]))
    result = epilogue.make_result(case, tensors, result_layout)
    left, left_scale = products.split_float_scales(left, [-1])
    right, right_scale = products.split_float_scales(right, [-2])

    scaling = [
        EpilogueStage("mul", (s,)) for s in (left_scale, right_scale) if not products.is_one(s)
    ]
    biasing = _bias_stages(case, tensors, result.shape)
    stages = [
        *scaling,
        *biasing,
        *epilogue.post_op_stages(case, tensors, result, result_layout, compute),
        *quantizer.result_stages(result.shape),
    ]
    # The bias is an argument of the call, unless a scale must come before it.
    bias = biasing[0].operands[0] if biasing and not scaling else None
    fused = stages if bias is None else stages[1:]

    def prepare() -> Prepared:
        prepared: Prepared = lw.matmul.prepare(
            products.library_operand(left),
            products.library_operand(right, is_constant),
            bias=bias,
            post=fuse(fused, compute) if fused else None,
            post_args=operands_of(fused),
            out=result,
        )
        return prepared

    def expect(picks: Picks, impl: str) -> list[Expected]:
        *batch, rows, columns = picks
        summed = np.arange(depth)
        sums = left.at([*batch, rows, summed]) @ right.at([*batch, summed, columns])
        expected = allowing_rounding(case, products.expected_sums(sums, left, right))
        return [apply_stages(expected, stages, picks, compute)]

    def cost(counts: Sequence[int]) -> float:
        gathered = math.prod(counts[:-2]) * (counts[-2] + counts[-1]) * depth
        return product_cost(math.prod(counts), depth, gathered)

    step = CheckedCall(
        "DST", result.shape, prepare, expect, result, cost=cost, zeros_are_normal=not depth
    )
    return Workload([step], 2 * result.size * depth, left_layout.dtype)


def _result_shape(left: Shape, right: Shape) -> Shape:
    described = f"src is {show_shape(left)} and wei {show_shape(right)}"
    if left[-1] != right[-2]:
        raise invalid_arguments(f"{described}; expected the same K in both")
    batches = list(zip(left[:-2], right[:-2], strict=True))
    if any(first != second and 1 not in (first, second) for first, second in batches):
        raise invalid_arguments(f"{described}; expected batch sizes that are equal or 1")
    return (*(second if first == 1 else first for first, second in batches), left[-2], right[-1])


def _check_runtime_masks(case: Case, rank: int, is_free: Sequence[bool]) -> None:
    """Applies benchdnn's rules. Beyond them the masks change nothing: any size may be run."""
    left, right = (mask & ((1 << rank) - 1) for mask in case.option("runtime_dims_masks"))
    last, next_to_last = 1 << (rank - 1), 1 << (rank - 2)
    batch = next_to_last - 1
    if bool(left & last) != bool(right & next_to_last) or left & batch != right & batch:
        raise invalid_case("the run-time masks disagree on K or on a batch dimension")
    result = left & ~last | right & last
    for name, mask, free in zip(("src", "wei", "dst"), (left, right, result), is_free, strict=True):
        if mask and free:
            raise invalid_case(f"{name} has run-time dimensions, and so needs a tag")


def _bias_stages(case: Case, tensors: Tensors, shape: Shape) -> list[EpilogueStage]:
    if case.option("bia-dt") == "undef":
        return []
    dtype = numpy_type(case.option("bia-dt"))
    layout = dense_layout(masked_shape(shape, case.option("bia_mask")), dtype)
    return [EpilogueStage("add", (tensors.input(layout, integers(-8, 8)),))]
