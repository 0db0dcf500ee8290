"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError, ShapeError
from lanewise.base.frozen import NamedTuple
from lanewise.onnx.operators.table import OPERATORS, operator
from lanewise.onnx.values import Value, one_of
from lanewise.ops.matmul import matmul
from lanewise.ops.recurrent import Cell, Function, gru_cell, lstm_cell, recur, rnn_cell
from lanewise.ops.widening import widened

# By their names in lower case: the operator, and how many of alpha and beta it takes.
_ACTIVATIONS = {
    name.lower(): (name, count)
    for count, names in enumerate(
        ["Relu Tanh Sigmoid Softsign Softplus", "LeakyRelu ThresholdedRelu Elu", "HardSigmoid"]
    )
    for name in names.split()
}
_WITHOUT_OPERATOR: dict[str, Callable[..., Any]] = {
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x),
}


class RecurrentLayer(NamedTuple):
    """The attributes that all recurrent operators have."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    layout: int = 0

    @property
    def directions(self) -> int:
        one_of(self.direction, "direction", "forward", "reverse", "bidirectional")
        return 1 + (self.direction == "bidirectional")

    def functions(self, *defaults: str) -> list[list[Function]]:
        """For each direction. The first two take clipped inputs."""
        names, each = self.activations or defaults * self.directions, len(defaults)
        if len(names) < each * self.directions:
            raise ArgumentError(f"activations is {names}; expected {each} for each direction")
        numbers = {"alpha": iter(self.activation_alpha), "beta": iter(self.activation_beta)}
        found: list[Function] = []
        for position, name in enumerate(names):
            key = one_of(name.lower(), "an activation", *_ACTIVATIONS, *_WITHOUT_OPERATOR)
            title, count = _ACTIVATIONS.get(key, ("", 2))
            given = {k: next(numbers[k], None) for k in list(numbers)[:count]}
            function = OPERATORS[title].function if title else _WITHOUT_OPERATOR[key]
            bound = partial(function, **{k: v for k, v in given.items() if v is not None})
            is_clipped = self.clip is not None and position % each < 2
            found.append(partial(_clipped, bound, self.clip) if is_clipped else bound)
        return [found[i * each :][:each] for i in range(self.directions)]

    def run(
        self,
        cells: Sequence[Cell],
        projected: Value,
        lengths: Value,
        initial: Sequence[Value],
        hidden: int,
    ) -> list[Value]:
        """The operator's outputs. `projected` has the input's first two axes, and then all gates
        of one direction before those of the other. An initial state may be None."""
        projected = projected.transpose(1, 0, 2) if self.layout else projected
        count, batch = self.directions, projected.shape[1]
        shape = (batch, count, hidden) if self.layout else (count, batch, hidden)
        _check_shapes(sequence_lens=(lengths, (batch,)))
        states = []
        for state in initial:
            _check_shapes(**{"an initial state": (state, shape)})
            state = np.zeros_like(projected, shape=shape) if state is None else state
            states.append(np.moveaxis(state.astype(projected.dtype), self.layout, 0))
        results = []
        for i, (cell, x) in enumerate(zip(cells, np.split(projected, count, 2), strict=True)):
            backwards = i == 1 or self.direction == "reverse"
            outputs, last = recur(cell, x, [s[i] for s in states], lengths, backwards=backwards)
            results.append([outputs, *last])
        every, *ends = zip(*results, strict=True)
        # Exporters put the directions beside the hidden axis next, which is then no copy.
        y = np.stack(every, 2).transpose((1, 0, 2, 3) if self.layout else (0, 2, 1, 3))
        return [y, *[np.stack(each, self.layout) for each in ends]]


def _clipped(function: Function, bound: Any, x: Value) -> Value:
    return function(np.clip(x, -bound, bound))


def _check_shapes(**inputs: tuple[Value, tuple[int, ...]]) -> None:
    for name, (value, shape) in inputs.items():
        if value is not None and value.shape != shape:
            raise ShapeError(f"{name} has the shape {value.shape}; expected {shape}")


def _hidden_size(
    layer: RecurrentLayer, gates: int, x: Value, w: Value, r: Value, b: Value, said: int
) -> int:
    if x.ndim != 3 or r.ndim != 3:
        raise ShapeError(f"X and R have the shapes {x.shape} and {r.shape}; expected three axes")
    count, hidden = layer.directions, said or r.shape[2]
    _check_shapes(
        W=(w, (count, gates * hidden, x.shape[2])),
        R=(r, (count, gates * hidden, hidden)),
        B=(b, (count, 2 * gates * hidden)),
    )
    return hidden


def _times(x: Value, weights: Value) -> Value:
    """16-bit floats stay in f32 from the first step to the last."""
    return matmul(widened(x), widened(weights).T)


def _projected(x: Value, w: Value, bias: Value) -> Value:
    product = _times(x, w.reshape(w.shape[0] * w.shape[1], w.shape[2]))
    return product if bias is None else product + bias.reshape(-1)


def summed_biases(b: Value) -> Value:
    """Those of the input's product and of the state's, for each direction."""
    return None if b is None else np.add(*np.split(widened(b), 2, 1))


@operator("RNN", since=7)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value = None,
    sequence_lens: Value = None,
    initial_h: Value = None,
    /,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Value, ...]:
    layer = RecurrentLayer(activation_alpha, activation_beta, activations, clip, direction, layout)
    hidden = _hidden_size(layer, 1, x, w, r, b, hidden_size)
    cells = [
        rnn_cell(partial(_times, weights=r[i]), function)
        for i, (function,) in enumerate(layer.functions("Tanh"))
    ]
    projected = _projected(x, w, summed_biases(b))
    results = layer.run(cells, projected, sequence_lens, [initial_h], hidden)
    return tuple([each.astype(x.dtype) for each in results])


@operator("LSTM", since=7)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value = None,
    sequence_lens: Value = None,
    initial_h: Value = None,
    initial_c: Value = None,
    p: Value = None,
    /,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Value, ...]:
    layer = RecurrentLayer(activation_alpha, activation_beta, activations, clip, direction, layout)
    hidden = _hidden_size(layer, 4, x, w, r, b, hidden_size)
    products = [partial(_times, weights=r[i]) for i in range(layer.directions)]
    cells = lstm_cells(layer, products, p, hidden, input_forget)
    projected = _projected(x, w, summed_biases(b))
    results = layer.run(cells, projected, sequence_lens, [initial_h, initial_c], hidden)
    return tuple([each.astype(x.dtype) for each in results])


def lstm_cells(
    layer: RecurrentLayer, products: Sequence[Function], p: Value, hidden: int, input_forget: int
) -> list[Cell]:
    """From each direction's product with its state."""
    _check_shapes(P=(p, (layer.directions, 3 * hidden)))
    return [
        lstm_cell(
            products[i],
            functions,
            None if p is None else widened(p)[i].reshape(3, hidden),
            couples_gates=bool(input_forget),
        )
        for i, functions in enumerate(layer.functions("Sigmoid", "Tanh", "Tanh"))
    ]


@operator("GRU", since=7)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value = None,
    sequence_lens: Value = None,
    initial_h: Value = None,
    /,
    *,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    activations: Any = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Value, ...]:
    layer = RecurrentLayer(activation_alpha, activation_beta, activations, clip, direction, layout)
    hidden = _hidden_size(layer, 3, x, w, r, b, hidden_size)
    bias = None
    if b is not None:
        b = widened(b)
        bias = np.concatenate(
            [summed_biases(b)[:, : 2 * hidden], b[:, 2 * hidden : 3 * hidden]], axis=1
        )
    cells = [
        gru_cell(
            partial(lambda weights, h, columns: _times(h, weights[columns]), r[i]),
            functions,
            0 if b is None else b[i, 5 * hidden :],
            resets_after=bool(linear_before_reset),
        )
        for i, functions in enumerate(layer.functions("Sigmoid", "Tanh"))
    ]
    results = layer.run(cells, _projected(x, w, bias), sequence_lens, [initial_h], hidden)
    return tuple([each.astype(x.dtype) for each in results])
