"""A model's nodes as nested blocks, and how a block is traced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lanewise.onnx.data_values import is_a_few_integers, known
from lanewise.onnx.evaluation import BoundNode
from lanewise.onnx.half_floats import UnroundedValues
from lanewise.onnx.structure import Inlined
from lanewise.onnx.subgraphs import ModelTrace, Subgraph
from lanewise.onnx.values import Value


class _Step(NamedTuple):
    bound: BoundNode
    inputs: Sequence[str]  # without the results of its blocks
    blocks: Mapping[str, NodeBlock]
    dropped: list[str]  # the values that nothing after it reads


class NodeBlock:
    """The model itself, a loop's body or a branch: the nodes that its results need."""

    def __init__(
        self,
        results: Sequence[str],
        producers: Mapping[str, tuple[int, BoundNode]],
        source: Inlined | None = None,
        depth: int = 0,
    ) -> None:
        """`producers` has each value's node, with its position."""
        self.results, self.source = results, source or Inlined((), (), ())
        steps: dict[int, _Step] = {}
        reads: dict[int, list[str]] = {}
        free, pending = dict[str, None](), list(results)
        while pending:
            position, bound = producers.get(name := pending.pop(), (0, None))
            if bound is None or len(bound.node.guards) < depth:
                free[name] = None
            elif position not in steps:
                step = steps[position] = _step(bound, producers, depth)
                inner = [name for block in step.blocks.values() for name in block.free]
                reads[position] = [*step.inputs, *inner]
                pending += reads[position]
        self.free: list[str] = [
            name for name in free if name and name not in self.source.parameters
        ]
        self.steps = [steps[position] for position in sorted(steps)]
        # A cut stores all values that are still referred to.
        live = {"", *results}
        for position in sorted(steps, reverse=True):
            names = dict.fromkeys([*steps[position].bound.node.outputs, *reads[position]])
            steps[position].dropped.extend([name for name in names if name not in live])
            live.update(reads[position])
        self.compiled: Any = None  # a body by itself: see looping.py

    def trace(self, values: dict[str, Value], tracing: ModelTrace) -> list[Value]:
        """Takes `values` over, which has the free names and the parameters."""
        unrounded, dependence = UnroundedValues(), tracing.dependence
        for bound, inputs, blocks, dropped in self.steps:
            values[""], outputs = None, bound.node.outputs
            is_counted = not dependence.counted.isdisjoint(outputs) and not bound.is_structural
            for i, name in enumerate(inputs):
                is_wanted = is_counted and name in dependence.counted and i not in bound.shape_only
                if i in bound.known or (is_wanted and is_a_few_integers(values[name])):
                    values[name] = known(values[name], as_size=i in bound.sized)
            given = [values[name] for name in inputs]
            if bound.is_structural:
                graphs = {key: Subgraph.of(each, values, tracing) for key, each in blocks.items()}
                results: Sequence[Value] = bound.apply(given, **graphs)
                del graphs
            elif dependence.computed.isdisjoint(outputs):
                results = unrounded.trace(bound, given)
            else:
                results = bound.compute(given)
            values.update(zip(outputs, results, strict=False))
            del given, results
            for name in dropped:
                values.pop(name, None)
                unrounded.forget(name)
        return [values[name] for name in self.results]


def _step(bound: BoundNode, producers: Mapping[str, Any], depth: int) -> _Step:
    inputs, blocks = bound.node.inputs, {}
    for key, source in reversed(bound.node.attributes.items()):
        if type(source) is Inlined:
            own = len(inputs) - len(source.outputs)
            inputs, blocks[key] = (
                inputs[:own],
                NodeBlock(inputs[own:], producers, source, depth + 1),
            )
    return _Step(bound, inputs, blocks, [])
