"""Runs a GPU kernel in NumPy, all threads of a work-group at once.

It faults on an access that is outside the arrays or not aligned, and on a race in local memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.ir import statements as st
from lanewise.ir.expr import Expr
from lanewise.ir.gpu import matrix_meaning
from lanewise.ir.gpu import statements as gpu
from lanewise.ir.gpu.local_memory import SEVERAL, LocalMemory
from lanewise.ir.interpreter import Interpreter, Memory, MemoryFault
from lanewise.ir.meaning import Array
from lanewise.ir.opcodes import Op
from lanewise.ir.types import SHARED_PTR, Type


class _Group(Interpreter):
    """A value is [threads, lanes], or [lanes] where all threads agree."""

    def __init__(self, kernel: st.Kernel, memory: Memory, group: int, shape: Sequence[int]) -> None:
        super().__init__(memory)
        self._group, self._shape, self._threads = group, shape, np.arange(math.prod(shape))
        self._active = np.ones(len(self._threads), bool)
        self._offsets, size = gpu.local_memory(kernel)
        self._local = LocalMemory(size)
        self._copies: list[list[tuple[Array, Array]]] = [[]]  # the last batch is still open
        self._products: list[Array] = []

    def node(self, node: Expr, args: list[Array]) -> Array:
        if node.op is Op.MULADD and node.type.bits == 32:
            # Rounding twice differs from a fused operation once in 2**29, and is far quicker.
            return np.asarray(args[0].astype(np.float64) * args[1] + args[2], np.float32)
        return super().node(node, args)

    def _each(self, value: Expr) -> Array:
        return np.broadcast_to(self.value(value), (len(self._threads), value.type.lanes))

    def _registers(self, values: Sequence[Expr]) -> Array:
        return np.concatenate([self._each(value) for value in values], axis=1)

    def _define(self, results: Sequence[Expr], registers: Array) -> None:
        self.values.update({result: registers[:, i : i + 1] for i, result in enumerate(results)})

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case gpu.Locate():
                self.values[statement.result] = self._locate(statement).astype(np.int32)
            case st.Allocate():
                self.bind(statement.result, self._offsets[statement.result])
            case st.If():
                self._if(statement)
            case st.Let() | st.Load() | st.Store() | st.For():
                super().statement(statement)
            case _ if not self._active.all():
                raise MemoryFault(f"not all threads reach a {type(statement).__name__}")
            case _:
                self._together(statement)

    def _locate(self, statement: gpu.Locate) -> Array:
        axis, shape = statement.axis, self._shape
        if statement.coordinate is gpu.Coordinate.THREAD:
            return np.asarray(self._threads[:, None] // math.prod(shape[:axis]) % shape[axis])
        is_size = statement.coordinate is gpu.Coordinate.GROUP_SIZE
        return np.array([shape[axis] if is_size else 0 if axis else self._group])

    def _if(self, branch: st.If) -> None:
        outer, taken, arms = self._active, self._each(branch.condition), []
        for block, chosen in ((branch.then, taken), (branch.otherwise, ~taken)):
            self._active = outer & chosen[:, 0]
            if self._active.any():
                arms.append(self.block(block))
        self._active = outer
        for result, first, second in zip(branch.results, arms[0], arms[-1], strict=True):
            self.values[result] = np.where(taken, first, second)

    def _loop(self, loop: st.For) -> None:
        counter, stop, step = (self._each(bound) for bound in (loop.start, loop.stop, loop.step))
        outer, carried = self._active, [self.value(value) for value in loop.initial]
        self._active = outer & (counter < stop)[:, 0]
        if loop.never_empty and (self._active != outer).any():
            raise ValueError("a loop that promised a first round has none")
        while self._active.any():
            self.values[loop.counter] = counter
            self.values.update(zip(loop.carried, carried, strict=True))
            following = self.block(loop.body)
            pairs = zip(following, carried, strict=True)
            carried = [np.where(self._active[:, None], new, old) for new, old in pairs]
            counter = counter + step
            self._active = self._active & (counter < stop)[:, 0]
        self._active = outer
        self.values.update(zip(loop.results, carried, strict=True))

    def _addresses(
        self, pointer: Expr, size: int, stride: Expr | None = None, lanes: int = 1
    ) -> Array:
        """Of the active threads, as [threads * lanes, 1]."""
        addresses = self._each(pointer)
        if stride is not None:
            addresses = addresses + self._each(stride) * np.arange(lanes)
        addresses = addresses[self._active].reshape(-1, 1)
        if (addresses % min(size, gpu.CHUNK)).any():
            raise MemoryFault(f"an access of {size} bytes is not aligned")
        return addresses

    def _pieces(self, access: st.Load | st.Store, type: Type) -> tuple[Array, int]:
        size = type.bytes if access.stride is None else type.element_bytes
        return self._addresses(access.pointer, size, access.stride, type.lanes), size

    def _load(self, load: st.Load) -> None:
        type = load.result.type
        addresses, size = self._pieces(load, type)
        if load.pointer.type is SHARED_PTR:
            data = self._local.read(addresses + np.arange(size), self._threads[self._active, None])
        else:
            data = np.array([self.memory.bytes_at(at, size) for at in addresses[:, 0].tolist()])
        values = np.zeros((len(self._threads), type.lanes), type.dtype)
        values[self._active] = data.view(type.dtype).reshape(-1, type.lanes)
        self.values[load.result] = values

    def _store(self, store: st.Store) -> None:
        addresses, size = self._pieces(store, store.value.type)
        data = np.ascontiguousarray(self._each(store.value)[self._active])
        data = data.view(np.uint8).reshape(-1, size)
        if store.pointer.type is SHARED_PTR:
            self._local.write(addresses + np.arange(size), self._threads[self._active, None], data)
        else:
            for address, piece in zip(addresses[:, 0].tolist(), data, strict=True):
                self.memory.bytes_at(address, size)[:] = piece

    def _chunks(self, pointer: Expr) -> Array:
        return np.asarray(self._addresses(pointer, gpu.CHUNK) + np.arange(gpu.CHUNK))

    def _together(self, statement: st.Statement) -> None:
        local = self._local
        match statement:
            case gpu.Barrier():
                local.barrier()
            case gpu.Exchange(distance=distance):
                if distance >= gpu.WARP or len(self._threads) % gpu.WARP:
                    raise MemoryFault("an exchange reaches outside a whole warp")
                values = self._each(statement.value)
                self.values[statement.result] = values[self._threads ^ distance]
            case gpu.StartCopy():
                self._start_copy(statement)
            case gpu.CommitCopies():
                self._copies.append([])
            case gpu.AwaitCopies():
                while len(self._copies) > statement.pending + 1:
                    for places, data in self._copies.pop(0):
                        local.filling[places] = False
                        local.write(places, self._threads[:, None], data)
            case gpu.LoadFragments():
                rows = local.read(self._chunks(statement.pointer), SEVERAL)
                self._define(
                    statement.results, matrix_meaning.loaded_fragments(rows, statement.transposed)
                )
            case gpu.MultiplyFragments():
                left, right, sums = map(
                    self._registers, (statement.left, statement.right, statement.sums)
                )
                sums = matrix_meaning.fragment_product(left, right, sums, statement.element)
                self._define(statement.results, sums)
            case gpu.PublishTiles():
                local.unpublished[~local.filling] = False
            case gpu.StartTileProduct():
                self._start_product(statement)
            case gpu.AwaitTileProducts():
                while len(self._products) > statement.pending:
                    places = self._products.pop(0)
                    local.held[places] -= 1
                    local.read(places, SEVERAL)
                self._define(statement.results, self._registers(statement.sums))
            case _:
                raise ValueError(f"a GPU has no {type(statement).__name__} statement")

    def _start_copy(self, copy: gpu.StartCopy) -> None:
        places, sources = self._chunks(copy.destination), self._addresses(copy.source, gpu.CHUNK)
        data = np.zeros(places.shape, np.uint8)
        for thread, size in enumerate(self._each(copy.size)[:, 0].tolist()):
            if size:
                data[thread, :size] = self.memory.bytes_at(int(sources[thread, 0]), size)
        self._local.write(places, self._threads[:, None], data)
        self._local.filling[places] = True
        self._copies[-1].append((places, data))

    def _start_product(self, product: gpu.StartTileProduct) -> None:
        sizes = (gpu.PANEL, 2 * len(product.sums))
        sides = zip(
            (product.left, product.right),
            sizes,
            (product.left_deep, product.right_deep),
            strict=True,
        )
        tiles, used = [], []
        for pointer, size, deep in sides:
            starts = self._each(pointer)[:: gpu.TEAM, :, None]
            if (starts % gpu.LOCAL_ALIGNMENT).any():
                raise MemoryFault("a tile is not aligned")
            places = (starts + matrix_meaning.tile_offsets(size, deep))[..., None] + np.arange(2)
            if self._local.unpublished[places].any():
                raise MemoryFault("a product reads a tile that was not published")
            tiles.append(self._local.read(places, SEVERAL).view(product.element.dtype)[..., 0])
            used.append(places.ravel())
        self._products.append(np.concatenate(used))
        self._local.held[self._products[-1]] += 1
        sums = matrix_meaning.tile_product(tiles[0], tiles[1], self._registers(product.sums))
        self._define(product.results, sums)


def run_groups(
    kernel: st.Kernel, memory: Memory, arguments: Sequence[int], groups: int, shape: Sequence[int]
) -> None:
    """`arguments` has an integer, or an address in `memory`, for each parameter."""
    for group in range(groups):
        interpreter = _Group(kernel, memory, group, shape)
        for parameter, value in zip(kernel.parameters, arguments, strict=True):
            interpreter.bind(parameter, value)
        with np.errstate(all="ignore"):
            interpreter.block(kernel.body)
