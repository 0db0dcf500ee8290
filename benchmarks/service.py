#!/usr/bin/env python3
"""Measure what matters inside a long-running service.

    python service.py [start] [call] [idle] [neighbour] [memory]

start      a new process's import and first matmul, with a warm disk cache, beyond importing NumPy
call       the cost of a call that computes next to nothing
idle       CPU time against work done, for a 1 ms kernel every 100 ms
neighbour  a threaded matmul against a single thread, beside one busy process
memory     resident memory over 20,000 calls with changing shapes and 2,000 distinct functions
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np

import lanewise as lw

FIRST_MATMUL = """
import time
import numpy as np
a = np.ones((64, 64), np.float32)
start = time.perf_counter()
import lanewise as lw
lw.matmul(a, a)
print(time.perf_counter() - start, lw.stats().compiled)
"""
BUSY_LOOP = "print(flush=True)\nwhile True: pass"


def square(size: int) -> np.ndarray:
    return np.random.default_rng(size).standard_normal((size, size), np.float32)


def start() -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "LANEWISE_CACHE_DIR": folder}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        command = [sys.executable, "-c", FIRST_MATMUL]
        cold, *warm = (subprocess.check_output(command, env=environment).split() for _ in range(8))
    seconds = statistics.median(float(run[0]) for run in warm)
    compiled = sum(int(run[1]) for run in warm)
    print(f"start: {float(cold[0]) * 1e3:.0f} ms with an empty cache")
    print(f"start: {seconds * 1e3:.0f} ms with a warm cache, compiling {compiled} kernels")


def call() -> None:
    a, out = square(1), square(1)
    runs = {
        "lw.matmul(a, a)": lambda: lw.matmul(a, a),
        "primitive.run()": lw.matmul.prepare(a, a, out=out).run,
        "np.matmul(a, a)": lambda: np.matmul(a, a),
    }
    for name, run in runs.items():
        seconds = min(timeit.repeat(run, number=10_000, repeat=7)) / 10_000
        print(f"call: {name} on 1x1 takes {seconds * 1e9:.0f} ns")


def idle() -> None:
    for size in range(64, 4096, 32):
        run = lw.matmul.prepare(square(size), lw.constant(square(size))).run
        if min(timeit.repeat(run, number=1, repeat=5)) > 1e-3:
            break

    def cpu_seconds(pause: float, calls: int) -> float:
        before = time.process_time()
        for _ in range(calls):
            run()
            if pause:
                time.sleep(pause)
        return (time.process_time() - before) / calls

    work, spaced = cpu_seconds(0, 200), cpu_seconds(0.1, 20)
    print(f"idle: {spaced * 1e3:.2f} ms of CPU time a call; {work * 1e3:.2f} ms back to back")


def neighbour() -> None:
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP], stdout=subprocess.PIPE) as busy:
        try:
            busy.stdout.readline()
            for size in (128, 256, 512, 1024):
                a, weights = square(size), lw.constant(square(size))
                threaded = lw.matmul.prepare(a, weights).run
                with lw.options(threads=1):
                    single = lw.matmul.prepare(a, weights).run
                turns = [[mean_seconds(run) for run in (threaded, single)] for _ in range(5)]
                many, one = np.mean(turns, axis=0) * 1e6
                print(
                    f"neighbour: {size}^3 takes {many:.0f} us threaded and {one:.0f} us on "
                    f"one thread, {one / many:.2f}x"
                )
        finally:
            busy.kill()


def mean_seconds(run, seconds: float = 0.15) -> float:
    """The mean, since a stall of a whole time slice is just what a median would hide."""
    calls, begin = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - begin) < seconds:
        run()
        calls += 1
    return elapsed / calls


def distinct_function(number: int):
    """Each number's digits spell another sequence of operations, and so another kernel."""
    operations = (np.add, np.subtract, np.multiply, np.maximum, np.minimum)

    def function(x):
        y = -x
        for digit in np.base_repr(number, len(operations)):
            y = operations[int(digit)](y, x)
        return y

    return lw.jit(function)


def memory(calls: int = 20_000, functions: int = 2_000) -> None:
    rng, data = np.random.default_rng(0), square(256)
    for index in range(calls):
        if index % (calls // functions) == 0:
            function = distinct_function(index // (calls // functions))
        m, k, n = rng.integers(2, 256, 3)
        if index % 2:
            lw.matmul(data[:m, :k], data[:k, :n])
        else:
            function(data[:m, :n])
        if (index + 1) % (calls // 10) == 0:
            stats = lw.stats()
            print(
                f"memory: {index + 1:6} calls, {stats.compiled + stats.loaded:5} kernels, "
                f"{stats.code_bytes >> 10:5} KiB of code, {resident_mib():6.1f} MiB resident",
                flush=True,
            )


def resident_mib() -> float:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main() -> None:
    measures = {measure.__name__: measure for measure in (start, call, idle, neighbour, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="MEASURE", help="by default, all")
    names = parser.parse_args().names or list(measures)
    if unknown := set(names) - set(measures):
        parser.error(f"unknown measures: {', '.join(sorted(unknown))}")
    for name in names:
        measures[name]()


if __name__ == "__main__":
    main()
