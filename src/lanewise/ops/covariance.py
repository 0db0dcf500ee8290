"""Weighted means, covariances and correlation coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.base.errors import DTypeError
from lanewise.base.sizes import most
from lanewise.graph.dtypes import FLOAT64, checked_dtype, computed_in
from lanewise.graph.nodes import users_line
from lanewise.graph.shaping import checked_axes
from lanewise.ops.arguments import as_array, wrong_shape, wrong_value
from lanewise.ops.checks import require
from lanewise.ops.counts import count_operand, divided_by_count
from lanewise.ops.numpy_names import numpy_name
from lanewise.ops.promotion import common_type


def _lined_up(weights: Any, a: Any, axis: Any) -> Any:
    """Weights that broadcast against `a`."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise DTypeError(
            f"in np.average, a has the shape {a.shape} and weights has {weights.shape}; "
            f"expected an axis, since they differ{users_line()}"
        )
    axes = checked_axes(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise wrong_shape("average", "a weight for each entry along the axis", a=a, weights=weights)
    ordered = weights.transpose(np.argsort(axes))
    return ordered.reshape([size if i in axes else 1 for i, size in enumerate(a.shape)])


@numpy_name("average")
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_array(a, "average")
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total: Any = count_operand(a.size // most(mean.size, 1), FLOAT64).astype(mean.dtype)
    else:
        w = _lined_up(as_array(weights, "average"), a, axis)
        dtype = common_type(a.dtype, w.dtype, *([FLOAT64] if a.dtype.kind in "biu" else []))
        total = w.sum(axis, dtype, keepdims=keepdims)
        require(total != 0, "the weights of np.average sum to zero")
        mean = (a.astype(dtype) * w.astype(dtype)).sum(axis, keepdims=keepdims) / total
    return (mean, np.broadcast_to(total, mean.shape).copy()) if returned else mean


def _weights(given: Any, name: str, observations: int) -> Any:
    w = as_array(given, "cov").astype(FLOAT64)
    if w.shape != (observations,):
        raise wrong_shape("cov", f"{observations} weights", **{name: w})
    require(~(w < 0), f"the {name} of np.cov are negative")
    if name == "fweights":
        require(w == np.rint(w), "the fweights of np.cov are not whole numbers")
    return w


@numpy_name("cov")
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = [as_array(each, "cov") for each in (m, y) if each is not None]
    if any(x.ndim > 2 for x in parts):
        raise wrong_shape("cov", "at most two axes", **dict(zip("my", parts, strict=False)))
    if ddof is not None and ddof != int(ddof):
        raise wrong_value("cov", "a whole number", ddof=ddof)
    ddof = int(not bias) if ddof is None else int(ddof)
    goal = common_type(*(x.dtype for x in parts), FLOAT64) if dtype is None else dtype
    goal = checked_dtype(goal, "dtype")
    rows = [np.atleast_2d(x) if rowvar or x.ndim < 2 else x.T for x in parts]
    if y is not None and parts[1].ndim == 2 and len(parts[1]) == 1:
        rows[1] = parts[1]  # NumPy takes it as one variable, whatever `rowvar` says
    x = np.concatenate([each.astype(computed_in(goal)) for each in rows])
    if fweights is None and aweights is None:
        x = x - x.mean(1, keepdims=True)
        return divided_by_count(x @ x.T.conj(), most(x.shape[1] - ddof, 0)).astype(goal).squeeze()
    f, a = (
        1.0 if given is None else _weights(given, name, x.shape[1])
        for given, name in ((fweights, "fweights"), (aweights, "aweights"))
    )
    w: Any = f * a
    mean, total = _average(x, 1, w, keepdims=True), w.sum()
    x = (x - mean).astype(x.dtype)
    freedom = np.maximum(total - ddof * (w * a).sum() / total, 0)
    return (x @ (x * w).T.conj() / freedom).squeeze()


@numpy_name("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diag(c))
    return np.clip(c / deviations[:, None] / deviations, -1, 1)
