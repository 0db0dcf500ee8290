"""A model as plain data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lanewise.base.errors import ModelError as ModelError
from lanewise.runtime.memory.views import Array

OLDEST_OPSET, NEWEST_OPSET = 7, 29


class Port(NamedTuple):
    """An input or output as the model declares it. None stands for what it leaves open."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None  # a string names a size that may vary

    def __str__(self) -> str:
        sizes = ("...",) if self.shape is None else self.shape
        listed = ", ".join("?" if size is None else str(size) for size in sizes)
        return f"{'?' if self.dtype is None else self.dtype}[{listed}]"


class ModelMetadata(NamedTuple):
    """What a model says about itself, under ONNX Runtime's names."""

    custom_metadata_map: dict[str, str]
    description: str = ""
    domain: str = ""
    graph_description: str = ""
    graph_name: str = ""
    producer_name: str = ""
    version: int = 0


@dataclass(eq=False, slots=True)
class OnnxNode:
    """An empty name among the inputs or outputs is an optional one that is left out."""

    operator: str  # with its domain in front, unless that is the default one
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    guards: tuple[int, ...] = ()  # the numbers of the branches and bodies that it lies in
    function: Callable[..., Any] | None = None  # a pattern's replacement, in place of an operator
    opset: int = 0  # for a node from a function, if the model imports none

    @property
    def title(self) -> str:
        return f"the {self.operator} node {self.name or next(iter(self.outputs), '')!r}"

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def reads(self) -> list[str]:
        return [name for name in self.inputs if name]


@dataclass(eq=False)
class OnnxGraph:
    """Each node comes after those whose outputs it reads."""

    nodes: list[OnnxNode]
    constants: dict[str, Array]
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    opset: int = 0
    results: list[str] = field(default_factory=list)  # the outputs, of which one may come twice
    parameters: set[str] = field(default_factory=set)  # of the bodies that were inlined
    lacking: set[str] = field(default_factory=set)  # what the file holds and we cannot run
    data_files: set[str] = field(default_factory=set)  # relative to the model's folder
    metadata: ModelMetadata = field(default_factory=lambda: ModelMetadata({}))


class Inlined(NamedTuple):
    """What is left of a graph in an attribute. Its results follow the inputs of its node."""

    parameters: Sequence[str]
    inputs: Sequence[Port]
    outputs: Sequence[Port]


class Function(NamedTuple):
    """An operator that the model defines by other operators."""

    inputs: list[str]
    outputs: list[str]
    defaults: dict[str, Any]
    nodes: list[OnnxNode]
    opset: int  # 0 if it imports none


class Reference(NamedTuple):
    """An attribute, inside a function, whose value is that of the caller's attribute `name`."""

    name: str
