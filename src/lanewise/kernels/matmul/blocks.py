"""The kernels of a product with block-quantised weights: packing its rows, and multiplying.

A task owns some panels, which stay in L2, and some row tiles. A tile takes its panels from equal
stretches of the task's, so that each is read as one long stream.
"""

from __future__ import annotations

from lanewise.base.frozen import dataclass
from lanewise.graph.blocks import CHUNK, PANEL
from lanewise.ir import ops
from lanewise.ir.builder import Builder
from lanewise.ir.expr import Expr, index
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import F32
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.gemm import widen
from lanewise.kernels.gemm.blocks import BlockGemm
from lanewise.kernels.operands import Operand, quotient, unravel
from lanewise.kernels.partition import declare_share
from lanewise.runtime.memory.views import CACHE_LINE
from lanewise.targets.target import Target

MOST_STAGED_COLUMNS = 256  # of a task with several rows
STAGING_ROW = MOST_STAGED_COLUMNS * F32.bytes + CACHE_LINE


@dataclass(frozen=True)
class PackSlots:
    """Past the last row, a tile repeats it."""

    gemm: BlockGemm
    left: Operand
    ragged: bool  # the last chunk is not whole

    def build(self, target: Target) -> Kernel:
        b = Builder("pack_slots")
        first, last = declare_share(b, "row_tiles", TASK)
        with b.range(last, start=first, never_empty=True) as tile:
            self.write(b, tile, b.let(b.pointer("slots") + tile * b.integer("tile_bytes")))
        return b.finish()

    def write(self, b: Builder, tile: Expr, slots: Expr) -> None:
        gemm, depth, left = self.gemm, b.integer("depth"), self.left.declare(b, "left", 2)
        whole = b.let(quotient(depth, CHUNK))
        with b.range(gemm.rows, never_empty=True) as row:
            source = left.at([ops.minimum(tile * gemm.rows + row, b.integer("rows") - 1)])

            def pack(chunk: Expr, count: Expr | None) -> None:
                x = widen(source.moved(-1, chunk * CHUNK).load(CHUNK, count), F32)
                slot = slots + (chunk * gemm.rows + row) * gemm.slot_bytes
                gemm.pack_slot(b, b.let(x), b.let(slot))

            with b.range(whole) as chunk:
                pack(chunk, None)
            if self.ragged:
                pack(whole, depth - whole * CHUNK)


@dataclass(frozen=True)
class BlockProduct:
    gemm: BlockGemm
    packs: PackSlots | None  # each task packs the one row for itself
    epilogue: Epilogue
    epilogue_lanes: int
    ahead: int  # bytes by which each panel is prefetched

    def build(self, target: Target) -> Kernel:
        b, gemm = Builder("block_matmul"), self.gemm
        size, out = b.integer, self.epilogue.declare(b, 2, target)
        column_block, row_block = TASK, index(0)
        if gemm.rows > 1:
            column_block, row_block = unravel(b, TASK, [size("row_blocks")])
        first, last = (b.let(n * size("unit")) for n in declare_share(b, "units", column_block))
        columns = b.let(ops.minimum(last * PANEL, size("columns")) - first * PANEL)
        panels = b.let(quotient(columns + (PANEL - 1), PANEL))
        weights = b.let(b.pointer("weights") + first * size("panel_bytes"))
        sums = F32.with_lanes(self.epilogue_lanes)

        def finish(row: Expr, staged: Expr) -> None:
            here = out.moved(-2, row).moved(-1, first * PANEL).at([])
            here.finish_row(columns, sums.lanes, lambda n: b.load(sums, staged + n * F32.bytes))

        if self.packs:
            slots = b.let(SCRATCH + size("staging_bytes"))
            tiles = b.let(quotient(panels + (gemm.panels - 1), gemm.panels))
            with b.range(self.ahead, step=CACHE_LINE) as offset:  # as the row is packed
                for stream in range(gemm.panels):
                    b.prefetch(weights + tiles * stream * size("panel_bytes") + offset)
            self.packs.write(b, index(0), slots)
            self._multiply(b, slots, weights, panels)
            finish(index(0), SCRATCH)
            return b.finish()
        first_tile, last_tile = declare_share(b, "row_tiles", row_block)
        with b.range(last_tile, start=first_tile, never_empty=True) as tile:
            self._multiply(
                b, b.let(b.pointer("slots") + tile * size("tile_bytes")), weights, panels
            )
            top = b.let(tile * gemm.rows)
            with b.range(ops.minimum(size("rows") - top, gemm.rows), never_empty=True) as row:
                finish(top + row, b.let(SCRATCH + row * STAGING_ROW))
        return b.finish()

    def _multiply(self, b: Builder, slots: Expr, weights: Expr, panels: Expr) -> None:
        """Past the last panel it is read again, and those sums go unused."""
        gemm = self.gemm
        tiles = b.let(quotient(panels + (gemm.panels - 1), gemm.panels))
        with b.range(tiles, never_empty=True) as tile:
            places = [tile + tiles * stream for stream in range(gemm.panels)]
            staged = [b.let(SCRATCH + place * (PANEL * F32.bytes)) for place in places]
            clamped = (ops.minimum(place, panels - 1) for place in places)
            gemm.accumulate(
                b,
                lambda row, panel: staged[panel] + row * STAGING_ROW,
                slots,
                [b.let(weights + panel * b.integer("panel_bytes")) for panel in clamped],
                b.integer("chunks"),
                self.ahead,
            )
