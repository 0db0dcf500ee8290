"""Calls that write to their arguments, and what is checked before anything is written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.base.frozen import NamedTuple
from lanewise.graph.nodes import Node
from lanewise.ops.expressions import convert
from lanewise.ops.tensor import Tensor
from lanewise.runtime.memory.layouts import NO_WRITES, Layout, Writes
from lanewise.runtime.memory.overlap import may_overlap_itself, meeting_pairs, share_memory


class OverlapError(ArgumentError):
    """Kernels cannot give NumPy's result for these arguments, so Python must run the function."""


class ReadOnlyError(ArgumentError):
    """The function writes to an array that does not allow that."""


class Written(NamedTuple):
    """The arrays that a trace writes to, and what errors call each of a call's arrays."""

    writes: Writes = NO_WRITES
    names: Sequence[str] = ()

    def check_writable(self, arrays: Sequence[Any]) -> None:
        for position in self.writes.written:
            flags = getattr(arrays[position], "flags", arrays[position])  # a DeviceArray has none
            if not flags.writeable:
                raise ReadOnlyError(
                    f"{self.names[position]} is read-only, and the function writes to it; "
                    "expected an array that can be written"
                )

    def check_apart(self, arrays: Sequence[Any]) -> None:
        written, read = self.writes
        order = [*read, *written]
        pairs = [(at, at) for at in written if may_overlap_itself(Layout.of(arrays[at]))]
        for i, j in meeting_pairs([arrays[at] for at in order], len(read)):
            if share_memory(arrays[order[i]], arrays[order[j]]):
                pairs.append((order[i], order[j]))
                break
        if any(type(arrays[at]) is not np.ndarray for at in written):
            from lanewise.runtime.gpu.arrays import sharing_pairs  # only GPU calls need it

            shared = sharing_pairs([arrays[at] for at in order], len(read))
            pairs += [(order[i], order[j]) for i, j in shared]
        for other, position in pairs:
            raise OverlapError(
                f"the function writes to {self.names[position]}, which overlaps "
                f"{'itself' if other == position else self.names[other]}"
            )


class Writable(NamedTuple):
    """The stand-in of an array that the function may write to."""

    position: int
    tensor: Tensor
    layout: Any

    def is_changed(self) -> bool:
        """Even if it has its first value again: an array that overlaps it saw the others."""
        return self.tensor.is_assigned and self.tensor.size > 0

    def new_value(self) -> Node:
        return in_byte_order(self.tensor.node, self.layout)


def in_byte_order(result: Node, out: Any) -> Node:
    if out.dtype.isnative:
        return result
    bits = result.dtype if result.dtype.kind == "c" else np.dtype(f"u{out.dtype.itemsize}")
    return convert(convert(result, bits, "bitcast"), bits, "byteswap")
