"""What an operator gets for a graph in one of its attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from lanewise.base.errors import Error
from lanewise.graph.nodes import current_graph
from lanewise.onnx.limits import TooLargeError
from lanewise.onnx.randomness import drawing_from, sources
from lanewise.onnx.structure import ModelError
from lanewise.onnx.values import Value

NodeBlock: TypeAlias = Any  # of blocks.py, which imports the operators


@dataclass
class ModelTrace:
    """What the blocks of one trace share."""

    dependence: Any
    constants: Mapping[str, Value]
    unrolled: int = 0  # rounds
    # The blocks that cannot run inside the native call, with whether that was inside another.
    not_native: set[tuple[NodeBlock, bool]] = field(default_factory=set)
    attempts: int = 0  # that are in progress


class Subgraph(NamedTuple):
    """A body or a branch, with the values that it reads from outside."""

    block: NodeBlock
    captured: Mapping[str, Value]
    tracing: ModelTrace

    @staticmethod
    def of(block: NodeBlock, values: Mapping[str, Value], tracing: ModelTrace) -> Subgraph:
        return Subgraph(block, {name: values[name] for name in block.free}, tracing)

    @property
    def outputs(self) -> Sequence[Any]:
        return self.block.source.outputs  # type: ignore[no-any-return]

    def __call__(self, *arguments: Value) -> list[Value]:
        names = self.block.source.parameters
        if len(arguments) != len(names):
            raise ModelError(f"its graph has {len(names)} inputs; expected {len(arguments)}")
        values = {**self.captured, **dict(zip(names, arguments, strict=True))}
        return self.block.trace(values, self.tracing)  # type: ignore[no-any-return]

    def in_round(self, number: Value, *arguments: Value) -> list[Value]:
        with drawing_from(sources.get() and [*sources.get(), number]):
            return self(*arguments)

    def attempt(self, natively: Callable[[], Any]) -> Any:
        """What `natively` gives, or None if the block needs values, or its shapes do not fit. If
        the model is at fault, the other way to run the block raises the error again."""
        tracing, state = self.tracing, current_graph().state
        key, refusals = (self.block, tracing.attempts > 0), state.refusals
        if key in tracing.not_native:
            return None
        tracing.attempts += 1
        try:
            return natively()
        except TooLargeError:
            raise
        except Error:
            tracing.not_native.add(key)
            state.refusals = refusals
            return None
        finally:
            tracing.attempts -= 1
