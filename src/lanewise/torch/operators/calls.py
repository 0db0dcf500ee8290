"""From a node of an FX graph to its spelling: whether there is one, and the call of it."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg

from lanewise.graph.dtypes import INT64
from lanewise.ops.counts import count_operand
from lanewise.ops.random import combined
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.views import Array
from lanewise.torch.operators.table import PLACEMENT, SPELLINGS
from lanewise.torch.operators.values import DTYPES, converted, filled, is_empty


def accepts(node: Any) -> bool:
    """Whether `apply` gives what PyTorch would. It adds no guard."""
    spelling = SPELLINGS.get(node.target.name())
    if spelling is None or any("val" not in each.meta for each in node.all_input_nodes):
        return False
    examples, result = _examples(node), node.meta.get("val")
    if spelling.gives is not None:
        if any(_context("used", node, None)[spelling.gives :]):
            return False
        result = result[: spelling.gives]
    if not all(map(_is_supported, _leaves([examples, result]))):
        return False
    if has_free_unbacked_symbols([x for x in _leaves(result) if isinstance(x, torch.Tensor)]):
        return False
    return spelling.unless is None or not spelling.unless(*examples)


def draws(node: Any) -> bool:
    """Whether `apply` needs a seed for this node, which it accepts."""
    return "key" in SPELLINGS[node.target.name()].context


def new_seed() -> Array:
    """From PyTorch's generator, so that `torch.manual_seed` repeats a run."""
    return np.array([torch.empty((), dtype=torch.int64, device="cpu").random_().item()], INT64)


def apply(node: Any, args: Sequence[Any], kwargs: Mapping[str, Any], seed: Any = None) -> Any:
    """The node's results, from its arguments with Tensors and Sizes in place of other nodes."""
    spelling, expected = SPELLINGS[node.target.name()], node.meta.get("val")
    if isinstance(expected, torch.Tensor) and is_empty(expected) and _is_static(expected):
        return filled(0, DTYPES[expected.dtype], tuple(expected.shape))
    context = {name: _context(name, node, seed) for name in spelling.context}
    results = spelling.function(*_by_position(node.target, args, kwargs), **context)
    if not isinstance(expected, tuple | list):
        return _as_expected(results, expected, node)
    results = [*results, *[None] * (len(expected) - (spelling.gives or len(expected)))]
    return [_as_expected(*pair, node) for pair in zip(results, expected, strict=True)]


def _context(name: str, node: Any, seed: Any) -> Any:
    if name == "dtype":
        return DTYPES[next(_leaves(node.meta["val"])).dtype]
    if name == "used":
        readers = [user for user in node.users if user.users or user.target is not getitem]
        picked = {user.args[1] if user.target is getitem else None for user in readers}
        return [i in picked or None in picked for i in range(len(node.meta["val"]))]
    if name == "results":
        return node.meta["val"]
    if name == "key":
        return combined(seed.reshape(1), count_operand(zlib.crc32(node.name.encode()), INT64))[0]
    return _examples(node)


def _as_expected(result: Any, example: Any, node: Any) -> Tensor | None:
    if result is None or example is None:
        return None
    result = converted(result if example.ndim else result.reshape(()), DTYPES[example.dtype])
    assert result.ndim == example.ndim and all(
        a == b for a, b in zip(result.shape, example.shape, strict=True) if type(a) is type(b)
    ), f"{node.target} gives the shape {result.shape}; expected {example.shape}"
    return Tensor(result.node)  # no view, so that it stays as it is if an input is written to


@cache
def _parameters(target: Any) -> list[tuple[int, str, Any]]:
    every = enumerate(target._schema.arguments)
    return [(i, p.name, p.default_value) for i, p in every if p.name not in PLACEMENT]


def _by_position(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return [
        args[i] if i < len(args) else kwargs.get(name, default)
        for i, name, default in _parameters(target)
    ]


def _examples(node: Any) -> list[Any]:
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    return _by_position(node.target, args, kwargs)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for each in value:
            yield from _leaves(each)
    elif value is not None:
        yield value


def _is_supported(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return not isinstance(value, complex | torch.Generator)
    is_dense = value.layout == torch.strided and not value.is_nested
    return is_dense and value.device.type in ("cpu", "cuda") and value.dtype in DTYPES


def _is_static(example: Any) -> bool:
    return all(type(size) is int for size in example.shape)


def arguments(node: Any) -> list[Any]:
    """As a spelling gets them, but with nodes."""
    return _by_position(node.target, node.args, node.kwargs)
