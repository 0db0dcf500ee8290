"""Everyday NumPy jobs, under lw.jit and beside Numba, numexpr, JAX, OpenCV, Halide and others.

    python benchmarks/jobs/run.py [NAME ...] [--time] [--only lanewise,numba] [--explain]

A job is a function that returns Job(the NumPy function, its inputs, the peers' versions). The
contender "lanewise" is lw.jit of the NumPy function, unchanged. Every result is checked
against NumPy's. A time is the least of repeated calls, each of which allocates its result.
"""

import argparse
import json
import time

import imaging  # noqa: F401
import numerical  # noqa: F401
import numpy as np
import pipelines  # noqa: F401
from definitions import (
    JOBS,
)

import lanewise as lw


def agrees(want, got, job):
    if isinstance(want, tuple):
        return all(agrees(w, g, job) for w, g in zip(want, got, strict=True))
    want, got = np.asarray(want, np.float64), np.asarray(got, np.float64)
    if want.shape != got.shape:
        return False
    return bool(np.mean(~(abs(want - got) <= job.tolerance * abs(want).max())) <= job.outliers)


def best_ms(function, inputs, budget=0.35):
    time.sleep(0.12)  # lets the previous library's threads stop spinning
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        function(*inputs)
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def run(name, options):
    job = JOBS[name]()
    want, numpy_ms = job.numpy(*job.inputs), None
    for who, function in {"numpy": job.numpy, "lanewise": None, **job.peers}.items():
        if options.only and who != "numpy" and not who.startswith(tuple(options.only.split(","))):
            continue
        row, start = {"job": name, "who": who}, time.process_time()
        try:
            function = function or lw.jit(job.numpy, **job.options)
            got = function(*job.inputs)
        except Exception as error:
            row["refused"] = f"{type(error).__name__}: {error}".splitlines()[0]
        else:
            row["first_cpu_s"] = round(time.process_time() - start, 2)
            row["right"] = agrees(want, got, job)
            if options.time:
                row["ms"] = round(best_ms(function, job.inputs), 3)
                numpy_ms = numpy_ms or row["ms"]
                row["over_numpy"] = round(numpy_ms / row["ms"], 2)
            if options.explain and hasattr(function, "prepare"):
                print(function.prepare(*job.inputs).explain())
        print(f"{name:15}{who:18}", *(f"{k}={v}" for k, v in list(row.items())[2:]), flush=True)
        if options.out:
            print(json.dumps(row), file=options.out, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(JOBS))
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--only", help="contenders besides NumPy, with commas")
    parser.add_argument("--explain", action="store_true", help="print Lanewise's plans")
    parser.add_argument("--out", type=argparse.FileType("a"), help="a file for JSON lines")
    options = parser.parse_args()
    for name in options.names or JOBS:
        run(name, options)


if __name__ == "__main__":
    main()
