"""Which thread holds which element for the matrix statements, in NumPy.

Registers are arrays [threads, registers], and matrices have a leading axis of warps or teams.
"""

from __future__ import annotations

import numpy as np

from lanewise.ir.gpu.statements import CHUNK, PANEL, PANEL_BYTES, ROW_BYTES, TEAM, WARP
from lanewise.ir.meaning import Array
from lanewise.ir.types import Type


def _blocks(pairs: Array) -> Array:
    """Two values in each register as [warps, registers, 8, 8]: four threads hold a row."""
    return (
        pairs.reshape(-1, 8, 4, pairs.shape[1] // 2, 2)
        .transpose(0, 3, 1, 2, 4)
        .reshape(len(pairs) // WARP, -1, 8, 8)
    )


def _pairs(blocks: Array) -> Array:
    """The inverse of `_blocks`."""
    spread = blocks.reshape(len(blocks), -1, 8, 4, 2).transpose(0, 2, 3, 1, 4)
    return np.ascontiguousarray(spread).reshape(len(blocks) * WARP, -1)


def _fragments_of(sums: Array) -> Array:
    """[warps, 16, 8n] as registers: for each 8 columns, the upper block and then the lower."""
    return _pairs(sums.reshape(len(sums), 2, 8, -1, 8).transpose(0, 3, 1, 2, 4))


def loaded_fragments(rows: Array, transposed: bool) -> Array:
    """`rows` has the chunk that each thread points at."""
    blocks = rows.view(np.uint16).reshape(-1, 4, 8, 8)
    return _pairs(blocks.swapaxes(2, 3) if transposed else blocks).view(np.uint32)


def fragment_product(left: Array, right: Array, sums: Array, element: Type) -> Array:
    a, b = (_blocks(side.view(element.dtype).astype(np.float64)) for side in (left, right))
    rows = np.block([[a[:, 0], a[:, 2]], [a[:, 1], a[:, 3]]])
    columns = np.block([b[:, 0], b[:, 1]])
    return np.asarray(sums + _fragments_of(rows @ columns.swapaxes(1, 2)), np.float32)


def tile_offsets(size: int, deep: bool) -> Array:
    """The byte offset of each element [outer, depth] of a tile of panels."""
    outer, depth = np.indices((size, PANEL))
    row, column = (outer % PANEL, depth) if deep else (depth, outer % PANEL)
    chunk = (2 * column // CHUNK) ^ (row % 8)
    return np.asarray(
        outer // PANEL * PANEL_BYTES + row * ROW_BYTES + chunk * CHUNK + 2 * column % CHUNK
    )


def tile_product(left: Array, right: Array, sums: Array) -> Array:
    """The operands are [teams, outer, depth]. Each warp of a team takes 16 rows."""
    product = left.astype(np.float64) @ right.astype(np.float64).swapaxes(1, 2)
    by_warp = product.reshape(len(left) * TEAM // WARP, 16, -1)
    return np.asarray(sums + _fragments_of(by_warp), np.float32)
