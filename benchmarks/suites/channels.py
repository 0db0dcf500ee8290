"""Interleaved channels, tables, gathers and histograms, beside NumPy and OpenCV."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

import lanewise as lw
from benchmarks.runner.cases import Race, Tolerance, calling

rng = np.random.default_rng(0)
H, W, N = 1080, 1920, 1_000_000
gray, alpha, third = rng.integers(0, 256, (3, H, W), np.uint8)
rgb, other = rng.integers(0, 256, (2, H, W, 3), np.uint8)
rgba = rng.integers(0, 256, (H, W, 4), np.uint8)
planes, floats = np.ascontiguousarray(rgb.transpose(2, 0, 1)), rgb.astype(np.float32)
gamma, palette = gray[0, :256].copy(), rgb[0, :256].copy()
curve, unit = rng.random(256, np.float32), rng.random(N, np.float32)
columns, values, vector = rng.integers(0, 50_000, N), rng.random(N), rng.random(50_000)
ys, xs = np.indices((H, W), np.float32) * np.float32(0.9) + unit[: H * 2].reshape(2, H, 1)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SEPIA = np.float32([[0.39, 0.35, 0.27], [0.77, 0.69, 0.53], [0.19, 0.17, 0.13]])


def blend(a, b, alpha):
    share = alpha[..., None].astype(np.float32) / 255
    return (a * share + b * (1 - share)).astype(np.uint8)


def over(top, below):
    a = top[..., 3:].astype(np.uint16)
    return ((top[..., :3] * a + below * (255 - a)) // 255).astype(np.uint8)


def interpolate(x, table):
    at = x * 254
    low = at.astype(int)
    return table[low] + (table[low + 1] - table[low]) * (at - low).astype(np.float32)


def warp(img, ys, xs):
    y, x = ys.astype(np.int32), xs.astype(np.int32)
    fy, fx = (ys - np.trunc(ys))[..., None], (xs - np.trunc(xs))[..., None]
    top = img[y, x] * (1 - fx) + img[y, x + 1] * fx
    bottom = img[y + 1, x] * (1 - fx) + img[y + 1, x + 1] * fx
    return (top * (1 - fy) + bottom * fy + 0.5).astype(np.uint8)


def converted(code):
    return lambda img: cv2.cvtColor(img, code)


CASES = {  # the NumPy function, its arguments, and OpenCV's version or None
    "channels: copy": (lambda a: a.copy(), [rgb], None),
    "channels: reversed": (lambda a: a[..., ::-1].copy(), [rgb], converted(cv2.COLOR_RGB2BGR)),
    "channels: drop alpha": (lambda a: a[..., :3].copy(), [rgba], converted(cv2.COLOR_RGBA2RGB)),
    "channels: one": (lambda a: a[..., 1].copy(), [rgb], partial(cv2.extractChannel, coi=1)),
    "channels: stack": (lambda *p: np.stack(p, -1), [gray, alpha, third], lambda *p: cv2.merge(p)),
    "channels: to planes": (lambda a: np.ascontiguousarray(a.transpose(2, 0, 1)), [rgb], None),
    "channels: from planes": (lambda a: np.ascontiguousarray(a.transpose(1, 2, 0)), [planes], None),
    "channels: every other column": (lambda a: a[:, ::2].copy(), [rgb], None),
    "channels: every other gray": (lambda a: a[:, ::2].copy(), [gray], None),
    "channels: mirrored": (lambda a: a[:, ::-1].copy(), [rgb], partial(cv2.flip, flipCode=1)),
    "channels: gray": (lambda a: (a @ [0.299, 0.587, 0.114]).astype(np.uint8), [rgb], None),
    "channels: sepia": (lambda a: np.minimum(a @ SEPIA, 255).astype(np.uint8), [rgb], None),
    "channels: normalise": (lambda a: (a.astype(np.float32) / 255 - MEAN) / STD, [rgb], None),
    "channels: blend": (blend, [rgb, other, alpha], None),
    "channels: over": (over, [rgba, rgb], None),
    "channels: sum": (lambda a: a.sum(-1, np.uint16), [rgb], None),
    "channels: mean": (lambda a: a.mean(-1).astype(np.uint8), [rgb], None),
    "channels: max": (lambda a: a.max(-1), [rgb], None),
    "channels: float gain": (lambda a, g: a * g[..., None], [floats, alpha], None),
    "table: bytes": (lambda a, t: t[a], [rgb, gamma], cv2.LUT),
    "table: floats": (lambda a, t: t[a], [gray, curve], cv2.LUT),
    "table: palette": (lambda a, t: t[a], [gray, palette], None),
    "table: computed": (lambda x, t: t[(x * 255).astype(int)], [unit, curve], None),
    "table: interpolated": (interpolate, [unit, curve], None),
    "gather: plain": (lambda x, c: x[c], [vector, columns], None),
    "gather: sum": (lambda v, x, c: (v * x[c]).sum(), [values, vector, columns], None),
    "gather: rows of 20": (
        lambda v, x, c: (v * x[c]).sum(1),
        [values.reshape(-1, 20), vector, columns.reshape(-1, 20)],
        None,
    ),
    "gather: warp": (warp, [rgb, ys, xs], lambda a, y, x: cv2.remap(a, x, y, cv2.INTER_LINEAR)),
    "count: bytes": (lambda a: np.bincount(a.ravel(), minlength=256), [gray], None),
    "count: equal bytes": (lambda a: np.bincount(a.ravel(), minlength=256), [gray * 0], None),
    "count: weights": (lambda a, w: np.bincount(a, w, 256), [gray.ravel()[:N], values], None),
    "count: histogram of bytes": (lambda a: np.histogram(a, 64, (0, 256))[0], [rgb], None),
    "count: histogram of floats": (lambda x: np.histogram(x, 100, (0, 1))[0], [values], None),
    "argmax: bytes": (np.argmax, [rgb], None),
    "argmax: their maximum": (np.max, [rgb], None),
}


def races() -> Iterator[Race]:
    for name, (function, arguments, opencv) in CASES.items():
        versions = {"lanewise": lw.jit(function), "numpy": function, "opencv": opencv}
        yield Race(name, partial(calling, versions, *arguments), Tolerance(0.02))
