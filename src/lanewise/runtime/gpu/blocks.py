"""Places all that a call needs beside its device arrays in blocks of memory: mostly in one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lanewise.runtime.gpu.device import LEAST_BYTES
from lanewise.runtime.memory.views import Argument, Temporary, View
from lanewise.runtime.native.workspace import Workspace, padded
from lanewise.runtime.steps import Jump, Step, temporary_lifetimes


class MemoryBlocks:
    def __init__(
        self,
        steps: Sequence[Step | Jump],
        used: Sequence[Iterable[int | View]],
        lasting: Mapping[Argument | Temporary, int],
        largest: float,
    ) -> None:
        """The `lasting` buffers, given with their sizes, live through the whole call."""
        used = [[v for v in each if type(v) is View and v.buffer not in lasting] for each in used]
        workspace = Workspace(steps, used)
        # Each buffer's block, and its offset there.
        self.homes: dict[Argument | Temporary, tuple[int, int]] = {
            temporary: (0, offset) for temporary, offset in workspace.offsets.items()
        }
        end = workspace.size
        for buffer, size in lasting.items():
            self.homes[buffer], end = (0, end), end + padded(size)
        self.sizes = [end + LEAST_BYTES] if self.homes else []
        if end + LEAST_BYTES > largest:
            lifetimes = temporary_lifetimes(steps, used).items()
            whole = [(buffer, size, 0, len(steps)) for buffer, size in lasting.items()]
            self._separate([*whole, *[(each, each.size, *span) for each, span in lifetimes]])

    def _separate(self, buffers: Sequence[tuple[Argument | Temporary, int, int, int]]) -> None:
        """A block each, in which those of one size take turns. They come by their first steps."""
        self.sizes, lasts = [], dict[int, dict[int, int]]()  # by size and block, its last step
        for buffer, size, first, last in buffers:
            alike = lasts.setdefault(size, {})
            block = next((block for block, end in alike.items() if end < first), len(self.sizes))
            if block == len(self.sizes):
                self.sizes.append(max(size, LEAST_BYTES))
            self.homes[buffer], alike[block] = (block, 0), last
