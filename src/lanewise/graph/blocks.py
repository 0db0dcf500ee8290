"""Block-quantised weights: how they lie in memory, and the operation that multiplies by them.

The layout is the same for every target, so weights are packed when they are made, and only once.

A *panel* holds 16 columns, as a run of records. A *record* covers `span` steps of the summed axis:
first its fields, each a row of 16 numbers for each block, then its codes, in chunks of 32 steps.
A *chunk* is lines of 64 bytes, in which each column has four bytes: a *group* of four steps. With 8
bits, a line is one group. With fewer, four lines hold two groups each, the first in the low nibble,
and the lines after them hold the fifth and sixth bits of group after group, from bit 0 upwards.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import ClassVar

import numpy as np

from lanewise.base.frozen import NamedTuple, dataclass
from lanewise.graph.operation import Fusible

PANEL, CHUNK, GROUP, LINE = 16, 32, 4, 64
BITS = (4, 5, 6, 8)


class BlockField(NamedTuple):
    start: int  # in a record
    dtype: np.dtype[np.generic]
    length: int  # for each column

    @property
    def row_bytes(self) -> int:
        return PANEL * self.dtype.itemsize

    @property
    def stop(self) -> int:
        return self.start + self.length * self.row_bytes


@dataclass(frozen=True)
class BlockFormat:
    """Unsigned codes that stand for `(code - zero_point) * scale + offset`.

    `scale` and `offset` name element types. Where one is an integer, it is multiplied by a
    `factor`, which is a float for each record.
    """

    bits: int
    block: int  # 16, or a multiple of 32
    span: int  # a multiple of the block and of 32
    zero_point: int | None  # None is a byte for each block
    scale: str
    scale_factor: str = ""
    offset: str = ""
    offset_factor: str = ""

    @cached_property
    def fields(self) -> dict[str, BlockField]:
        types = {"zero_point": "uint8" if self.zero_point is None else ""}
        types |= {n: getattr(self, n) for n in ("scale", "scale_factor", "offset", "offset_factor")}
        fields, start = {}, 0
        for name in filter(types.get, types):
            count = 1 if name.endswith("factor") else self.span // self.block
            fields[name] = BlockField(start, np.dtype(types[name]), count)
            start = fields[name].stop
        return fields

    @property
    def codes_start(self) -> int:
        return max(field.stop for field in self.fields.values())

    @property
    def chunk_bytes(self) -> int:
        return self.bits * LINE

    @property
    def record_bytes(self) -> int:
        return self.codes_start + self.span // CHUNK * self.chunk_bytes

    def high_bits(self, group: int) -> tuple[int, int]:
        """The line, and the place in its bytes, of a group's bits beyond the fourth."""
        line, shift = divmod(group * (self.bits - 4), 8)
        return 4 + line, shift


@dataclass(frozen=True)
class PackedLayout:
    """What the bytes of a packed matrix stand for."""

    format: BlockFormat
    depth: int
    columns: int
    is_transposed: bool = False  # its blocks lie along its last axis


@dataclass(frozen=True)
class BlockMatmul(Fusible):
    """Floats `a[rows, depth]` times weights, the bytes `[panel, record, byte]`, in f32."""

    name: ClassVar[str] = "block_matmul"

    depth: int
    format: BlockFormat
    rounds_left: bool  # whether `a` may be rounded to 8 bits, with a scale for each chunk

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape) * self.depth
