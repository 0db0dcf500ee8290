"""Each function of the array API standard, edition 2024.12, through `__array_namespace__`."""
# ruff: noqa: E501

import numpy as np
import pytest

import lanewise as lw
from support.differential import assert_like_numpy

pytestmark = pytest.mark.skipif(
    np.__array_api_version__ < "2024.12", reason="the namespace is NumPy's, and this one is older"
)

UNARY = """
abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf isnan
log log1p log2 log10 logical_not negative positive real reciprocal round sign signbit sin sinh
square sqrt tan tanh trunc
"""
BINARY = """
add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder
subtract
"""
BITWISE = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
REDUCING = "all any argmax argmin count_nonzero max mean min prod std sum var"

# `x` holds floats, and `i` integers.
GROUPS = {
    "element-wise": [
        *(f"xp.{name}(x)" for name in UNARY.split()),
        *(f"xp.{name}(x, x[0])" for name in BINARY.split()),
        *(f"xp.{name}(i, i[0])" for name in BITWISE.split()),
        "xp.bitwise_invert(i), xp.clip(x, min=0.3), xp.where(x > 0.5, x, 0)",
    ],
    "reducing": [
        *(f"xp.{name}(x, axis=1, keepdims=True)" for name in REDUCING.split()),
        "xp.var(x, correction=1), xp.sum(i, dtype=xp.int32), xp.diff(x, axis=0, prepend=x, n=2)",
        "xp.cumulative_sum(x, axis=1, include_initial=True), xp.cumulative_prod(x[0])",
    ],
    "making": [
        "x[0] + xp.arange(3, device=x.device), xp.asarray(x, dtype=xp.float32), xp.asarray(x, copy=True)",
        "xp.asarray(x, device=x.device), xp.empty((0, 3)) + x[0], xp.empty_like(x[:0], device=x.device)",
        "xp.eye(3) @ x, xp.full((2,), x[0, 0], device=x.device), xp.full_like(x, 2, device=x.device)",
        "xp.ones(3) + x, xp.ones_like(x, device=x.device), xp.zeros(3) + x, xp.zeros_like(x, device=x.device)",
        "xp.linspace(x[0, 0], 1, 4), xp.meshgrid(x[0], x[1], indexing='ij'), xp.tril(x, k=1), xp.triu(x)",
        "xp.from_dlpack(x), x.to_device(x.device)",
    ],
    "types": [
        "xp.astype(x, xp.int8, copy=False), xp.can_cast(i, xp.float32), xp.finfo(x.dtype).eps",
        "xp.iinfo(i.dtype).max, xp.isdtype(x.dtype, 'real floating'), xp.result_type(x, i, 1) == x.dtype",
    ],
    "manipulating": [
        "xp.broadcast_arrays(x, x[0]), xp.broadcast_to(x, (2, 3, 3)), xp.concat([x, x], axis=None)",
        "xp.expand_dims(x, axis=0), xp.flip(x, axis=1), xp.moveaxis(x, 0, 1), xp.permute_dims(x, (1, 0))",
        "xp.repeat(x, 2, axis=0), xp.repeat(x, i[0], axis=1), xp.reshape(x, (9,), copy=True)",
        "xp.roll(x, 1, axis=0), xp.squeeze(x[:1], axis=0), xp.stack([x, x], axis=1)",
        "xp.tile(x, (2,)), xp.unstack(x, axis=1)",
    ],
    "products": [
        "xp.matmul(i, i), xp.matrix_transpose(x), xp.tensordot(x, x, axes=1), xp.vecdot(x, x, axis=-2)"
    ],
    "indexing": [
        "xp.take(x, i[0], axis=1), xp.take_along_axis(x, i, axis=0), xp.nonzero(i)",
        "xp.sort(x, axis=0, stable=True), xp.argsort(i, stable=True), xp.searchsorted(x[0], x, side='right')",
        "xp.unique_all(i), xp.unique_counts(i), xp.unique_inverse(i), xp.sort(xp.unique_values(i))",
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_the_standards_functions(group):
    calls = eval(f"lambda xp, x, i: ({', '.join(GROUPS[group])})")
    x, i = np.linspace(0.1, 0.9, 9).reshape(3, 3), np.array([[2, 0, 1], [1, 1, 0], [0, 2, 2]])
    assert_like_numpy(lambda x, i: calls(x.__array_namespace__(), x, i), x, i, rtol=1e-14)


def test_editions_and_devices_that_numpy_lacks_are_refused():
    x = np.ones(2)
    assert lw.jit(lambda x: x.__array_namespace__(api_version="2023.12").sum(x))(x) == 2
    with pytest.raises(ValueError, match="1999"):
        lw.jit(lambda x: x.__array_namespace__(api_version="1999.12").sum(x))(x)
    with pytest.raises(ValueError, match="gpu"):
        lw.jit(lambda x: x.to_device("gpu"))(x)
