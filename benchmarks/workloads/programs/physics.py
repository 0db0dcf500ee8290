"""Kernels of weather and physics codes."""

import numpy as np

from benchmarks.workloads.programs.catalogue import program


@program(lambda r, n, k: (*r.random((2, n, n, k)), 0.5), (96, 60), (5, 16))
def vertical_diffusion(field, conductivity, dt):
    levels = field.shape[2]
    upper, rhs = np.empty(field.shape), np.empty(field.shape)
    flux = dt * conductivity[:, :, 0]
    upper[:, :, 0], rhs[:, :, 0] = -flux / (1 + flux), field[:, :, 0] / (1 + flux)
    for k in range(1, levels):
        below, above = dt * conductivity[:, :, k - 1], dt * conductivity[:, :, k]
        scale = 1 / (1 + below + above + below * upper[:, :, k - 1])
        upper[:, :, k] = -above * scale
        rhs[:, :, k] = (field[:, :, k] + below * rhs[:, :, k - 1]) * scale
    field[:, :, -1] = rhs[:, :, -1]
    for k in range(levels - 2, -1, -1):
        field[:, :, k] = rhs[:, :, k] - upper[:, :, k] * field[:, :, k + 1]


@program(lambda r, n, k: (r.random((n, n, k)), np.zeros((n, n, k)), 0.03), (128, 60), (9, 4))
def limited_hyperdiffusion(q, result, strength):
    curve = q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - 4 * q[1:-1, 1:-1]
    east = np.diff(curve[:, 1:-1], axis=0)
    north = np.diff(curve[1:-1], axis=1)
    east[east * np.diff(q[1:-1, 2:-2], axis=0) > 0] = 0
    north[north * np.diff(q[2:-2, 1:-1], axis=1) > 0] = 0
    result[2:-2, 2:-2] = q[2:-2, 2:-2] - strength * (np.diff(east, axis=0) + np.diff(north, axis=1))


def air(rng, n, k):
    shape = (k, n, n)
    return (
        250 + 50 * rng.random(shape),
        0.02 * rng.random(shape),
        1e-3 * rng.random(shape),
        1e5 - 5e4 * rng.random(shape),
    )


@program(air, (100, 40), (5, 14))
def condensation_and_rain(temperature, vapour, cloud, pressure):
    rain = np.zeros(temperature.shape[1:])
    for k in range(len(temperature)):
        t = temperature[k]
        saturation = 380.0 / pressure[k] * np.exp(17.27 * (t - 273.15) / (t - 35.86))
        excess = (vapour[k] - saturation) / (1 + 4098 * 2490 * saturation / (t - 35.86) ** 2)
        condensed = np.maximum(excess, -cloud[k])
        vapour[k] -= condensed
        cloud[k] += condensed
        t += 2490 * condensed
        heavy = cloud[k] > 1e-3
        rain[heavy] += cloud[k][heavy] - 1e-3
        cloud[k][heavy] = 1e-3
    return rain


@program(lambda r, n, t: (1 + 0.01 * r.random((n, n)), 0.01, t), (200, 200), (18, 10))
def shallow_water(h, dt, steps):
    n, m = h.shape
    u, v, g, dx = np.zeros((n + 1, m)), np.zeros((n, m + 1)), 9.81, 0.1
    for _ in range(steps):
        u[1:-1] -= g * dt / dx * (h[1:] - h[:-1])
        v[:, 1:-1] -= g * dt / dx * (h[:, 1:] - h[:, :-1])
        across, along = np.zeros_like(u), np.zeros_like(v)
        across[1:-1] = u[1:-1] * np.where(u[1:-1] > 0, h[:-1], h[1:])
        along[:, 1:-1] = v[:, 1:-1] * np.where(v[:, 1:-1] > 0, h[:, :-1], h[:, 1:])
        h -= dt / dx * (across[1:] - across[:-1] + along[:, 1:] - along[:, :-1])
    return u, v


