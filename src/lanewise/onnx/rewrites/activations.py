"""Recognises GELU, its tanh form and SiLU, in whatever order their factors were multiplied."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.structure import OnnxNode

_DEEPEST = 4
_TOLERANCE = 2e-6  # constants that were typed with fewer digits mean another function
_CUBIC = 0.044715
_PARTS = ("Add", "Mul", "Div", "Pow", "Erf", "Tanh", "Sigmoid")


class _Product(NamedTuple):
    coefficient: float
    factors: list[str]

    def equals(self, coefficient: float, factors: list[str]) -> bool:
        is_close = math.isclose(self.coefficient, coefficient, rel_tol=_TOLERANCE)
        return is_close and sorted(self.factors) == sorted(factors)


def recognize_activations(editor: Editor) -> None:
    for node in editor.nodes("Erf", "Tanh"):
        _recognize_gelu(editor, node)
    for node in editor.nodes("Sigmoid"):
        _recognize_silu(editor, node)


def _product(editor: Editor, name: str, atom: str, depth: int = _DEEPEST) -> _Product:
    """A value as a number times other values. It does not look inside `atom`."""
    if (number := editor.number(name)) is not None:
        return _Product(number, [])
    node = editor.producer(name, "Mul", "Div", "Pow") if depth and name != atom else None
    if node is not None:
        left, right = (_product(editor, each, atom, depth - 1) for each in node.inputs)
        if node.operator == "Mul":
            return _Product(left.coefficient * right.coefficient, left.factors + right.factors)
        if node.operator == "Div" and not right.factors and right.coefficient:
            return _Product(left.coefficient / right.coefficient, left.factors)
        if node.operator == "Pow" and right == (3, []) and left.coefficient == 1:
            return _Product(1, left.factors * 3)
    return _Product(1, [name])


def _candidates(editor: Editor, name: str) -> list[str]:
    """The values shortly before this one, of which it may be a polynomial."""
    found = [name]
    for _ in range(_DEEPEST):
        nodes = filter(None, (editor.producer(each, "Mul", "Div", "Add") for each in found))
        found = list(dict.fromkeys(found + [each for node in nodes for each in node.inputs]))
    return [each for each in found if editor.constant(each) is None]


def _products_after(editor: Editor, name: str) -> list[OnnxNode]:
    """The next two multiplications."""
    first = [node for node in editor.readers(name) if node.operator in ("Mul", "Div")]
    later = [node for each in first for node in editor.readers(each.outputs[0])]
    return first + [node for node in later if node.operator in ("Mul", "Div")]


def _is_tanh_argument(editor: Editor, name: str, x: str) -> bool:
    """`sqrt(2 / pi) * (x + 0.044715 * x**3)`, perhaps with x taken out of the sum."""
    outer = _product(editor, name, x)
    others = [factor for factor in outer.factors if factor != x]
    sum_ = editor.producer(others[0], "Add") if len(others) == 1 else None
    if sum_ is None:
        return False
    outside, slope = [x] * outer.factors.count(x), math.sqrt(2 / math.pi)
    terms = [_product(editor, each, x) for each in sum_.inputs]
    whole = [_Product(t.coefficient * outer.coefficient, t.factors + outside) for t in terms]
    linear, cubic = sorted(whole, key=lambda term: len(term.factors))
    return linear.equals(slope, [x]) and cubic.equals(slope * _CUBIC, [x] * 3)


def _recognize_gelu(editor: Editor, curve: OnnxNode) -> None:
    """`0.5 * x * (1 + curve(...))`."""
    shifted, argument = editor.sole_reader(curve.outputs[0]), curve.inputs[0]
    if not shifted or shifted.operator != "Add":
        return
    if editor.with_number(shifted) != (curve.outputs[0], 1):
        return
    for x in _candidates(editor, argument):
        if curve.operator == "Erf":
            approximate, fits = "none", _product(editor, argument, x).equals(math.sqrt(0.5), [x])
        else:
            approximate, fits = "tanh", _is_tanh_argument(editor, argument, x)
        for node in _products_after(editor, shifted.outputs[0]) if fits else ():
            if _product(editor, node.outputs[0], x).equals(0.5, [x, shifted.outputs[0]]):
                _redefine(editor, node, "Gelu", x, approximate=approximate)


def _recognize_silu(editor: Editor, sigmoid: OnnxNode) -> None:
    """`x * sigmoid(alpha * x)`."""
    node = editor.sole_reader(sigmoid.outputs[0])
    if node is not None and node.operator == "Mul":
        (x,) = [name for name in node.inputs if name != sigmoid.outputs[0]]
        alpha, factors = _product(editor, sigmoid.inputs[0], x)
        if factors == [x] and 0 < alpha < math.inf:
            _redefine(editor, node, "Swish", x, alpha=alpha)


def _redefine(editor: Editor, node: OnnxNode, operator: str, x: str, **attributes: object) -> None:
    if not _reads_vector(editor, node, x):
        editor.redefine(node, operator, [x], **attributes)
        return
    result, one = editor.fresh_name(), editor.add_constant(np.ones(1, np.int64))
    function = OnnxNode(operator, [x], [result], attributes)
    editor.replace(node, function, OnnxNode("Expand", [result, one], node.outputs))


def _reads_vector(editor: Editor, node: OnnxNode, x: str) -> bool:
    """Whether a number of this function of `x` has the shape (1,), which gives a scalar an axis."""
    for name in set(node.inputs) - {x}:
        constant, earlier = editor.constant(name), editor.producer(name, *_PARTS)
        if (constant is not None and constant.ndim) or (
            earlier and _reads_vector(editor, earlier, x)
        ):
            return True
    return False
