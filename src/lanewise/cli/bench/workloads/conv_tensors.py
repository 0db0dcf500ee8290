"""The tensors of a convolution, in benchdnn's order of axes and in the library's."""

import math
from typing import Any

import numpy as np

from lanewise.cli.bench.layouts import TensorLayout, channels_last_order, tagged_layout
from lanewise.cli.bench.outcome import invalid_arguments, not_supported
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.reference.windows import count_inside
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.descriptors import Descriptor

_ALGORITHMS = {"direct": "direct", "wino": "winograd", "auto": "auto"}
# Winograd's transforms are not exact. This is a share of the largest output.
_WINOGRAD_ERROR = 3e-5


def allowing_for(impl: str, sums: Expected) -> Expected:
    """The sums, with the rounding error that this implementation may add to them."""
    if not impl.startswith(("winograd:", "polyphase:")):  # `winograd_int16` is exact
        return sums
    return Expected(sums.values, _WINOGRAD_ERROR * float(np.abs(sums.values).max()))


def check_padding(problem: Descriptor) -> None:
    for axis in problem.axes:
        if axis.before < 0 or axis.after <= -axis.stride:
            raise invalid_arguments(
                f"the padding comes to {axis.before} before and {axis.after} after; "
                f"expected at least 0 and {1 - axis.stride}"
            )


def window_options(problem: Descriptor, channels_last: bool) -> dict[str, Any]:
    """The geometry as the library takes it. Input that no window reaches needs no mention."""
    return {
        "stride": tuple(axis.stride for axis in problem.axes),
        "padding": tuple((axis.before, max(axis.after, 0)) for axis in problem.axes),
        "dilation": tuple(axis.gaps + 1 for axis in problem.axes),
        "layout": "channels_last" if channels_last else "channels_first",
    }


def has_channels_last(layout: TensorLayout) -> bool:
    return layout.order != tuple(range(len(layout.shape)))


class ConvTensors:
    """The three layouts. Where a tag is `any`, channels come last, or follow the other tensor."""

    def __init__(self, case: Case) -> None:
        assert isinstance(case.problem, Descriptor)
        self.problem = problem = case.problem
        self.algorithm = _ALGORITHMS[case.option("alg")]
        groups, rank = problem.groups, 2 + len(problem.axes)
        if problem.in_channels % groups or problem.out_channels % groups:
            raise invalid_arguments(f"ic and oc are not both multiples of g, which is {groups}")
        check_padding(problem)
        source_type, weights_type, result_type = case.option("dt")
        source_strides, weights_strides, result_strides = case.option("strides")
        source_tag, weights_tag, result_tag = map(case.option, ("stag", "wtag", "dtag"))

        preferred = channels_last_order(rank)
        if not result_tag.is_any and not result_tag.blocked:
            preferred = result_tag.order(rank) or preferred
        self.source = tagged_layout(
            "src", problem.source_shape, source_type, source_tag, source_strides, preferred
        )
        self.channels_last = has_channels_last(self.source)
        self.order = channels_last_order(rank) if self.channels_last else tuple(range(rank))
        self.result = tagged_layout(
            "dst", problem.result_shape, result_type, result_tag, result_strides, self.order
        )

        outputs: tuple[int, ...] = (problem.out_channels,)
        if problem.has_groups:
            outputs = (groups, problem.out_channels // groups)
        shape = (*outputs, problem.in_channels // groups, *problem.kernel)
        inputs_axis = len(outputs)
        taps_first = (*range(inputs_axis + 1, len(shape)), inputs_axis, *range(inputs_axis))
        self.weights = tagged_layout(
            "wei",
            shape,
            weights_type,
            weights_tag,
            weights_strides,
            taps_first if self.channels_last else None,
        )
        self.weights_are_free = weights_tag.is_any and not weights_strides
        self.weights_order = (*range(2, rank), 1, 0) if self.channels_last else self.order
        if problem.has_groups and min(outputs) > 1:
            group_stride, channel_stride = self.weights.strides[:2]
            if group_stride != channel_stride * outputs[1]:
                raise not_supported("weights whose groups do not lie just outside their outputs")

    def options(self) -> dict[str, Any]:
        return {**window_options(self.problem, self.channels_last), "groups": self.problem.groups}

    def without_groups(self, weights: Array) -> Array:
        """A view of the weights, or of their scales, with one axis for all output channels."""
        if not self.problem.has_groups:
            return weights
        if weights.shape[:2] not in ((1, 1), self.weights.shape[:2]):
            weights = np.broadcast_to(weights, (*self.weights.shape[:2], *weights.shape[2:]))
        return weights.reshape(-1, *weights.shape[2:])

    def operations(self) -> int:
        """Multiplications and additions, but for the taps that fall in the padding."""
        problem = self.problem
        channels = problem.out_channels * problem.in_channels // problem.groups
        return 2 * problem.batch * channels * math.prod(map(count_inside, problem.axes))
