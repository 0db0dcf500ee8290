#!/usr/bin/env python3
"""What a lower `precision` gains over our own f32, rounding included. Above 1, it is faster.

python precision.py transformers [--weights plain] [--target avx2]
python precision.py matmul --seed 1 --count 200      the problems of random_race.py; or conv
"""

from __future__ import annotations

import argparse

import numpy as np

import contenders
import lanewise as lw
import race
import random_race
from suites import Case, matmul

PRECISIONS = ["highest", "high", "low"]
TOLERANCES = [0, 2e-3, 0.15]  # of the largest output
TRANSFORMERS = [
    matmul(tokens, depth, columns)
    for tokens, width in [(128, 384), (128, 768), (512, 768), (1500, 384)]
    for depth, columns in [
        (width, 3 * width),
        (width, width),
        (width, 4 * width),
        (4 * width, width),
    ]
]
WEIGHTS = {"constant": lw.constant, "plain": np.asarray, "transposed": np.asfortranarray}


def gains(case: Case, weights: str, turns: int, seconds: float) -> np.ndarray:
    """For each lower precision, the median over the turns."""
    x, w, _ = contenders.inputs(case)
    is_batched = case.op == "matmul" and w.ndim > 2
    operation, w = getattr(lw, case.op), w if is_batched else WEIGHTS[weights](w)
    exact = operation(x, w, **case.options)
    out, runs = contenders.aligned(exact.shape, exact.dtype), []
    for precision, tolerance in zip(PRECISIONS, TOLERANCES, strict=True):
        with lw.options(precision=precision):
            runs.append(operation.prepare(x, w, out=out, **case.options).run)
        runs[-1]()
        if not np.abs(out - exact).max() <= tolerance * np.abs(exact).max():
            raise RuntimeError(f"{case}: the result under {precision} differs")
    times = np.array([[race.burst(run, seconds) for run in runs] for _ in range(turns)])
    ratios = np.median(times[:, :1] / times[:, 1:], axis=0)
    shown = (f"{name} {ratio:5.2f}x" for name, ratio in zip(PRECISIONS[1:], ratios, strict=True))
    print(f"{case!s:48}{np.median(times[:, 0]) * 1e6:10.1f} us", *shown, sep="  ", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", choices=["transformers", "matmul", "conv"])
    parser.add_argument("--weights", choices=WEIGHTS, default="constant")
    parser.add_argument("--target", default="host")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.005, help="of a turn")
    args = parser.parse_args()
    lw.configure(target=args.target, precision="highest")
    cases = TRANSFORMERS
    if args.problems != "transformers":
        source = getattr(random_race, f"draw_{args.problems}")
        cases = random_race.draw(source, args.seed, args.count)
    ratios = np.array([gains(case, args.weights, args.turns, args.seconds) for case in cases])
    print("Each problem that lost more than 3%, for longer:")
    for row in np.flatnonzero(ratios.min(1) < 0.97):
        ratios[row] = gains(cases[row], args.weights, 3 * args.turns, args.seconds)
    for name, column in zip(PRECISIONS[1:], ratios.T, strict=True):
        mean = np.exp(np.log(column).mean())
        print(
            f"{name}: geometric mean {mean:.2f}x, from {column.min():.2f}x to {column.max():.2f}x"
        )


if __name__ == "__main__":
    main()
