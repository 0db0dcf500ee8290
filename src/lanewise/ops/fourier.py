"""Discrete Fourier transforms, as matrix products.

A short one is a single product. A long one is split by Cooley and Tukey's method, with a product
for each factor, and one without small factors becomes a convolution by Bluestein's. Complex
numbers are an axis of two reals throughout.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.base.errors import ShapeError
from lanewise.graph.nodes import DType
from lanewise.ops.constant import constant
from lanewise.ops.tensor import as_tensor
from lanewise.runtime.memory.views import Array
from lanewise.targets.options import options

LONGEST_TRANSFORM = 1 << 26
_MOST_ENTRIES = 1 << 18  # of the matrix of a whole transform
_BEST_RADIX, _LARGEST_RADIX = 32, 128


def checked_length(length: int) -> int:
    if not 1 <= length <= LONGEST_TRANSFORM:
        raise ShapeError(f"the length is {length}; expected 1 to {LONGEST_TRANSFORM:,}")
    return int(length)


def transform(x: Any, bins: int, *, inverse: bool = False) -> Any:
    """`[..., length, 1 or 2]` to the first `bins` of its spectrum, `[..., bins, 2]`. An inverse
    is not divided by the length."""
    batch, length, parts = x.shape[:-2], checked_length(x.shape[-2]), int(x.shape[-1])
    rows, sign = math.prod(batch), 1 if inverse else -1
    if length * parts * bins * 2 <= _MOST_ENTRIES:
        matrix = _matrix(length, bins, sign)[:, :, :parts].transpose(3, 2, 1, 0)
        y = _product(x.reshape(rows, length * parts), _table(matrix.reshape(-1, 2 * bins), x.dtype))
    else:
        y = _columns(x.reshape(rows, length, parts).T, sign)[:, :bins].T
    return y.reshape(*batch, bins, 2)


def real_inverse(x: Any, length: int) -> Any:
    """From the first half of a spectrum, `[..., length // 2 + 1, 2]`, to `[..., length]`."""
    bins = np.arange(length // 2 + 1)
    is_own_mirror = (bins == 0) | (2 * bins == length)
    factors = np.where(is_own_mirror[:, None], [1, 0], 2) / length
    widths = [(0, 0)] * (x.ndim - 2) + [(0, length - len(bins)), (0, 0)]
    return transform(np.pad(x * _table(factors, x.dtype), widths), length, inverse=True)[..., 0]


def _product(a: Any, b: Any) -> Any:
    """A transform is no product of the user's, so `precision` does not apply to it."""
    with options(precision="highest"):
        return a @ b


def _table(array: Array, dtype: DType) -> Any:
    return as_tensor(constant(np.ascontiguousarray(array, dtype)), "a table")


def _roots(steps: Array, length: int, sign: int) -> Array:
    """`exp(sign * 2j * pi * steps / length)`, which is exact at the quarter turns."""
    quarters, rest = np.divmod(4 * (steps % length), length)
    turns = np.array([1, sign * 1j, -1, sign * -1j])[quarters]
    return turns * np.exp(sign * 0.5j * np.pi * rest / length)  # type: ignore[no-any-return]


def _matrix(length: int, bins: int, sign: int) -> Array:
    """`[part, bin, part, sample]`."""
    w = _roots(np.outer(np.arange(bins), np.arange(length)), length, sign)
    return np.stack([np.stack([w.real, -w.imag], 1), np.stack([w.imag, w.real], 1)])


def _times(z: Any, factors: Array) -> Any:
    """`z` has its parts first, and `factors` are complex, for its axes but the last."""
    if len(z) == 1:
        return z * _table(np.stack([factors.real, factors.imag])[..., None], z.dtype)
    crossed = _table(np.stack([-factors.imag, factors.imag])[..., None], z.dtype)
    return z * _table(factors.real[..., None], z.dtype) + z[::-1] * crossed


def _columns(z: Any, sign: int) -> Any:
    """Transforms `[parts, length, columns]` along its middle axis."""
    parts, length, columns = int(z.shape[0]), int(z.shape[1]), z.shape[2]
    divisors = [n for n in range(2, _LARGEST_RADIX + 1) if length % n == 0]
    if not divisors:
        return _by_convolution(z, length, sign)
    # Factors of about equal size, as few as the best radix allows.
    levels = max(math.ceil(math.log(length / 2, _BEST_RADIX)), 1)
    radix = min(divisors, key=lambda n: abs(math.log(n) - math.log(length) / levels))
    rest = length // radix
    matrix = _matrix(radix, radix, sign)[:, :, :parts].reshape(2 * radix, -1)
    y = _product(_table(matrix, z.dtype), z.reshape(parts * radix, rest * columns))
    if rest > 1:
        twiddles = _roots(np.outer(np.arange(rest), np.arange(radix)), length, sign)
        y = _times(y.reshape(2, radix, rest, columns).transpose(0, 2, 1, 3), twiddles)
        y = _columns(y.reshape(2, rest, radix * columns), sign)
    return y.reshape(2, length, columns)


def _by_convolution(z: Any, length: int, sign: int) -> Any:
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    response = np.zeros(padded, complex)
    response[:length], response[:-length:-1] = chirp.conj(), chirp[1:].conj()
    spectrum = _columns(np.pad(_times(z, chirp), [(0, 0), (0, padded - length), (0, 0)]), -1)
    convolved = _columns(_times(spectrum, np.fft.fft(response) / padded), 1)
    return _times(convolved[:, :length], chirp)
