"""`--rnn`: stacks of recurrent cells, forward. As in oneDNN, states pass on in the input's type."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.cli.bench.form import Computation, Near, TensorSpec, tensor
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference import recurrent
from lanewise.cli.bench.reference.eltwise import FUNCTIONS
from lanewise.cli.bench.syntax import options as o
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.keyed import keyed
from lanewise.cli.bench.syntax.problems import Shape
from lanewise.cli.bench.syntax.tags import ANY, Tag, parse_tag
from lanewise.cli.bench.syntax.values import split_fields
from lanewise.cli.bench.values import drawn_from, integers, reals
from lanewise.cli.bench.workloads.products import precision_error
from lanewise.cli.bench.workloads.recurrent import CODES_PER_UNIT, network, zero_point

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
_ACTIVATIONS = ("RELU", "TANH", "LOGISTIC")
_MOST_LAYERS = 128  # each is a loop of its own in the trace
# Values are of the order of 1, and the weights so small that errors fade from step to step.
_ERROR = 16  # in epsilons of f32
_STATE_ERROR = 2  # in steps of the states' type, around 1
_STATE_STEPS = {"f32": 0.0, "f16": 2.0**-10, "bf16": 2.0**-7}


def build(case: Case) -> Computation:
    algorithm, direction, tags = map(case.option, ("alg", "direction", "tag"))
    layers, steps = (case.option(key) or case.problem[key] for key in "lt")
    batch, sic, slc, dhc, dic = (case.problem[key] for key in ("mb", "sic", "slc", "dhc", "dic"))
    _check(case, layers, steps)
    data, iterated, result, wide = _CONFIGURATIONS[case.option("cfg")]
    cells = (layers, 2 if direction in ("concat", "sum") else 1)
    rows, is_lstm = (math.prod(cells), batch), algorithm == "VANILLA_LSTM"
    width = 2 * dic if direction == "concat" else dic
    x = _states(case, "src_layer", (steps, batch, slc), data, tags[0])
    y = _states(case, "dst_layer", (steps, batch, width), result, tags[2])
    h0 = _states(case, "src_iter", (*rows, sic), iterated)
    h = _states(case, "dst_iter", (*rows, dic), iterated)
    c0 = c = attention = None
    if is_lstm:
        c0, c = (_states(case, name, (*rows, dhc), wide) for name in ("src_iter_c", "dst_iter_c"))
    if "AUGRU" in algorithm:
        attention = tensor("attention", (steps, batch, 1), wide, values=reals(0, 1))
    parameters = _parameters(case, cells, data, wide)

    cell = algorithm
    reference_cell: recurrent.Cell = recurrent.lstm_cell if is_lstm else recurrent.gru_cell
    if algorithm == "VANILLA_RNN":
        cell = case.option("activation")
        reference_cell = recurrent.plain_cell(FUNCTIONS[cell.lower()])
    rounding = max(_STATE_ERROR * _STATE_STEPS.get(data, 1 / CODES_PER_UNIT), precision_error(case))
    error = _ERROR + rounding / np.finfo("f4").eps

    def reference(*arrays: Any) -> Any:
        scale, projection_scale, w, u, bias, peephole, projection = arrays[4:]
        if scale is not None:
            w, u = w * scale, u * scale
            projection = None if projection is None else projection * projection_scale
        w, u = (each.reshape(*each.shape[:3], -1, dhc) for each in (w, u))
        weights = recurrent.Weights(w, u, bias, peephole, projection)
        states = _decoded(arrays[0], x.dtype), _decoded(arrays[1], h0.dtype), *arrays[2:4]
        results = recurrent.stack(reference_cell, direction, weights, *states)
        errors = error * (1 + (direction == "sum")), error, error
        triples = zip(results, (y, h, c), errors, strict=True)
        return tuple(_encoded(values, spec.dtype, size) for values, spec, size in triples if spec)

    products = _GATES[algorithm] * dhc * (slc + sic) + case.option("with-projection") * dhc * dic
    return Computation(
        network(cell, direction, y.dtype, h.dtype),
        reference,
        [x, h0, c0, attention, *parameters],
        [y, h, c],
        raw=True,
        independent=[1],
        operations=2 * steps * math.prod(rows) * products,
    )


def _states(case: Case, name: str, shape: Shape, dtype: str, tag: Tag = ANY) -> TensorSpec:
    values = {"u8": integers(64, 192), "s8": integers(-64, 64)}.get(dtype, reals(-1, 1))
    gap = not case.option("trivial-strides") and not tag.blocks
    spec = tensor(name, (*shape[:2], shape[2] + gap), dtype, tag, values=values)
    return replace(spec, layout=spec.layout._replace(shape=shape))


def _parameters(case: Case, cells: Shape, data: str, wide: str) -> list[TensorSpec | None]:
    """In the order that `network` takes them."""
    sic, slc, dhc, dic = (case.problem[key] for key in ("sic", "slc", "dhc", "dic"))
    algorithm, tag, is_bytes = case.option("alg"), case.option("tag")[1], data in ("u8", "s8")
    gates, largest = _GATES[algorithm], 1 / math.sqrt(max(slc, sic, dhc))

    def scales(option: str, columns: int) -> TensorSpec | None:
        shape = (columns if case.option(option) == "per_oc" else 1,)
        values = drawn_from(largest / 256, largest / 128)
        return tensor(option, shape, values=values) if is_bytes else None

    def weights(name: str, tag: Tag, *shape: int) -> TensorSpec:
        values = integers(-127, 127) if is_bytes else reals(-largest, largest)
        spec = tensor(name, (*cells, *shape), "s8" if is_bytes else data, tag, values=values)
        return replace(spec, reshaped=(*cells, shape[0], math.prod(shape[1:])), constant=tag.is_any)

    peephole = tensor("weights_peephole", (*cells, 3, dhc), values=reals(-0.5, 0.5))
    return [
        scales("scaling", gates * dhc),
        scales("scaling-proj", dic),
        weights("weights_layer", tag, slc, gates, dhc),
        weights("weights_iter", tag, sic, gates, dhc),
        tensor("bias", (*cells, gates + ("LBR" in algorithm), dhc), wide, values=reals(-0.5, 1)),
        peephole if case.option("with-peephole") else None,
        weights("weights_projection", ANY, dhc, dic) if case.option("with-projection") else None,
    ]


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
    if layers > _MOST_LAYERS:
        raise not_supported(f"{layers} layers; the limit is {_MOST_LAYERS}")
    if case.option("prop").startswith("BWD"):
        raise not_supported("the backward pass of --rnn")


def _parse_tags(text: str) -> tuple[Tag, ...]:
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
