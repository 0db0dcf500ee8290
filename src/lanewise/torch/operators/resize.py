"""Resizing and sampling.

While PyTorch traces, it turns `interpolate` into a gather for each tap. To keep it whole, an
operator of our own takes its place before that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from lanewise.dispatch.vjp import vjp
from lanewise.ops.resize import ResizedAxis, filtered_pixels, nearest_pixels
from lanewise.ops.sampling import sampled_at_grid
from lanewise.torch.operators.table import operator
from lanewise.torch.operators.values import (
    Value,
    filled,
    for_each_axis,
    lacks_floats,
    only_wanted,
)

_NEAREST = {"nearest": "floor_in_f32", "nearest-exact": "centre_in_f32"}
_FILTERS = ("linear", "bilinear", "trilinear", "bicubic")


@operator("lanewise::resize")
def _resized(x: Value, size: Sequence[int], mode: str, corners: bool, antialias: bool) -> Value:
    axes = {i: ResizedAxis(x.shape[i], outputs) for i, outputs in enumerate(size, 2)}
    if mode in _NEAREST:
        return nearest_pixels(x, axes, _NEAREST[mode], "floor")
    cubic = None if mode != "bicubic" else -0.5 if antialias else -0.75
    coordinates = "align_corners" if corners else "half_pixel"
    return filtered_pixels(x, axes, coordinates, cubic, antialias, antialias)


@operator("lanewise::resize_backward")
def _resized_back(g: Value, shape: Sequence[int], *options: Any) -> Value:
    return vjp(lambda x: _resized(x, g.shape[2:], *options))(filled(0, g.dtype, shape), g)


def _sampled(x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    how = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return sampled_at_grid(x, grid, *how, corners)


operator("grid_sampler_2d grid_sampler_3d", unless=lacks_floats)(_sampled)


@operator("grid_sampler_2d_backward grid_sampler_3d_backward", unless=lacks_floats)
def _sampled_back(g: Value, x: Value, grid: Value, *options: Any) -> Value:
    gradients = vjp(lambda x, grid: _sampled(x, grid, *options[:-1]))(x, grid, g)
    return only_wanted(gradients, (options[-1][0], True))


@torch.library.custom_op("lanewise::resize", mutates_args=())  # type: ignore[untyped-decorator]
def _resize(
    x: torch.Tensor, size: Sequence[int], mode: str, corners: bool, antialias: bool
) -> torch.Tensor:
    aligned = None if mode in _NEAREST else corners
    y = functional.interpolate(x, list(size), None, mode, aligned, None, antialias)
    return _like(x, y.shape).copy_(y)


@torch.library.custom_op("lanewise::resize_backward", mutates_args=())  # type: ignore[untyped-decorator]
def _resize_backward(
    g: torch.Tensor, shape: Sequence[int], mode: str, corners: bool, antialias: bool
) -> torch.Tensor:
    name = f"upsample_{mode.replace('-', '_')}{g.ndim - 2}d{'_aa' * antialias}_backward"
    backward = getattr(torch.ops.aten, f"_{name}" if antialias or "-" in mode else name)
    aligned = () if mode in _NEAREST else (corners,)
    return _like(g, shape).copy_(backward(g, g.shape[2:], shape, *aligned))


def _like(x: Any, shape: Sequence[int], *_: Any) -> Any:
    return torch.empty(
        shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x)
    )


def _note_options(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.options = inputs[0].shape, *inputs[2:]


_resize.register_fake(lambda x, size, *_: _like(x, (*x.shape[:2], *size)))
_resize_backward.register_fake(_like)
_resize.register_autograd(
    lambda ctx, g: (_resize_backward(g, *ctx.options), None, None, None, None),
    setup_context=_note_options,
)


def _interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Dynamo has already checked the arguments. A stated factor that is not whole changes where
    the pixels lie, and is left to PyTorch."""
    x, rank = input, input.ndim - 2
    factors = for_each_axis(scale_factor, rank)
    if size is None and all(type(n) in (int, float) and n % 1 == 0 for n in factors):
        size, scale_factor = [n * int(f) for n, f in zip(x.shape[2:], factors, strict=True)], None
        recompute_scale_factor = None
    sizes = for_each_axis(size, rank)
    is_ours = mode in (*_NEAREST, *_FILTERS) and not (align_corners and antialias)
    is_ours &= all(isinstance(n, int | torch.SymInt) for n in sizes)
    if (
        is_ours
        and (x.is_cpu or x.is_cuda)
        and not lacks_floats(x)
        and not torch._C._are_functorch_transforms_active()
    ):
        return _resize(x, sizes, mode, bool(align_corners), antialias)
    given = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return functional.interpolate(x, *given)


def keep_resizes_whole(module: Any) -> None:
    """Changes a graph module of Dynamo's, before AOTAutograd traces it."""
    for part in (each for each in module.modules() if isinstance(each, torch.fx.GraphModule)):
        nodes = part.graph.find_nodes(op="call_function", target=functional.interpolate)
        for node in nodes:
            node.target = _interpolate
        if nodes:
            part.recompile()
