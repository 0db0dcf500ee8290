"""Traced values that a function has left in the program's state, as by `self.u = self.u + x`.

Only a function that is traced on each call has the real state. At the end of its trace these values
are computed, and take the places of the traced ones.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from lanewise.base.sizes import Size
from lanewise.dispatch.freshness.reach import is_library, names_in, reached
from lanewise.graph.nodes import Graph, Node, refusal
from lanewise.graph.numbers import TRACED_NUMBERS, concrete
from lanewise.ops.sealed import Labelled, Sealed
from lanewise.ops.tensor import Tensor

_TRACED = frozenset({Tensor, Sealed, Size, *TRACED_NUMBERS})
_Place = tuple[Callable[[Any], Any], Any]  # what stores there, and what is there


def holds_traced(roots: Iterable[Any]) -> bool:
    return not _TRACED.isdisjoint(map(type, reached(roots)))


def replace_stored(
    graph: Graph,
    roots: Sequence[Any],
    originals: Mapping[int, Any],
    results: Sequence[Node],
    convert: Callable[[Any], Any] | None,
) -> None:
    """`originals` has what each stand-in stands for, by its id. `convert` is for new arrays."""
    state = graph.state
    objects = reached(roots, avoided=originals)
    if not set(map(id, objects)).issuperset(_computed(graph, originals)):
        objects = reached(roots, avoided=originals, is_thorough=True)
    if state.has_labels and any(issubclass(type(each), Labelled) for each in objects):
        from lanewise.ops.labels.program import untraceable  # loaded, since it has labels

        untraceable("a store of a labelled value")
    found = [x for x in objects if type(x) in _TRACED or id(x) in originals]
    if not found:
        return
    new = {id(x): originals[id(x)] for x in found if id(x) in originals}
    found = [x for x in found if id(x) not in new]
    tensors = _separate([x for x in found if type(x) is Tensor and x.graph is graph], originals)
    if tensors and state.evaluator is not None:
        for tensor, array in zip(tensors, state.evaluator().copies(tensors, results), strict=True):
            is_scalar = tensor.is_surely_scalar
            new[id(tensor)] = convert(array) if convert else array[()] if is_scalar else array
    new |= {id(x): concrete(x) for x in found if type(x) is Size or type(x) in TRACED_NUMBERS}
    for holder in objects:
        for store, old in () if id(holder) in new else _places(holder):
            if (value := _replaced(old, new)) is not old:
                store(value)


def _computed(graph: Graph, originals: Mapping[int, Any]) -> Iterator[int]:
    """The ids of the traced values that something still refers to, other than views of them."""
    alive = [x for link in graph.state.tensors.values() if (x := link()) is not None]
    inner = {id(x.root) for x in alive if x.is_view}
    inner.update(id(part) for x in alive for part in x.selection or ())
    return (id(x) for x in alive if id(x) not in originals and id(x) not in inner)


def _separate(tensors: list[Tensor], originals: Mapping[int, Any]) -> list[Tensor]:
    """Without the views whose base the program has too, since a copy would not follow that."""
    counts = Counter([*originals, *[id(x.root) for x in tensors]])
    separate = [x for x in tensors if not x.is_view or counts[id(x.root)] == 1]
    if len(separate) < len(tensors) and tensors[0].graph.state.falls_back:
        raise refusal("a view cannot be traced if the function stores it; store a copy() of it")
    return separate


def _replaced(value: Any, new: Mapping[int, Any]) -> Any:
    if id(value) in new or not issubclass(type(value), tuple):
        return new.get(id(value), value)
    parts = [_replaced(each, new) for each in value]
    is_same = all(a is b for a, b in zip(parts, value, strict=True))
    return value if is_same else tuple.__new__(type(value), parts)


def _places(holder: Any) -> list[_Place]:
    kind = type(holder)
    if kind is CellType:
        store = partial(setattr, holder, "cell_contents")
        return [] if holder == CellType() else [(store, holder.cell_contents)]
    if issubclass(kind, type):
        is_own = not is_library(holder.__module__)
        return [(partial(setattr, holder, k), v) for k, v in vars(holder).items() if is_own]
    if kind is FunctionType:
        return [each for space in _spaces(holder) for each in _entries(space)]
    if kind.__module__.startswith("lanewise.") or issubclass(kind, ModuleType):
        return []
    places = _entries(holder) if issubclass(kind, dict) else []
    if issubclass(kind, list | deque):
        places = [(partial(holder.__setitem__, i), each) for i, each in enumerate(holder)]
    if kind.__dictoffset__:
        places += _entries(object.__getattribute__(holder, "__dict__"))
    for base in kind.__mro__ if hasattr(kind, "__slots__") else ():
        for name, slot in vars(base).items():
            if type(slot) is MemberDescriptorType and hasattr(holder, name):
                places.append((partial(slot.__set__, holder), slot.__get__(holder)))
    return places


def _entries(space: dict[Any, Any]) -> list[_Place]:
    return [(partial(dict.__setitem__, space, k), v) for k, v in dict.items(space)]


def _spaces(function: FunctionType) -> list[dict[str, Any]]:
    """Its globals, and those of the program's modules that it names."""
    named = map(function.__globals__.get, names_in(function.__code__))
    spaces = [function.__globals__, *[vars(each) for each in named if type(each) is ModuleType]]
    return [each for each in spaces if not is_library(each.get("__name__"))]
