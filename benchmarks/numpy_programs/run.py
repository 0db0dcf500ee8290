"""NumPy programs as people write them, under `lw.jit` and beside NumPy.

    python benchmarks/numpy_programs/run.py [NAME ...] [--explain]

A program that does not trace runs with `fallback=True`. A time is the least of repeated calls, each
on the arguments' first values. For the first call's time to include compiling, set
LANEWISE_CACHE_DIR to an empty folder.
"""

import argparse
import statistics
import time

import numpy as np
from catalogue import agree, all_programs, outcome

import lanewise as lw


def best_seconds(function, arguments, budget=0.25):
    time.sleep(0.12)  # lets the other library's threads stop spinning
    times, end = [], time.perf_counter() + budget
    originals = [(a, a.copy()) for a in arguments if isinstance(a, np.ndarray)]
    while len(times) < 3 or time.perf_counter() < end:
        for array, original in originals:
            array[...] = original
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def first_call(program):
    """The jit function, why it does not trace, whether it is right, and the seconds."""
    expected, refusal = outcome(program.function, program.arguments()), ""
    for options in ({}, {"fallback": True}):
        compiled, arguments = lw.jit(program.function, **options), program.arguments()
        start = time.perf_counter()
        try:
            got = outcome(compiled, arguments)
        except (lw.TraceError, lw.UnsupportedError) as error:
            if options:
                raise
            refusal = str(error).splitlines()[0]
        else:
            return compiled, refusal, agree(got, expected), time.perf_counter() - start


def main():
    programs = all_programs()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(programs))
    parser.add_argument("--explain", action="store_true", help="print plans and refusals")
    options = parser.parse_args()
    print(f"{'':26}traces  right  first s  NumPy ms  Lanewise ms   ratio")
    ratios, firsts, rights = [], [], []
    for name in options.names or programs:
        program = programs[name]
        compiled, refusal, is_right, first = first_call(program)
        theirs, ours = (best_seconds(f, program.arguments()) for f in (program.function, compiled))
        answers = "".join(f"{'yes' if each else 'no':8}" for each in (not refusal, is_right))
        times = f"{first:6.2f}{theirs * 1e3:10.2f}{ours * 1e3:13.3f}{theirs / ours:8.2f}"
        print(f"{name:26}{answers}{times}", flush=True)
        if options.explain:
            print(refusal or compiled.prepare(*program.arguments()).explain())
        ratios += [] if refusal else [theirs / ours]
        firsts.append(first)
        rights.append(is_right)
    print(f"{len(ratios)} of {len(rights)} trace, and {sum(rights)} are right")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"traced: {mean:.1f} x NumPy in the geometric mean, at least {min(ratios):.2f}")
    print(f"first call: {statistics.median(firsts):.2f} s at the median, at most {max(firsts):.2f}")
    return 0 if all(rights) else 1


if __name__ == "__main__":
    raise SystemExit(main())
