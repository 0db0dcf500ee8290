"""Numerical jobs."""

import math

import cv2
import numexpr as ne
import numpy as np
from scipy import special

from benchmarks.workloads.jobs.definitions import (
    Job,
    image,
    job,
    njit,
    prange,
    rng,
    serial,
    with_jax,
)


@job
def black_scholes():
    def price(S, K, T, r, v):
        d1 = (np.log(S / K) + (r + 0.5 * v**2) * T) / (v * np.sqrt(T))
        d2 = d1 - v * np.sqrt(T)
        return S * special.ndtr(d1) - K * np.exp(-r * T) * special.ndtr(d2)

    @njit
    def loops(S, K, T, r, v):
        out = np.empty_like(S)
        for i in prange(S.size):
            s = v * math.sqrt(T[i])
            d1 = (math.log(S[i] / K[i]) + (r + 0.5 * v * v) * T[i]) / s
            n1 = 0.5 + 0.5 * math.erf(d1 / math.sqrt(2))
            n2 = 0.5 + 0.5 * math.erf((d1 - s) / math.sqrt(2))
            out[i] = S[i] * n1 - K[i] * math.exp(-r * T[i]) * n2
        return out

    S, K, T = rng().uniform([[10], [10], [0.25]], [[50], [50], [5]], (3, 1_000_000))
    return Job(price, (S, K, T, 0.02, 0.3), {"numba": loops})


@job
def haversine():
    def distance(lat1, lon1, lat2, lon2, np=np):
        lat1, lon1 = np.radians(lat1), np.radians(lon1)
        lat2, lon2 = np.radians(lat2), np.radians(lon2)
        a = np.sin((lat2 - lat1) / 2) ** 2
        a = a + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
        return 2 * 6371.0 * np.arcsin(np.sqrt(a))

    @njit
    def loops(lat1, lon1, lat2, lon2):
        out, k = np.empty_like(lat1), math.pi / 180
        for i in prange(out.size):
            across = math.sin(k * (lon2[i] - lon1[i]) / 2) ** 2
            a = math.sin(k * (lat2[i] - lat1[i]) / 2) ** 2
            a += math.cos(k * lat1[i]) * math.cos(k * lat2[i]) * across
            out[i] = 2 * 6371.0 * math.asin(math.sqrt(a))
        return out

    def text(a, b, c, d):
        return ne.evaluate(
            "12742*arcsin(sqrt(sin(k*(c-a)/2)**2 + cos(k*a)*cos(k*c)*sin(k*(d-b)/2)**2))",
            {"a": a, "b": b, "c": c, "d": d, "k": math.pi / 180},
        )

    inputs = tuple(rng().uniform(-80, 80, (4, 1_000_000)))
    return Job(distance, inputs, {"numba": loops, "numexpr": text, "jax": with_jax(distance)})


def nearest(X, C, np=np):
    return ((X[:, None, :] - C[None, :, :]) ** 2).sum(-1).argmin(1)


@njit
def nearest_loops(X, C):
    labels = np.empty(len(X), np.int64)
    for i in prange(len(X)):
        best, at = 1e300, 0
        for k in range(len(C)):
            d = 0.0
            for j in range(X.shape[1]):
                d += (X[i, j] - C[k, j]) ** 2
            if d < best:
                best, at = d, k
        labels[i] = at
    return labels


@job
def nearest_16d():
    X = rng().standard_normal((30_000, 16))
    return Job(nearest, (X, X[:32].copy()), {"numba": nearest_loops, "jax": with_jax(nearest)})


@job
def nearest_3d():
    X = rng().standard_normal((10_000, 3))
    return Job(nearest, (X, X[:500].copy()), {"numba": nearest_loops, "jax": with_jax(nearest)})


@job
def kmeans_step():
    def step(X, C):
        labels = nearest(X, C)
        return np.array([X[labels == k].mean(0) for k in range(len(C))])

    @serial
    def loops(X, C):
        sums, counts = np.zeros_like(C), np.zeros((len(C), 1))
        for i, k in enumerate(nearest_loops(X, C)):
            counts[k, 0] += 1
            for j in range(X.shape[1]):
                sums[k, j] += X[i, j]
        return sums / counts

    X = rng().standard_normal((30_000, 16))
    return Job(step, (X, X[:32].copy()), {"numba": loops})


@job
def nbody():
    def forces(pos, mass, np=np):
        d = pos[None, :, :] - pos[:, None, :]
        inv_r3 = ((d**2).sum(-1) + 0.01) ** -1.5
        return (d * (mass * inv_r3)[:, :, None]).sum(1)

    @njit
    def loops(pos, mass):
        out = np.empty_like(pos)
        for i in prange(len(pos)):
            ax = ay = az = 0.0
            for j in range(len(pos)):
                x, y, z = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
                r2 = x * x + y * y + z * z + 0.01
                w = mass[j] / (r2 * math.sqrt(r2))
                ax, ay, az = ax + w * x, ay + w * y, az + w * z
            out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
        return out

    inputs = rng().standard_normal((2000, 3)), rng().random(2000)
    peers = {"numba": loops, "jax": with_jax(forces)}
    return Job(forces, inputs, peers)


