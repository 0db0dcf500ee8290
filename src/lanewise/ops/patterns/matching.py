"""The table of patterns, and the search for them in a graph."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from lanewise.base.discovery import modules
from lanewise.graph.dtypes import FLOAT64, is_float
from lanewise.graph.nodes import Graph, Node, NodeKind
from lanewise.graph.operation import Operation
from lanewise.graph.shaping import broadcast
from lanewise.ops.expressions import convert
from lanewise.ops.patterns.terms import Monomial, function_of, sorted_terms, within_reach
from lanewise.ops.rules import AnyRule, Rule
from lanewise.ops.tensor import Tensor

_TOLERANCE = 2e-6  # constants that were typed with fewer digits mean another function
_Goals: TypeAlias = "list[tuple[Node, Node]]"  # nodes of a pattern, and those that must match them
_Bound: TypeAlias = "dict[str, Any]"  # the replacement's arguments, as far as they are found

_patterns: list[_Pattern] = []
_operation_rules: dict[type[Operation], Rule] = {}


class Match(NamedTuple):
    replacement: Rule  # already given the numbers and axes
    arrays: list[Node]


def pattern(spelling: Callable[..., Any]) -> Callable[[AnyRule], AnyRule]:
    """Enters a function that gives the replacement for what `spelling` computes.

    `spelling` uses element-wise functions and means, and ends in a product or a quotient. The
    replacement has the same parameters: first arrays, and then, annotated `float`, those that stand
    for a known number that is not negative. Means may be over any axes that they keep, if all are
    over the same ones; the replacement gets those as `axes`. Earlier patterns win.
    """

    def enter(replacement: AnyRule) -> AnyRule:
        _patterns.append(_Pattern(spelling, replacement))
        return replacement

    return enter


def operation_pattern(kind: type[Operation]) -> Callable[[AnyRule], AnyRule]:
    """Enters `rule(operation, *input_nodes)`, which gives a replacement or None. It is for what
    has too many spellings to list, such as any number of scales and masks in any order."""

    def enter(rule: AnyRule) -> AnyRule:
        _operation_rules[kind] = rule
        return rule

    return enter


@cache
def load_patterns() -> None:
    """Importing the modules of this package enters their patterns."""
    list(modules((), ["ops.patterns"]))


def recognized(node: Node) -> list[Node] | None:
    """What replaces the node, if a pattern ends in it."""
    result = None
    if type(node.attr) in _operation_rules:
        result = _operation_rules[type(node.attr)](node.attr, *node.inputs)
    elif node.kind is NodeKind.ELEMENTWISE and (found := find_match(node)):
        result = found.replacement(*[Tensor(_like(node, each)) for each in found.arrays])
    return None if result is None else [_like(node, result.node)]


def find_match(node: Node) -> Match | None:
    if function_of(node) not in ("multiply", "divide") or not is_float(node.dtype):
        return None
    nearby = {each.attr for each in within_reach(node) if each.kind is NodeKind.ELEMENTWISE}
    nearby |= {"sqrt"} if "power" in nearby else set()
    return next(filter(None, (p.match(node) for p in _patterns if p.functions <= nearby)), None)


class _Pattern:
    def __init__(self, spelling: Callable[..., Any], replacement: Rule) -> None:
        names, self._replacement = inspect.signature(spelling).parameters, replacement
        numbers = {name for name in names if replacement.__annotations__[name] in ("float", float)}
        self._arrays = [name for name in names if name not in numbers]
        with Graph() as graph:
            leaves = {graph.add(NodeKind.PARAMETER, (), (2,), FLOAT64, n): n for n in names}
            self._root = spelling(*map(Tensor, leaves)).node
        self._terms = {node: sorted_terms(node, leaves, numbers) for node in graph.nodes}
        used = {label for terms in self._terms.values() for labels, _ in terms for label in labels}
        assert not used & {"", "/"}, "a pattern may use only element-wise functions and means"
        # A node cannot match unless all of these are near it, which is quick to see.
        factors = [node for _, term in self._terms[self._root] for _, node in term.factors]
        self.functions = set(map(function_of, factors)) - {""}

    def match(self, root: Node) -> Match | None:
        bound = self._solve([(self._root, root)], {}, root)
        if bound is None:
            return None
        arrays = [bound.pop(name) for name in self._arrays]
        return Match(partial(self._replacement, **bound), arrays)

    def _solve(self, goals: _Goals, bound: _Bound, root: Node) -> _Bound | None:
        """Extends `bound` so that all goals are met, if it can."""
        if not goals:
            return bound
        (goal, node), *later = goals
        wanted = self._terms[goal]
        used = [label.lstrip("/") for labels, _ in wanted for label in labels]
        for name in self._arrays:
            if name in used and name not in bound:
                # The array may be a product or a sum itself, so try each place where it may start.
                tries = (self._solve(goals, bound | {name: n}, root) for n in within_reach(node))
                return next(filter(None, tries), None)
        found = sorted_terms(node, {bound[name]: name for name in self._arrays if name in bound})
        if [labels for labels, _ in wanted] != [labels for labels, _ in found]:
            return None
        for (_, ours), (_, theirs) in zip(wanted, found, strict=True):
            if not _agree(ours, theirs, bound, root):
                return None
            for (_, part), (_, other) in zip(ours.factors, theirs.factors, strict=True):
                later += zip(part.inputs, other.inputs, strict=False)  # none, for an array
        return self._solve([*dict.fromkeys(later)], bound, root)


def _agree(ours: Monomial, theirs: Monomial, bound: _Bound, root: Node) -> bool:
    """Compares the coefficients and the axes of means, and enters those that are still open."""
    for label, node in theirs.factors:
        if label in ("mean", "/mean"):
            rank = len(root.shape)
            axes = tuple([axis - rank for axis in node.attr.axes])
            is_kept = node.attr.full_shape == root.shape and len(node.shape) == rank
            if not is_kept or bound.setdefault("axes", axes) != axes:
                return False
    ratio = theirs.coefficient / ours.coefficient
    expected = bound.setdefault(ours.unknown, ratio) if ours.unknown else 1
    is_typed = ours.unknown or ours.coefficient != 1  # nobody types a factor of 1 with few digits
    tolerance = _TOLERANCE if is_typed else 1e-14
    return 0 <= ratio < math.inf and math.isclose(ratio, expected, rel_tol=tolerance)


def _like(root: Node, node: Node) -> Node:
    return broadcast(convert(node, root.dtype, "astype"), root.shape)
