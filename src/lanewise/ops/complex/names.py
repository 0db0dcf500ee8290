"""NumPy's functions on complex numbers.

Code for reals may be silently wrong for them, as by missing a conjugate. So a function takes them
only if it is listed here: as it is, or with a version of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph.complex import from_parts, reals_only
from lanewise.graph.dtypes import checked_dtype, part_type
from lanewise.ops.arguments import as_array
from lanewise.ops.numpy_names import numpy_function, numpy_name
from lanewise.ops.tensor import Tensor

AS_FOR_REALS = frozenset(
    """
    shape ndim size copy reshape ravel transpose matrix_transpose atleast_1d atleast_2d swapaxes
    moveaxis expand_dims squeeze flip fliplr flipud roll broadcast_to broadcast_arrays tile repeat
    concatenate stack hstack vstack split array_split unstack diff pad take tril triu
    empty_like zeros_like ones_like full_like astype result_type where select
    sum add.reduce mean cumsum add.accumulate cumprod multiply.accumulate prod multiply.reduce
    all any logical_and.reduce logical_or.reduce count_nonzero
    dot tensordot einsum outer real imag angle iscomplex isreal iscomplexobj isrealobj
    diag diagonal diagflat trace fill_diagonal lib.stride_tricks.sliding_window_view meshgrid
    append insert delete resize block column_stack dstack hsplit vsplit dsplit rot90 rollaxis
    atleast_3d copyto putmask apply_along_axis can_cast common_type cumulative_sum cumulative_prod
    inner kron cross linalg.cross linalg.outer linalg.matmul linalg.vecdot linalg.tensordot
    linalg.diagonal linalg.trace linalg.matrix_transpose linalg.matrix_power linalg.multi_dot
    linalg.norm linalg.vector_norm linalg.matrix_norm convolve correlate polyval vander
    gradient trapezoid ediff1d linspace average allclose array_equal array_equiv sinc
    put take_along_axis put_along_axis choose cov
    compress extract place nonzero flatnonzero argwhere
    nansum nanprod nancumsum nancumprod nanmean
    fft.fftshift fft.ifftshift polyder polyadd polysub
    """.split()  # noqa: SIM905
)


def _joined(real: Any, imag: Any) -> Tensor:
    return Tensor(from_parts(real.node, imag.node))


def _by_parts(name: str) -> Callable[..., Any]:
    def function(z: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _joined(*[numpy_function(name)(x, *args, **kwargs) for x in (z.real, z.imag)])

    return function


def _nan_to_num(x: Tensor, copy: bool = True, *args: Any, **kwargs: Any) -> Tensor:
    result: Tensor = _by_parts("nan_to_num")(x, True, *args, **kwargs)
    return result if copy else x.receive(result)


def _var(a: Tensor, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    goal = part_type(a.dtype) if dtype is None else checked_dtype(dtype, "dtype")
    if a.dtype.kind == "c" and dtype is not None and goal.kind != "c":
        raise reals_only(f"a variance with dtype={goal}")
    if (mean := options.pop("mean", None)) is not None:
        centred, options["mean"] = a - mean, 0
        a = centred.astype(np.result_type(centred, 1j))
    real, imag = (np.var(x, axis, part_type(goal), **options) for x in (a.real, a.imag))
    return (real + imag).astype(goal)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    close = (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


def _vdot(a: Any, b: Any) -> Any:
    """Beside reals as two sums, since a matrix product would need a conjugated copy."""
    a, b = (as_array(each, "vdot").reshape(-1) for each in (a, b))
    if a.size != b.size or a.dtype == b.dtype:  # it has the error for the first
        return numpy_function("vdot")(a, b)
    a, b = (each.astype(np.result_type(a, b)) for each in (a, b))
    real, imag = a.real * b.real + a.imag * b.imag, a.real * b.imag - a.imag * b.real
    return _joined(np.sum(real), np.sum(imag))


OWN: dict[str, Callable[..., Any]] = {
    "round": _by_parts("round"),
    "around": _by_parts("round"),
    "nan_to_num": _nan_to_num,
    "var": _var,
    "std": lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    "isclose": _isclose,
    "vdot": _vdot,
}


@numpy_name("for complex numbers")
def version_of(name: str, for_reals: Callable[..., Any]) -> Callable[..., Any]:
    if name not in AS_FOR_REALS and name not in OWN:
        raise reals_only(f"np.{name}")
    return OWN.get(name, for_reals)
