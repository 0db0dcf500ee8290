"""Awkward lane values, and the comparison of compiled expressions with the interpreter."""

import numpy as np

from lanewise.ir.expr import post_order
from lanewise.ir.interpreter import evaluate
from lanewise.ir.opcodes import Op
from support.kernels import run_vectors


def extremes(dtype):
    """Values at which rounding, saturation or a carry changes."""
    if dtype.kind in "iu":
        steps = [0, 2, 3, 100] + [1 << bits for bits in (6, 7, 8, 14, 15, 16, 31, 32, 53, 63)]
        steps.append(2**60 + 2**36)  # halfway between two f32
        near = {sign * step + by for step in steps for sign in (1, -1) for by in (-1, 0, 1)}
        info = np.iinfo(dtype)
        return np.array(sorted({info.max} | {n for n in near if info.min <= n <= info.max}), dtype)
    powers = [2.0**n for n in (-149, -134, -127, -126, -25, -24, -14, 7, 8, 15, 16, 23, 24, 31)]
    powers += [2.0**n for n in (32, 52, 53, 63, 64)]
    sizes = [0, 0.3, 0.49999997, 0.5, 1, 1.5, 2.5, 65504, 65519.9, 65520, 3.4e38, np.inf, np.nan]
    sizes += powers + [power - 0.5 for power in powers] + [power * 1.5 for power in powers]
    with np.errstate(all="ignore"):
        return np.array(sizes + [-size for size in sizes]).astype(dtype)


def awkward(rng, dtype, size):
    """Random bit patterns, small numbers and extremes, mixed."""
    dtype = np.dtype(dtype)
    bits = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        small = (rng.integers(-1200, 1200, size) / 4).astype(np.float32)
        small = small.astype(np.int64).astype(dtype) if dtype.kind in "iu" else small.astype(dtype)
    pool = np.concatenate([bits, small, *[rng.choice(extremes(dtype), size) for _ in range(2)]])
    return rng.choice(pool, size)


def operands_for(rng, types, rounds):
    """Arrays of whole vectors. They hold every pair of extremes, and all pairs of 8-bit values."""
    pools = [
        np.arange(256).astype(t.dtype) if t.bits == 8 else extremes(t.dtype) for t in types[:2]
    ]
    grids = [grid.ravel() for grid in np.meshgrid(*pools)]
    rounds += -(-len(grids[0]) // types[0].lanes)
    arrays = [awkward(rng, type.dtype, rounds * type.lanes) for type in types]
    for array, grid in zip(arrays, grids, strict=False):
        array[: len(grid)] = grid[: len(array)]
    return arrays


def assert_same_lanes(actual, expected, label):
    """The same bits, but that any NaN stands for any other."""
    assert actual.dtype == expected.dtype, label
    unsigned = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    wrong = np.flatnonzero((actual.view(unsigned) != expected.view(unsigned)) & ~both_nan)
    assert not len(wrong), f"{label}: at {wrong[:4]}, {actual[wrong[:4]]} != {expected[wrong[:4]]}"


def variables_of(roots):
    return sorted((n for n in post_order(roots) if n.op is Op.VAR), key=lambda n: n.attr)


def substituted(roots, values):
    new = dict(values)
    for node in post_order(roots, values):
        new[node] = node.with_args(tuple(new[arg] for arg in node.args))
    return [new[root] for root in roots]


def assert_compiled_as_interpreted(roots, values, target):
    """All of `roots` in one kernel. `values` has equally many vectors for each variable."""
    results = run_vectors(
        lambda *loaded: substituted(roots, dict(zip(values, loaded, strict=True))),
        list(values.values()),
        target,
        [variable.type.lanes for variable in values],
    )
    for root, result in zip(roots, results, strict=True):
        assert_same_lanes(result, evaluate(root, values, fused=target.has_fma), root)
