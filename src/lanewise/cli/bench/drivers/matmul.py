"""`--matmul`."""

import math
from collections.abc import Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, tensor
from lanewise.cli.bench.layouts import masked_shape
from lanewise.cli.bench.outcome import invalid_arguments, invalid_case, not_supported
from lanewise.cli.bench.reference.sampling import Array, Picks, ScaledArray, product_cost
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Shape, parse_matmul_problem, show_shape
from lanewise.cli.bench.syntax.values import parse_count, split_fields
from lanewise.cli.bench.workloads.products import product


def build(case: Case) -> Computation:
    shapes = (*case.problem.shapes, _result_shape(*case.problem.shapes))
    rank, depth = len(shapes[0]), shapes[0][-1]
    tags, strides = [case.option(name) for name in ("stag", "wtag", "dtag")], case.option("strides")
    is_free = [tag.is_any and not given for tag, given in zip(tags, strides, strict=True)]
    _check_runtime_masks(case, rank, is_free)
    if case.option("encoding").strip(":"):
        raise not_supported("sparse encodings")
    src, wei, dst = map(tensor, ("src", "wei", "dst"), shapes, case.option("dt"), tags, strides)
    last = 1 << (rank - 1)
    for spec in (src, wei, dst):
        spec.mask_words = {"per_oc": last, "per_dim_1": last, "per_ocic": 3 << (rank - 2)}
    src.kept, wei.kept = (*range(rank - 1), None), (*range(rank - 2), None, rank - 1)
    wei.constant, bias = is_free[1], None
    if case.option("bia-dt") != "undef":
        bias = tensor(
            "bia", masked_shape(dst.shape, case.option("bia_mask")), case.option("bia-dt")
        )

    def reference(picks: Picks, left: ScaledArray, right: ScaledArray) -> Array:
        *batch, rows, columns = picks
        summed = np.arange(depth)
        sums: Array = left.at([*batch, rows, summed]) @ right.at([*batch, summed, columns])
        return sums

    def cost(counts: Sequence[int]) -> float:
        gathered = math.prod(counts[:-2]) * (counts[-2] + counts[-1]) * depth
        return product_cost(math.prod(counts), depth, gathered)

    return product(
        case,
        lambda a, b, dtype: lw.matmul(a, b, dtype=dtype),
        *(reference, src, wei, dst, depth, bias),
        independent=range(rank),
        cost=cost,
    )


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


def _parse_runtime_masks(text: str) -> tuple[int, int]:
    source, weights, *_ = *split_fields(text, (1, 2), "SRC:WEI"), "0"
    return parse_count(source, "the mask"), parse_count(weights, "the mask")


_OPTIONS = (
    *(o.types("SRC", "WEI", "DST"), *o.LAYOUTS),
    o.plain("encoding", r"[\w+.]*:[\w+.]*:[\w+.]*", "SRC:WEI:DST"),
    o.Option("runtime_dims_masks", "0:0", _parse_runtime_masks),
    *(*o.ATTRIBUTES, o.BIAS_TYPE, o.count("bia_mask", 2)),
)
_EXAMPLE = "--dt=f32,u8:s8:f32 --attr-post-ops=relu 64x256:256x128"
DRIVER = o.Driver("matmul", parse_matmul_problem, _OPTIONS, build, _EXAMPLE)
