"""Two 8-bit kernels on 2160 x 3840 images: plain NumPy code under `lw.jit`, Halide with a
model-written schedule, and the same code run by NumPy."""

import halide as hl
import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Race, Tolerance, Trial

HEIGHT, WIDTH = 2160, 3840
ROWS_PER_TASK = 40


def blend(a, b):
    """0.75 a + 0.5 b, rounded and saturated."""
    total = a.astype(np.uint16) * 96 + b.astype(np.uint16) * 64
    return np.minimum((total + 64) >> 7, 255).astype(np.uint8)


def difference(a, b):
    return np.abs(a.astype(np.int16) - b).sum()


def halide_blend(a, b, out, lanes):
    x, y, result = hl.Var(), hl.Var(), hl.Func()
    total = hl.u16(a[x, y]) * 96 + hl.u16(b[x, y]) * 64
    result[x, y] = hl.u8(hl.min((total + 64) >> 7, 255))
    result.vectorize(x, 2 * lanes).parallel(y, ROWS_PER_TASK)
    return _runner(result, out)


def halide_difference(a, b, lanes):
    """A sum for each strip of rows, as a vector reduction, and then their total."""
    strip, partial, result = hl.Var(), hl.Func(), hl.Func()
    r, strips = hl.RDom([(0, WIDTH), (0, ROWS_PER_TASK)]), hl.RDom([(0, HEIGHT // ROWS_PER_TASK)])
    y = strip * ROWS_PER_TASK + r.y
    partial[strip] = hl.u32(0)
    partial[strip] += hl.u32(hl.absd(a[r.x, y], b[r.x, y]))
    result[()] = hl.sum(partial[strips.x])
    partial.compute_root().update().atomic().vectorize(r.x, 4 * lanes).parallel(strip)
    return _runner(result, np.zeros((), np.uint32))


def halide_difference_by_columns(a, b, lanes):
    """16-bit sums down each strip of rows, which is the other good schedule."""
    x, strip, partial, rows, result = hl.Var(), hl.Var(), hl.Func(), hl.Func(), hl.Func()
    r, columns = hl.RDom([(0, ROWS_PER_TASK)]), hl.RDom([(0, WIDTH)])
    y = strip * ROWS_PER_TASK + r.x
    partial[x, strip] = hl.u16(0)
    partial[x, strip] += hl.u16(hl.absd(a[x, y], b[x, y]))
    rows[strip] = hl.u32(0)
    rows[strip] += hl.u32(partial[columns.x, strip])
    strips = hl.RDom([(0, HEIGHT // ROWS_PER_TASK)])
    result[()] = hl.sum(rows[strips.x])
    rows.compute_root().update().atomic().vectorize(columns.x, lanes).parallel(strip)
    partial.compute_at(rows, strip).vectorize(x, lanes)
    partial.update().reorder(x, r.x).vectorize(x, 2 * lanes)
    return _runner(result, np.zeros((), np.uint32))


def _runner(func, out):
    compiled, buffer = func.compile_to_callable([]), hl.Buffer(out)

    def run():
        compiled(buffer)
        return out

    return Trial(run)


def races() -> list[Race]:
    a, b = np.random.default_rng(0).integers(0, 256, (2, HEIGHT, WIDTH), np.uint8)
    out, total = np.zeros_like(a), np.zeros((), np.int64)
    buffers = hl.Buffer(a), hl.Buffer(b)
    lanes = hl.get_host_target().natural_vector_size(hl.UInt(8))
    fused_blend, fused_difference = lw.jit(blend), lw.jit(difference)
    blends = {
        "lanewise": Trial(lambda: fused_blend(a, b, out=out)),
        "halide": lambda: halide_blend(*buffers, out, lanes),
        "numpy": Trial(lambda: blend(a, b)),
    }
    differences = {
        "lanewise": Trial(lambda: fused_difference(a, b, out=total)),
        "halide/rows": lambda: halide_difference(*buffers, lanes),
        "halide/columns": lambda: halide_difference_by_columns(*buffers, lanes),
        "numpy": Trial(lambda: difference(a, b)),
    }
    return [
        Race("saturating blend", blends.copy, Tolerance(0)),
        Race("sum of absolute differences", differences.copy, Tolerance(0)),
    ]
