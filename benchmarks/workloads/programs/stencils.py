"""Sweeps and time steps on grids."""

import numpy as np

from benchmarks.workloads.programs.catalogue import program


@program(lambda r, n, m: (r.random((n, m)),), (500, 1000), (30, 20))
def smoothing_along_rows(a):
    y = np.empty_like(a)
    y[0] = a[0]
    for i in range(1, len(a)):
        y[i] = 0.9 * y[i - 1] + a[i]
    return y


@program(lambda r, n, t: (r.random(n), r.random(n), t), (3000, 2000), (300, 20))
def jacobi_1d(a, b, steps):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3


@program(lambda r, n, t: (r.random((n, n)), 0.2, t), (64, 10_000), (18, 20))
def plate_cooling(u, rate, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (
            u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        )


@program(lambda r, n, t: (r.random((n, n, n)), t), (50, 60), (8, 12))
def diffusion_3d(old, steps):
    new = old.copy()
    for _ in range(steps):
        around = old[2:, 1:-1, 1:-1] + old[:-2, 1:-1, 1:-1] + old[1:-1, 2:, 1:-1]
        around += old[1:-1, :-2, 1:-1] + old[1:-1, 1:-1, 2:] + old[1:-1, 1:-1, :-2]
        new[1:-1, 1:-1, 1:-1] = 0.4 * old[1:-1, 1:-1, 1:-1] + 0.1 * around
        old, new = new, old
    return old.copy()


@program(lambda r, n, t: (r.random((n, n)), r.random((n, n)), t), (50, 8), (12, 4))
def gauss_seidel(u, source, sweeps):
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                u[i, j] = 0.25 * (
                    u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - source[i, j]
                )


@program(lambda r, n, t: (r.random((n, n)), 1.5, t), (258, 100), (18, 10))
def red_black_relaxation(p, omega, sweeps):
    n = len(p)
    for _ in range(sweeps):
        for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
            rows, cols = slice(i, n - 1, 2), slice(j, n - 1, 2)
            mean = 0.25 * (
                p[i - 1 : n - 2 : 2, cols]
                + p[i + 1 : n : 2, cols]
                + p[rows, j - 1 : n - 2 : 2]
                + p[rows, j + 1 : n : 2]
            )
            p[rows, cols] += omega * (mean - p[rows, cols])


@program(lambda r, n, t: (r.random((n, n)), 0.4, t), (100, 10), (14, 4))
def alternating_directions(u, r, steps):
    n = len(u)
    c, d = np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        for v in (u, u.T):
            c[0], d[0] = 0.0, v[0]
            for i in range(1, n - 1):
                right = v[i, 1:-1] + r * (v[i, 2:] - 2 * v[i, 1:-1] + v[i, :-2])
                pivot = 1 + 2 * r + r * c[i - 1, 1:-1]
                c[i, 1:-1] = -r / pivot
                d[i, 1:-1] = (right + r * d[i - 1, 1:-1]) / pivot
            for i in range(n - 2, 0, -1):
                v[i, 1:-1] = d[i, 1:-1] - c[i, 1:-1] * v[i + 1, 1:-1]


@program(lambda r, h, w: (r.random((h, w), np.float32), 0.3), (480, 640), (20, 24))
def recursive_blur(image, decay):
    for _ in range(2):
        forward, backward = np.empty_like(image), np.empty_like(image)
        forward[:, :2], backward[:, -2:] = image[:, :2], image[:, -2:]
        width = image.shape[1]
        for j in range(2, width):
            forward[:, j] = (
                (1 - decay) ** 2 * image[:, j]
                + 2 * decay * forward[:, j - 1]
                - decay**2 * forward[:, j - 2]
            )
        for j in range(width - 3, -1, -1):
            backward[:, j] = (
                (1 - decay) ** 2 * image[:, j]
                + 2 * decay * backward[:, j + 1]
                - decay**2 * backward[:, j + 2]
            )
        image = (0.5 * (forward + backward)).T
    return image


@program(lambda r, n, t: ((r.random((n, n)) < 0.3).astype(np.uint8), t), (400, 100), (20, 10))
def game_of_life(board, generations):
    population = []
    for _ in range(generations):
        neighbours = sum(
            np.roll(board, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx
        )
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
        population.append(board.sum())
    return board, np.array(population)


@program(lambda r, n: (r.random((n, n)), 1e-3), (128,), (12,))
def laplace_until_converged(p, tolerance):
    change, sweeps = 1.0, 0
    while change > tolerance:
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        p[0], p[-1] = p[1], 1.0
        change = np.abs(p - old).max()
        sweeps += 1
    return sweeps
