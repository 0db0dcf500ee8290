"""The messages of onnx.proto as plain data. The numbers are those of its fields."""

from __future__ import annotations

import mmap
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lanewise.onnx.element_types import dtype_of, lacking_type
from lanewise.onnx.file import tensors
from lanewise.onnx.file.downloads import HEAD_BYTES, failed_download
from lanewise.onnx.file.inlining import flatten
from lanewise.onnx.file.ordering import in_order, names_read
from lanewise.onnx.file.tensors import NIBBLE_TYPES
from lanewise.onnx.file.wire import Buffer, Message, damaged
from lanewise.onnx.limits import DEEPEST_GRAPH
from lanewise.onnx.operators.table import CUSTOM_NAMES, DEFAULT_DOMAINS, qualified
from lanewise.onnx.structure import (
    NEWEST_OPSET,
    Function,
    ModelError,
    ModelMetadata,
    OnnxGraph,
    OnnxNode,
    Port,
    Reference,
)
from lanewise.runtime.memory.views import Array

_BLOCK_GATHER = "com.microsoft.GatherBlockQuantized"


class _ModelField:
    PRODUCER, DOMAIN, VERSION, DESCRIPTION, METADATA = 2, 4, 5, 6, 14
    GRAPH, OPSETS, FUNCTIONS = 7, 8, 25


class _GraphField:
    NAME, DESCRIPTION = 2, 10
    NODES, INITIALIZERS, INPUTS, OUTPUTS, SPARSE_INITIALIZERS = 1, 5, 11, 12, 15


class _NodeField:
    INPUTS, OUTPUTS, NAME, OPERATOR, ATTRIBUTES, DOMAIN, OVERLOAD = 1, 2, 3, 4, 5, 7, 8


class _AttributeField:
    NAME, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS = range(1, 10)
    TYPE, REFERENCE, SPARSE_TENSOR = 20, 21, 22
    IS_SPARSE = 11  # the type of a sparse tensor


class _FunctionField:
    NAME, INPUTS, OUTPUTS, NODES, OPSETS, DOMAIN, DEFAULTS, OVERLOAD = 1, 4, 5, 7, 9, 10, 11, 13


def read_model(source: Path | bytes) -> OnnxGraph:
    """The main graph, with functions, branches and bodies inlined."""
    if isinstance(source, bytes):
        return _ModelReader(None).model(source, None)
    with source.open("rb", buffering=0) as file:
        try:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (ValueError, OSError):  # empty, or a pipe
            return _ModelReader(source).model(file.read(), None)
        with mapping:
            return _ModelReader(source).model(mapping, file)


def _qualified(domain: str, name: str, overload: str) -> str:
    name = qualified(domain, name)
    name = CUSTOM_NAMES.get(name, name)
    return f"{name}:{overload}" if overload else name


def _function_name(function: Message) -> str:
    field = _FunctionField
    return _qualified(*map(function.text, (field.DOMAIN, field.NAME, field.OVERLOAD)))


def _default_opset(imports: list[Message]) -> int:
    """0 if only other domains are imported."""
    versions = [entry.integer(2) for entry in imports if entry.text(1) in DEFAULT_DOMAINS]
    return versions[-1] if versions else 0


def _metadata(model: Message) -> ModelMetadata:
    def text(message: Message, field: int) -> str:  # a stray byte in a remark must not stop a model
        return message.contents(field).decode(errors="replace")

    field, graph = _ModelField, model.message(_ModelField.GRAPH)
    return ModelMetadata(
        {text(entry, 1): text(entry, 2) for entry in model.messages(field.METADATA)},
        description=text(model, field.DESCRIPTION),
        domain=text(model, field.DOMAIN),
        graph_description=text(graph, _GraphField.DESCRIPTION),
        graph_name=text(graph, _GraphField.NAME),
        producer_name=text(model, field.PRODUCER),
        version=model.integer(field.VERSION),
    )


