"""Problems in the columns of the verbose log. The last can be pasted into `lanewise bench`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.base.verbose import Columns
from lanewise.dispatch.log.describe_formula import function_names, post_op_chain
from lanewise.dispatch.log.describe_tensors import (
    dimensions,
    numbered_tensors,
    stored_shape,
    tensor,
)
from lanewise.graph.geometry import Axis
from lanewise.kernels.post import Post
from lanewise.kernels.problem import Problem
from lanewise.runtime.memory.views import View

_FORWARD = "forward_inference"
# For each direction: oneDNN's name for it, and for its two inputs and its result.
_CONV_DIRECTIONS = {
    "conv": (_FORWARD, "src", "wei", "dst"),
    "conv_backward_data": ("backward_data", "diff_dst", "wei", "diff_src"),
    "conv_backward_weights": ("backward_weights", "src", "diff_dst", "diff_wei"),
}
_NORMALIZATIONS = {
    "softmax": ("softmax", "alg:softmax_accurate"),
    "log_softmax": ("softmax", "alg:softmax_log"),
    "layer_norm": ("layer_normalization", "flags:"),
    "rms_norm": ("layer_normalization", "flags:M"),
}


def describe(problem: Problem[Any]) -> Columns:
    return _DESCRIBERS.get(problem.operation.name, _describe_other)(problem)


def describe_graph(problems: Sequence[Problem[Any]]) -> Columns:
    """The columns of one native call, which may hold any number of operations."""
    if len(problems) == 1:
        return describe(problems[0])
    counts = Counter(problem.operation.name for problem in problems)
    contents = " ".join(f"{name}:{count}" for name, count in counts.items())
    return Columns("graph", "undef", "", "", contents, "")


def _columns(
    kind: str, prop_kind: str, tensors: Sequence[str], post: Post, auxiliary: str, problem: str
) -> Columns:
    """A fused formula goes among the attributes if oneDNN could say it, and else by its names."""
    chain = post_op_chain(post.formula, post.operands)
    attributes = f"attr-post-ops:{'+'.join(chain)}" if chain else ""
    if chain is None:
        auxiliary = f"{auxiliary} fused:{function_names(post.formula)}".strip()
    return Columns(kind, prop_kind, " ".join(tensors), attributes, auxiliary, problem)


def _describe_matmul(problem: Problem[Any]) -> Columns:
    left, right = problem.inputs
    # A batch axis that both broadcast has to be one's own, or the result would lose it.
    right_batch = stored_shape(right)[:-2]
    left_batch = [
        size if other != size else own
        for size, own, other in zip(left.shape, stored_shape(left), right_batch, strict=False)
    ]
    shapes = (*left_batch, *left.shape[-2:]), (*right_batch, *right.shape[-2:])
    tensors = [tensor("src", left), tensor("wei", right)]
    tensors += numbered_tensors("dst", problem.post.outputs)
    return _columns("matmul", "undef", tensors, problem.post, "", ":".join(map(dimensions, shapes)))


def _describe_conv(problem: Problem[Any]) -> Columns:
    layer = problem.operation.layer
    prop_kind, *names = _CONV_DIRECTIONS[problem.operation.name]

    def logical(name: str, view: View) -> View:
        """With oneDNN's order of axes: [N, C, *spatial], or [O, I, *kernel]."""
        if layer.channels_first:
            return view
        if name.endswith("wei"):
            return view.transposed((view.ndim - 1, view.ndim - 2, *range(view.ndim - 2)))
        return _channels_first(view)

    post = problem.post.mapped(lambda view: logical(names[2], view))
    inputs = zip(names, problem.inputs, strict=False)
    tensors = [tensor(name, logical(name, view)) for name, view in inputs]
    tensors += numbered_tensors(names[2], post.outputs)
    algorithm = f"alg:convolution_{getattr(problem.operation, 'algorithm', 'direct')}"
    groups = f"g{layer.groups}" if layer.groups > 1 else ""
    sizes = f"{groups}mb{layer.batch}_ic{layer.in_channels}oc{layer.out_channels}"
    return _columns("convolution", prop_kind, tensors, post, algorithm, sizes + _window(layer.axes))


