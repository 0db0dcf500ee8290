"""What a model must satisfy before anything is done with it."""

from __future__ import annotations

from collections import Counter

from lanewise.base.errors import UnsupportedError
from lanewise.base.integers import counted
from lanewise.onnx.element_types import lacking_type
from lanewise.onnx.operators import OPERATORS
from lanewise.onnx.operators.table import CUSTOM_NAMES
from lanewise.onnx.structure import NEWEST_OPSET, OLDEST_OPSET, ModelError, OnnxGraph, OnnxNode

_TYPE_ATTRIBUTES = ("to", "output_dtype", "dtype")


def validate(graph: OnnxGraph) -> None:
    _refuse_what_we_lack(graph)
    defined = {*graph.inputs, *graph.constants, *graph.parameters}
    for node in graph.nodes:
        OPERATORS[node.operator].check_arguments(node)
        for name in node.reads():
            if name not in defined:
                raise ModelError(f"{node.title} reads {name!r}, which nothing before it defines")
        for name in filter(None, node.outputs):
            if name in defined:
                raise ModelError(f"{node.title} defines {name!r}, which is already defined")
            defined.add(name)
    for name in graph.outputs:
        if name not in defined:
            raise ModelError(f"nothing defines the output {name!r}")
    if not graph.outputs:
        raise ModelError("the model has no output")


def _refuse_what_we_lack(graph: OnnxGraph) -> None:
    counts = Counter(
        what for node in graph.nodes for what in _lacking(node, node.opset or graph.opset)
    )
    lacking = [f"{what} ({counted(n, 'node')})" for what, n in sorted(counts.items())]
    lacking += sorted(graph.lacking - set(counts))
    newest = max([graph.opset, *(node.opset for node in graph.nodes)])
    if newest > NEWEST_OPSET:
        lacking.append(f"opset {newest} (expected {OLDEST_OPSET} to {NEWEST_OPSET})")
    if lacking:
        advice = ". `lanewise.onnx.operator` adds or replaces an operator" * bool(counts)
        if any(what.startswith("com.microsoft.nchwc.") for what in counts):
            advice += (
                ". ONNX Runtime laid this file out for one kind of CPU, and does not say which; "
                "expected it saved with ORT_ENABLE_EXTENDED"
            )
        raise UnsupportedError(f"the model needs what Lanewise lacks: {'; '.join(lacking)}{advice}")


def _lacking(node: OnnxNode, opset: int) -> list[str]:
    operator = OPERATORS.get(node.operator)
    if operator is None:
        return [node.operator]
    if opset < operator.since:
        return [f"{node.operator} of opset {opset}, before {operator.since}"]
    if node.operator in CUSTOM_NAMES.values():  # whose attributes may mean anything
        codes = []
    else:
        codes = [node.attributes.get(key) for key in _TYPE_ATTRIBUTES]
    unknown = [key for key in node.attributes if not operator.takes(key)]
    types = [lacking_type(code) for code in codes if isinstance(code, int) and code]
    return [f"{node.operator} with the attribute {key}" for key in unknown] + [*filter(None, types)]
