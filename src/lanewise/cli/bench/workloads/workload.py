"""Gives a driver's computation its tensors and attributes, for the library and the reference."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

import lanewise as lw
from lanewise.cli.bench.form import Computation, Function, Near, TensorSpec
from lanewise.cli.bench.layouts import DType, is_integer
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Picks, ScaledArray, choose_picks
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Shape
from lanewise.cli.bench.tensors import Held, Rearranged, Tensors, contents
from lanewise.cli.bench.workloads import epilogue, functions, products
from lanewise.cli.bench.workloads.quantization import scale_and_zero_point


class Prepared(Protocol):
    """The part of `lanewise.Primitive` that is used here."""

    @property
    def impl(self) -> str: ...

    def run(self) -> Any: ...

    def explain(self) -> str: ...


def checked_calls(
    case: Case, built: Computation | list[Computation], tensors: Tensors
) -> list["CheckedCall"]:
    computations = built if isinstance(built, list) else [built]
    in_place = bool(case.option("inplace"))
    specs = {s for c in computations for s in _specs(*c.inputs, c.dy, *c.outputs[in_place:])}
    copied = tuple(spec.layout for spec in specs if spec.constant)
    tensors.require_room(*(spec.layout for spec in specs), copied=copied)
    return [CheckedCall(case, computation, tensors) for computation in computations]


class CheckedCall:
    """One call of the library, and what its outputs should hold."""

    def __init__(self, case: Case, computation: Computation, tensors: Tensors) -> None:
        self.computation, self._case, self._tensors = computation, case, tensors
        for entry in (*case.option("attr-scales"), *case.option("attr-zero-points")):
            if entry.argument not in computation.quantized:
                raise not_supported(f"scales or zero points of {entry.argument} in --{case.driver}")
        self._specs = [*computation.inputs, *_specs(computation.dy)]
        self.input_type = _specs(*self._specs)[0].dtype
        specs = _specs(*self._specs, *computation.outputs)
        self._compute = epilogue.compute_type(*(spec.dtype for spec in specs))
        self._stages: list[EpilogueStage] = []
        self._inputs: list[Any] = [
            self._input(s) if isinstance(s, TensorSpec) else s for s in self._specs
        ]
        first, *others = _specs(*computation.outputs)
        self.outputs = {first: self._result(first)}
        self.outputs |= {spec: tensors.held(spec, is_read=False) for spec in others}
        if computation.bias:
            self._stages.append(EpilogueStage("add", (tensors.held(computation.bias),)))
        self._add_closing_stages(first)

    def _input(self, spec: TensorSpec) -> Any:
        held: Any = self._tensors.held(spec)
        if spec in self.computation.outputs:  # its scale is the result's
            return ScaledArray(held)
        operand = ScaledArray(held, *scale_and_zero_point(self._case, self._tensors, spec))
        if self.computation.is_product:
            operand, stages = products.split_scale(spec, operand)
            self._stages += stages
        elif self.computation.scales_result and type(operand.zero_point) is not int:
            raise not_supported(f"a zero point of {spec.name} in --{self._case.driver}")
        elif self.computation.scales_result and type(operand.scale) is not int:
            self._stages.append(EpilogueStage("mul", (operand.scale,)))
            return ScaledArray(held)
        return operand

    def _result(self, spec: TensorSpec) -> Held:
        if not self._case.option("inplace"):
            is_read = any(post_op.kind == "sum" for post_op in self._case.option("attr-post-ops"))
            return self._tensors.held(spec, is_read)
        source = _specs(self.computation.dy, *self._specs)[0]
        if source.layout != spec.layout:
            raise invalid_case(
                f"in place, {source.name} and {spec.name} need the same shape, type and tag"
            )
        return self._tensors.held(source)

    def _add_closing_stages(self, spec: TensorSpec) -> None:
        case, tensors = self._case, self._tensors
        stages = epilogue.post_op_stages(case, tensors, spec, self.outputs[spec], self._compute)
        scale, zero_point = scale_and_zero_point(case, tensors, spec)
        if type(scale) is not int:
            stages.append(EpilogueStage("div", (scale,)))
        if type(zero_point) is not int:
            if self.computation.sum_has_zero_point:
                stages = [
                    EpilogueStage(kind, (*operands[:2], zero_point) if kind == "sum" else operands)
                    for kind, operands in stages
                ]
            stages.append(EpilogueStage("add", (zero_point,)))
        self._stages += stages

    def prepare(self) -> Prepared:
        computation, compute = self.computation, self._compute
        function, is_product, raw = computation.function, computation.is_product, computation.raw
        is_backward, use_output = computation.dy is not None, computation.use_output
        first = next(iter(self.outputs))
        if computation.rounds_once and not self._stages and not is_integer(first.dtype):
            raw |= first.dtype == self.input_type
        inputs, quantizable = [], []
        for spec, operand in zip(self._specs, self._inputs, strict=True):
            if isinstance(spec, TensorSpec):
                quantizable.append(is_product and products.is_quantizable(spec, operand))
                values, scale, zero_point = operand
                if quantizable[-1] and isinstance(zero_point, float):
                    zero_point = np.array(zero_point, spec.dtype)
                order = self._order(spec)
                parts = (_passed(scale, order), _passed(zero_point, order))
                operand = (_passed(values, order, spec.constant), *parts)
            inputs.append(operand)
        order = self._order(first)
        stages = [
            (kind, tuple(_passed(operand, order) for operand in operands))
            for kind, operands in self._stages
        ]
        outs = [_passed(held, self._order(spec)) for spec, held in self.outputs.items()]
        wanted = [index for index, spec in enumerate(computation.outputs) if spec]
        stores = [_store_into(out) for out in outs]

        def seen(index: int, operand: Any) -> Any:
            if not isinstance(operand, tuple):
                return operand
            if is_product and index < 2:
                return products.factor(operand, quantizable[index], compute)
            return contents(operand[0]) if raw else functions.dequantized(operand, compute)

        def traced(inputs: list[Any], stages: list[EpilogueStage]) -> Any:
            values = [seen(index, operand) for index, operand in enumerate(inputs)]
            if is_product:
                results = function(*values, _sum_type(values[0], values[1], compute))
            elif is_backward:
                results = lw.vjp(function, use_output=use_output)(*values)
            else:
                results = function(*values)
            results = results if isinstance(results, tuple) else (results,)
            return tuple(
                store(results[index], stages if store is stores[0] else [], compute)
                for index, store in zip(wanted, stores, strict=True)
            )

        memory = tuple(out[0] if isinstance(out, tuple) else out for out in outs)
        prepared: Prepared = lw.jit(traced).prepare(inputs, stages, out=memory)
        return prepared

    def _order(self, spec: TensorSpec) -> Shape:
        order = spec.order or self.computation.order
        return tuple(order if len(order) == len(spec.shape) else range(len(spec.shape)))

    def expect(self, impl: str) -> dict[TensorSpec, tuple[Picks, list[Expected]]]:
        """For each output that has elements, those that are checked and what counts as right."""
        computation, first = self.computation, next(iter(self.outputs))
        if not any(spec.layout.size for spec in self.outputs):
            return {}
        shape = first.shape
        axes = [a for a in computation.independent if all(_has(s, shape, a) for s in self.outputs)]
        share = max(spec.layout.size for spec in _specs(*self._specs)) / max(first.layout.size, 1)
        cost = computation.cost or (lambda counts: math.prod(counts) * max(share, 1))
        picks = choose_picks(shape, [a for a in range(len(shape)) if a not in axes], cost)

        def picks_of(spec: Any) -> Picks:
            return [
                picks[a] if a in axes and not spec.whole and _has(spec, shape, a) else np.arange(n)
                for a, n in enumerate(spec.shape)
            ]

        inputs = [
            x._replace(values=contents(x.values)) if isinstance(x, ScaledArray) else x
            for x in self._inputs
        ]
        if computation.cost:
            results = computation.reference(picks, *inputs)
        else:
            pairs = zip(self._specs, inputs, strict=True)
            results = computation.reference(
                *(x.at(picks_of(s)) if isinstance(x, ScaledArray) else x for s, x in pairs)
            )
        results = results if type(results) is tuple else (results,)
        expected = {}
        for spec, result in zip(computation.outputs, results, strict=False):
            if spec and spec.layout.size:
                own = picks if spec is first else picks_of(spec)
                accepted = [
                    _expected(alternative, tuple(map(len, own)), self._compute)
                    for alternative in (result if isinstance(result, list) else [result])
                ]
                if computation.is_product:
                    accepted = [products.allowed(self._case, e, inputs[:2], impl) for e in accepted]
                if spec is first:
                    stages = [EpilogueStage(k, tuple(map(contents, o))) for k, o in self._stages]
                    accepted = [apply_stages(e, stages, own, self._compute) for e in accepted]
                expected[spec] = own, accepted
        return expected


def _store_into(out: Any) -> Function:
    """What takes a traced result to an output. It holds no array, which `jit` would capture."""
    array, *form = out if isinstance(out, tuple) else (out,)
    split, dtype = array.shape, array.dtype
    shape = tuple(form[2][axis] for axis in form[3]) if form else split

    def store(result: Any, stages: Sequence[EpilogueStage], compute: DType) -> Any:
        result = functions.through_stages(result.reshape(shape), stages, compute)
        result = functions.stored_as(result, dtype)
        return Rearranged(None, *form).to_stored(result, split) if form else result

    return store


def _specs(*candidates: object) -> list[TensorSpec]:
    return [spec for spec in candidates if isinstance(spec, TensorSpec)]


def _has(spec: TensorSpec, shape: Shape, axis: int) -> bool:
    return len(spec.shape) == len(shape) and spec.shape[axis] == shape[axis]


def _passed(value: Any, order: Shape, is_constant: bool = False) -> Any:
    """An argument of the traced function, which takes only plain tuples apart."""
    if isinstance(value, Rearranged):
        return tuple(value._replace(stored=_passed(value.stored, (), is_constant), order=order))
    if np.ndim(value) and order:
        value = value.transpose(order)
    return lw.constant(value) if is_constant else value


def _sum_type(left: Any, right: Any, compute: DType) -> DType:
    """Integers without scales are summed exactly."""
    are_codes = [is_integer(x.dtype) and not hasattr(x, "zero_point") for x in (left, right)]
    return np.dtype(np.int32) if all(are_codes) else compute


def _expected(result: Any, shape: Shape, compute: DType) -> Expected:
    if isinstance(result, Near):
        result = Expected(result.values, np.finfo(compute).eps * np.abs(result.size))
    values, slack = result if isinstance(result, Expected) else Expected(result)
    if np.ndim(slack):
        slack = np.broadcast_to(slack, np.shape(values)).reshape(shape)
    return Expected(np.asarray(values, np.float64).reshape(shape), slack)