@program(lambda r, n, t: (1 + r.random((n, n)), 0.5, t), (200, 400), (18, 20))
def maxwell(permittivity, dt, steps):
    n = len(permittivity)
    ez, hx, hy = np.zeros((n, n)), np.zeros((n, n - 1)), np.zeros((n - 1, n))
    probe = np.zeros(steps)
    for t in range(steps):
        hx -= dt * (ez[:, 1:] - ez[:, :-1])
        hy += dt * (ez[1:] - ez[:-1])
        curl = hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1]
        ez[1:-1, 1:-1] += dt / permittivity[1:-1, 1:-1] * curl
        ez[n // 2, n // 2] += np.sin(0.2 * t * dt)
        probe[t] = ez[n // 3, n // 2]
    return ez, probe


@program(lambda r, n, t: (0.3 + 0.2 * r.random((n, n)), r.random(t)), (256, 300), (18, 60))
def seismic_waves(speed, wavelet):
    before, now = np.zeros_like(speed), np.zeros_like(speed)
    factor, traces, snapshots = speed[1:-1, 1:-1] ** 2, [], []
    for t in range(len(wavelet)):
        after = np.zeros_like(now)
        curve = (
            now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        )
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + factor * curve
        after[4, len(speed) // 2] += wavelet[t]
        before, now = now, after
        traces.append(now[2, ::4].copy())
        if t % 20 == 0:
            snapshots.append(now.copy())
    return np.array(traces), np.stack(snapshots)


@program(lambda r, n, t: (*np.zeros((3, n, n)), 0.001, 0.1, t, 30), (61, 50), (17, 4))
def driven_cavity(u, v, p, dt, viscosity, steps, sweeps):
    dx = 2 / (len(u) - 1)

    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * dx)

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * dx)

    def around(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    for _ in range(steps):
        source = (ddx(u) + ddy(v)) / dt - ddx(u) ** 2 - 2 * ddy(u) * ddx(v) - ddy(v) ** 2
        for _ in range(sweeps):
            p[1:-1, 1:-1] = (around(p) - dx**2 * source) / 4
            p[:, 0], p[:, -1] = p[:, 1], p[:, -2]
            p[0], p[-1] = p[1], 0
        un, vn = u.copy(), v.copy()
        for new, old, gradient in ((u, un, ddx(p)), (v, vn, ddy(p))):
            carried = un[1:-1, 1:-1] * ddx(old) + vn[1:-1, 1:-1] * ddy(old)
            friction = viscosity * (around(old) - 4 * old[1:-1, 1:-1]) / dx**2
            new[1:-1, 1:-1] += dt * (friction - carried - gradient)
        u[-1] = 1


@program(
    lambda r, n, t: (*r.standard_normal((2, n, 3)), r.random(n) / n, 0.01, t), (200, 50), (9, 10)
)
def star_cluster(position, velocity, mass, dt, steps):
    energy = np.empty(steps)
    for t in range(steps):
        apart = position[None] - position[:, None]
        inverse = 1 / np.sqrt((apart**2).sum(axis=2) + 0.01)
        velocity += dt * (apart * (mass * inverse**3)[:, :, None]).sum(axis=1)
        position += dt * velocity
        energy[t] = 0.5 * (mass * (velocity**2).sum(axis=1)).sum() - 0.5 * mass @ inverse @ mass
    return energy


@program(lambda r, n, t: (r.standard_normal((3, n)), 0.002, t), (100, 1000), (5, 30))
def lorenz_ensemble(state, dt, steps):
    def slope(s):
        x, y, z = s
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    path = [state]
    for _ in range(steps):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(state)
    return np.array(path)


@program(lambda r, n, t: (r.random((n, n)) - 0.5, 0.05, t), (128, 20), (16, 3))
def phase_separation(c, dt, steps):
    k = 2 * np.pi * np.fft.fftfreq(len(c))
    k2 = k[:, None] ** 2 + k[None, : len(c) // 2 + 1] ** 2
    for _ in range(steps):
        spectrum = np.fft.rfft2(c) - dt * k2 * np.fft.rfft2(c**3 - c)
        c = np.fft.irfft2(spectrum / (1 + dt * k2**2))
    return c
