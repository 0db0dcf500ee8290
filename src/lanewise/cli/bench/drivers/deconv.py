"""`--deconv`: the passes of a convolution, with the roles of the two images swapped."""

from functools import partial

from lanewise.cli.bench.drivers.conv import (
    OPTIONS,
    ConvPasses,
    bias_gradient,
    conv_tensors,
    layer_direction,
)
from lanewise.cli.bench.form import Computation, TensorSpec
from lanewise.cli.bench.layouts import dense_layout
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.descriptors import parse_conv_problem


def build(case: Case) -> Computation | list[Computation]:
    direction = layer_direction(case)
    src, wei, dst, bias = conv_tensors(case)
    _swap_channels(case, wei)
    passes = ConvPasses(case, case.problem.transposed(), src)
    if case.is_forward:
        return passes.to_image(src, wei, dst, bias)
    dy = dst.gradient()
    if direction == "BWD_D":
        return passes.forward(dy, wei, src.gradient())
    first = passes.to_weights(dy, src, wei.gradient())
    return [first, bias_gradient(dy, bias)] if bias else first


def _swap_channels(case: Case, wei: TensorSpec) -> None:
    """Makes the weights be seen as the convolution's: [ic, oc / g, *kernel]."""
    problem, at = case.problem, int(case.problem.has_groups)
    order = [*range(at), at + 1, at, *range(at + 2, len(wei.layout.shape))]
    swapped = wei.layout.transposed(order)
    wei.layout = (
        dense_layout(swapped.shape, wei.dtype, wei.layout.order) if wei.constant else swapped
    )
    wei.reshaped = (problem.in_channels, problem.out_channels // problem.groups, *problem.kernel)
    # With groups, the result's channels come from one axis only if each group has one.
    channels = 1 if problem.groups == 1 else 0 if wei.shape[:2] == (problem.groups, 1) else None
    wei.kept = (None, channels, *[None] * len(problem.axes))
    entries = (*case.option("attr-scales"), *case.option("attr-zero-points"))
    masks = {e.mask.word: e.mask.bits for e in entries if e.argument == "wei" and e.mask.bits > 0}
    wei.mask_words = {
        word: sum((bits >> axis & 1) << place for place, axis in enumerate(order))
        for word, bits in (masks | dict(wei.mask_words)).items()
    }


_EXAMPLE = "--dir=FWD_B,BWD_D,BWD_WB mb1ic32oc16ih14kh4sh2ph1"
DRIVER = o.Driver(
    "deconv", partial(parse_conv_problem, is_transposed=True), OPTIONS, build, _EXAMPLE
)
