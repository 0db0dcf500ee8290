"""The product of 16-bit matrices on a GPU's matrix units, by warps or by teams of four."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.base.frozen import dataclass
from lanewise.ir.expr import Expr, const
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.gpu.builder import GpuBuilder, wide
from lanewise.ir.gpu.statements import PANEL, PANEL_BYTES, ROW_BYTES, TEAM, WARP
from lanewise.ir.statements import Kernel
from lanewise.ir.types import F32, U32
from lanewise.kernels.gpu.panels import MatrixSchedule, Ring, swizzled
from lanewise.kernels.gpu.product import GpuProduct
from lanewise.targets.target import Target

_STEPS = PANEL // 16  # fragments along a tile's depth


class _Fragments:
    """Loads a warp's 16x16 blocks of one operand's tile. `size` of them lie in one panel."""

    def __init__(
        self, b: GpuBuilder, deep: bool, start: Expr, size: int, lane: Expr, depth_first: bool
    ) -> None:
        self.b, self.deep, self.blocks = b, deep, size // 16
        halves = (lane // 16, lane // 8 & 1)
        outer_half, depth_half = halves if depth_first else halves[::-1]
        if deep:
            row = start + outer_half * 8 + lane % 8
            offsets = [swizzled(row, depth_half + 2 * step) for step in range(_STEPS)]
        else:
            row, chunk = depth_half * 8 + lane % 8, start % PANEL // 8 + outer_half
            panel = start // PANEL * PANEL_BYTES
            offsets = [panel + swizzled(row, chunk + 2 * block) for block in range(self.blocks)]
        self.offsets = [b.let(offset) for offset in offsets]

    def load(self, tile: Expr, step: int) -> list[Expr]:
        registers: list[Expr] = []
        for block in range(self.blocks):
            chunks, rows = (step, block) if self.deep else (block, step)
            pointer = tile + wide(self.offsets[chunks]) + rows * 16 * ROW_BYTES
            registers += self.b.load_fragments(pointer, transposed=not self.deep)
        return registers


@dataclass(frozen=True)
class _MatrixSpec:
    product: GpuProduct
    schedule: MatrixSchedule

    @property
    def threads(self) -> int:
        return self.schedule.threads

    def _zeros(self) -> list[Expr]:
        return [const(F32, 0)] * (self.schedule.warp_rows * self.schedule.warp_columns // WARP)


@dataclass(frozen=True)
class WarpProductSpec(_MatrixSpec):
    """Fragments are loaded a step ahead of their use, and tiles `stages - 1` ahead."""

    def build(self, target: Target) -> Kernel:
        b, shape, product = GpuBuilder("warp_product"), self.schedule, self.product
        ring = Ring(b, product, shape)
        warp, lane = ring.thread // WARP, ring.thread % WARP
        across = shape.columns // shape.warp_columns
        row, column = warp // across * shape.warp_rows, warp % across * shape.warp_columns
        left = _Fragments(b, product.left.deep, row, shape.warp_rows, lane, depth_first=False)
        right = _Fragments(
            b, product.right.deep, column, shape.warp_columns, lane, depth_first=True
        )

        def load(tiles: Sequence[Expr], step: int) -> list[Expr]:
            return left.load(tiles[0], step) + right.load(tiles[1], step)

        def await_tile() -> None:
            b.add(gpu.AwaitCopies(shape.stages - 2))
            b.barrier()

        ring.fill_first(shape.stages - 1)
        await_tile()
        zeros, first = self._zeros(), load(ring.tiles(const(U32, 0)), 0)
        with b.loop(ring.tile.depth, step=PANEL, carry=zeros + first, never_empty=True) as loop:
            sums, current = loop.carried[: len(zeros)], loop.carried[len(zeros) :]
            tiles = ring.tiles(loop.counter)
            copies = ring.copies(loop.counter + (shape.stages - 1) * PANEL)
            for step in range(_STEPS):
                if step < _STEPS - 1:
                    following = load(tiles, step + 1)
                    for copy in copies[step :: _STEPS - 1]:
                        b.add(copy)
                else:
                    b.add(gpu.CommitCopies())
                    await_tile()
                    following = load(ring.tiles(loop.counter + PANEL), 0)
                sums, current = self._multiply(b, current, sums), following
            loop.next = sums + current
        ring.finish(loop.results[: len(zeros)], row, column, target)
        return b.finish()

    def _multiply(self, b: GpuBuilder, registers: list[Expr], sums: list[Expr]) -> list[Expr]:
        split, element = self.schedule.warp_rows // 4, self.product.left.type
        results: list[Expr] = []
        for i in range(0, split, 4):
            for j in range(split, len(registers), 2):
                old = sums[len(results) : len(results) + 4]
                results += b.multiply_fragments(
                    registers[i : i + 4], registers[j : j + 2], old, element
                )
        return results


@dataclass(frozen=True)
class TeamProductSpec(_MatrixSpec):
    """Each team takes PANEL whole rows of the tile, and has two products under way."""

    def build(self, target: Target) -> Kernel:
        b, shape, product = GpuBuilder("team_product"), self.schedule, self.product
        ring = Ring(b, product, shape)
        ahead, deep = shape.stages - 2, (product.left.deep, product.right.deep)
        own_panel = b.let(wide(ring.thread // TEAM * PANEL_BYTES))
        ring.fill_first(ahead)
        with b.loop(ring.tile.depth, step=PANEL, carry=self._zeros(), never_empty=True) as loop:
            b.add(gpu.AwaitCopies(ahead - 1))
            b.add(gpu.PublishTiles())
            b.barrier()
            left, right = ring.tiles(loop.counter)
            tiles = (left + own_panel, right)
            sums = b.start_tile_product(tiles, deep, loop.carried, product.left.type)
            ring.fill(loop.counter + ahead * PANEL)
            loop.next = b.await_tile_products(sums, 1)
        sums = b.await_tile_products(loop.results, 0)
        ring.finish(sums, ring.thread // WARP * shape.warp_rows, const(U32, 0), target)
        return b.finish()
