"""The backward kernels beside PyTorch's, at the sizes of real models.

PyTorch's kernels get what its forward pass saved. Ours get the inputs alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import lanewise as lw
from benchmarks.runner.cases import Race, Trial
from lanewise.ops.backward import channels, lines


def _race(
    title: str, ours: Callable[..., Any], theirs: Callable[..., Any], *arrays: np.ndarray
) -> Race:
    """`ours(*arrays, dy)` gives the gradients of `theirs(*arrays)`."""

    def contenders() -> dict[str, Trial]:
        torch.manual_seed(1)
        tensors = [torch.from_numpy(array).requires_grad_() for array in arrays]
        y = theirs(*tensors)
        dy = torch.randn_like(y)
        return {
            "lanewise": Trial(partial(ours, *arrays, dy.numpy())),
            "torch": Trial(partial(torch.autograd.grad, y, tensors, dy, retain_graph=True)),
        }

    return Race(title, contenders)


def _normal(*shape: int) -> np.ndarray:
    return torch.randn(shape).numpy()


def _attention() -> Iterator[Race]:
    for batch, heads, length, depth, causal in [
        (8, 12, 128, 32, False),
        (8, 12, 128, 64, False),
        (2, 12, 512, 64, False),
        (4, 12, 197, 64, False),
        (1, 12, 1024, 64, True),
        (1, 4, 2048, 128, True),
    ]:
        yield _race(
            f"attention {batch}x{heads}x{length}x{depth}" + " causal" * causal,
            lw.vjp(partial(lw.attention, causal=causal)),
            partial(functional.scaled_dot_product_attention, is_causal=causal),
            *[_normal(batch, length, heads, depth).swapaxes(1, 2) for _ in range(3)],
        )


def _layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    return functional.layer_norm(x, scale.shape, scale, shift)


def _lines() -> Iterator[Race]:
    for rows, size in (1024, 384), (1024, 768), (512, 4096):
        arrays = _normal(rows, size), _normal(size), _normal(size)
        yield _race(f"layer_norm {rows}x{size}", lw.vjp(lw.layer_norm), _layer_norm, *arrays)
    for ours, name, shape in [
        (lines.softmax_backward, "softmax", (12288, 128)),
        (lines.log_softmax_backward, "log_softmax", (256, 30522)),
    ]:
        x, theirs = _normal(*shape), partial(getattr(functional, name), dim=-1)
        y, backward = theirs(torch.from_numpy(x)).numpy(), lw.jit(ours)
        yield _race(f"{name} {shape}", lambda x, dy, y=y, run=backward: run(dy, y), theirs, x)


@lw.jit
def _batch_norm_backward(statistics: Any, x: Any, scale: Any, shift: Any, dy: Any) -> Any:
    return channels.batch_norm_backward(dy, x, scale, *statistics)


def _images() -> Iterator[Race]:
    first = {"layout": "channels_first"}
    for side, depth in (112, 64), (56, 64), (14, 256):
        x = _normal(8, side, side, depth).transpose(0, 3, 1, 2)
        title, vectors = f"8x{depth}x{side}x{side}", (_normal(depth), _normal(depth))
        for name, options in ("max", {"stride": 2, "padding": 1}), ("avg", {"stride": 1}):
            ours = lw.vjp(partial(getattr(lw, f"{name}_pool"), window=3, **options, **first))
            theirs = partial(getattr(functional, f"{name}_pool2d"), kernel_size=3, **options)
            yield _race(f"{name}_pool {title}", ours, theirs, x)
        mean, variance = x.mean((0, 2, 3), "f8"), x.var((0, 2, 3), "f8")
        statistics = np.array([mean, (variance + 1e-5) ** -0.5], np.float32)
        yield _race(
            f"batch_norm {title}",
            partial(_batch_norm_backward, statistics),
            lambda x, *rest: functional.batch_norm(x, None, None, *rest, training=True),
            *(x, *vectors),
        )
        yield _race(
            f"group_norm {title}",
            lw.vjp(lambda x, *rest: lw.group_norm(x, 32, *rest, **first)),
            lambda x, *rest: functional.group_norm(x, 32, *rest),
            *(x, *vectors),
        )


def races() -> list[Race]:
    torch.manual_seed(0)
    return [*_attention(), *_lines(), *_images()]
