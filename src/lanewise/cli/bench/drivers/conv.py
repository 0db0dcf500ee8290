"""`--conv`. Where a tag is `any`, channels come last, or follow the other tensor."""

import math
from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise.cli.bench.form import Computation, TensorSpec, tensor
from lanewise.cli.bench.layouts import channels_last_order
from lanewise.cli.bench.outcome import invalid_arguments, invalid_case
from lanewise.cli.bench.reference import windows
from lanewise.cli.bench.reference.sampling import Cost, Picks, ScaledArray, product_cost
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.descriptors import Descriptor, parse_conv_problem
from lanewise.cli.bench.syntax.problems import Shape
from lanewise.cli.bench.workloads.products import product


def build(case: Case) -> Computation | list[Computation]:
    direction = layer_direction(case)
    src, wei, dst, bias = conv_tensors(case)
    passes = ConvPasses(case, case.problem, src)
    if case.is_forward:
        return passes.forward(src, wei, dst, bias)
    if direction == "BWD_D":
        return passes.to_image(dst.gradient(), wei, src.gradient())
    dy = dst.gradient()
    first = passes.to_weights(src, dy, wei.gradient())
    return [first, bias_gradient(dy, bias)] if bias else first


def conv_tensors(case: Case) -> tuple[TensorSpec, TensorSpec, TensorSpec, TensorSpec | None]:
    """src, wei, dst and the bias. The weights are seen with one axis for all output channels."""
    problem, types, strides = case.problem, case.option("dt"), case.option("strides") or ((),) * 3
    groups, rank = problem.groups, 2 + len(problem.axes)
    if problem.in_channels % groups or problem.out_channels % groups:
        raise invalid_arguments(f"ic and oc are not both multiples of g, which is {groups}")
    stag, wtag, dtag = map(case.option, ("stag", "wtag", "dtag"))
    preferred = None if dtag.is_any or dtag.blocks else dtag.order(rank)
    like, rest = preferred or channels_last_order(rank), (None,) * (rank - 2)
    src = tensor("src", problem.source_shape, types[0], stag, strides[0], like=like)
    order, layout = src.image_order()
    dst = tensor("dst", problem.result_shape, types[2], dtag, strides[2], like=order)

    merged = (problem.out_channels, problem.in_channels // groups, *problem.kernel)
    shape = (groups, merged[0] // groups, *merged[1:]) if problem.has_groups else merged
    inputs_axis, is_last = 1 + problem.has_groups, layout == "channels_last"
    taps_first = (*range(inputs_axis + 1, len(shape)), inputs_axis, *range(inputs_axis))
    wei = tensor("wei", shape, types[1], wtag, strides[1], like=taps_first if is_last else None)
    wei.reshaped, wei.order = merged, (*range(2, rank), 1, 0) if is_last else order
    wei.constant = wtag.is_any and not strides[1]
    wei.mask_words = {"per_oc": 3 if problem.has_groups else 1}
    src.kept, wei.kept = (0, None, *rest), (None, 0, *rest)

    return src, wei, dst, bias_tensor(case, (1, problem.out_channels, *(1,) * (rank - 2)))


def layer_direction(case: Case) -> str:
    direction: str = case.option("dir")
    if direction == "BWD_DW":
        raise invalid_case("BWD_DW is a direction of normalizations")
    return direction


def bias_tensor(case: Case, shape: Shape) -> TensorSpec | None:
    """The directions that name a bias have one of f32, whatever `--bia-dt` says."""
    dtype = "f32" if case.option("dir") in ("FWD_B", "BWD_WB") else case.option("bia-dt")
    return None if dtype == "undef" else tensor("bia", shape, dtype)


def window_options(problem: Descriptor, layout: str) -> dict[str, Any]:
    """The geometry as the library takes it. Input that no window reaches needs no mention."""
    for axis in problem.axes:
        if axis.before < 0 or axis.after <= -axis.stride:
            raise invalid_arguments(
                f"the padding comes to {axis.before} before and {axis.after} after; "
                f"expected at least 0 and {1 - axis.stride}"
            )
    return {
        "stride": tuple(axis.stride for axis in problem.axes),
        "padding": tuple((axis.before, max(axis.after, 0)) for axis in problem.axes),
        "dilation": tuple(axis.gaps + 1 for axis in problem.axes),
        "layout": layout,
    }


class ConvPasses:
    """The three products of a convolution, in the order of axes that suits `image`."""

    def __init__(self, case: Case, problem: Descriptor, image: TensorSpec) -> None:
        self._case, self._problem, self._taps = case, problem, math.prod(problem.kernel)
        order, layout = image.image_order()
        algorithm = case.option("alg").replace("wino", "winograd")
        self._options = window_options(problem, layout)
        self._options |= {"groups": problem.groups, "algorithm": algorithm}
        channels = problem.out_channels * problem.in_channels // problem.groups
        inside = math.prod(map(windows.count_inside, problem.axes))
        operations = 2 * problem.batch * channels * inside
        self._fields: dict[str, Any] = {"order": order, "operations": operations}
        self._images = (0, *range(2, len(order)))

    def forward(
        self, x: TensorSpec, w: TensorSpec, y: TensorSpec, bias: TensorSpec | None = None
    ) -> Computation:
        problem, options = self._problem, self._options
        return self._of_images(
            lambda x, w, dtype: lw.conv(x, w, dtype=dtype, **options),
            lambda picks, x, w: windows.conv_forward(problem, x, w, picks),
            *(x, w, y, bias),
        )

    def to_image(
        self, dy: TensorSpec, w: TensorSpec, dx: TensorSpec, bias: TensorSpec | None = None
    ) -> Computation:
        problem, options = self._problem, self._options
        shape = tuple(dx.shape[axis] for axis in self._fields["order"])
        return self._of_images(
            lambda dy, w, dtype: lw.conv_backward_data(dy, w, shape, dtype=dtype, **options),
            lambda picks, dy, w: windows.conv_data_gradient(problem, dy, w, picks),
            *(dy, w, dx, bias),
        )

    def _of_images(self, function: Any, reference: Any, *specs: Any) -> Computation:
        image, weights, result, bias = specs
        taps, channels = self._taps, (image.shape[1], result.shape[1])
        terms = channels[0] // self._problem.groups * taps

        def cost(counts: Sequence[int]) -> float:
            outputs = math.prod(counts)
            return product_cost(outputs, terms, outputs // channels[1] * sum(channels), taps)

        fields = {"independent": self._images, "cost": cost, **self._fields}
        return product(
            self._case, function, reference, image, weights, result, terms, bias, **fields
        )

    def to_weights(self, x: TensorSpec, dy: TensorSpec, dw: TensorSpec) -> Computation:
        problem, options = self._problem, self._options
        terms = dy.layout.size // problem.out_channels
        shape = tuple(dw.shape[axis] for axis in dw.order or ())

        def cost(counts: Sequence[int]) -> float:
            gathered = terms * (counts[0] + problem.groups * counts[1])
            return product_cost(math.prod(counts), terms, gathered, math.prod(counts[2:]))

        return product(
            self._case,
            lambda x, dy, dtype: lw.conv_backward_weights(x, dy, shape, dtype=dtype, **options),
            lambda picks, x, dy: windows.conv_weights_gradient(problem, x.values, dy.values, picks),
            *(x, dy, dw, terms),
            independent=range(problem.groups > 1, len(shape)),
            cost=cost,
            **self._fields,
        )


def bias_gradient(dy: TensorSpec, bias: TensorSpec) -> Computation:
    axes = (0, *range(2, len(dy.shape)))

    def reference(picks: Picks, dy: ScaledArray) -> Any:
        return dy.values.sum(axes, dtype="f8")

    cost: Cost = math.prod  # with it, the reference needs no copy of dy in f64
    outputs = [bias.gradient()]
    return Computation(
        lambda dy: lw.sum(dy, axes), reference, [dy], outputs, cost=cost, zeros_are_normal=True
    )


OPTIONS = (
    *(o.direction("FWD_B"), o.types("SRC", "WEI", "DST"), o.BIAS_TYPE, *o.LAYOUTS),
    o.algorithm("convolution_", "direct", "wino", "auto", winograd="wino"),
    *(*o.ATTRIBUTES, o.BATCH),
)
DRIVER = o.Driver(
    "conv", parse_conv_problem, OPTIONS, build, "--dir=FWD_B,BWD_D mb1ic32oc64ih28kh3ph1"
)
