"""`freeze`: a module's parameters and buffers become constants, which plans may pack."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakTensorKeyDictionary

from lanewise.ops.constant import Constant, constant

# All graphs share a tensor's constant, and so what is packed of it.
_constants = WeakTensorKeyDictionary()


def frozen_inputs(module: fx.GraphModule, context: Any) -> set[fx.Node]:
    """The inputs that are a module's parameters or buffers, unless the graph writes to them."""
    if context is None:
        return set()
    inputs, about = module.graph.find_nodes(op="placeholder"), context.fw_metadata
    if any(each.mutation_type.name == "MUTATED_OUT_GRAPH" for each in about.input_info):
        return set()  # aliased inputs may have been merged, so that the positions are in doubt
    written = {node.args[0] for node in module.graph.nodes if _writes(node)}
    static = [inputs[position] for position in about.static_input_indices]
    return {node for node in static if node not in written}


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_marked_static(tensor: Any) -> bool:
    """As a cache of keys and values is, which one graph reads and another writes."""
    return not isinstance(tensor, torch.nn.Parameter) and (
        getattr(tensor, "_dynamo_static_input_type", None) is not None
    )


def constant_of(tensor: Any) -> Constant:
    address, found = _constants.get(tensor, (None, None))
    if address != tensor.data_ptr():
        found = constant(tensor)
        _constants[tensor] = tensor.data_ptr(), found
    return found  # type: ignore[no-any-return]
