"""Which traced values would share memory in NumPy, so that an assignment to one reaches all."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self
from weakref import ref

from lanewise.graph.nodes import Node, current_graph, refusal
from lanewise.ops.operands import TensorBase

_Derive = Callable[[Node], Node]  # a view from its base
_Write = Callable[[Node, Node], Node]  # the base, once the view has got a new value

IN_DOUBT = (
    "an array cannot be traced after a change in place of a reshape of it, or the reverse, if "
    "NumPy's reshape may be a view or a copy; use copy()"
)


class Aliased(TensorBase):
    """The part of Tensor that links views to their bases. An assignment deletes the nodes of the
    views, and `Tensor.__getattr__` derives each again when it is next used."""

    __slots__ = ("_origin", "_read_only", "_views", "is_assigned", "is_scalar", "is_surely_scalar")

    _origin: tuple[Self, _Derive, _Write | None] | None
    _read_only: bool
    _views: list[ref[Aliased]]  # those that have worked out their nodes from this one
    is_assigned: bool
    is_scalar: bool  # NumPy's scalars are immutable, unlike arrays of rank 0
    is_surely_scalar: bool  # if NumPy gives no array here; as an index, it gives a view

    if TYPE_CHECKING:

        def __init__(self, node: Node) -> None: ...

    @property
    def is_view(self) -> bool:
        return self._origin is not None

    @property
    def root(self) -> Self:
        """The owner of the memory that it would share in NumPy."""
        root = self
        while root._origin is not None:
            root = root._origin[0]
        return root

    @property
    def is_writable(self) -> bool:
        if self._origin is None:
            return not self._read_only
        base, _, write = self._origin
        return write is not None and base.is_writable

    def viewed(
        self, derive: _Derive, write: _Write | None = None, *, keeps_scalar: bool = False
    ) -> Self:
        """A view, which follows assignments to this, and passes its own on through `write`."""
        view = type(self)(derive(self._own_node()))
        view.is_ordered, view.library = self.is_ordered, self.library
        view.is_scalar = self.is_scalar and keeps_scalar and not view.node.shape
        if self.is_surely_scalar:  # which is immutable, so NumPy views a copy
            view.is_surely_scalar = view.is_scalar
            return view
        view._origin, view.is_dense = (self, derive, write), False
        self._views.append(ref(view))
        return view

    def lent(self, copy: Any) -> Any:
        """Notes a copy of its contents that other code takes for this very array."""
        if not copy.flags.writeable:
            lent, root = self.graph.state.lent, self.root
            lent[:] = [*[each for each in lent if each[1]() is not None], (ref(root), ref(copy))]
        return copy

    def _assign(self, node: Node) -> None:
        root = self
        while root._origin is not None:
            if (
                root._origin[2] is perhaps_copy
                and root.is_writable
                and root.graph is current_graph()
            ):
                root._detach()
                break
            root, _, write = root._origin
            if write is None or write is perhaps_copy:
                raise refusal("a change in place of this view cannot be traced; use copy()")
            node = write(root.node, node)
        if root._read_only:
            raise refusal(
                "a change in place of a constant, or of what an operation or a vjp is given, "
                "cannot be traced; write `x = x + 1` for `x += 1`"
            )
        if root.graph is not current_graph():
            raise refusal(
                "a loop's body or a branch cannot change an array from outside in place; "
                "pass it as part of the state or as an operand, and return it"
            )
        lent = self.graph.state.lent
        if lent and any(owner() is root and copy() is not None for owner, copy in lent):
            raise refusal(
                "a change in place cannot be traced while a library has a view of the array"
            )
        root.node, root.is_assigned = node, True
        _forget_views(root)

    def _detach(self) -> None:
        """Makes a copy of what may be a view. Its base may then have changed, and is unusable."""
        assert self._origin is not None
        node, base = self.node, self._origin[0]
        base._views[:] = [view for view in base._views if view() is not self]
        self._origin = None
        base = base.root
        _forget_views(base)
        base.node, base.is_assigned = node, True  # so that there is something to delete
        del base.node

    def _own_node(self) -> Node:
        graph = current_graph()
        if self.graph is graph:
            return self.node
        if not graph.sees(self.graph):
            raise refusal(
                "a traced value was used in a call, loop or branch other than the one that made it"
            )
        return graph.own(self.node)


def perhaps_copy(base: Node, new: Node) -> Node:
    """Marks a view of which NumPy may make a copy. Nothing is written through it."""
    raise refusal(IN_DOUBT)


def _forget_views(base: Aliased) -> None:
    """Makes its views, and theirs, work out their nodes again when they are next used."""
    stale = [base]
    for each in stale:
        stale += [view for link in each._views if (view := link()) is not None]
        each._views.clear()
    for view in stale[1:]:
        del view.node
