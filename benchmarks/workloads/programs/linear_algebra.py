"""Factorisations, solvers and statistics, with the loops of a textbook."""

import numpy as np

from benchmarks.workloads.programs.catalogue import program


def definite(rng, n):
    a = rng.standard_normal((n, n))
    return a @ a.T + n * np.eye(n)


@program(lambda r, n: (definite(r, n),), (120,), (24,))
def cholesky(a):
    for row in range(len(a)):
        for col in range(row):
            a[row, col] = (a[row, col] - a[row, :col] @ a[col, :col]) / a[col, col]
        a[row, row] = np.sqrt(a[row, row] - np.sum(a[row, :row] ** 2))


@program(lambda r, n: (definite(r, n),), (300,), (24,))
def lu_by_outer_products(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@program(lambda r, n: (np.triu(definite(r, n)), r.random(n)), (2000,), (30,))
def back_substitution(upper, b):
    x = np.zeros_like(b)
    for i in reversed(range(len(b))):
        x[i] = (b[i] - np.dot(upper[i, i + 1 :], x[i + 1 :])) / upper[i, i]
    return x


@program(lambda r, n: (0.9 ** np.arange(n + 1) + 0.01 * r.random(n + 1) / n,), (1000,), (30,))
def levinson(correlations):
    order = len(correlations) - 1
    weights, error = np.zeros(order), correlations[0]
    for m in range(order):
        gain = (correlations[m + 1] - weights[:m] @ correlations[m:0:-1]) / error
        weights[:m] -= gain * weights[:m][::-1]
        weights[m] = gain
        error = error * (1 - gain * gain)
    return weights, error


@program(lambda r, m, n: (r.standard_normal((m, n)),), (200, 100), (20, 16))
def gram_schmidt(a):
    rows, columns = a.shape
    q, r = np.zeros((rows, columns)), np.zeros((columns, columns))
    for k in range(columns):
        r[k, k] = np.sqrt(a[:, k] @ a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, columns):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * q[:, k]
    return q, r


@program(lambda r, n, k: (1.5, 0.8, r.random((n, n)), r.random((n, k))), (120, 100), (12, 16))
def rank_k_update(alpha, beta, c, a):
    for i in range(len(c)):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


@program(lambda r, m, n: (r.random((m, n)),), (600, 500), (20, 24))
def correlation(samples):
    count, variables = samples.shape
    spread = samples.std(axis=0)
    spread[spread < 1e-3] = 1.0
    samples -= samples.mean(axis=0)
    samples /= spread * np.sqrt(count)
    result = np.eye(variables)
    for i in range(variables - 1):
        result[i, i + 1 :] = result[i + 1 :, i] = samples[:, i] @ samples[:, i + 1 :]
    return result


@program(lambda r, n: (r.integers(1, 1000, (n, n), np.int32),), (300,), (20,))
def shortest_paths(distance):
    for via in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, via, None] + distance[via])


@program(lambda r, n: (definite(r, n), r.random(n)), (600,), (20,))
def conjugate_gradients(a, b):
    x, residual = np.zeros_like(b), b.copy()
    direction, norm = residual.copy(), residual @ residual
    for _ in range(len(b)):
        image = a @ direction
        step = norm / (direction @ image)
        x += step * direction
        residual -= step * image
        norm, previous = residual @ residual, norm
        if np.sqrt(norm) < 1e-12:
            break
        direction = residual + norm / previous * direction
    return x


@program(lambda r, m, n: (r.standard_normal((m, n)), r.random(m), 0.1), (20_000, 40), (50, 6))
def ridge_regression(features, target, penalty):
    scaled = (features - features.mean(0)) / features.std(0)
    gram = scaled.T @ scaled + penalty * np.eye(scaled.shape[1])
    weights = np.linalg.solve(gram, scaled.T @ (target - target.mean()))
    return weights, np.mean((scaled @ weights + target.mean() - target) ** 2)
