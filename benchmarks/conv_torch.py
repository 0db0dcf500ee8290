#!/usr/bin/env python3
"""Race convolution against PyTorch on the same arrays, with weights that are not constant.

python conv_torch.py backward-data backward-weights channels-first plain [--match REGEX]

Both sides allocate their result, as PyTorch must. The gradients are those of ResNet-50's layers at
batch 8, with channels last in memory.
"""

from __future__ import annotations

import argparse
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import contenders
import race
from suites import CONV, Case, conv

RESNET = [
    conv(size, inputs, outputs, kernel, stride, mb=8)
    for size, inputs, outputs, kernel, stride in [
        (224, 3, 64, 7, 2),
        *[(56, 64, 64, 1, 1), (56, 64, 64, 3, 1), (56, 64, 256, 1, 1), (56, 256, 64, 1, 1)],
        *[(56, 256, 128, 1, 1), (56, 128, 128, 3, 2), (56, 256, 512, 1, 2)],
        *[(28, 128, 512, 1, 1), (28, 512, 128, 1, 1), (28, 128, 128, 3, 1)],
        *[(28, 512, 256, 1, 1), (28, 256, 256, 3, 2), (28, 512, 1024, 1, 2)],
        *[(14, 256, 1024, 1, 1), (14, 1024, 256, 1, 1), (14, 256, 256, 3, 1)],
        *[(14, 1024, 512, 1, 1), (14, 512, 512, 3, 2), (14, 1024, 2048, 1, 2)],
        *[(7, 512, 2048, 1, 1), (7, 2048, 512, 1, 1), (7, 512, 512, 3, 1)],
    ]
]
GROUPED = [case for case in CONV if case.options["groups"] > 1]
SUITES = {
    name: [replace(case, op=op) for case in cases]
    for name, op, cases in [
        ("backward-data", "data", RESNET),
        ("backward-weights", "weights", RESNET),
        ("backward-data-grouped", "data", GROUPED),
        ("backward-weights-grouped", "weights", GROUPED),
        ("channels-first", "first", CONV),
        ("plain", "last", CONV),
    ]
}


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
            array = contenders.aligned(values.shape, np.float32)
        else:
            array = contenders.aligned(shape, np.float32).transpose(0, 3, 1, 2)
        array[...] = values
        arrays.append(array)
    return arrays


def lanewise_plain(case: Case) -> contenders.Setup:
    import lanewise as lw

    x, w, dy = _arrays(case)
    call: Any = {
        "data": (lw.conv_backward_data, dy, w, x.shape),
        "weights": (lw.conv_backward_weights, x, dy, w.shape),
    }.get(case.op, (lw.conv, x, w))
    run = partial(*call, layout="channels_first", **case.options)
    return run, run


def torch_plain(case: Case) -> contenders.Setup:
    import torch

    x, w, dy = map(torch.from_numpy, _arrays(case))
    if case.op in ("first", "last"):
        forward = partial(torch.nn.functional.conv2d, x, w, **case.options)
        return forward, lambda: forward().numpy()
    stride, padding, dilation = ([case.options[k]] * 2 for k in ("stride", "padding", "dilation"))
    wanted = [case.op == "data", case.op == "weights", False]
    geometry = (stride, padding, dilation, False, [0, 0], case.options["groups"])
    backward = partial(torch.ops.aten.convolution_backward, dy, x, w, None, *geometry, wanted)
    return backward, lambda: backward()[wanted.index(True)].numpy()


# The race's processes import this file, and look contenders up by name.
vars(contenders).update(lanewise_plain=lanewise_plain, torch_plain=torch_plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--match", default="", help="only problems whose line has this regex")
    parser.add_argument("--quick", action="store_true", help="shorter turns, so noisier ratios")
    args = parser.parse_args()
    pace = race.QUICK if args.quick else race.STEADY
    for name in args.suites:
        if cases := [case for case in SUITES[name] if re.search(args.match, str(case))]:
            print(race.summary(name, race.race(cases, "lanewise_plain", "torch_plain", pace=pace)))


if __name__ == "__main__":
    main()
