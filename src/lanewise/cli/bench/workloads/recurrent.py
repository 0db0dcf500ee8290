"""The library's side of `--rnn`: cells in a native loop, as a user of Lanewise would write them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, is_integer

CODES_PER_UNIT = 64  # of 8-bit states
_ACTIVATIONS = {"RELU": lw.relu, "TANH": lw.tanh, "LOGISTIC": lw.sigmoid}


def zero_point(dtype: DType) -> int:
    return 128 if dtype == np.uint8 else 0


def _real(x: Any) -> Any:
    values = x.astype(np.float32)
    return (values - zero_point(x.dtype)) / CODES_PER_UNIT if is_integer(x.dtype) else values


def _stored(x: Any, dtype: DType) -> Any:
    if x.dtype == dtype:
        return x
    if is_integer(dtype):
        return lw.quantize(x, 1 / CODES_PER_UNIT, zero_point(dtype), dtype)
    return _real(x).astype(dtype)


def _times(x: Any, dtype: DType, w: Any, scale: Any, columns: slice = slice(None)) -> Any:
    """With `x` in `dtype`. Only 8-bit weights have a scale."""
    x, w = _stored(x, dtype), w[:, columns]
    if scale is not None:
        x = lw.quantized(x, 1 / CODES_PER_UNIT, zero_point(dtype))
        w = lw.quantized(w, scale[columns] if len(scale) > 1 else scale)
    return lw.matmul(x, w, dtype=np.float32)


@dataclass(frozen=True)
class _Layer:
    """One direction of one layer. A cell's `inputs` have had the weights and the bias."""

    scale: Any
    projection_scale: Any
    w: Any
    u: Any
    bias: Any
    peephole: Any
    projection: Any

    def lstm(self, inputs: Any, h: Any, c: Any) -> tuple[Any, Any]:
        i, f, new, o = np.split(_times(h, h.dtype, self.u, self.scale) + inputs, 4, 1)
        if self.peephole is not None:
            i, f = i + self.peephole[0] * c, f + self.peephole[1] * c
        c = lw.sigmoid(f) * c + lw.sigmoid(i) * lw.tanh(new)
        y = lw.sigmoid(o if self.peephole is None else o + self.peephole[2] * c) * lw.tanh(c)
        if self.projection is not None:
            y = _times(y, h.dtype, self.projection, self.projection_scale)
        return y, c

    def gru(self, inputs: Any, h: Any, attention: Any) -> Any:
        gates, rest = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        is_linear_first = len(self.bias) == 4
        product = _times(h, h.dtype, self.u, self.scale, slice(None) if is_linear_first else gates)
        update, reset = np.split(lw.sigmoid(product[:, gates] + inputs[:, gates]), 2, 1)
        if is_linear_first:
            new = reset * (product[:, rest] + _real(self.bias[3]))
        else:
            new = _times(reset * _real(h), h.dtype, self.u, self.scale, rest)
        update = update if attention is None else update * (1 - _real(attention))
        return update * _real(h) + (1 - update) * lw.tanh(new + inputs[:, rest])

    def run(self, x: Any, h: Any, c: Any, attention: Any, cell: str, backwards: bool) -> Any:
        """All outputs, and the last states."""
        inputs = (
            _times(x, x.dtype, self.w, self.scale) + _real(self.bias).ravel()[: self.w.shape[1]]
        )

        def step(number: Any, state: Any) -> Any:
            (outputs, h, c), t = state, len(x) - 1 - number if backwards else number
            if cell in _ACTIVATIONS:
                h = _ACTIVATIONS[cell](_times(h, h.dtype, self.u, self.scale) + inputs[t])
            elif cell == "VANILLA_LSTM":
                h, c = self.lstm(inputs[t], h, c)
            else:
                h = self.gru(inputs[t], h, None if attention is None else attention[t])
            outputs[t] = h = _stored(h, x.dtype)
            return outputs, h, c

        width = (self.bias if self.projection is None else self.projection).shape[1]
        outputs = np.zeros_like(x, shape=(*x.shape[:2], width))
        state = outputs, _stored(h, x.dtype), 0.0 if c is None else _real(c)
        # A single step may change the width of the state, which a loop may not.
        return step(0, state) if len(x) == 1 else lw.fori_loop(0, len(x), step, state)


def network(cell: str, direction: str, y_type: DType, h_type: DType) -> Any:
    """`cell` is an algorithm, or the plain cell's activation."""

    def function(x: Any, h: Any, c: Any, attention: Any, *parameters: Any) -> Any:
        """The parameters are a `_Layer`'s. After the scales they lead with [layer, direction]."""
        scales, weights = parameters[:2], parameters[2:]
        layers, directions = weights[0].shape[:2]
        outputs, last = [x] * directions, []
        for number, (depth, side) in enumerate(np.ndindex(layers, directions)):
            layer = _Layer(*scales, *(w if w is None else w[depth, side] for w in weights))
            states = h[number], None if c is None else c[number]
            backwards = direction == "right2left" or side == 1
            outputs[side], *ends = layer.run(outputs[side], *states, attention, cell, backwards)
            last.append(ends)
        y = sum(map(_real, outputs)) if direction == "sum" else np.concatenate(outputs, 2)
        last_h, last_c = zip(*last, strict=True)
        results = _stored(y, y_type), _stored(np.stack(last_h), h_type)
        return results if c is None else (*results, np.stack(last_c))

    return function
