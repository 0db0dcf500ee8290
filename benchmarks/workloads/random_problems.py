"""Seeded random problems, with sizes such as real models have, to find slow corners."""

from __future__ import annotations

import math
import random

from benchmarks.workloads.problems import Case, conv, matmul

MOST_FLOPS = 2e9  # keeps a draw of 200 within minutes
WIDTHS = [16, 24, 32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1536, 2048, 3072]


def _width(rng: random.Random, most: int) -> int:
    if rng.random() < 0.25:
        return round(math.exp(rng.uniform(math.log(9), math.log(most))))
    return rng.choice([width for width in WIDTHS if width <= most])


def _outputs(rng: random.Random, most: int) -> int:
    return rng.choice([1, 3, 10]) if rng.random() < 0.12 else _width(rng, most)


def draw_matmul(rng: random.Random) -> tuple[Case, float]:
    if rng.random() < 0.15:  # attention's two products
        heads, tokens = rng.choice([4, 8, 12, 16, 48]), rng.choice([16, 49, 77, 128, 197, 384])
        sizes = [rng.choice([32, 64, 80, 128]), tokens][:: rng.choice([1, -1])]
        return matmul(tokens, *sizes, batch=heads), 2.0 * heads * tokens * math.prod(sizes)
    rows = rng.choice([1, 2, 4, 8, 16, 32, 50, 64, 77, 128, 197, 256, 512, 1024, 4096])
    rows = rng.randint(1, 600) if rng.random() < 0.25 else rows
    depth, columns = _width(rng, 3072), _outputs(rng, 3072)
    return matmul(rows, depth, columns), 2.0 * rows * depth * columns


def draw_conv(rng: random.Random) -> tuple[Case, float]:
    size = rng.choice([7, 13, 14, 17, 19, 28, 35, 38, 56, 64, 75, 112])
    inputs, outputs = _width(rng, 1024), _outputs(rng, 1024)
    kernel, groups, kind = rng.choice([1, 1, 3, 3, 3, 5]), 1, rng.random()
    if kind < 0.08:
        size, inputs, kernel = (
            rng.choice([96, 128, 224, 299]),
            rng.choice([1, 3]),
            rng.choice([3, 7]),
        )
        outputs = rng.choice([16, 24, 32, 64])
    elif kind < 0.23:
        groups, outputs, kernel = inputs, inputs, rng.choice([3, 3, 5, 7])
    elif kind < 0.30:
        groups, kernel = rng.choice([2, 8, 32]), 3
        inputs = outputs = groups * rng.choice([4, 8, 16, 24])
    stride, batch = rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 1, 2, 8])
    dilation = 2 if kernel == 3 and stride == 1 and rng.random() < 0.1 else 1
    flops = 2.0 * batch * (size / stride * kernel) ** 2 * inputs * outputs / groups
    return conv(size, inputs, outputs, kernel, stride, groups, batch, dilation), flops


def draw(operation: str, seed: int, count: int = 200) -> list[Case]:
    rng, cases = random.Random(seed), []
    while len(cases) < count:
        case, flops = {"matmul": draw_matmul, "conv": draw_conv}[operation](rng)
        if flops <= MOST_FLOPS:
            cases.append(case)
    return cases
