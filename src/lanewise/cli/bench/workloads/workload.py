"""Gives a driver's computation its tensors, and the attributes of its case."""

from typing import Any

from lanewise.cli.bench.form import Computation, TensorSpec
from lanewise.cli.bench.outcome import invalid_case, not_supported
from lanewise.cli.bench.reference.sampling import ScaledArray
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tensors import Held, Tensors
from lanewise.cli.bench.workloads import epilogue, products
from lanewise.cli.bench.workloads.quantization import scale_and_zero_point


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
    """One call of the library: its inputs, its outputs, and the stages before the first one."""

    def __init__(self, case: Case, computation: Computation, tensors: Tensors) -> None:
        self.computation, self.case, self._tensors = computation, case, tensors
        for entry in (*case.option("attr-scales"), *case.option("attr-zero-points")):
            if entry.argument not in computation.quantized:
                raise not_supported(f"scales or zero points of {entry.argument} in --{case.driver}")
        given = [*computation.inputs, *_specs(computation.dy)]
        self.input_type = _specs(*given)[0].dtype
        self.compute = epilogue.compute_type(
            *(s.dtype for s in _specs(*given, *computation.outputs))
        )
        self.stages: list[EpilogueStage] = []
        # With each tensor a `ScaledArray`; with a number or None, itself.
        self.inputs: list[tuple[Any, Any]] = [
            (s, self._input(s) if isinstance(s, TensorSpec) else s) for s in given
        ]
        self.first, *others = _specs(*computation.outputs)
        self.outputs = {self.first: self._result(self.first)}
        self.outputs |= {spec: tensors.held(spec, is_read=False) for spec in others}
        if computation.bias:
            self.stages.append(EpilogueStage("add", (tensors.held(computation.bias),)))
        self._add_closing_stages(self.first)

    def _input(self, spec: TensorSpec) -> Any:
        held: Any = self._tensors.held(spec)
        if spec in self.computation.outputs:  # its scale is the result's
            return ScaledArray(held)
        operand = ScaledArray(held, *scale_and_zero_point(self.case, self._tensors, spec))
        if self.computation.is_product:
            operand, stages = products.split_scale(spec, operand)
            self.stages += stages
        elif self.computation.scales_result and type(operand.zero_point) is not int:
            raise not_supported(f"a zero point of {spec.name} in --{self.case.driver}")
        elif self.computation.scales_result and type(operand.scale) is not int:
            self.stages.append(EpilogueStage("mul", (operand.scale,)))
            return ScaledArray(held)
        return operand

    def _result(self, spec: TensorSpec) -> Held:
        if not self.case.option("inplace"):
            is_read = any(post_op.kind == "sum" for post_op in self.case.option("attr-post-ops"))
            return self._tensors.held(spec, is_read)
        source = _specs(self.computation.dy, *self.computation.inputs)[0]
        if source.layout != spec.layout:
            raise invalid_case(
                f"in place, {source.name} and {spec.name} need the same shape, type and tag"
            )
        return self._tensors.held(source)

    def _add_closing_stages(self, spec: TensorSpec) -> None:
        case, tensors = self.case, self._tensors
        stages = epilogue.post_op_stages(case, tensors, spec, self.outputs[spec], self.compute)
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
        self.stages += stages


def _specs(*candidates: object) -> list[TensorSpec]:
    return [spec for spec in candidates if isinstance(spec, TensorSpec)]
