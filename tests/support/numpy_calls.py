"""Calls of NumPy's functions, as expressions of the arrays that `arrays` makes."""
# ruff: noqa: E501

import re

import numpy as np

SHAPES = {"x": (2, 3, 4), "m": (4, 4), "t": (7, 3), "v": (11,), "w": (3,), "s": (), "e": (0, 3)}


def arrays(dtype, longer=0):
    """Small whole numbers, so that sums are exact. `n` is like `x` with NaNs, and `k` a mask."""
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    shapes = SHAPES | {"v": (11 + longer,), "t": (7 + longer, 3), "n": SHAPES["x"]}
    made = {}
    for name, shape in shapes.items():
        values = rng.integers(0 if dtype.kind in "ub" else -4, 2 if dtype.kind == "b" else 9, shape)
        values = values + 1j * rng.integers(-4, 9, shape) if dtype.kind == "c" else values
        made[name] = np.array(values).astype(dtype)
    if dtype.kind in "fc":
        made["n"][0, 1] = made["n"][1, 2, 1:] = made["n"][1, 0, 0] = np.nan
    return made | {"k": rng.random((3, 4)) < 0.6}


def changed(a, change):
    """A copy of `a`, after `change(copy)`."""
    a = a.copy()
    change(a)
    return a


def put(a, key, value):
    a[key] = value


def function_of(expression):
    """The names of the arrays that the expression uses, and a function of them."""
    names = sorted(set(re.findall(r"(?<![.\w'])[xmtvwsenk](?![\w=']|\s*=[^=])", expression)))
    return names, eval(f"lambda {', '.join(names)}: ({expression})", globals())


windows = np.lib.stride_tricks.sliding_window_view

REDUCTIONS = """
np.sum(x, 1, where=k), x.sum(initial=2), np.sum(s, 0), np.sum(e, 0, initial=3), x.sum(0, None, None, True)
np.prod(x, 2, where=k, initial=2), np.prod(e, 0, initial=2), np.add.reduce(x, where=k[0])
np.mean(x, 2, where=k, keepdims=True), np.mean(x, where=False), np.mean(x, 0, 'f4', where=k)
np.max(x, 1, where=k, initial=1), x.min(initial=0), np.max(e, 0, initial=1), np.max(n, 2, initial=3)
np.min(x, 0, initial=s), np.max(s, -1), np.max(x, 0, None, True), np.argmax(s, 0)
np.all(x, 1, where=k), np.any(x, where=k), np.any(e, 0), np.all(e, 0), np.logical_or.reduce(x, initial=True)
np.var(x, 2, where=k), np.std(x, correction=1), np.var(x, 1, mean=x.mean(1, keepdims=True))
np.ptp(x), np.ptp(n, 1, keepdims=True)
np.nansum(n), np.nansum(n, 2), np.nanprod(n, 1), np.nansum(e, 0), np.nansum(n, 1, where=k, initial=1)
np.nancumsum(n), np.nancumprod(n, 2), np.nansum(s)
np.nanmean(n), np.nanmean(n, 2), np.nanmean(n, 0, where=k, keepdims=True), np.nanmean(e, 0)
np.nanvar(n, 2), np.nanstd(n, 2, ddof=1), np.nanstd(n), np.nanvar(n, 1, where=k, keepdims=True)
np.nanmax(n), np.nanmax(n, 2), np.nanmin(n, (0, 2), keepdims=True), np.nanmin(s)
np.nanmax(n, 2, initial=1, where=k), np.nanmin(e, 0, initial=1), np.fmax.reduce(n), np.fmin.reduce(n, 2)
np.nanargmax(n), np.nanargmin(n, 1), np.nanargmax(n, 0, keepdims=True)
np.average(x), np.average(x, 1, w * w + 1), np.average(x, (2, 1), k.T + 1, True), np.average(x, 0, returned=True)
np.average(v, weights=np.arange(len(v))), np.average([1, 2, 3], weights=w * w + 1, keepdims=True)
np.cov(t), np.cov(v), np.cov(t, rowvar=False, bias=True), np.cov(v, v[::-1], ddof=0), np.cov(t.T, dtype='f4')
np.cov(m, fweights=[1, 2, 0, 3]), np.cov(m, m[0], fweights=[1, 2, 0, 3], aweights=np.abs(m[1]) + 1)
np.corrcoef(t, rowvar=False), np.corrcoef(v, v[::-1]), np.corrcoef(v)
np.linalg.norm(x), np.linalg.norm(v, 3), np.linalg.norm(v, 0), np.linalg.norm(x, -np.inf, 1, True)
np.linalg.norm(t, 1), np.linalg.norm(t, np.inf), np.linalg.norm(x, -1, (2, 0)), np.linalg.norm(e, np.inf, 0)
np.linalg.vector_norm(x), np.linalg.vector_norm(x, axis=(0, 2), ord=1), np.linalg.matrix_norm(x, keepdims=True)
np.bitwise_and.reduce(x, 1), np.bitwise_or.reduce(x, None), np.bitwise_xor.reduce(x, 2, where=k), np.bitwise_and.reduce(e)
np.logical_xor.reduce(x, 1), np.logical_or.accumulate(x, 2), np.logical_and.accumulate(v), np.logical_xor.accumulate(v)
np.hypot.reduce(x, 1), np.hypot.reduce(x[:1]), np.logaddexp2.reduce(w, initial=1), np.logaddexp.accumulate(v)
np.maximum.accumulate(n, 2), np.minimum.accumulate(v), np.fmax.accumulate(n, 1), np.maximum.accumulate(e)
np.add.reduceat(v, [1, 4, 10]), np.add.reduceat(x, np.arange(0, 4, 2), 2)
np.gcd.reduce(6 * w), np.lcm.reduce(w + 5), np.bitwise_or.accumulate(v)
""".strip().splitlines()

