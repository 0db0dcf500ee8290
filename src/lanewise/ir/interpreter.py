"""Runs expressions and whole kernels in NumPy, with every memory access checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, placeholders, post_order
from lanewise.ir.meaning import Array, compute
from lanewise.ir.opcodes import Op
from lanewise.ir.types import Type

_REGION_BITS = 40  # regions lie this far apart, so that no stray address reaches another
_GARBAGE = 0xFF  # fills memory of unspecified content; as a float it is NaN


class MemoryFault(Exception):
    """A kernel touched memory that is not its own, or broke an access's promise."""


class KernelFailed(Exception):
    """A kernel reached a Fail statement."""


class Memory:
    """Arrays at made-up addresses."""

    def __init__(self) -> None:
        self._regions: list[Array] = []

    def map(self, array: Array) -> int:
        """The address of the array's first element. All bytes in its span may be accessed."""
        reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        span = sum(map(abs, reaches)) + array.itemsize if array.size else 0
        lowest = array[(*(slice(-1, None) if r < 0 else slice(1) for r in reaches), None)]
        first = lowest.reshape(-1).view(np.uint8)
        self._regions.append(np.lib.stride_tricks.as_strided(first, (span,), (1,)))
        return (len(self._regions) << _REGION_BITS) - sum(r for r in reaches if r < 0)

    def allocate(self, size: int) -> int:
        return self.map(np.full(size, _GARBAGE, np.uint8))

    def bytes_at(self, address: int, size: int) -> Array:
        region, start = divmod(address, 1 << _REGION_BITS)
        if not 0 < region <= len(self._regions) or start + size > len(self._regions[region - 1]):
            raise MemoryFault(f"{size} bytes at {address:#x} lie outside every array")
        return self._regions[region - 1][start : start + size]


class Interpreter:
    """One thread of a kernel. `ir/gpu/interpreter.py` derives a whole work-group from it."""

    def __init__(self, memory: Memory | None = None, fused: bool = True) -> None:
        self.memory, self.fused = memory or Memory(), fused
        self.values: dict[Expr, Array] = {}  # those that dominate the current statement

    def bind(self, variable: Expr, value: Any) -> None:
        self.values[variable] = np.array(value).astype(variable.type.dtype).reshape(-1)

    def value(self, root: Expr) -> Array:
        values = self.values
        for node in post_order([root], values):
            values[node] = self.node(node, [values[arg] for arg in node.args])
        return values[root]

    def integer(self, root: Expr) -> int:
        return int(self.value(root)[0])

    def node(self, node: Expr, args: list[Array]) -> Array:
        if node.op is Op.VAR:
            raise KeyError(f"{node} has no value")
        if node.op is Op.TABLE:
            return np.array([self.memory.map(np.frombuffer(node.attr, np.uint8))])
        if node.op is Op.INSTRUCTION:
            operands = placeholders(arg.type for arg in node.args)
            inner = Interpreter(self.memory, self.fused)
            inner.values.update(zip(operands, args, strict=True))
            return inner.value(node.attr.meaning(*operands))
        return compute(node, args, self.fused)

    def block(self, block: st.Block) -> list[Array]:
        """Run a block, and give its yields. What it computed is forgotten after it."""
        known = len(self.values)
        for statement in block.statements:
            self.statement(statement)
        yields = [self.value(value) for value in block.yields]
        while len(self.values) > known:
            self.values.popitem()
        return yields

    def statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Let():
                self.values[statement.result] = self.value(statement.value)
            case st.Load():
                self._load(statement)
            case st.Store():
                self._store(statement)
            case st.Allocate():
                self.bind(statement.result, self.memory.allocate(statement.size))
            case st.For():
                self._loop(statement)
            case st.If():
                arm = statement.then if self.integer(statement.condition) else statement.otherwise
                results = self.block(arm)
                self.values.update(zip(statement.results, results, strict=True))
            case st.Fail():
                raise KernelFailed(statement.message)
            case st.Prefetch() | st.Fence():
                pass
            case _:
                raise ValueError(f"the interpreter has no {type(statement).__name__} statement")

    def _loop(self, loop: st.For) -> None:
        counters = range(*(self.integer(bound) for bound in (loop.start, loop.stop, loop.step)))
        if loop.never_empty and not counters:
            raise ValueError(f"a loop that promised a first round runs over {counters}")
        carried = [self.value(value) for value in loop.initial]
        for counter in counters:
            if loop.is_conditional and not carried[0][0]:
                break
            self.bind(loop.counter, counter)
            self.values.update(zip(loop.carried, carried, strict=True))
            carried = self.block(loop.body)
        self.values.update(zip(loop.results, carried, strict=True))

    def _places(self, access: st.Load | st.Store, type: Type) -> Sequence[Array]:
        """The bytes of the lanes that are touched, in order."""
        address, size = self.integer(access.pointer), type.element_bytes
        count = type.lanes if access.count is None else min(self.integer(access.count), type.lanes)
        if access.stride is None:
            return [self.memory.bytes_at(address, count * size)] if count > 0 else []
        stride = self.integer(access.stride)
        return [self.memory.bytes_at(address + lane * stride, size) for lane in range(count)]

    def _load(self, load: st.Load) -> None:
        type = load.result.type
        data = np.concatenate([*self._places(load, type), np.zeros(type.bytes, np.uint8)])
        self.values[load.result] = data[: type.bytes].view(type.dtype)

    def _store(self, store: st.Store) -> None:
        type = store.value.type
        if store.streaming and self.integer(store.pointer) % min(type.bytes, 64):
            raise MemoryFault("a streaming store is not aligned")
        data = np.ascontiguousarray(self.value(store.value)).view(np.uint8)
        for position, place in enumerate(self._places(store, type)):
            place[:] = data[position * len(place) :][: len(place)]


def evaluate(root: Expr, values: Mapping[Expr, Any], fused: bool = True) -> Array:
    """`root` as a flat array. Each variable's array holds one vector, or many, end to end."""
    interpreter = Interpreter(fused=fused)
    for variable, lanes in values.items():
        array = np.asarray(lanes, variable.type.dtype)
        interpreter.values[variable] = array.reshape(-1, variable.type.lanes)
    trials = max((len(array) for array in interpreter.values.values()), default=1)
    return np.broadcast_to(interpreter.value(root), (trials, root.type.lanes)).flatten()


def run_kernel(
    kernel: st.Kernel,
    arguments: Mapping[str, int | Array],
    tasks: int = 1,
    scratch_bytes: int = 0,
    fused: bool = True,
) -> None:
    """Run each task in turn. `arguments` has an array or an int for each parameter, by name."""
    memory = Memory()
    words = {
        name: memory.map(value) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
    for task in range(tasks):
        interpreter = Interpreter(memory, fused)
        interpreter.bind(st.TASK, task)
        interpreter.bind(st.SCRATCH, memory.allocate(scratch_bytes))
        for parameter in kernel.parameters:
            interpreter.bind(parameter, words[parameter.attr])
        interpreter.block(kernel.body)
