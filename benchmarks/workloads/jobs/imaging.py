"""Imaging jobs, on 1920 x 1080 bytes."""

import cv2
import numpy as np

from benchmarks.workloads.jobs.definitions import H, Job, W, image, job, njit, prange, with_halide

ONE_LEVEL = 1.1 / 255  # of results whose largest is near 255
TAPS = (1, 4, 6, 4, 1)


@job
def gray():
    def convert(img):
        return (img @ np.array([0.299, 0.587, 0.114])).astype(np.uint8)

    @njit
    def loops(img):
        out = np.empty(img.shape[:2], np.uint8)
        for y in prange(len(img)):
            row = img[y].ravel()
            for x in range(img.shape[1]):
                out[y, x] = (77 * row[3 * x] + 150 * row[3 * x + 1] + 29 * row[3 * x + 2]) >> 8
        return out

    peers = {"numba": loops}
    peers["opencv"] = lambda img: cv2.cvtColor(img, cv2.COLOR_RGB2GRAY)
    return Job(convert, (image(3),), peers, ONE_LEVEL)


def gaussian(img):
    h, w = img.shape[:2]
    p = np.pad(img, [(2, 2), (2, 2), (0, 0)][: img.ndim], mode="reflect").astype(np.uint16)
    rows = sum(k * p[:, i : i + w] for i, k in enumerate(TAPS))
    return ((sum(k * rows[i : i + h] for i, k in enumerate(TAPS)) + 128) >> 8).astype(np.uint8)


@njit
def gaussian_loops(img):
    h, c = len(img), img.size // (img.shape[0] * img.shape[1])
    flat, n = img.reshape(h, -1), img.size // h
    out = np.empty_like(flat)
    for y in prange(h):
        a, b, m = flat[abs(y - 2)], flat[abs(y - 1)], flat[y]
        d, e = flat[h - 1 - abs(h - 2 - y)], flat[h - 1 - abs(h - 3 - y)]
        t = np.empty(n + 4 * c, np.uint16)
        t0, t1, t2, t3, t4, o = t, t[c:], t[2 * c :], t[3 * c :], t[4 * c :], out[y]
        for x in range(n):
            t2[x] = a[x] + 4 * b[x] + 6 * m[x] + 4 * d[x] + e[x]
        for k in range(c):
            t0[k], t1[k], t2[n + k], t3[n + k] = t4[k], t3[k], t0[n + k], t0[n - c + k]
        for x in range(n):
            o[x] = np.uint16(t0[x] + 4 * t1[x] + 6 * t2[x] + 4 * t3[x] + t4[x] + 128) >> 8
    return out.reshape(img.shape)


@job
def blur():
    def pipeline(hl, source, x, y):
        edge, columns, out = hl.BoundaryConditions.mirror_interior(source), hl.Func(), hl.Func()
        columns[x, y] = sum(k * hl.u16(edge[x, y + i - 2]) for i, k in enumerate(TAPS))
        out[x, y] = hl.u8((sum(k * columns[x + i - 2, y] for i, k in enumerate(TAPS)) + 128) >> 8)
        out.vectorize(x, 32).parallel(y, 32)
        columns.compute_at(out, y).vectorize(x, 16)
        return out

    peers = {"numba": gaussian_loops, "halide": with_halide(pipeline, (H, W))}
    peers["opencv"] = lambda img: cv2.GaussianBlur(img, (5, 5), 0)
    return Job(gaussian, (image(),), peers, ONE_LEVEL)


@job
def sobel():
    def edges(img):
        p = np.pad(img, 1, mode="reflect").astype(np.int16)
        dx, dy = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
        gx, gy = dx[:-2] + 2 * dx[1:-1] + dx[2:], dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]
        return np.clip(np.abs(gx) + np.abs(gy), 0, 255).astype(np.uint8)

    def pipeline(hl, source, x, y):
        p, out = hl.Func(), hl.Func()
        p[x, y] = hl.i16(hl.BoundaryConditions.mirror_interior(source)[x, y])
        taps = ((-1, 1), (0, 2), (1, 1))
        gx = sum(k * (p[x + 1, y + i] - p[x - 1, y + i]) for i, k in taps)
        gy = sum(k * (p[x + i, y + 1] - p[x + i, y - 1]) for i, k in taps)
        out[x, y] = hl.u8(hl.min(hl.abs(gx) + hl.abs(gy), 255))
        return out.vectorize(x, 32).parallel(y, 32)

    def opencv(img):
        return cv2.add(*map(cv2.convertScaleAbs, cv2.spatialGradient(img)))

    return Job(edges, (image(),), {"opencv": opencv, "halide": with_halide(pipeline, (H, W))})


