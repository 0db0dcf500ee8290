#!/usr/bin/env python3
"""What matmul costs apart from its arithmetic: the call, the first compile, and memory.

LD_LIBRARY_PATH=DIR/lib python matmul_costs.py
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import contenders
import lanewise as lw
import race
from suites import MATMUL, matmul


def plain_call() -> None:
    case = matmul(32, 32, 32)
    a, w, _ = contenders.inputs(case)
    a, constant = np.array(a), lw.constant(w)  # NumPy's own alignment, as users have it
    calls = {
        "oneDNN, prepared": contenders.onednn(case)[0],
        "lw.matmul(a, constant)": lambda: lw.matmul(a, constant),
        "lw.matmul(a, array)": lambda: lw.matmul(a, w),
        "np.matmul(a, array)": lambda: np.matmul(a, w),
    }

    def turn(call: Callable[[], object]) -> float:
        time.sleep(0.02)  # for the others' idle threads to stop spinning
        return race.burst(call, 0.02)

    turns = [[turn(call) for call in calls.values()] for _ in range(9)]
    for name, seconds in zip(calls, np.median(turns, axis=0), strict=True):
        print(f"32x32 {name:24} {seconds * 1e6:6.2f} us")


def first_calls() -> None:
    """Each problem's trace, plan and compile. Weights are packed before the clock starts."""
    lw.matmul(np.ones((2, 2)), np.ones((2, 2)))  # imports LLVM and compiles the thread pool
    times = []
    for case in MATMUL:
        a, w, _ = contenders.inputs(case)
        if w.ndim == 2:
            w = lw.constant(w)
            lw.matmul.prepare(a[:1], w, dtype=np.float64)
        start = time.perf_counter()
        lw.matmul.prepare(a, w)
        times.append((time.perf_counter() - start) * 1e3)
    print(f"first call: median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms")


def _resident_peak() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def extra_memory() -> None:
    for rows, depth, columns in [(2048, 2048, 2048), (200_000, 64, 64), (64, 4096, 20_000)]:
        a, b = np.ones((depth, rows), np.float32).T, np.ones((depth, columns), np.float32)
        primitive = lw.matmul.prepare(a, b, out=np.ones((rows, columns), np.float32))
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _resident_peak()
        primitive.run()
        print(f"{rows}x{depth}x{columns}: {(_resident_peak() - before) / 2**20:.1f} MB of scratch")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (plain_call, first_calls, extra_memory)}
    if sys.argv[1:]:
        parts[sys.argv[1]]()
    else:
        for name in parts:
            environment = {**os.environ, "LANEWISE_CACHE_DIR": "off"}
            subprocess.run([sys.executable, __file__, name], env=environment, check=True)
