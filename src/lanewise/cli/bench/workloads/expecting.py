"""The reference's side of a call: which elements of the outputs are checked, and against what."""

import math
from typing import Any

import numpy as np

from lanewise.cli.bench.form import Near, TensorSpec
from lanewise.cli.bench.layouts import DType
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.reference.post_ops import apply_stages
from lanewise.cli.bench.reference.sampling import Picks, ScaledArray, choose_picks
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.problems import Shape
from lanewise.cli.bench.tensors import contents
from lanewise.cli.bench.workloads import products
from lanewise.cli.bench.workloads.workload import CheckedCall


def expectations(call: CheckedCall, impl: str) -> dict[TensorSpec, tuple[Picks, list[Expected]]]:
    """For each output that has elements, those that are checked and what counts as right."""
    computation, first, shape = call.computation, call.first, call.first.shape
    if not any(spec.layout.size for spec in call.outputs):
        return {}
    independent = range(len(shape)) if computation.elementwise else computation.independent
    axes = [axis for axis in independent if all(_has(s, shape, axis) for s in call.outputs)]
    most = max(spec.layout.size for spec, _ in call.inputs if isinstance(spec, TensorSpec))
    share = max(most / max(first.layout.size, 1), 1)
    cost = computation.cost or (lambda counts: math.prod(counts) * share)
    picks = choose_picks(shape, [axis for axis in range(len(shape)) if axis not in axes], cost)

    def picks_of(spec: TensorSpec) -> Picks:
        return [
            picks[a] if a in axes and not spec.whole and _has(spec, shape, a) else np.arange(size)
            for a, size in enumerate(spec.shape)
        ]

    def seen(spec: Any, operand: Any) -> Any:
        if not isinstance(operand, ScaledArray):
            return operand
        operand = operand._replace(values=contents(operand.values))
        return operand if computation.cost else operand.at(picks_of(spec))

    arguments = [seen(*pair) for pair in call.inputs]
    results = computation.reference(*([picks] if computation.cost else []), *arguments)
    results = results if type(results) is tuple else (results,)
    stages = [EpilogueStage(kind, tuple(map(contents, xs))) for kind, xs in call.stages]
    factors, expected = [operand for _, operand in call.inputs[:2]], {}
    for spec, result in zip(computation.outputs, results, strict=False):
        if spec and spec.layout.size:
            own, own_stages = (picks, stages) if spec is first else (picks_of(spec), [])
            alternatives = result if isinstance(result, list) else [result]
            accepted = [_expected(x, tuple(map(len, own)), call.compute) for x in alternatives]
            if computation.is_product:
                accepted = [products.allowed(call.case, x, factors, impl) for x in accepted]
            expected[spec] = own, [apply_stages(x, own_stages, own, call.compute) for x in accepted]
    return expected


def _has(spec: TensorSpec, shape: Shape, axis: int) -> bool:
    return len(spec.shape) == len(shape) and spec.shape[axis] == shape[axis]


def _expected(result: Any, shape: Shape, compute: DType) -> Expected:
    if isinstance(result, Near):
        result = Expected(np.asarray(result.values), np.finfo(compute).eps * np.abs(result.size))
    values, slack = result if isinstance(result, Expected) else Expected(result)
    if np.ndim(slack):
        slack = np.broadcast_to(slack, np.shape(values)).reshape(shape)
    return Expected(np.asarray(values, np.float64).reshape(shape), slack)