@job
def unsharp():
    def sharpen(img):
        f = img.astype(np.float32)
        return np.clip(f + 1.5 * (f - gaussian(img)), 0, 255).round().astype(np.uint8)

    def opencv(img):
        return cv2.addWeighted(img, 2.5, cv2.GaussianBlur(img, (5, 5), 0), -1.5, 0)

    return Job(sharpen, (image(3),), {"opencv": opencv}, ONE_LEVEL)


@job
def resize():
    def grid(old, new):
        at = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        low = at.astype(np.intp)
        return low, np.minimum(low + 1, old - 1), (at - low).astype(np.float32)

    def bilinear(img, h, w):
        (y0, y1, fy), (x0, x1, fx) = grid(img.shape[0], h), grid(img.shape[1], w)
        fy, fx = fy[:, None, None], fx[:, None]
        top = img[y0][:, x0] * (1 - fx) + img[y0][:, x1] * fx
        bottom = img[y1][:, x0] * (1 - fx) + img[y1][:, x1] * fx
        return (top * (1 - fy) + bottom * fy + 0.5).astype(np.uint8)

    @njit
    def loops(img, y0, y1, fy, x0, x1, fx):
        out = np.empty((len(y0), len(x0), 3), np.uint8)
        for y in prange(len(y0)):
            a, b = img[y0[y]], img[y1[y]]
            for x in range(len(x0)):
                for c in range(3):
                    top = a[x0[x], c] * (1 - fx[x]) + a[x1[x], c] * fx[x]
                    bottom = b[x0[x], c] * (1 - fx[x]) + b[x1[x], c] * fx[x]
                    out[y, x, c] = top * (1 - fy[y]) + bottom * fy[y] + 0.5
        return out

    peers = {"numba": lambda img, h, w: loops(img, *grid(H, h), *grid(W, w))}
    peers["opencv"] = lambda img, h, w: cv2.resize(img, (w, h))
    return Job(bilinear, (image(3), 720, 1280), peers, ONE_LEVEL)


@job
def lut():
    @njit
    def loops(img, table):
        flat, out = img.ravel(), np.empty(img.size, np.uint8)
        for i in prange(flat.size):
            out[i] = table[flat[i]]
        return out.reshape(img.shape)

    gamma = (255 * np.linspace(0, 1, 256) ** 0.45).astype(np.uint8)
    peers = {"numba": loops, "opencv": cv2.LUT}
    return Job(lambda img, table: table[img], (image(3), gamma), peers)


@job
def normalise_chw():
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

    def prepare(img):
        x = (img.astype(np.float32) / 255 - mean) / std
        return np.ascontiguousarray(x.transpose(2, 0, 1))

    @njit
    def loops(img, scale, shift):
        out = np.empty((3, img.shape[0], img.shape[1]), np.float32)
        for y in prange(img.shape[0]):
            row = img[y].ravel()
            for c in range(3):
                o, a, b = out[c, y], scale[c], shift[c]
                for x in range(img.shape[1]):
                    o[x] = np.float32(row[3 * x + c]) * a + b
        return out

    blob = cv2.dnn.Image2BlobParams()
    blob.scalefactor, blob.mean = (1 / (255 * std)).tolist(), (255 * mean).tolist()
    peers = {
        "numba": lambda img: loops(img, 1 / (255 * std), -mean / std),
        "opencv": lambda img: cv2.dnn.blobFromImageWithParams(img, blob)[0],
    }
    return Job(prepare, (image(3),), peers, 1e-5)
