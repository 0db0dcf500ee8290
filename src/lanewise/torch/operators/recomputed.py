"""Gradients whose kernels work out again what PyTorch saves for them.

Once nothing reads max pooling's indices or attention's log-sum-exp, they are not computed either.
"""

from __future__ import annotations

from operator import getitem
from typing import Any

import torch

from lanewise.torch.operators.calls import accepts, arguments

aten = torch.ops.aten
_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
_ATTENTION_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_MAX_POOLS = {
    2: (aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default),
    3: (aten.max_pool3d_with_indices.default, aten.max_pool3d_with_indices_backward.default),
}


def _max_pool_backward(g: Any, x: Any, rank: int, *options: Any) -> Any:
    forward, backward = _MAX_POOLS[rank]
    return backward(g, x, *options, forward(x, *options)[1])


def _attention_backward(g: Any, q: Any, k: Any, v: Any, causal: bool, mask: Any, scale: Any) -> Any:
    results = _ATTENTION(q, k, v, 0.0, causal, attn_mask=mask, scale=scale)
    return _ATTENTION_BACKWARD(g, q, k, v, *results, 0.0, causal, attn_mask=mask, scale=scale)


# As operators of PyTorch's, they can stand in any graph, and run without us too.
_library = torch.library.Library("lanewise", "FRAGMENT")
_library.define(
    "max_pool_backward(Tensor g, Tensor x, int rank, int[] window, int[] stride, int[] padding, "
    "int[] dilation, bool ceil_mode) -> Tensor"
)
_library.define(
    "attention_backward(Tensor g, Tensor q, Tensor k, Tensor v, bool causal, Tensor? mask, "
    "float? scale) -> (Tensor, Tensor, Tensor)"
)
_library.impl("max_pool_backward", _max_pool_backward, "CompositeExplicitAutograd")
_library.impl("attention_backward", _attention_backward, "CompositeExplicitAutograd")


def recompute_saved(joint: Any) -> None:
    """Changes a graph module that holds the forward and the backward pass, before it is split."""
    graph, ours = joint.graph, torch.ops.lanewise
    for node in graph.find_nodes(op="call_function", target=_ATTENTION_BACKWARD):
        g, q, k, v, result, totals, *options = arguments(node)
        if all(_comes_from(x, _ATTENTION, [q, k, v, *options]) for x in (result, totals)):
            _replace(node, ours.attention_backward.default, g, q, k, v, *options[1:])
    for rank, (forward, backward) in _MAX_POOLS.items():
        for node in graph.find_nodes(op="call_function", target=backward):
            g, x, *options, indices = arguments(node)
            if _comes_from(indices, forward, [x, *options]):
                _replace(node, ours.max_pool_backward.default, g, x, rank, *options)
    joint.recompile()


def _comes_from(result: Any, forward: Any, expected: list[Any]) -> bool:
    source = _unaliased(result)
    if source.target is not getitem or source.args[0].target is not forward:
        return False
    given = arguments(source.args[0])
    is_same = [_unaliased(a) == _unaliased(b) for a, b in zip(given, expected, strict=True)]
    return all(is_same) and accepts(source.args[0])


def _unaliased(value: Any) -> Any:
    while getattr(value, "target", None) in (aten.alias.default, aten.detach.default):
        value = value.args[0]
    return value


def _replace(node: Any, target: Any, *args: Any) -> None:
    node.target, node.args, node.kwargs = target, args, {}
