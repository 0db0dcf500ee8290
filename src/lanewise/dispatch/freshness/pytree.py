"""The inner nodes of a call's pytree: containers, and also functions and objects.

Each says how such a value is taken apart, checked again by a guard, and rebuilt. A traced function
runs on rebuilt copies, in which arrays and floats are traced values. That is how what it captures
becomes a run-time argument. Equal nodes are one object.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.freshness.disguises import plain_type
from lanewise.dispatch.freshness.reads import Reads, Uses, line_that_names, own_code, reads_of
from lanewise.dispatch.freshness.trust import IMPURE_BUILTINS, IMPURE_IN_NUMPY, is_trusted_name
from lanewise.graph.nodes import active_graph

MISSING = object()  # a name that is not bound
_MOST_NODES = 1024
_BEHIND_FUNCTIONS = frozenset({"__wrapped__", "__globals__", "__closure__"})  # unchecked state
_IMPURE_BY_NAME = IMPURE_BUILTINS - {"super"}  # which is refused as a value, or gets a stand-in


class Unpredictable(Exception):
    """A function reaches something whose changes cannot be seen, or checked cheaply."""


class Slot(NamedTuple):
    source: str  # Python that reads it, in which {v} is the holder
    label: str  # what errors call it, in which {name} is the holder's name
    uses: Uses = None


class PytreeNode(ABC):
    slots: Sequence[Slot]
    condition: str  # Python that holds if {v} has this node, which is {node}
    captures = False  # whether its parts are reached by name, rather than passed
    objection = ""  # why a trace of it cannot be kept
    is_disguised = False  # whether its rebuilt copy can be called, but is unlike it in other ways
    has_identity = True  # whether the function can see which object it is
    is_recorded = False  # whether it has a stand-in from the package `recording`

    @abstractmethod
    def parts(self, value: Any) -> Sequence[Any]: ...

    @abstractmethod
    def rebuild(self, value: Any, parts: list[Any]) -> Any: ...


class SequenceNode(PytreeNode):
    condition = "type({v}) is {node}.kind and len({v}) == {node}.length"

    def __init__(self, kind: type, length: int) -> None:
        self.kind, self.length = kind, length
        self.slots = [Slot(f"{{v}}[{i}]", f"{{name}}[{i}]") for i in range(length)]

    def parts(self, value: Any) -> Sequence[Any]:
        return value  # type: ignore[no-any-return]

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        if self.kind is not list and all(map(operator.is_, parts, value)):
            return value
        return getattr(self.kind, "_make", self.kind)(parts)


class DictNode(PytreeNode):
    condition = "type({v}) is dict and tuple({v}) == {node}.keys"

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys
        self.slots = [Slot(f"{{v}}[{escaped(k)}]", f"{{name}}[{escaped(k)}]") for k in keys]

    def parts(self, value: Any) -> Sequence[Any]:
        return list(value.values())

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        return dict(zip(self.keys, parts, strict=True))


class RecordNode(PytreeNode):
    """One of our own containers, whose parts are its `traced_parts`."""

    condition = "type({v}) is {node}.kind"

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.names = kind.traced_parts
        self.is_disguised = "__call__" in vars(kind)
        self.slots = [Slot(f"{{v}}.{name}", f"{{name}}.{name}") for name in self.names]

    def parts(self, value: Any) -> Sequence[Any]:
        return [getattr(value, name) for name in self.names]

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        copy = object.__new__(self.kind)
        for name, part in zip(self.names, parts, strict=True):
            object.__setattr__(copy, name, part)
        return copy


class AttributesNode(PytreeNode):
    """A module or any other object, of which the code reads some attributes and nothing else."""

    condition = "True"
    captures = True
    has_identity = False

    def __init__(self, uses: tuple[tuple[str, Uses], ...]) -> None:
        self.names = [name for name, _ in uses]
        self.slots = [
            Slot(f"getattr({{v}}, {name!r}, MISSING)", f"{{name}}.{name}", inner)
            for name, inner in uses
        ]
        if any(name.startswith("__") and name.endswith("__") for name in self.names):
            self.objection = "is inspected through its special attributes"

    def parts(self, value: Any) -> Sequence[Any]:
        try:
            return [getattr(value, name, MISSING) for name in self.names]
        except Exception as error:  # of a property that the function may never get to
            raise Unpredictable(f"reading an attribute raised {error!r}") from None

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        return SimpleNamespace(**_bound(self.names, parts))


class FunctionNode(PytreeNode):
    condition = (
        "type({v}) is {node}.kind and {v}.__code__ is {node}.code"
        " and (not {v}.__dict__ or not {node}.has_state({v}))"
    )
    captures = True
    kind = FunctionType

    def __init__(self, code: CodeType, module: str) -> None:
        self.code = code
        is_ours = module.startswith("lanewise.")  # its globals do not change
        self.is_trusted = not code.co_freevars and is_trusted_name(f"{module}.{code.co_name}")
        self.first_parameter: Uses = None
        self.tests_identity = False
        globals_: dict[str, Uses] = {}
        cells: dict[str, Uses] = dict.fromkeys(code.co_freevars)
        if not is_ours and not self.is_trusted:
            reads = reads_of(code)
            globals_, cells, self.first_parameter = (
                reads.globals,
                reads.cells,
                reads.first_parameter,
            )
            self.objection, self.tests_identity = _objection(reads, code), reads.tests_identity
        if module.startswith("numpy.") and not is_trusted_name(f"{module}.{code.co_name}"):
            self.objection = "uses NumPy's own state, or files"
        self.names = list(globals_)
        self.slots = [
            Slot(
                f"{{v}}.__globals__[{name!r}] if {name!r} in {{v}}.__globals__"
                f" else {{v}}.__builtins__.get({name!r}, MISSING)",
                name,
                uses,
            )
            for name, uses in globals_.items()
        ]
        self.slots += [
            Slot(f"{{v}}.__closure__[{i}].cell_contents", name, uses)
            for i, (name, uses) in enumerate(cells.items())
        ]
        self.slots += [
            Slot("{v}.__defaults__", "the defaults of {name}"),
            Slot("{v}.__kwdefaults__", "the defaults of {name}"),
        ]

    @staticmethod
    def has_state(function: FunctionType) -> bool:
        return not all(name.startswith("__") for name in function.__dict__)

    def parts(self, value: Any) -> Sequence[Any]:
        parts = [_global(value, name) for name in self.names]
        parts += map(_contents, value.__closure__ or ())
        parts += value.__defaults__, value.__kwdefaults__
        return parts

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        count = len(self.names)
        changed = _bound(self.names, parts[:count])
        namespace, code = value.__globals__, self.code
        graph = active_graph()
        if (graph and graph.state.made_arrays) or any(
            part is plain_type or part is hasattr or part is getattr for part in changed.values()
        ):
            from lanewise.dispatch.freshness.questions import asking_code  # few functions need it

            changed = {name: part for name, part in changed.items() if part is not plain_type}
            code = asking_code(code, value)
        if any(_global(value, name) is not part for name, part in changed.items()):
            namespace = {**namespace, **changed}
        cells = [CellType() if part is MISSING else CellType(part) for part in parts[count:-2]]
        copy = FunctionType(code, namespace, value.__name__, parts[-2], tuple(cells))
        copy.__kwdefaults__, copy.__doc__ = parts[-1], value.__doc__
        copy.__module__, copy.__qualname__ = value.__module__, value.__qualname__
        copy.__dict__.update(value.__dict__)
        return copy


class MethodNode(PytreeNode):
    """A bound method, or an object whose class defines `__call__`."""

    captures = is_disguised = True

    def __init__(self, self_uses: Uses, kind: type) -> None:
        self.kind = kind
        self.is_bound = is_bound = kind is MethodType
        function, owner = (
            ("{v}.__func__", "{v}.__self__") if is_bound else ("type({v}).__call__", "{v}")
        )
        self.slots = [Slot(function, "{name}"), Slot(owner, "self", self_uses)]
        # The function's slot checks its code, which is all that `self_uses` depends on.
        self.condition = "type({v}) is {node}.kind"

    def parts(self, value: Any) -> Sequence[Any]:
        return (value.__func__, value.__self__) if self.is_bound else (type(value).__call__, value)

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        return MethodType(*parts)


class SliceNode(PytreeNode):
    condition = "type({v}) is slice"
    slots = tuple(Slot(f"{{v}}.{name}", f"{{name}}.{name}") for name in ("start", "stop", "step"))

    def parts(self, value: Any) -> Sequence[Any]:
        return value.start, value.stop, value.step

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        return slice(*parts)


class PartialNode(PytreeNode):
    condition = "type({v}) is {node}.kind"
    captures = is_disguised = True
    kind = partial
    slots = tuple(
        Slot(f"{{v}}.{name}", f"{{name}}.{name}") for name in ("func", "args", "keywords")
    )

    def parts(self, value: Any) -> Sequence[Any]:
        return value.func, value.args, value.keywords

    def rebuild(self, value: Any, parts: list[Any]) -> Any:
        return partial(parts[0], *parts[1], **parts[2])


def _objection(reads: Reads, code: CodeType) -> str:
    objections = [f"assigns to {name}" for name in reads.assigns]
    objections += [f"imports {name}" for name in reads.imports if not is_trusted_name(name)]
    objections += ["imports builtins"] * ("builtins" in reads.imports)
    objections += [f"uses .{name}" for name in code.co_names if name in _BEHIND_FUNCTIONS]
    objections += [f"uses {name}" for name in reads.globals if name in _IMPURE_BY_NAME]
    # NumPy itself may be in a variable, as in `xp.random`.
    objections += [f"uses .{name}" for name in reads.local_attributes if name in IMPURE_IN_NUMPY]
    if "getattr" in reads.globals:
        objections += [f"may use .{name}" for name in code.co_consts if name in IMPURE_IN_NUMPY]
    if not objections:
        return ""
    name = objections[0].rpartition(" ")[2].rpartition(".")[2]
    return objections[0] + line_that_names(code, name)


def escaped(key: str) -> str:
    return repr(key).replace("{", "{{").replace("}", "}}")


def _bound(names: Sequence[str], parts: Sequence[Any]) -> dict[str, Any]:
    return {name: part for name, part in zip(names, parts, strict=True) if part is not MISSING}


def _global(function: Any, name: str) -> Any:
    namespace = function.__globals__
    return namespace[name] if name in namespace else function.__builtins__.get(name, MISSING)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _interned(node: Callable[..., PytreeNode]) -> Callable[..., PytreeNode]:
    return lru_cache(maxsize=_MOST_NODES)(node)


sequence_node, dict_node = _interned(SequenceNode), _interned(DictNode)
record_node, attributes_node = _interned(RecordNode), _interned(AttributesNode)
method_node = _interned(MethodNode)
PARTIAL_NODE, SLICE_NODE = PartialNode(), SliceNode()
_function_nodes: dict[int, FunctionNode] = {}  # by id, since hashing code is slow


def tests_identity(function: Any) -> bool:
    """Whether the code of this very function or method asks if two values are one object."""
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and function_node(function).tests_identity


def function_node(function: FunctionType) -> FunctionNode:
    code = function.__code__
    node = _function_nodes.get(id(code)) or _function_nodes.get(id(code := own_code(code)))
    if node is None:
        if len(_function_nodes) >= _MOST_NODES:
            _function_nodes.clear()
        module = str(function.__globals__.get("__name__"))
        node = _function_nodes[id(code)] = FunctionNode(code, module)
    return node
