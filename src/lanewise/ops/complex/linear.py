"""The operations that only move or add up elements, on complex arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from lanewise.graph import shaping
from lanewise.graph.complex import reals_only
from lanewise.graph.dtypes import part_type
from lanewise.graph.formula import Formula
from lanewise.graph.nodes import Node
from lanewise.graph.operation import ArrayType, Operation
from lanewise.graph.records import Reduce, Scatter, Take, UpdateSlice
from lanewise.graph.spans import whole
from lanewise.ops.complex.pairs import Pair, Value
from lanewise.ops.rules import result_nodes


def by_parts(operation: Operation, inputs: list[Any], types: Sequence[ArrayType]) -> list[Value]:
    """Once for each part, unless the operation can take packed arrays as they lie."""
    if not operation.is_linear:
        raise reals_only(operation.name)
    results = operation.result_types(*types)
    changes: Any = {f.name: _for_reals(getattr(operation, f.name)) for f in fields(operation)}
    operation = replace(operation, **changes)
    if packed := _on_packed(operation, *inputs):
        return [Pair(*result_nodes(*packed))]
    real, imag = (
        result_nodes(operation, tuple([x.parts[i] if type(x) is Pair else x for x in inputs]))
        for i in (0, 1)
    )
    triples = zip(real, imag, results, strict=True)
    return [Pair(a, b) if result.dtype.kind == "c" else a for a, b, result in triples]


def _for_reals(field: Any) -> Any:
    if isinstance(field, Formula):
        terms = tuple([replace(term, dtype=part_type(term.dtype)) for term in field.terms])
        return Formula(tuple(map(part_type, field.inputs)), terms, field.outputs)
    return part_type(field) if isinstance(field, np.dtype) else field


def _on_packed(op: Operation, z: Any, *others: Any) -> tuple[Operation, tuple[Node, ...]] | None:
    """The operation with a last axis for the parts, and its inputs. An update of a packed array
    can then be done in place."""
    if type(op) is UpdateSlice:
        return replace(op, region=(*op.region, whole(2))), (z.packed, others[0].packed)
    if type(z) is not Pair or not z.is_packed:
        return None
    if type(op) is Scatter:
        values, *indices = others
        op = replace(op, region=(*op.region, whole(2)), places=(*op.places, len(values.shape)))
        return op, (z.packed, values.packed, *[shaping.reshape(i, (*i.shape, 1)) for i in indices])
    if type(op) is Take and op.axis < len(z.shape) - 1:
        return replace(op, shape=(*op.shape, 2)), (z.packed, *others)
    if type(op) is Reduce and len(z.shape) - 1 not in op.axes:
        return replace(op, shape=(*op.shape, 2), full_shape=z.packed.shape), z.nodes
    return None