PRODUCTS = """
np.inner(x, m), np.inner(v, v), np.inner(s, w), np.vdot(m, m.T), np.dot(t, [1, 2, 3]), np.dot(e.T, e)
np.kron(m, t), np.kron(w, x), np.kron(s, w), np.kron(e, w), np.linalg.outer(v, w), np.linalg.tensordot(x, m, axes=1)
np.cross(t, w), np.cross(t.T, t.T[::-1], axis=0), np.linalg.cross(w, [1, 0, 2]), np.cross(e, w)
np.cross(t[:, :2], w[1:]), np.cross(t[:, :2], w), np.cross(w, t[:, :2], axisc=0)
np.vecdot(x, x), np.vecdot(t, t, axis=0), np.linalg.vecdot(t, w), np.vecdot(x, m[0], keepdims=True)
np.linalg.multi_dot([t, x[0], m, m[0]]), np.linalg.multi_dot([w, t.T, t, w]), np.linalg.multi_dot([t, w])
np.einsum(x, [0, 1, 2], m, [2, 30], [30, 0]), np.einsum(x, [..., 27], m, [27, 1]), np.einsum(m, [0, 0])
np.einsum('ij,kl,jk->il', t, m, x[0], optimize=True), np.einsum('ij,ij->i', t, t), np.einsum('i,j,k', w, w, w)
np.einsum(',i', s, w), np.einsum('ij,j', t, w[:1]), np.einsum('ij,ij->j', e, e), np.einsum('bij,bj->bi', x, m[:2])
np.einsum('ij,jk', m, m, dtype='f8', optimize='greedy'), np.einsum('i,i', w, [1, 2, 3])
np.multiply.outer(w, [1, 2]), np.add.outer(w, w, dtype='f8')
""".strip().splitlines()

SHAPING = """
np.diag(t), np.diag(t, -5), np.diag(m, 9), np.diag(w), np.diag(w, -2), np.diagflat(m[:2, :2], 1), np.diag(e[:, 0], 1)
np.diagonal(x, 1, 2, 0), x.diagonal(-1, 1, 2), np.linalg.diagonal(x), np.diag(t[::-2, 1:] * 2), np.diag(e)
np.trace(m), x.trace(1, 1, 2), np.trace(t, dtype='f4'), np.linalg.trace(x, offset=-1), np.trace(e)
windows(v, 3), windows(x, (2, 2), (1, 2)), windows(t, (2, 3)).sum((2, 3)), windows(v, (2, 3), (0, 0)), windows(v, 0)
changed(t, lambda a: np.fill_diagonal(a, 1)), changed(t, lambda a: np.fill_diagonal(a, w[:2], wrap=True))
changed(x[:, :2, :2], lambda a: np.fill_diagonal(a, [1, 0])), changed(m, lambda a: np.fill_diagonal(a[1:].T, s))
changed(m, lambda a: put(np.einsum('ii->i', a), ..., m[0])), changed(m, lambda a: a.fill(1)), changed(m, lambda a: a[1].fill(s))
changed(x, lambda a: np.copyto(a, m[0], where=k)), changed(m, lambda a: np.copyto(a, 2.5, 'unsafe'))
changed(x[0], lambda a: np.putmask(a, k, w)), changed(m, lambda a: np.putmask(a, a > 1, 1))
x.T.flat[5], x.flat[1::5], changed(m, lambda a: put(a.flat, slice(None, None, 5), w)), sum(w.flat)
np.meshgrid(v, w), np.meshgrid(w, m, [1, 2], indexing='ij'), np.meshgrid(v, w, s, sparse=True), np.meshgrid(w)
np.append(v, 1), np.append(t, [w], 0), np.append(e, s), np.append([], w)
np.delete(v, 2), np.delete(t, -1, 0), np.delete(m, [0, 9, 5]), np.delete(x, slice(None, None, 2)), np.delete(t, [True] * 3, 1)
np.insert(v, 2, 1), np.insert(t, -1, w, 0), np.insert(m, 1, m[:2], 1), np.insert(m, [1], m[:, :2], 1), np.insert(e, 0, 1, 0)
np.insert(v, [5, 1, 1], w), np.insert(m, slice(0, 4, 2), s, 0), np.insert(w, [], []), np.insert(m, 16, w)
np.column_stack([t, t[:, 0]]), np.dstack([m, m]), np.dstack([w, [1, 2, 3]]), np.hstack([w, s], dtype='f8')
np.hsplit(m, 2), np.vsplit(t, [2]), np.dsplit(x, 2), np.hsplit(w, 3), np.concatenate([w, w], dtype='i2', casting='unsafe')
np.block([[m, m[:, :1]], [w, s, 1]]), np.block([w, 1]), np.block(s), np.block([[[w]], [[w]]])
np.rot90(t), np.rot90(x, 2, (2, 0)), np.rot90(x, -1, (1, 2)), np.rot90(t, 4), np.rollaxis(x, 2), np.rollaxis(x, 0, -1)
np.atleast_3d(s, w, t, x), np.atleast_2d(s, w), np.atleast_1d(s), np.size(x, 1), np.shape(x), np.ndim(s)
np.resize(w, (2, 4)), np.resize(x, 5), np.resize(e, 2), np.repeat(t, [2, 0, 1], 1), np.repeat(s, 2)
x.reshape(4, 6, order='F'), np.ravel(x, 'F'), x.flatten('F'), x.ravel('K'), np.reshape(x.T, -1, 'F')
np.roll(x, k.sum(), 2), np.roll(v, -k.sum()), np.diff(t, 1, 0, 1, t[:2]), np.diff(v, 2, append=s)
np.apply_along_axis(lambda line, by: line[:2] * by, 1, x, 2), np.apply_along_axis(np.sum, 0, t)
np.fft.fftshift(t), np.fft.ifftshift(x, (1, -1)), np.zeros_like(x, 'i2', 'F'), np.ones_like(x, order='C', shape=2)
changed(w, lambda a: np.dot(t[:3], w, a)), changed(v, lambda a: np.clip(v, v[0], v[1], a))
np.packbits(x), np.packbits(t, 0, 'little'), np.packbits(s)
np.unpackbits(x.astype('u1'), 1), np.unpackbits(w.astype('u1'), count=-3, bitorder='little')
m[np.triu_indices_from(m, 1)], np.diag_indices_from(m), np.tril_indices_from(x[0])
""".strip().splitlines()

