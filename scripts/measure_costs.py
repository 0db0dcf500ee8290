#!/usr/bin/env python3
"""Measures this CPU's `Costs` record, for `FAMILIES` in src/lanewise/targets/costs.py.

Run it on an idle machine with two cores or more. It takes a few seconds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.cli.timing import time_runs
from lanewise.ir.builder import Builder
from lanewise.ir.expr import const
from lanewise.ir.statements import SCRATCH, TASK, Kernel
from lanewise.ir.types import BF16, F32, I16, I32
from lanewise.kernels.gemm import Gemm
from lanewise.kernels.gemm.broadcast import BroadcastGemm
from lanewise.kernels.gemm.choice import gemm_for
from lanewise.kernels.gemm.formats import SMALL_INT8
from lanewise.kernels.gemm.multiply_adds import MultiplyAddsSpec
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.views import Argument, View
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.steps import KernelSpec, Step
from lanewise.targets.costs import Costs
from lanewise.targets.host import host_target
from lanewise.targets.table import target_named
from lanewise.targets.target import Target

SECONDS = 0.2
GROUPS, ROW_BYTES = 64, 320  # a tile's operands then stay in L1
STREAM_VECTORS = 8


@dataclass(frozen=True)
class Tiles:
    """Each task sums one tile of `values`, `rounds` times over."""

    gemm: Gemm

    def build(self, target: Target) -> Kernel:
        b, gemm = Builder("tiles"), self.gemm
        height, values = gemm.most_rows(gemm.vectors), b.pointer("values")
        rows = [values + row * ROW_BYTES for row in range(height)]
        panel = gemm.panel_vectors(values + 4096, gemm.vectors)
        with b.range(b.integer("rounds")):
            sums = gemm.zeros(b, height, gemm.vectors)
            sums = gemm.accumulate(
                b, sums, rows, panel, GROUPS, unroll=gemm.most_unroll, whole_rounds=True
            )
            gemm.store(b, sums, lambda row: SCRATCH + row * gemm.vectors * target.vector_bytes)
        return b.finish()


@dataclass(frozen=True)
class Stream:
    """Each task reads its own `bytes` of `values`."""

    def build(self, target: Target) -> Kernel:
        b, vector = Builder("stream"), I32.with_lanes(STREAM_VECTORS * target.lanes(32))
        start = b.let(b.pointer("values") + TASK * b.integer("bytes"))
        with b.loop(b.integer("bytes"), step=vector.bytes, carry=[const(vector, 0)]) as loop:
            loop.next = [loop.carried[0] ^ b.load(vector, start + loop.counter)]
        b.store(SCRATCH, loop.results[0])
        return b.finish()


def program(
    target: Target, spec: KernelSpec, values: Any, tasks: int = 1, threads: int = 1, **sizes: int
) -> Callable[[], object]:
    view = View(Argument(0), 0, values.shape, values.strides, values.dtype)
    step = Step(spec, {"values": view, **sizes}, tasks, threads, 4096)
    executable = Executable([step], target, [], [Layout.of(values)])
    return lambda: executable.call(values)


def seconds(*arguments: Any, **sizes: int) -> float:
    return time_runs(program(*arguments, **sizes), SECONDS).least


def aligned(size: int) -> Any:
    memory = np.ones(size // 4 + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: size // 4]


def instruction_seconds(target: Target) -> float:
    spec, rounds = MultiplyAddsSpec(F32), 50_000
    length = spec.row_length(target)
    taken = seconds(target, spec, aligned(4 * length), rounds=rounds)
    return taken / (rounds * length // target.lanes(32))


def step_time(target: Target, gemm: Gemm) -> float:
    """Against a tile of f32, so that what all tiles spend on their loads does not count."""

    def each(gemm: Gemm) -> float:
        taken = seconds(target, Tiles(gemm), aligned(1 << 16), rounds=1000)
        return taken / (gemm.most_rows(gemm.vectors) * gemm.vectors)

    return round(each(gemm) / each(gemm_for(F32, F32, target)), 2)


def steps(host: Target) -> dict[str, float]:
    """A family's record has the integer steps of a target without dot instructions."""
    found = {}
    if host.sums_byte_pairs:
        plain = target_named("avx2" if host.has_fma else "sse41")
        pairs = gemm_for(I16, I16, plain)
        quads = BroadcastGemm(SMALL_INT8, I32, 4, pairs.lanes, pairs.vectors, pairs.registers - 1)
        found |= {"int16_step": step_time(plain, pairs), "byte_step": step_time(plain, quads)}
    if (dots := gemm_for(BF16, BF16, host, False)).factor == 2:
        found["bfloat16_step"] = step_time(host, dots)
    return found


def work_per_thread(target: Target) -> int:
    """Half the work from which on two threads are always faster than one, in the mean."""
    spec, tasks = MultiplyAddsSpec(F32), 8
    length = spec.row_length(target)
    values = aligned(4 * tasks * length)
    for each in range(20_000, 0, -1000):
        rounds = 2 * each * target.lanes(32) // (tasks * length)
        alone, together = (
            time_runs(program(target, spec, values, tasks, n, rounds=rounds), 0.05).mean
            for n in (1, 2)
        )
        if together > alone:
            return each + 1000
    return each


def measure(target: Target) -> Costs:
    unit, small = instruction_seconds(target), aligned(1 << 16)

    def bytes_per_instruction(size: int) -> float:
        """For each of two cores that read at once."""
        return round(
            size * unit / seconds(target, Stream(), aligned(2 * size), 2, 2, bytes=size), 1
        )

    def idle(tasks: int, threads: int) -> float:
        return seconds(target, Stream(), small, tasks, threads, bytes=0) / unit

    costs = Costs(
        thread=work_per_thread(target),
        task=int(round((idle(2002, 2) - idle(2, 2)) / 1000, -1)),
        memory_bytes=bytes_per_instruction(max(4 * target.l3_bytes, 256 << 20)),
        cache_bytes=bytes_per_instruction(min(4 * target.l2_bytes, target.l3_bytes // 4)),
    )
    return costs._replace(**steps(target))


if __name__ == "__main__":
    host = host_target()
    print(f'"{host.tune}": {measure(host)},')
    print(f"in use for {host.name}: {host.costs}")