class _ModelReader:
    def __init__(self, path: Path | None) -> None:
        self._path, self._depth, self._has_main = path, 0, False
        self._lacking: set[str] = set()
        self._data_files: set[str] = set()

    def model(self, data: Buffer, file: BinaryIO | None) -> OnnxGraph:
        if fault := failed_download(bytes(data[:HEAD_BYTES])):
            raise ModelError(f"the file {fault}")
        model = Message(data, file, 0, len(data))
        if not model.has(_ModelField.GRAPH):
            raise damaged("it has no graph")
        if not model.has(_ModelField.OPSETS):
            raise damaged("it names no opset")
        graph = self._graph(model.message(_ModelField.GRAPH))
        self._has_main = True  # the functions' graphs are read later
        graph.opset = _default_opset(model.messages(_ModelField.OPSETS))
        graph.metadata = _metadata(model)
        graph.lacking, graph.data_files = self._lacking, self._data_files
        functions = model.messages(_ModelField.FUNCTIONS)
        flatten(graph, {_function_name(f): cache(partial(self._function, f)) for f in functions})
        graph.opset = graph.opset or NEWEST_OPSET
        return graph

    def _graph(self, graph: Message) -> OnnxGraph:
        self._depth += 1
        if self._depth > 1 + DEEPEST_GRAPH:
            raise damaged(f"its graphs are nested more than {DEEPEST_GRAPH} deep")
        port = partial(self._port, is_inner=self._depth > 1 or self._has_main)
        results = list(map(port, graph.messages(_GraphField.OUTPUTS)))
        outputs = dict(results)
        nodes = in_order(list(map(self._node, graph.messages(_GraphField.NODES))))
        self._depth -= 1
        dense = {each.text(tensors.NAME): each for each in graph.messages(_GraphField.INITIALIZERS)}
        sparse = {
            each.message(tensors.SPARSE_VALUES).text(tensors.NAME): each
            for each in graph.messages(_GraphField.SPARSE_INITIALIZERS)
        }
        # Tools leave initializers behind, and those that nothing reads may be of any type.
        # A Constant node replaces one of its name, as in ONNX Runtime.
        read = {*outputs, *(name for node in nodes for name in names_read(node))}
        read -= {name for node in nodes if node.operator == "Constant" for name in node.outputs}
        constants = self._codes(dense, nodes, read - outputs.keys())
        read -= constants.keys()
        constants |= {name: self._tensor(each) for name, each in dense.items() if name in read}
        constants |= {name: self._sparse(each) for name, each in sparse.items() if name in read}
        stored = dense.keys() | sparse.keys()
        given = [each for each in graph.messages(_GraphField.INPUTS) if each.text(1) not in stored]
        names = [name for name, _ in results]
        return OnnxGraph(nodes, constants, dict(map(port, given)), outputs, results=names)

    def _function(self, function: Message) -> Function:
        field = _FunctionField
        return Function(
            function.texts(field.INPUTS),
            function.texts(field.OUTPUTS),
            dict(map(self._attribute, function.messages(field.DEFAULTS))),
            in_order(list(map(self._node, function.messages(field.NODES)))),
            _default_opset(function.messages(field.OPSETS)),
        )

    def _node(self, node: Message) -> OnnxNode:
        field = _NodeField
        attributes = map(self._attribute, node.messages(field.ATTRIBUTES))
        return OnnxNode(
            _qualified(
                node.text(field.DOMAIN), node.text(field.OPERATOR), node.text(field.OVERLOAD)
            ),
            node.texts(field.INPUTS),
            node.texts(field.OUTPUTS),
            # ONNX leaves names that start with two underscores to the tools.
            {key: value for key, value in attributes if not key.startswith("__")},
            node.text(field.NAME),
        )

    def _attribute(self, attribute: Message) -> tuple[str, Any]:
        field = _AttributeField
        name = attribute.text(field.NAME)
        if attribute.has(field.REFERENCE):
            return name, Reference(attribute.text(field.REFERENCE))
        if attribute.integer(field.TYPE) == field.IS_SPARSE:
            return name, self._sparse(attribute.message(field.SPARSE_TENSOR))
        match attribute.integer(field.TYPE) + 1:  # each type's field is the next number
            case field.FLOAT:
                return name, (_floats(attribute, field.FLOAT) or (0.0,))[-1]
            case field.INT:
                return name, attribute.integer(field.INT)
            case field.STRING:
                return name, attribute.text(field.STRING)
            case field.TENSOR:
                return name, self._tensor(attribute.message(field.TENSOR))
            case field.GRAPH:
                return name, self._graph(attribute.message(field.GRAPH))
            case field.FLOATS:
                return name, _floats(attribute, field.FLOATS)
            case field.INTS:
                return name, tuple(attribute.integers(field.INTS))
            case field.STRINGS:
                return name, tuple(attribute.texts(field.STRINGS))
        return name, None  # of a kind that none of our operators takes

    def _tensor(self, tensor: Message) -> Array:
        if self._lacks(tensor.integer(tensors.DATA_TYPE)):
            return np.empty(0)  # the model is refused once all that it lacks is known
        self._data_files |= tensors.data_files(tensor)
        return tensors.read_tensor(tensor, self._path)

    def _codes(
        self, dense: dict[str, Message], nodes: list[OnnxNode], read: set[str]
    ) -> dict[str, Array]:
        """The 4-bit constants that are only ever dequantised, as bytes."""
        names = {
            n for n in read & dense.keys() if dense[n].integer(tensors.DATA_TYPE) in NIBBLE_TYPES
        }
        for node in nodes if names else ():
            if node.operator not in ("DequantizeLinear", _BLOCK_GATHER):
                names.difference_update(names_read(node))
            elif node.operator == _BLOCK_GATHER and node.input(0) in names:
                node.attributes["unpacked"] = True
        self._data_files |= tensors.data_files(*[dense[name] for name in names])
        return {name: tensors.read_nibbles(dense[name], self._path) for name in sorted(names)}

    def _sparse(self, tensor: Message) -> Array:
        if self._lacks(tensor.message(tensors.SPARSE_VALUES).integer(tensors.DATA_TYPE)):
            return np.empty(0)
        self._data_files |= tensors.data_files(*tensors.sparse_parts(tensor))
        return tensors.read_sparse_tensor(tensor, self._path)

    def _port(self, value: Message, is_inner: bool) -> tuple[str, Port]:
        name, kind = value.text(1), value.message(2)
        if not is_inner and any(kind.has(field) for field in (4, 5, 8, 9)):
            self._lacking.add("inputs or outputs that are sequences, maps, optional or sparse")
        tensor = kind.message(1)
        code = tensor.integer(1)
        dtype = None if code == 0 or self._lacks(code) else dtype_of(code)
        sizes = tuple(map(_declared_size, tensor.message(2).messages(1)))
        return name, Port(dtype, sizes if tensor.has(2) else None)

    def _lacks(self, element_type: int) -> bool:
        lacking = lacking_type(element_type)
        if lacking is not None:
            self._lacking.add(lacking)
        return lacking is not None


def _floats(attribute: Message, field: int) -> tuple[float, ...]:
    if attribute.size(field) % 4:
        raise damaged("an attribute's floats are cut short")
    return tuple(np.frombuffer(attribute.contents(field), np.float32).tolist())


def _declared_size(dimension: Message) -> int | str | None:
    is_fixed = dimension.has(1) and dimension.integer(1) >= 0
    return dimension.integer(1) if is_fixed else dimension.text(2) or None