SAMPLES = """
np.gradient(v), np.gradient(t, 0.5, 2), np.gradient(x, s * s + 1, axis=(2, 1), edge_order=2)
np.gradient(v * 1, np.arange(len(v)) ** 2, edge_order=2), np.gradient(t, [0, 1, 3], axis=1), np.gradient(n, [0, 2, 4], axis=1)
np.trapezoid(v), np.trapezoid(x, w, axis=1), np.trapezoid(t, t, axis=0), np.trapezoid(x, dx=0.5), np.trapezoid(e, axis=0)
np.ediff1d(x), np.ediff1d(w, s, w), np.ediff1d(e)
np.unwrap(v), np.unwrap(t.astype(int), axis=0, period=4), np.unwrap(v, 5, period=3.0)
np.polyval(w, x), np.polyval([0.5, -2, 1], v), np.polyval(w, 2), np.polyval(t.T, s), np.polyval([], w), np.polyval(np.poly1d([1, 2]), w)
np.polyder(v), np.polyder(w, 4), np.polyadd(w, v), np.polysub(v, [1, 2])
np.piecewise(v, [v < 1, v > 5], [np.square, 1, lambda a: a + a]), np.piecewise(m, [m > 0], [1]), np.piecewise(w, w > 0, [0, 1])
np.vander(w), np.vander(v, 2, True), np.vander(w, 0)
np.convolve(v, w), np.convolve(w, v, 'valid'), np.convolve(v, m[0], 'same'), np.convolve(m[0], v, 'same'), np.convolve(s, w)
np.correlate(v, w), np.correlate(m[0], v, 'same'), np.correlate(v, m[0], 'same'), np.correlate(w, v, 'full'), np.convolve(v, [0.5, 1])
np.convolve(v, n[1, 2]), np.convolve(v, [np.inf, 1, 1], 'same'), np.convolve(np.tile(v, 9), np.tile(w, 22))
np.linspace(s, 10, 7), np.linspace(w, t, 4, False, axis=-1), np.linspace(0, s, 5, retstep=True), np.linspace(s, 9, 1), np.linspace(s, 1, 0)
np.linspace(-9, w, 6, dtype=int), np.logspace(0, w, 3, base=2), np.geomspace(1, w * w + 1, 4), np.geomspace(-1.0 - s * s, -9, 3, False)
np.allclose(x, x + 1e-9), np.allclose(n, n), np.allclose(n, n, equal_nan=True), np.allclose(e, 1), np.isclose(w, [1, 2, 3], atol=2)
np.array_equal(x, x), np.array_equal(x, w), np.array_equal(n, n), np.array_equal(n, n, True), np.array_equiv(t, w), np.array_equiv(t, v)
np.sinc(v / 3), np.sinc(s), np.fix(v / 3), np.fix(w)
np.frexp(n), np.spacing(n), np.modf(v / 3), np.divmod(v, 3)
np.gcd(x, m[0]), np.lcm(v, 6), np.gcd(e, 2), np.gcd(s, 0)
""".strip().splitlines()

CALLS = REDUCTIONS + PRODUCTS + SHAPING + SAMPLES
