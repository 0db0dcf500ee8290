"""The record from which the binder finds a plan's blocks, family by family."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.runtime.memory.views import Array
from lanewise.runtime.native import records
from lanewise.runtime.native.blocks import BinderBlock
from lanewise.runtime.native.library import library
from lanewise.runtime.native.records import WORD

_FIELDS = {name: offset // WORD for name, offset in records.PLAN.offsets.items()}


class Directory:
    """Blocks are only ever added. The first family's conditions are those of the whole trace."""

    def __init__(
        self, families: int, sources: Sequence[Sequence[int]], stages: Sequence[Sequence[int]] = ()
    ) -> None:
        self._sources, self.nbytes, self.blocks = sources, 0, 0
        self._heads = np.zeros((families, len(records.FAMILY.offsets)), np.int64)
        self._words = [0] * families  # of each family's longest block
        tables = [array("q", [n for row in rows for n in row]) for rows in (sources, stages)]
        self._kept: list[Any] = tables
        fields = records.PLAN.pack(
            sources=tables[0].buffer_info()[0],
            symbols=len(sources),
            families=self._heads.ctypes.data,
            family_count=families,
            stages=tables[1].buffer_info()[0],
            stage_count=len(stages),
            registers=0,
            words=0,
        )
        self.record = np.array(fields, np.int64)

    def draft(self) -> Directory:
        """A copy for surveys. What is added to it does not reach calls."""
        copy = Directory(len(self._words), self._sources)
        copy._heads[:], copy._kept = self._heads, [*copy._kept, self]
        copy.record[_FIELDS["registers"]] = self.record[_FIELDS["registers"]]
        return copy

    def add(self, family: int, block: BinderBlock) -> None:
        """Other threads may be binding, so the block is linked in only when all else is ready."""
        self._words[family] = max(self._words[family], len(block))
        self.record[_FIELDS["words"]] = sum(self._words)
        self.record[_FIELDS["registers"]] = max(self.record[_FIELDS["registers"]], block.registers)
        memory = block.finished(int(self._heads[family, 0]))
        self._kept.append(memory)
        self.nbytes, self.blocks = self.nbytes + len(memory) * WORD, self.blocks + 1
        self._heads[family, 0] = self._heads[family, 1] = memory.buffer_info()[0]

    def survey(self, rows: Array) -> tuple[Array, list[int]]:
        """Whether the trace holds, for rows of symbols up to the first one that some families have
        no block for; and those families."""
        accepted, missing = np.empty(len(rows), bool), np.zeros(len(self._words), bool)
        registers = np.zeros(self.record[_FIELDS["registers"]], np.int64)
        rows = np.ascontiguousarray(rows, np.int64)
        buffers = (each.ctypes.data for each in (accepted, missing, registers))
        stop = library().survey(self.record.ctypes.data, rows.ctypes.data, len(rows), *buffers)
        return accepted[: stop + 1], missing.nonzero()[0].tolist()