def _describe_pool(problem: Problem[Any]) -> Columns:
    operation, source, post = problem.operation, problem.inputs[0], problem.post
    if not operation.channels_first:
        source, post = _channels_first(source), post.mapped(_channels_first)
    average = "avg_include_padding" if operation.counts_padding else "avg_exclude_padding"
    algorithm = f"alg:pooling_{'max' if operation.name == 'max_pool' else average}"
    tensors = [tensor("src", source), *numbered_tensors("dst", post.outputs)]
    sizes = f"mb{source.shape[0]}ic{source.shape[1]}{_window(operation.axes)}"
    return _columns("pooling", _FORWARD, tensors, post, algorithm, sizes)


def _channels_first(image: View) -> View:
    return image.transposed((0, image.ndim - 1, *range(1, image.ndim - 1)))


def _window(axes: Sequence[Axis]) -> str:
    return "".join(
        f"_i{name}{axis.size}o{name}{axis.outputs}k{name}{axis.kernel}"
        f"s{name}{axis.stride}d{name}{axis.dilation - 1}p{name}{axis.before}"
        for name, axis in zip("dhw"[-len(axes) :], axes, strict=True)
    )


def _describe_map(problem: Problem[Any]) -> Columns:
    post = problem.post
    chain = post_op_chain(post.formula, post.operands[1:]) if post.operands else None
    attributes, auxiliary = "", f"fused:{function_names(post.formula) or 'copy'}"
    if chain and chain[0].startswith("eltwise_"):
        algorithm, alpha, beta, *_ = *chain[0].split(":"), "", ""
        auxiliary = f"alg:{algorithm}" + f" alpha:{alpha} beta:{beta or 0}" * bool(alpha)
        attributes = f"attr-post-ops:{'+'.join(chain[1:])}" if chain[1:] else ""
    tensors = numbered_tensors("src", post.operands) + numbered_tensors("dst", post.outputs)
    shape = dimensions(problem.operation.shape)
    return Columns("eltwise", _FORWARD, " ".join(tensors), attributes, auxiliary, shape)


def _describe_reduce(problem: Problem[Any]) -> Columns:
    operation = problem.operation
    kept = [1 if axis in operation.axes else size for axis, size in enumerate(operation.full_shape)]
    sizes = f"{dimensions(operation.full_shape)}:{dimensions(kept)}"
    algorithm = f"alg:reduction_{operation.kind}"
    return _columns("reduction", "undef", _tensors(problem), problem.post, algorithm, sizes)


def _describe_normalization(problem: Problem[Any]) -> Columns:
    operation, post = problem.operation, problem.post
    kind, auxiliary = _NORMALIZATIONS[operation.name]
    if kind == "softmax":
        auxiliary += f" axis:{operation.axis}"
    tensors = [tensor("src", problem.inputs[0]), *numbered_tensors("dst", post.outputs)]
    return _columns(kind, _FORWARD, tensors, post, auxiliary, dimensions(operation.shape))


def _describe_other(problem: Problem[Any]) -> Columns:
    operation = problem.operation
    shape = dimensions(problem.post.outputs[0].shape)
    return _columns(operation.name, _FORWARD, _tensors(problem), problem.post, "", shape)


def _tensors(problem: Problem[Any]) -> list[str]:
    return numbered_tensors("src", problem.inputs) + numbered_tensors("dst", problem.post.outputs)


_DESCRIBERS: dict[str, Callable[[Problem[Any]], Columns]] = {
    "map": _describe_map,
    "matmul": _describe_matmul,
    "reduce": _describe_reduce,
    "max_pool": _describe_pool,
    "avg_pool": _describe_pool,
    **dict.fromkeys(_NORMALIZATIONS, _describe_normalization),
    **dict.fromkeys(_CONV_DIRECTIONS, _describe_conv),
}
