"""`--rnn`: stacks of recurrent cells, forward. As in oneDNN, states pass on in the input's type."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.cli.bench.form import Computation, Near, TensorSpec, tensor
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference import recurrent
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed
from lanewise.cli.bench.syntax.tags import ANY, parse_tag
from lanewise.cli.bench.syntax.values import split_fields
from lanewise.cli.bench.values import drawn_from, integers, reals
from lanewise.cli.bench.workloads.products import precision_error
from lanewise.cli.bench.workloads.recurrent import CODES_PER_UNIT, Network, zero_point

_GATES = {"VANILLA_RNN": 1, "VANILLA_LSTM": 4}
_GATES |= dict.fromkeys(("VANILLA_GRU", "LBR_GRU", "VANILLA_AUGRU", "LBR_AUGRU"), 3)
# The types of src_layer, of both iter tensors, of dst_layer, and of the bias and the cell state.
_CONFIGURATIONS = {
    **{name: (name,) * 4 for name in ("f32", "bf16", "f16")},
    **{f"{name}f32": (name, name, name, "f32") for name in ("bf16", "f16")},
    **{
        state + byte + state + result: (byte, state, result, "f32")
        for byte in ("u8", "s8")
        for state in (byte, "f32")
        for result in (byte, "f32")
    },
}
_ACTIVATIONS = {"RELU": lambda x: np.maximum(x, 0), "TANH": np.tanh, "LOGISTIC": recurrent.logistic}
# Values are of the order of 1, and the weights so small that errors fade from step to step.
_ERROR = 16  # in epsilons of f32
_STATE_ERROR = 2  # in steps of the states' type, around 1
_STATE_STEPS = {"f32": 0.0, "f16": 2.0**-10, "bf16": 2.0**-7}


def build(case: Case) -> Computation:
    algorithm, direction = case.option("alg"), case.option("direction")
    layers, steps = (case.option(key) or case.problem[key] for key in "lt")
    batch, sic, slc, dhc, dic = (case.problem[key] for key in ("mb", "sic", "slc", "dhc", "dic"))
    _check(case, layers, steps)
    data, iterated, result, wide = _CONFIGURATIONS[case.option("cfg")]
    is_bytes, tags, gates = data in ("u8", "s8"), case.option("tag"), _GATES[algorithm]
    cells = (layers, 2 if direction in ("concat", "sum") else 1)

    def states(name: str, shape: tuple[int, ...], dtype: str, tag: Any = ANY) -> TensorSpec:
        values = {"u8": integers(64, 192), "s8": integers(-64, 64)}.get(dtype, reals(-1, 1))
        spec = tensor(name, shape, dtype, tag, values=values)
        if not case.option("trivial-strides") and not spec.layout.blocks:
            strides = tuple(s if s == 1 else s + s // min(shape[2], s) for s in spec.layout.strides)
            spec.layout = spec.layout._replace(strides=strides)
        return spec

    def iterations(name: str, width: int, dtype: str) -> TensorSpec:
        return states(name, (math.prod(cells), batch, width), dtype)

    largest = 1 / math.sqrt(max(slc, sic, dhc))

    def weights(name: str, *shape: int, tag: Any = ANY) -> TensorSpec:
        values = integers(-127, 127) if is_bytes else reals(-largest, largest)
        spec = tensor(name, (*cells, *shape), "s8" if is_bytes else data, tag, values=values)
        return replace(spec, reshaped=(*cells, shape[0], math.prod(shape[1:])), constant=tag.is_any)

    def scales(option: str, columns: int) -> TensorSpec | None:
        shape = (columns if case.option(option) == "per_oc" else 1,)
        values = drawn_from(largest / 256, largest / 128)
        return tensor(option, shape, values=values) if is_bytes else None

    def optional(is_there: bool, spec: TensorSpec) -> TensorSpec | None:
        return spec if is_there else None

    is_lstm, biases = algorithm == "VANILLA_LSTM", gates + algorithm.startswith("LBR")
    attention = tensor(
        "attention", (steps, batch, 1), wide if is_bytes else data, values=reals(0, 1)
    )
    peephole = tensor("weights_peephole", (*cells, 3, dhc), values=reals(-0.5, 0.5))
    inputs = [
        states("src_layer", (steps, batch, slc), data, tags[0]),
        iterations("src_iter", sic, iterated),
        optional(is_lstm, iterations("src_iter_c", dhc, wide)),
        optional("AUGRU" in algorithm, attention),
        *(scales("scaling", gates * dhc), scales("scaling-proj", dic)),
        weights("weights_layer", slc, gates, dhc, tag=tags[1]),
        weights("weights_iter", sic, gates, dhc, tag=tags[1]),
        tensor("bias", (*cells, biases, dhc), wide, values=reals(-0.5, 1)),
        optional(case.option("with-peephole"), peephole),
        optional(case.option("with-projection"), weights("weights_projection", dhc, dic)),
    ]
    y = states("dst_layer", (steps, batch, dic * (1 + (direction == "concat"))), result, tags[2])
    h, c = iterations("dst_iter", dic, iterated), iterations("dst_iter_c", dhc, wide)
    network = Network(algorithm, case.option("activation"), direction, (y.dtype, h.dtype))
    stored_types = [spec.dtype for spec in inputs[:2] if spec]
    state_step = _STATE_STEPS.get(data, 1 / CODES_PER_UNIT)
    error = _ERROR + max(_STATE_ERROR * state_step, precision_error(case)) / np.finfo("f4").eps

    def function(x: Any, h: Any, c: Any, attention: Any, scale: Any, other: Any, *rest: Any) -> Any:
        return network(x, h, c, attention, (scale, other), *rest)

    def reference(
        x: Any, h0: Any, c0: Any, attention: Any, scale: Any, other: Any, *ws: Any
    ) -> Any:
        w, u, bias, peephole, projection = ws
        if is_bytes:
            w, u, projection = (
                w * scale,
                u * scale,
                None if projection is None else projection * other,
            )
        w, u = (each.reshape(*each.shape[:3], gates, dhc) for each in (w, u))
        cell: Any = recurrent.lstm_cell if is_lstm else recurrent.gru_cell
        if gates == 1:
            cell = recurrent.plain_cell(_ACTIVATIONS[case.option("activation")])
        x, h0 = map(_decoded, (x, h0), stored_types)
        parts = recurrent.Weights(w, u, bias, peephole, projection)
        results = recurrent.stack(cell, direction, parts, x, h0, c0, attention)
        pairs = zip(results, (y, h, c), (1 + (direction == "sum"), 1, 1), strict=True)
        return tuple(_encoded(r, spec.dtype, error * n) for r, spec, n in pairs if r is not None)

    columns = gates * dhc * (slc + sic) + case.option("with-projection") * dhc * dic
    operations = 2 * math.prod(cells) * steps * batch * columns
    outputs = [y, h, optional(is_lstm, c)]
    return Computation(
        function, reference, inputs, outputs, raw=True, independent=[1], operations=operations
    )


def _decoded(values: Any, dtype: DType) -> Any:
    return (values - zero_point(dtype)) / CODES_PER_UNIT if is_integer(dtype) else values


def _encoded(values: Any, dtype: DType, error: Any) -> Near:
    size = error * np.maximum(1, np.abs(values))
    if is_integer(dtype):
        return Near(values * CODES_PER_UNIT + zero_point(dtype), size * CODES_PER_UNIT)
    return Near(values, size)


def _check(case: Case, layers: int, steps: int) -> None:
    algorithm, sizes = case.option("alg"), case.problem
    has_projection, is_plain = case.option("with-projection"), algorithm == "VANILLA_RNN"
    is_extended = has_projection or case.option("with-peephole")
    faults = {
        "only LSTM has a peephole or a projection": is_extended and algorithm != "VANILLA_LSTM",
        "without a projection, dic must be dhc": sizes["dic"] != sizes["dhc"]
        and not has_projection,
        "with several layers, slc must be dic": layers > 1 and sizes["slc"] != sizes["dic"],
        "with several steps, and in a GRU, sic must be dic": sizes["sic"] != sizes["dic"]
        and (steps > 1 or "GRU" in algorithm),
        "the plain cell needs an activation": is_plain and case.option("activation") == "UNDEF",
        "the plain cell has no 8-bit form": is_plain and "8" in case.option("cfg"),
    }
    for reason, is_found in faults.items():
        if is_found:
            raise invalid_case(reason)
    if case.option("prop").startswith("BWD"):
        raise not_supported("the backward pass of --rnn")


def _parse_tags(text: str) -> tuple[Any, ...]:
    fields = split_fields(text, (1, 3), "one tag or SRC:WEI:DST")
    return tuple(map(parse_tag, fields)) * (3 // len(fields))


_OPTIONS = (
    *(replace(o.direction("FWD_I"), name="prop"), o.keyword("cfg", *_CONFIGURATIONS)),
    *(o.Option("tag", "any:any:any", _parse_tags), o.keyword("alg", *_GATES)),
    *(o.boolean("with-peephole"), o.boolean("with-projection")),
    *(o.keyword(name, "common", "per_oc", "none") for name in ("scaling", "scaling-proj")),
    o.keyword("direction", "left2right", "right2left", "concat", "sum"),
    o.keyword("activation", *_ACTIVATIONS, "UNDEF"),
    o.boolean("skip-nonlinear"),  # benchdnn's way to check long chains
    replace(o.boolean("trivial-strides"), default="true"),
    *(o.flags("O"), o.count("l", 0), o.count("t", 0), o.BATCH, *o.ATTRIBUTES),
)
_PROBLEM = keyed("", l=1, t=1, mb=2, sic=None, slc="sic", dhc="sic", dic="dhc")
_EXAMPLE = "--alg=VANILLA_LSTM --direction=concat t5mb4sic24"
DRIVER = o.Driver("rnn", _PROBLEM, _OPTIONS, build, _EXAMPLE)
