"""Recognises layer norm and RMS norm. Their scale and shift stay ordinary nodes, which fuse."""

from __future__ import annotations

from lanewise.onnx.operators.table import INTERNAL
from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode

Axes = tuple[int, ...]


def recognize_norms(editor: Editor) -> None:
    for node in editor.nodes("Div", "Mul"):
        for x, root in _quotients(editor, node):
            _recognize(editor, node, x, root)


def _quotients(editor: Editor, node: OnnxNode) -> list[tuple[str, str]]:
    """The ways to read the node as a dividend and a divisor."""
    left, right = node.inputs
    if node.operator == "Div":
        return [(left, right)]
    found = []
    for x, other in ((left, right), (right, left)):
        inverse = editor.producer(other, "Reciprocal", "Div")
        if inverse is not None and (
            len(inverse.inputs) == 1 or editor.number(inverse.inputs[0]) == 1
        ):
            found.append((x, inverse.inputs[-1]))
    return found


def _recognize(editor: Editor, node: OnnxNode, x: str, divisor: str) -> None:
    """`x / sqrt(mean(x**2) + epsilon)`, where x may be `y - mean(y)`."""
    root = editor.producer(divisor, "Sqrt")
    sum_ = root and editor.with_number(editor.producer(root.inputs[0], "Add"))
    mean = sum_ and _mean(editor, sum_[0])
    if not sum_ or not mean or _squared(editor, mean[0]) != x:
        return
    axes, epsilon = mean[1], sum_[1]
    difference = editor.producer(x, "Sub")
    if difference and _mean(editor, difference.inputs[1]) == (difference.inputs[0], axes):
        operator, x = "Standardize", difference.inputs[0]
    else:
        operator = "DivideByRms"
    editor.redefine(node, INTERNAL + operator, [x], axes=axes, epsilon=epsilon)


def _mean(editor: Editor, name: str) -> tuple[str, Axes] | None:
    node = editor.producer(name, "ReduceMean")
    if node is None or not node.attributes.get("keepdims", 1):
        return None
    given = editor.constant(node.input(1))
    axes = node.attributes.get("axes") if given is None else tuple(given.reshape(-1).tolist())
    return (node.inputs[0], axes) if axes else None


def _squared(editor: Editor, name: str) -> str | None:
    node = editor.producer(name, "Pow", "Mul")
    if node is None:
        return None
    base, other = node.inputs
    is_square = editor.number(other) == 2 if node.operator == "Pow" else other == base
    return base if is_square else None
