"""The graph that a trace records."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from enum import Enum
from operator import attrgetter
from types import FrameType
from typing import Any, Self, TypeAlias

import numpy as np

from lanewise.base.errors import TraceError, UnsupportedError
from lanewise.base.frozen import NamedTuple
from lanewise.graph.operation import ArrayType
from lanewise.graph.origins import RUNNING_LINE, Origin, running_line
from lanewise.runtime.memory.views import Shape

DType: TypeAlias = np.dtype[Any]
MOST_NODES = 20_000  # that compute something, once loops are rolled
MOST_TRACED = 1_000_000  # before that, and of any kind; each takes some 350 bytes
# The type of an operation's node if it has several results. Only RESULT nodes read it.
SEVERAL = np.dtype(object)


class NodeKind(Enum):
    """What a node is. The comments say what its `attr` holds."""

    ARRAY = "array"  # its position among the call's arrays
    NUMBER = "number"  # its position among the call's numbers
    CONSTANT = "constant"  # a View of Stored memory
    LITERAL = "literal"  # the bytes of a scalar
    SIZE = "size"  # the Size whose value it is, as an int64
    LITERALS = "literals"  # a PerRound of the bytes of scalars
    NUMBERS = "numbers"  # a PerRound of positions among the arguments of the call
    IOTA = "iota"  # nothing: it is the vector 0, 1, 2, ...
    PARAMETER = "parameter"  # its position among the parameters of a loop's body or of a branch
    ELEMENTWISE = "elementwise"  # the function's name, as in a Term
    OPERATION = "operation"  # the Operation
    RESULT = "result"  # which of an operation's several results it is
    RESHAPE = "reshape"
    TRANSPOSE = "transpose"  # the axes
    SLICE = "slice"  # (start, step) for each axis
    BROADCAST = "broadcast"
    RESTRIDE = "restride"  # for each axis, the input's axes that a step along it advances
    CONCATENATE = "concatenate"  # the axis

    __hash__ = object.__hash__  # Enum's own is written in Python, and nodes are hashed often


VIEWS = frozenset(
    {NodeKind.RESHAPE, NodeKind.TRANSPOSE, NodeKind.SLICE, NodeKind.BROADCAST, NodeKind.RESTRIDE}
)
_FIXED = frozenset({NodeKind.CONSTANT, NodeKind.LITERAL, NodeKind.SIZE, NodeKind.IOTA})
# Element-wise nodes that only tell gradients where to end. The rewrite stage removes them.
VARIABLE, DETACHED = MARKS = "variable", "stop_gradient"
_is_constant = attrgetter("is_constant")


class Node:
    """An immutable value. Equal nodes of a graph are one object, and inputs precede their users."""

    __slots__ = ("attr", "dtype", "inputs", "is_constant", "kind", "origin", "position", "shape")

    def __init__(
        self,
        kind: NodeKind,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        attr: Any,
        position: int,
        origin: Origin = None,
    ) -> None:
        self.kind, self.inputs, self.attr, self.position = kind, inputs, attr, position
        self.shape, self.dtype, self.origin = shape, dtype, origin
        self.is_constant: bool = (
            inputs[0].is_constant and all(map(_is_constant, inputs)) if inputs else kind in _FIXED
        )
        if self.is_constant and kind is NodeKind.OPERATION:
            self.is_constant = attr.may_fold

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<{self.kind.value} {self.position}: {self.dtype}{list(self.shape)}>"


class HostTable(NamedTuple):
    """An array that Python computes from run-time sizes, and passes to each call."""

    make: Callable[..., Any]
    arguments: tuple[Any, ...]  # which hold Sizes

    def array(self, arguments: Sequence[Any]) -> Any:
        return np.ascontiguousarray(self.make(*arguments))


class Restart(BaseException):
    """Ends a trace that must start again. The function cannot catch it as an error."""


class TraceState:
    """What one trace learns about its call, apart from nodes. Its sub-graphs share this."""

    def __init__(self, read_contents: Callable[[Any], bytes] | None = None) -> None:
        """`read_contents` is given if the function is traced on each call. What it meets may then
        change, so plain arrays and floats become run-time arguments and not constants."""
        self.read_contents, self.is_repeated = read_contents, read_contents is not None
        self.allows_inexact = False  # whether rewrites may change the last bits and the NaNs
        self.arrays: list[Any] = []  # the run-time arguments
        self.array_names: list[str] = []
        self.tables: list[HostTable] = []  # for the last of those
        self.contents: dict[int, bytes] = {}  # by position, of those that the function may change
        self.unchanged: dict[
            object, tuple[object, str]
        ] = {}  # see `expect_release` in ops/ufuncs.py
        self.numbers: list[Any] = []  # run-time floats, and what was computed from them
        self.number_steps: dict[int, tuple[Callable[..., Any], tuple[int, ...]]] = {}
        self.signatures: dict[object, Any] = {}  # see `apply_function` in ops/expressions.py
        self.computed_numbers: dict[object, Any] = {}  # by function and operands
        self.fixed_numbers: set[int] = set()  # those whose value the trace depends on
        self.size_numbers: set[int] = set()  # those computed from sizes, and from no call's floats
        self.data_numbers: set[int] = set()  # those read from arrays, or computed from such
        # For ops/varying.py: the ints that a jit function is passed, whether it can come by
        # numbers that differ from call to call, and those that kernels load so far.
        self.passed_ints: frozenset[object] | None = None
        self.numbers_vary = False
        self.loaded_numbers: set[bytes] = set()
        self.lifetimes: set[Any] = set()  # of the constants that it met
        self.names: dict[Node, str] = {}  # of arguments, for error messages
        self.tests_identity = False  # whether the function may ask if two values are one object
        self.has_labels = False  # whether it has stand-ins from ops/labels
        self.has_subclasses = False  # whether it has met an array of a subclass of NumPy's
        self.refusals = 0  # how many calls could not be traced, even if the error was caught
        self.tensors: dict[int, Any] = {}  # weak references to the traced values, by their id
        self.lent: list[tuple[Any, Any]] = []  # see `Tensor.lent`
        self.has_selections = False  # see ops/masks.py
        self.evaluator: Callable[[], Any] | None = None  # see ops/values.py
        self.falls_back = self.is_cut = False
        self.differentiates = False  # whether a gradient will follow the nodes that come now
        self.made_arrays: Any = None  # see dispatch/freshness/interception.py
        self.has_promoted = False
        self.objection = ""  # why the function must be traced again, on the objects themselves
        self.check_growth: Callable[[Graph], None] | None = None  # may refuse a long graph early

    def clear(self) -> None:
        self.evaluator = self.made_arrays = None
        self.tensors.clear()
        self.contents.clear()
        self.unchanged.clear()
        self.computed_numbers.clear()
        self.arrays, self.lifetimes, self.names = [], set(), {}


class Graph:
    """Nodes as they are recorded. `with graph:` makes it the one that this thread records into."""

    def __init__(self, state: TraceState | None = None) -> None:
        self.state = state or TraceState()
        self.nodes: list[Node] = []
        self.checks: list[Node] = []  # operations that run for the error that they may raise
        self.origin: Origin = None  # of the nodes that are added next
        self._interned: dict[object, Node] = {}
        self._next_check = min(2 * MOST_NODES, MOST_TRACED)
        self._tokens: list[Token[Graph | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(_active.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reset(self._tokens.pop())

    def clear(self) -> None:
        """Lets go of the caller's arrays and constants now, and not at the next collection."""
        self.state.clear()
        self.nodes, self._interned = [], {}

    def sees(self, graph: Graph) -> bool:
        """Whether values that were made in `graph` may be used here."""
        return graph is self

    def own(self, node: Node) -> Node:
        """The node of this graph that stands for one of a graph that it `sees`."""
        return node

    def add(
        self, kind: NodeKind, inputs: tuple[Node, ...], shape: Shape, dtype: DType, attr: Any = None
    ) -> Node:
        key = (kind, inputs, shape, dtype, attr)
        node = self._interned.get(key)
        if node is None:
            if (position := len(self.nodes)) >= self._next_check:
                self._check_size()
            if (origin := self.origin) is RUNNING_LINE:
                ours = 4 if kind is NodeKind.ELEMENTWISE else 2  # the fewest frames that lead here
                origin = running_line(ours) if inputs and kind not in VIEWS else None
            node = self._interned[key] = Node(kind, inputs, shape, dtype, attr, position, origin)
            self.nodes.append(node)
        return node

    def _check_size(self) -> None:
        if len(self.nodes) >= MOST_TRACED:
            raise UnsupportedError(
                f"the trace has more than {MOST_TRACED:,} operations and views, which is the limit "
                "with all rounds of its loops counted; use lw.fori_loop, or run fewer rounds in "
                f"each call{users_line()}"
            )
        if self.state.check_growth is not None:
            self.state.check_growth(self)
        self._next_check = min(3 * self._next_check, MOST_TRACED)


_active: ContextVar[Graph | None] = ContextVar("lanewise_graph", default=None)
active_graph: Callable[[], Graph | None] = _active.get


@contextmanager
def outside_trace() -> Iterator[None]:
    token = _active.set(None)
    try:
        yield
    finally:
        _active.reset(token)


def current_graph() -> Graph:
    graph = active_graph()
    if graph is None:
        raise refusal("a traced value was used after the function that made it had returned")
    return graph


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("lanewise.")


def users_line() -> str:
    """Where the innermost code that is neither ours nor NumPy's stands, to end a message."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("lanewise", "numpy"):
            path, line = frame.f_code.co_filename, frame.f_lineno
            source = linecache.getline(path, line).strip()
            return f"\n  at {path}:{line}" + (f": {source}" if source else "")
        frame = frame.f_back
    return ""


def refusal(message: str, kind: type[TraceError] = TraceError) -> TraceError:
    """The error for something that cannot be traced, which ends with the user's line."""
    graph = active_graph()
    if graph is not None:
        graph.state.refusals += 1
    return kind(message + users_line())
