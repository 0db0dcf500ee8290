"""Where the implementations of each operation are, for CPUs and for GPUs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.base.sizes import has_sizes
from lanewise.graph.operation import Operation
from lanewise.graph.records import Attention, AttentionBackward, Normalize, Pool
from lanewise.kernels.problem import Implementation
from lanewise.targets.target import Target

LONGEST_LINE = 1 << 18  # of softmax and the norms, whose kernel holds a line in a thread's scratch
LONGEST_SIDE_BY_SIDE = 1 << 14
_MOST_ON_A_GPU = 2**31 - 2**16  # that its kernels for lines and attention count, in 32 bits


class Row(NamedTuple):
    """Names a list of implementations, the best first. The last takes any problem in the limit.

    It is named and not imported, so that a process loads only the planners that it uses.
    """

    module: str
    attribute: str = "IMPLEMENTATIONS"
    is_within_limit: Callable[[Any], bool] = lambda operation: True


def _has_short_lines(operation: Normalize) -> bool:
    return operation.shape[operation.axis] <= LONGEST_LINE


def _has_near_lines(operation: Normalize) -> bool:
    is_last = operation.axis == len(operation.shape) - 1
    return operation.shape[operation.axis] <= (LONGEST_LINE if is_last else LONGEST_SIDE_BY_SIDE)


def _is_plain_attention(operation: AttentionBackward) -> bool:
    forward = operation.forward
    is_empty = 0 in (*forward.shape, forward.keys, forward.depth)
    return not (is_empty or forward.has_lengths or forward.clears_nans)


def _has_plain_windows(pool: Pool) -> bool:
    """Small ones, which kernels write out, and which each hold a pixel."""
    return len(pool.axes) <= 2 and all(
        not has_sizes([a.kernel, a.stride])
        and a.kernel <= 16
        and a.stride <= 4
        and a.dilation == 1
        and a.before < a.kernel
        and (a.outputs - 1) * a.stride - a.before < a.size
        and 0 < a.size < 1 << 30
        for a in pool.axes
    )


def _has_few_elements(operation: Normalize) -> bool:
    length = math.prod(operation.shape[axis] for axis in operation.axes)
    return max(math.prod(operation.shape) // max(length, 1), length) <= _MOST_ON_A_GPU


def _has_keys(operation: Attention) -> bool:
    sizes = math.prod(operation.shape[:-1]), operation.shape[-1], operation.keys, operation.depth
    return 0 < min(sizes) <= max(sizes) <= _MOST_ON_A_GPU


_GPU_LINES = Row("lanewise.kernels.gpu.lines_plan", is_within_limit=_has_few_elements)
_LINES = Row("lanewise.kernels.normalize.plan", is_within_limit=_has_short_lines)
_LINES_BACKWARD = Row("lanewise.kernels.normalize.plan", is_within_limit=_has_near_lines)
_POOL_BACKWARD = "lanewise.kernels.pool.backward_plan"
_GPU_POOL = "lanewise.kernels.gpu.pool_plan"
_GPU = "lanewise.kernels.gpu.plan"
_GPU_GRADIENTS = "lanewise.kernels.gpu.product_gradients"

# By the operation's name and the kind of device. Anything else runs by its decomposition.
TABLE: dict[tuple[str, str], Row] = {
    ("map", "cpu"): Row("lanewise.kernels.map.plan"),
    ("map", "gpu"): Row(_GPU, "MAP"),
    ("stencil", "cpu"): Row("lanewise.kernels.stencil.plan"),
    ("reduce", "cpu"): Row("lanewise.kernels.reduce.plan"),
    ("reduce", "gpu"): Row(_GPU, "REDUCE"),
    ("group_sums", "cpu"): Row("lanewise.kernels.reduce.groups"),
    ("nest", "cpu"): Row("lanewise.kernels.nest.plan"),
    ("matmul", "cpu"): Row("lanewise.kernels.matmul.plan"),
    ("mapped_matmul", "cpu"): Row("lanewise.kernels.matmul.mapped_plan"),
    ("matmul", "gpu"): Row(_GPU, "MATMUL"),
    ("integer_matmul", "cpu"): Row("lanewise.kernels.matmul.plan"),
    ("integer_matmul", "gpu"): Row(_GPU, "MATMUL"),
    ("block_matmul", "cpu"): Row("lanewise.kernels.matmul.blocks_plan"),
    ("block_matmul", "gpu"): Row("lanewise.kernels.gpu.product_blocks"),
    ("conv", "cpu"): Row("lanewise.kernels.conv.forward"),
    ("conv", "gpu"): Row(_GPU, "CONV"),
    ("conv_backward_data", "cpu"): Row("lanewise.kernels.conv.backward.data_plan"),
    ("conv_backward_weights", "cpu"): Row("lanewise.kernels.conv.backward.weights_plan"),
    ("conv_backward_data", "gpu"): Row(_GPU_GRADIENTS, "TO_IMAGE"),
    ("conv_backward_weights", "gpu"): Row(_GPU_GRADIENTS, "TO_WEIGHTS"),
    ("softmax", "cpu"): _LINES,
    ("softmax", "gpu"): _GPU_LINES,
    ("log_softmax", "cpu"): _LINES,
    ("log_softmax", "gpu"): _GPU_LINES,
    ("layer_norm", "cpu"): _LINES,
    ("layer_norm", "gpu"): _GPU_LINES,
    ("plane_norm", "gpu"): _GPU_LINES,
    ("rms_norm", "cpu"): _LINES,
    ("rms_norm", "gpu"): _GPU_LINES,
    ("attention", "cpu"): Row("lanewise.kernels.attention.plan"),
    ("attention", "gpu"): Row("lanewise.kernels.gpu.attention_plan", is_within_limit=_has_keys),
    ("softmax_backward", "cpu"): _LINES_BACKWARD,
    ("log_softmax_backward", "cpu"): _LINES_BACKWARD,
    ("layer_norm_backward", "cpu"): _LINES_BACKWARD,
    ("rms_norm_backward", "cpu"): _LINES_BACKWARD,
    ("norm_gradients", "cpu"): Row(
        "lanewise.kernels.normalize.totals_plan",
        is_within_limit=lambda operation: _has_short_lines(operation.backward),
    ),
    ("attention_backward", "cpu"): Row(
        "lanewise.kernels.attention.backward_plan", is_within_limit=_is_plain_attention
    ),
    ("sums", "cpu"): Row("lanewise.kernels.reduce.sums_plan"),
    ("max_pool_winners", "cpu"): Row(_POOL_BACKWARD, "WINNERS"),
    ("max_pool_gradient", "cpu"): Row(_POOL_BACKWARD, "MAX_GRADIENT", _has_plain_windows),
    ("max_pool_winners", "gpu"): Row(_GPU_POOL, "WINNERS"),
    ("max_pool_backward", "cpu"): Row(_POOL_BACKWARD, "UNPOOL"),
    ("max_pool_backward", "gpu"): Row(_GPU_POOL, "UNPOOL"),
    ("sum_pool_backward", "cpu"): Row(_POOL_BACKWARD, "UNPOOL"),
    ("sum_pool_backward", "gpu"): Row(_GPU_POOL, "UNPOOL"),
    ("max_pool", "cpu"): Row("lanewise.kernels.pool.plan"),
    ("max_pool", "gpu"): Row(_GPU_POOL, "MAX"),
    ("avg_pool", "cpu"): Row("lanewise.kernels.pool.plan"),
    ("avg_pool", "gpu"): Row(_GPU_POOL, "AVERAGE"),
    ("take", "cpu"): Row("lanewise.kernels.take.plan"),
    ("take", "gpu"): Row("lanewise.kernels.gpu.gather"),
    ("gather", "cpu"): Row("lanewise.kernels.take.plan"),
    ("gather", "gpu"): Row("lanewise.kernels.gpu.gather"),
    ("indexing", "cpu"): Row("lanewise.kernels.take.plan", "INDEXING"),
    ("indexed_reduce", "cpu"): Row("lanewise.kernels.take.plan", "REDUCE"),
    ("position", "cpu"): Row("lanewise.kernels.position.plan"),
    ("tally", "cpu"): Row("lanewise.kernels.tally.plan"),
    ("enlarge", "cpu"): Row("lanewise.kernels.resample.enlarge_plan"),
    ("enlarge_backward", "cpu"): Row("lanewise.kernels.pool.plan"),
    ("separable_resample", "cpu"): Row("lanewise.kernels.resample.separable_plan"),
    ("resample", "cpu"): Row("lanewise.kernels.resample.plan"),
    ("resample", "gpu"): Row("lanewise.kernels.gpu.resample"),
    ("require", "cpu"): Row("lanewise.kernels.require.plan"),
    ("require", "gpu"): Row("lanewise.kernels.gpu.require"),
    ("ragged", "cpu"): Row("lanewise.kernels.ragged.plan"),
    ("scan", "cpu"): Row("lanewise.kernels.scan.plan"),
    ("scan", "gpu"): Row("lanewise.kernels.gpu.scan_plan"),
    ("complex_product", "cpu"): Row("lanewise.kernels.scan.complex_product"),
    ("part_products", "cpu"): Row("lanewise.kernels.matmul.complex_dots"),
    ("scatter", "cpu"): Row("lanewise.kernels.take.scatter_plan"),
    ("scatter", "gpu"): Row("lanewise.kernels.gpu.scatter_plan"),
    ("sort", "cpu"): Row("lanewise.kernels.sort.plan"),
    ("sort", "gpu"): Row("lanewise.kernels.gpu.sort_plan"),
    ("partition", "cpu"): Row("lanewise.kernels.sort.plan"),
    ("partition", "gpu"): Row("lanewise.kernels.gpu.sort_plan"),
    ("search", "cpu"): Row("lanewise.kernels.search.plan"),
    ("search", "gpu"): Row("lanewise.kernels.gpu.search"),
    ("interpolate", "cpu"): Row("lanewise.kernels.search.plan"),
    ("interpolate", "gpu"): Row("lanewise.kernels.gpu.search"),
    ("suppress", "cpu"): Row("lanewise.kernels.suppress.plan"),
    ("suppress", "gpu"): Row("lanewise.kernels.gpu.suppress"),
    ("compact", "cpu"): Row("lanewise.kernels.compact.plan"),
    ("expand", "cpu"): Row("lanewise.kernels.compact.plan"),
}


def row_of(operation: Operation, target: Target) -> Row | None:
    """An operation's row. None if the device has no kernel for it, or it is past the limit."""
    row = TABLE.get((operation.name, "gpu" if target.is_gpu else "cpu"))
    return row if row is not None and row.is_within_limit(operation) else None


def implementations_of(operation: Operation, target: Target) -> Sequence[Implementation[Any]]:
    row = row_of(operation, target)
    return () if row is None else getattr(import_module(row.module), row.attribute)
