"""What matters in a service apart from arithmetic: starting, compiling, idling and memory."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.runner import machine
from benchmarks.runner.cases import Measure, Trial
from benchmarks.runner.timing import median, once, samples, spelled
from benchmarks.suites.kernels import inputs
from benchmarks.workloads.problems import MATMUL

_FIRST_MATMUL = """
import time
import numpy as np
a = np.ones((64, 64), np.float32)
start = time.perf_counter()
import lanewise as lw
lw.matmul(a, a)
print(time.perf_counter() - start)
"""
_BUSY_LOOP = "print(flush=True)\nwhile True: pass"


def _square(size: int) -> np.ndarray:
    return np.random.default_rng(size).standard_normal((size, size), np.float32)


def _start() -> str:
    command = [sys.executable, "-c", _FIRST_MATMUL]
    cold, *warm = (float(subprocess.check_output(command)) for _ in range(12))
    return f"{spelled(statistics.median(warm))} with a warm cache, and {spelled(cold)} without"


def _first_calls() -> str:
    """Weights are packed before the clock starts."""
    lw.matmul(np.ones((2, 2)), np.ones((2, 2)))  # imports LLVM and compiles the thread pool
    times = []
    for case in MATMUL:
        a, w, _ = inputs(case)
        if w.ndim == 2:
            w = lw.constant(w)
            lw.matmul.prepare(a[:1], w, dtype=np.float64)
        times.append(once(partial(lw.matmul.prepare, a, w)))
    return f"{spelled(statistics.median(times))} at the median, and {spelled(max(times))} at most"


def _new_lengths(layers: int = 6, width: int = 384, heads: int = 12) -> str:
    sizes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    model = tuple(
        tuple(tuple(lw.constant(np.ones(s, "f4")) for s in (size, size[1])) for size in sizes)
        for _ in range(layers)
    )

    @lw.jit
    def encoder(x: Any) -> Any:
        for *projections, (wo, bo), (w1, b1), (w2, b2) in model:
            q, k, v = (
                (x @ w + b).reshape(len(x), heads, -1).transpose(1, 0, 2) for w, b in projections
            )
            mixed = lw.attention(q, k, v).transpose(1, 0, 2).reshape(x.shape)
            x = lw.layer_norm(x + mixed @ wo + bo, bo, bo)
            x = lw.layer_norm(x + lw.gelu(x @ w1 + b1) @ w2 + b2, b2, b2)
        return x

    times = [once(partial(encoder.prepare, np.zeros((n, width), "f4"))) for n in range(100, 130)]
    return spelled(statistics.median(times[10:]))


def _large_convolutions() -> str:
    def twice(y: Any) -> Any:
        return lw.gelu(lw.gelu_tanh(y))

    problems = [
        (
            (2, 1000, 1000, 64),
            (3, 3, 64, 64),
            {"padding": 128, "dilation": 128, "post": lw.gelu_tanh},
        ),
        ((1, 8, 1000, 1000), (2, 2, 1000, 1000), {"padding": ((0, 1), (0, 1)), "post": twice}),
        ((2, 4096, 64), (511, 64, 64), {"padding": 255, "post": lw.gelu}),
    ]
    lw.relu(np.ones(3, np.float32))  # imports the compiler
    times, sizes = [], []
    for x_shape, w_shape, options in problems:
        x, w = np.zeros(x_shape, np.float32), lw.constant(np.ones(w_shape, np.float32))
        times.append(once(partial(lw.conv.prepare, x, w, **options)))
        sizes.append(lw.conv.prepare(x, w, **options).code_size)
    return f"At most {max(sizes) / 1e3:.1f} KB of code, prepared in {spelled(max(times))}"


def _scratch() -> str:
    sizes = []
    for rows, depth, columns in [(2048, 2048, 2048), (200_000, 64, 64), (64, 4096, 20_000)]:
        a, b = np.ones((depth, rows), np.float32).T, np.ones((depth, columns), np.float32)
        primitive = lw.matmul.prepare(a, b, out=np.ones((rows, columns), np.float32))
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = machine.status_bytes("VmHWM")
        primitive.run()
        sizes.append(machine.status_bytes("VmHWM") - before)
    return f"At most {max(sizes) / 2**20:.1f} MiB"


def _idle() -> str:
    for size in range(64, 4096, 32):
        run = lw.matmul.prepare(_square(size), lw.constant(_square(size))).run
        if median(run, 0) > 1e-3:
            break

    def cpu_time(trial: Trial, calls: int) -> str:
        before = time.process_time()
        samples(trial, 0, calls)
        return spelled((time.process_time() - before) / calls)

    busy, spaced = (
        cpu_time(Trial(run), 200),
        cpu_time(Trial(run, before=lambda: time.sleep(0.1)), 20),
    )
    return f"{spaced}, against {busy} back to back"


def _neighbour() -> str:
    ratios = []
    with subprocess.Popen([sys.executable, "-c", _BUSY_LOOP], stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            for size in (128, 256, 512, 1024):
                a, weights = _square(size), lw.constant(_square(size))
                runs = [lw.matmul.prepare(a, weights).run]
                with lw.options(threads=1):
                    runs.append(lw.matmul.prepare(a, weights).run)
                # Means, since a stall of a whole time slice is just what a median would hide.
                trials = [Trial(run, before=lambda: None) for run in runs]
                turns = [[np.mean(samples(each, 0.15)) for each in trials] for _ in range(5)]
                many, one = np.mean(turns, axis=0)
                ratios.append(one / many)
        finally:
            busy.kill()
    return f"{min(ratios):.2f} to {max(ratios):.2f} times as fast"


def _distinct_function(number: int) -> Callable[[Any], Any]:
    """Each number's digits spell another sequence of operations, and so another kernel."""
    operations = (np.add, np.subtract, np.multiply, np.maximum, np.minimum)

    def function(x: Any) -> Any:
        y = -x
        for digit in np.base_repr(number, len(operations)):
            y = operations[int(digit)](y, x)
        return y

    return lw.jit(function)


def _memory() -> str:
    rng, data, sizes = np.random.default_rng(0), _square(256), []
    for function in map(_distinct_function, range(2000)):
        for m, k, n in rng.integers(2, 256, (5, 3)):
            lw.matmul(data[:m, :k], data[:k, :n])
            function(data[:k, :m])
        sizes.append(machine.status_bytes("VmRSS") >> 20)
    return f"{sizes[999]} MiB halfway, and {sizes[-1]} at the end"


def measures() -> Iterator[Measure]:
    figures = {
        "A new process's import and first matmul, beyond importing NumPy": _start,
        "Tracing, planning and compiling a problem of `matmul-f32`": _first_calls,
        "Tracing and planning six encoder layers for a new length, without `dynamic`": _new_lengths,
        "Convolutions with padding 128, 1,000 channels or 511 taps": _large_convolutions,
        "Scratch of large products with plain operands, one transposed": _scratch,
        "CPU time of a kernel that is called every 100 ms": _idle,
        "All threads against one, beside a busy process, from 128³ to 1024³": _neighbour,
        "Resident memory over 20,000 calls of 2,000 functions": _memory,
    }
    for name, figure in figures.items():
        yield Measure(name, lambda figure=figure: {"Figure": figure()})
