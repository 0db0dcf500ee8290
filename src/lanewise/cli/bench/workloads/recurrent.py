"""The library's side of `--rnn`: cells in a native loop, as a user of Lanewise would write them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.cli.bench.layouts import DType, is_integer

CODES_PER_UNIT = 64  # of 8-bit states


def zero_point(dtype: DType) -> int:
    return 128 if dtype == np.uint8 else 0


def real(x: Any) -> Any:
    values = x.astype(np.float32)
    return (values - zero_point(x.dtype)) / CODES_PER_UNIT if is_integer(x.dtype) else values


def stored(x: Any, dtype: DType) -> Any:
    if x.dtype == dtype or not is_integer(dtype):
        return x if x.dtype == dtype else real(x).astype(dtype)
    return lw.quantize(x, 1 / CODES_PER_UNIT, zero_point(dtype), dtype)


@dataclass(frozen=True)
class Network:
    """Weights are [layer, direction, input, gates * output], and `scale` is that of 8-bit ones."""

    algorithm: str
    activation: str
    direction: str
    result_types: tuple[DType, DType]

    def __call__(self, x: Any, h: Any, c: Any, attention: Any, scales: Any, *weights: Any) -> Any:
        layers, directions = weights[0].shape[:2]
        outputs, last_h, last_c = [x] * directions, [], []
        for number, (layer, side) in enumerate(np.ndindex(layers, directions)):
            own = [w if w is None else w[layer, side] for w in weights]
            states = stored(h[number], x.dtype), 0.0 if c is None else real(c[number])
            backwards = self.direction == "right2left" or side == 1
            outputs[side], *last = self._layer(
                outputs[side], *states, attention, scales, own, backwards
            )
            last_h, last_c = [*last_h, last[0]], [*last_c, last[1]]
        y = sum(map(real, outputs)) if self.direction == "sum" else np.concatenate(outputs, 2)
        results = map(stored, (y, np.stack(last_h)), self.result_types)
        return *results, None if c is None else np.stack(last_c)

    def _layer(
        self, x: Any, h: Any, c: Any, attention: Any, scales: Any, weights: Any, backwards: bool
    ) -> Any:
        w, u, bias, peephole, projection = weights
        steps, dtype, hidden = len(x), x.dtype, bias.shape[1]

        def times(a: Any, b: Any, scale: Any, columns: slice = slice(None)) -> Any:
            a, b = stored(a, dtype), b[:, columns]
            if scale is not None:
                a = lw.quantized(a, 1 / CODES_PER_UNIT, zero_point(dtype))
                b = lw.quantized(b, scale[columns] if len(scale) > 1 else scale)
            return lw.matmul(a, b, dtype=np.float32)

        inputs = times(x, w, scales[0]) + real(bias).ravel()[: w.shape[1]]

        def cell(t: Any, h: Any, c: Any) -> tuple[Any, Any]:
            if self.algorithm == "VANILLA_RNN":
                activation = {"RELU": lw.relu, "TANH": lw.tanh, "LOGISTIC": lw.sigmoid}
                return activation[self.activation](times(h, u, scales[0]) + inputs[t]), c
            if self.algorithm == "VANILLA_LSTM":
                i, f, new, o = np.split(times(h, u, scales[0]) + inputs[t], 4, 1)
                if peephole is not None:
                    i, f = i + peephole[0] * c, f + peephole[1] * c
                c = lw.sigmoid(f) * c + lw.sigmoid(i) * lw.tanh(new)
                h = lw.sigmoid(o if peephole is None else o + peephole[2] * c) * lw.tanh(c)
                return h if projection is None else times(h, projection, scales[1]), c
            gates, rest = slice(2 * hidden), slice(2 * hidden, None)
            is_linear_first = self.algorithm.startswith("LBR")
            product = times(h, u, scales[0], slice(None) if is_linear_first else gates)
            update, reset = np.split(lw.sigmoid(product[:, gates] + inputs[t][:, gates]), 2, 1)
            if is_linear_first:
                new = reset * (product[:, rest] + real(bias[3]))
            else:
                new = times(reset * real(h), u, scales[0], rest)
            update = update if attention is None else update * (1 - real(attention[t]))
            return update * real(h) + (1 - update) * lw.tanh(new + inputs[t][:, rest]), c

        def step(number: Any, state: Any) -> Any:
            outputs, t = state[0], steps - 1 - number if backwards else number
            h, c = cell(t, *state[1:])
            outputs[t] = h = stored(h, dtype)
            return outputs, h, c

        width = hidden if projection is None else projection.shape[1]
        state = np.zeros_like(x, shape=(steps, x.shape[1], width)), h, c
        # A single step may change the width of the state, which a loop may not.
        return step(0, state) if steps == 1 else lw.fori_loop(0, steps, step, state)
