"""`freeze`: a module's parameters and buffers become constants, which plans may pack."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext
from torch.utils.weak import WeakTensorKeyDictionary

from lanewise.ops.constant import Constant, constant

_BUFFER = re.compile(r"\._buffers\['[^']+'\]$")  # how Dynamo spells the way to one
# All graphs share a tensor's constant, and so what is packed of it.
_constants = WeakTensorKeyDictionary()


def module_state(captured: fx.GraphModule, examples: Sequence[Any]) -> list[bool]:
    """For each input of Dynamo's graph, whether it is a parameter or a buffer. PyTorch's own list
    of static inputs also has caches of keys and values, which another graph may write to."""
    inputs = captured.graph.find_nodes(op="placeholder")
    sources = [getattr(getattr(node, "_dynamo_source", None), "name", "") for node in inputs]
    return [
        isinstance(example, torch.nn.Parameter) or bool(_BUFFER.search(source))
        for example, source in zip(examples, sources, strict=True)
    ]


def frozen_inputs(module: fx.GraphModule, is_state: Sequence[bool]) -> set[fx.Node]:
    """Those of an ATen graph that are such state, and that it does not write to."""
    inputs, context = module.graph.find_nodes(op="placeholder"), TracingContext.try_get()
    if context is None or len(inputs) != len(is_state):  # inputs were merged or taken apart
        return set()
    about = context.fw_metadata
    return {
        inputs[i]
        for i in about.static_input_indices
        if is_state[i] and about.input_info[i].mutation_type.name == "NOT_MUTATED"
    }


def forget_constants() -> None:
    _constants.clear()


def constant_of(tensor: Any) -> Constant:
    address, found = _constants.get(tensor, (None, None))
    if address != tensor.data_ptr():
        found = constant(tensor)
        _constants[tensor] = tensor.data_ptr(), found
    return found  # type: ignore[no-any-return]