@job
def heat_2d():
    def heat(u, steps):
        u = u.copy()
        for _ in range(steps):
            c = u[1:-1, 1:-1]
            u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * c)
        return u

    @njit
    def loops(u, steps):
        u, v = u.copy(), u.copy()
        for _ in range(steps):
            for i in prange(1, u.shape[0] - 1):
                up, row, down, out = u[i - 1], u[i], u[i + 1], v[i]
                for j in range(u.shape[1] - 2):
                    around = down[j + 1] + up[j + 1] + row[j + 2] + row[j]
                    out[j + 1] = row[j + 1] + 0.1 * (around - 4 * row[j + 1])
            u, v = v, u
        return u

    return Job(heat, (rng().random((512, 512)), 100), {"numba": loops})


@job
def mandelbrot():
    def counts(x, y, steps):
        c = x + 1j * y[:, None]
        z, n = np.zeros_like(c), np.zeros(c.shape, np.int64)
        for _ in range(steps):
            alive = np.abs(z) <= 2
            if not alive.any():
                break
            z[alive] = z[alive] ** 2 + c[alive]
            n += alive
        return n

    @njit
    def loops(x, y, steps):
        out = np.empty((y.size, x.size), np.int64)
        for i in prange(y.size):
            for j in range(x.size):
                z, n = 0j, 0
                while n < steps and z.real**2 + z.imag**2 <= 4:
                    z, n = z * z + complex(x[j], y[i]), n + 1
                out[i, j] = n
        return out

    inputs = np.linspace(-2, 0.5, 600), np.linspace(-1.25, 1.25, 600), 100
    return Job(counts, inputs, {"numba": loops}, outliers=1e-4, options={"fallback": True})


@job
def rolling_mean():
    def rolling(x, w):
        total = np.cumsum(np.concatenate([[0.0], x]))
        return (total[w:] - total[:-w]) / w

    @serial
    def loops(x, w):
        out, total = np.empty(x.size - w + 1), x[: w - 1].sum()
        for i in range(out.size):
            total += x[i + w - 1]
            out[i] = total / w
            total -= x[i]
        return out

    peers = {"numba": loops}
    return Job(rolling, (rng().standard_normal(1_000_000), 50), peers)


@job
def histogram():
    def count(img):
        return np.bincount(img.ravel(), minlength=256)

    @serial
    def loops(img):
        out = np.zeros(256, np.int64)
        for value in img.ravel():
            out[value] += 1
        return out

    def opencv(img):
        return cv2.calcHist([img], [0], None, [256], [0, 256]).ravel()

    peers = {"numba": loops, "opencv": opencv}
    return Job(count, (image(),), peers)


@job
def top_k():
    def cosines(Q, D):
        Q, D = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (Q, D))
        return Q @ D.T

    def best(scores):
        return np.sort(np.argpartition(-scores, 10, axis=1)[:, :10], axis=1)

    def search(Q, D):
        return best(cosines(Q, D))

    D = rng().standard_normal((50_032, 128), np.float32)
    return Job(search, (D[:32], D[32:]), {})


@job
def logistic_step():
    def step(w, X, y, np=np):
        p = 1 / (1 + np.exp(-X @ w))
        loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))
        return w - 0.1 * X.T @ (p - y) / len(y), loss

    @njit
    def loops(w, X, y):
        parts, loss = np.zeros((8, w.size)), 0.0
        for part in prange(8):
            for i in range(part * len(y) // 8, (part + 1) * len(y) // 8):
                z = 0.0
                for j in range(w.size):
                    z += X[i, j] * w[j]
                p = 1 / (1 + math.exp(-z))
                loss += y[i] * math.log(p) + (1 - y[i]) * math.log(1 - p)
                for j in range(w.size):
                    parts[part, j] += X[i, j] * (p - y[i])
        return w - 0.1 * parts.sum(0) / len(y), -loss / len(y)

    X = rng().standard_normal((100_000, 50))
    inputs = np.full(50, 0.01), X, (X[:, 0] > 0).astype(float)
    return Job(step, inputs, {"numba": loops, "jax": with_jax(step)})


@job
def mlp_step():
    def backward(d, h, X, W1, b1, W2, b2):
        dh = d @ W2.T * (h > 0)
        gradients = X.T @ dh, dh.sum(0), h.T @ d, d.sum(0)
        return tuple(p - 0.1 * g for p, g in zip((W1, b1, W2, b2), gradients, strict=True))

    def forward(X, W1, b1, W2, b2, np):
        h = np.maximum(X @ W1 + b1, 0)
        z = h @ W2 + b2
        e = np.exp(z - z.max(1, keepdims=True))
        return h, e / e.sum(1, keepdims=True)

    def step(X, y, *weights):
        h, d = forward(X, *weights, np)
        d[np.arange(len(y)), y] -= 1
        return backward(d / len(y), h, X, *weights)

    r = rng()
    weights = [r.standard_normal(s, np.float32) / 20 for s in ((784, 128), 128, (128, 10), 10)]
    inputs = r.random((128, 784), np.float32), r.integers(0, 10, 128), *weights
    return Job(step, inputs, {}, 1e-4)
