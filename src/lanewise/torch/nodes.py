"""Questions about the nodes of an ATen graph."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx


def is_dense_tensor(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested


def parts_of(node: fx.Node) -> list[fx.Node]:
    """Of a node that has several results."""
    if not isinstance(node.meta.get("val"), tuple | list):
        return []
    return [user for user in node.users if user.target is operator.getitem]


def device_of(graph: fx.Graph) -> Any:
    """Where its pieces run: on the first CUDA device that it computes on, or else on the CPU."""
    devices = (node.meta["val"].device for node in graph.nodes if is_dense_tensor(node))
    return next((each for each in devices if each.type == "cuda"), torch.device("cpu"))


def lies_on(node: fx.Node, device: Any) -> bool:
    """Whether its results and operands do. As in PyTorch, an operand may be a scalar on the CPU."""
    results = [each for each in (node, *parts_of(node)) if each is node or each.users]
    values = [each.meta["val"] for each in results if is_dense_tensor(each)]
    operands = [each.meta["val"] for each in node.all_input_nodes if is_dense_tensor(each)]
    values += [each for each in operands if each.ndim or not each.is_cpu]
    return all(each.device == device for each in values)


def is_view(node: fx.Node) -> bool:
    return bool(node.target.is_view or node.target is torch.ops.aten._unsafe_view.default)


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def computes_tensors(node: fx.Node) -> bool:
    """Whether it is an operator that computes tensors."""
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    gives_tensors = isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
    return is_operator and gives_tensors and not getattr(node.target, "is_view", False)
