"""Convolution and its gradients beside PyTorch, on the same arrays and with plain weights.

Both sides allocate their result, as PyTorch must.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import lanewise as lw
from benchmarks.peers.onednn import aligned
from benchmarks.runner.cases import Race, Trial
from benchmarks.workloads.problems import CONV, RESNET, Case


def _arrays(case: Case) -> list[np.ndarray]:
    """x, w and dy, with PyTorch's axes. Channels are last in memory, but for the case `first`."""
    rng = np.random.default_rng(0)
    size = -(-case.src[1] // case.options["stride"])
    shapes = [
        case.src,
        (case.weights[-1], *case.weights[:-1]),
        (case.src[0], size, size, case.weights[-1]),
    ]
    arrays = []
    for shape in shapes:
        values = rng.standard_normal(shape, np.float32).transpose(0, 3, 1, 2)
        if case.op == "first":
            array = aligned(values.shape, np.float32)
        else:
            array = aligned(shape, np.float32).transpose(0, 3, 1, 2)
        array[...] = values
        arrays.append(array)
    return arrays


def _lanewise(case: Case) -> Trial:
    x, w, dy = _arrays(case)
    call: Any = {
        "data": (lw.conv_backward_data, dy, w, x.shape),
        "weights": (lw.conv_backward_weights, x, dy, w.shape),
    }.get(case.op, (lw.conv, x, w))
    return Trial(partial(*call, layout="channels_first", **case.options))


def _torch(case: Case) -> Trial:
    x, w, dy = map(torch.from_numpy, _arrays(case))
    if case.op in ("first", "last"):
        return Trial(partial(torch.nn.functional.conv2d, x, w, **case.options))
    stride, padding, dilation = ([case.options[k]] * 2 for k in ("stride", "padding", "dilation"))
    wanted = [case.op == "data", case.op == "weights", False]
    geometry = (stride, padding, dilation, False, [0, 0], case.options["groups"])
    backward = partial(torch.ops.aten.convolution_backward, dy, x, w, None, *geometry, wanted)
    return Trial(backward, lambda: backward()[wanted.index(True)])


def races(op: str) -> Iterator[Race]:
    """`op` is a gradient, "data" or "weights", or where the channels of a forward pass lie."""
    grouped = [case for case in CONV if case.options["groups"] > 1]
    for each in CONV if op in ("first", "last") else RESNET + grouped:
        case = replace(each, op=op)
        sides = {"lanewise": partial(_lanewise, case), "torch": partial(_torch, case)}
        yield Race(str(each), sides.copy)
