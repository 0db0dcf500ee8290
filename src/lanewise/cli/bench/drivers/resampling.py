"""`--resampling`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Near, tensor
from lanewise.cli.bench.outcome import invalid_arguments
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed


def _taps(mode: str, inputs: int, outputs: int) -> Iterator[tuple[Array, Array]]:
    """The pixels that each output reads, and their weights. Ties are found in whole numbers."""
    centres = (2 * np.arange(outputs) + 1) * inputs  # times 2 * outputs
    if mode == "nearest":
        yield centres // (2 * outputs), np.ones(outputs)
        return
    left, rest = np.divmod(centres - outputs, 2 * outputs)
    yield np.maximum(left, 0), 1 - rest / (2 * outputs)
    yield np.minimum(left + 1, inputs - 1), rest / (2 * outputs)


def build(case: Case) -> Computation:
    before, after, mode = case.problem.image("i"), case.problem.image("o"), case.option("alg")
    if len(before) < 3:
        raise invalid_arguments("there is no spatial axis; expected iw and ow at least")
    src = tensor("src", before, case.option("sdt"), case.option("tag"))
    dst = tensor("dst", after, case.option("ddt"), like=src)
    order, layout = src.image_order()

    def function(x: Any) -> Any:
        return lw.resize(x, after[2:], mode=mode, layout=layout)

    def resampled(x: Array) -> Array:
        for axis in range(2, x.ndim):
            lines = np.moveaxis(x, axis, -1)
            total: Any = sum(lines[..., at] * w for at, w in _taps(mode, before[axis], after[axis]))
            x = np.moveaxis(total, -1, axis)
        return x

    def spread(dy: Array) -> Array:
        for axis in range(2, dy.ndim):
            lines = np.moveaxis(dy, axis, 0)
            total = np.zeros((before[axis], *lines.shape[1:]))
            for at, weights in _taps(mode, before[axis], after[axis]):
                np.add.at(total, at, (lines.T * weights).T)
            dy = np.moveaxis(total, 0, axis)
        return dy

    def reference(x: Array) -> Any:
        return resampled(x) if mode == "nearest" else Near(resampled(x), 6 * resampled(np.abs(x)))

    def gradient(x: Array, dy: Array) -> Any:
        terms = sum(math.ceil(o / i) for i, o in zip(before[2:], after[2:], strict=True))
        return spread(dy) if mode == "nearest" else Near(spread(dy), (4 + terms) * spread(abs(dy)))

    fields: dict[str, Any] = {"independent": [0, 1], "order": order, "rounds_once": True}
    if case.is_forward:
        return Computation(function, reference, [src], [dst], raw=mode == "nearest", **fields)
    return Computation(function, gradient, [src], [src.gradient()], dy=dst.gradient(), **fields)


DRIVER = o.Driver(
    "resampling",
    keyed("io", mb=2, ic=None),
    (
        o.DIRECTION,
        o.dtype("sdt"),
        o.dtype("ddt"),
        o.tag("tag", "abx"),
        o.algorithm("resampling_", "nearest", "linear"),
        o.BATCH,
        *o.ATTRIBUTES,
    ),
    build,
    example="--dir=FWD_D,BWD_D --tag=axb --alg=linear mb2ic24_ih7oh12",
)
