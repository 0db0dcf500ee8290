"""The passes over a line, for softmax, the norms and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.ir import ops
from lanewise.ir.expr import Expr, const
from lanewise.ir.opcodes import Op
from lanewise.kernels.math.exponential import exp
from lanewise.kernels.math.logarithm import log1p
from lanewise.kernels.normalize.lines import LinePasses
from lanewise.kernels.normalize.weights import weight
from lanewise.kernels.reduce.folds import Fold

_HIGHEST = Fold("max", keeps_nan=False)  # a NaN reaches the results through the sum


def count_passes(kind: str, sources: int) -> int:
    is_given_statistics = sources == 5
    is_centred = kind in ("softmax", "log_softmax", "layer_norm", "layer_norm_backward")
    return 3 if is_centred and not is_given_statistics else 2


def _softmax(line: LinePasses) -> None:
    (highest,) = line.fold(_HIGHEST, lambda x: [x])
    (total,) = line.fold(line.sum, lambda x, top: [weight(x, top, line.target)], highest, keep=True)
    line.finish(lambda weight, share: weight * share, 1 / total)


def _log_softmax(line: LinePasses) -> None:
    (highest,) = line.fold(_HIGHEST, lambda x: [x])

    def apart(x: Expr, top: Expr) -> list[Expr]:
        """The weights of 1 are counted by themselves, or they would swamp tiny ones."""
        is_highest = ops.eq(x - top, 0)
        others = ops.select(is_highest, 0, weight(x, top, line.target))
        return [others, ops.select(is_highest, const(x.type, 1), 0)]

    others, ones = line.fold(line.sum, apart, highest, width=2)
    log_total = log1p(others + (ones - 1), line.target)
    line.finish(lambda x, top, log_total: (x - top) - log_total, highest, log_total)


def _statistics(line: LinePasses, terms: Callable[..., list[Expr]], sums: list[Expr]) -> list[Expr]:
    """The mean, the reciprocal standard deviation, and any further sums around that mean.

    `terms` takes a centre last. `sums` are its sums around 0: of the deviations, of their squares,
    and perhaps of their products with weights, and of the weights. They serve as they are if the
    mean is small beside the spread. Otherwise a second pass takes them around that mean.
    """
    guess, weights = line.b.let(sums[0] / line.length), sums[3:]

    def corrected(drift: Expr, squares: Expr, *products: Expr) -> list[Expr]:
        error = drift / line.length
        variance = ops.maximum(0, squares / line.length - error * error)
        return [error, variance, *[p - error * w for p, w in zip(products, weights, strict=True)]]

    def again() -> list[Expr]:
        error, *others = corrected(*line.fold(line.sum, terms, guess, width=len(sums[:3])))
        return [guess + error, *others]

    first = list(map(line.b.let, corrected(*sums[:3])))
    is_good = (2 * guess * guess <= first[1]) & (first[1] < math.inf)
    mean, variance, *others = line.unless(is_good, first, again)
    return [line.b.let(mean), _reciprocal_root(line, variance), *others]


def _reciprocal_root(line: LinePasses, variance: Expr) -> Expr:
    return line.b.let(1 / ops.unary(Op.SQRT, variance + line.epsilon))


def _layer_norm(line: LinePasses) -> None:
    sums = line.fold(line.sum, lambda x: [x, x * x], width=2)
    statistics = _statistics(
        line, lambda x, centre: [x - centre, (x - centre) * (x - centre)], sums
    )
    line.finish(lambda x, mean, factor: (x - mean) * factor, *statistics)


def _rms_norm(line: LinePasses) -> None:
    (squares,) = line.fold(line.sum, lambda x: [x * x])
    line.finish(lambda x, factor: x * factor, _reciprocal_root(line, squares / line.length))


def _softmax_backward(line: LinePasses) -> None:
    (total,) = line.fold(line.sum, lambda dy, y: [dy * y])
    line.finish(lambda dy, y, total: y * (dy - total), total)


def _log_softmax_backward(line: LinePasses) -> None:
    (total,) = line.fold(line.sum, lambda dy, y: [dy])
    line.finish(lambda dy, y, total: dy - exp(y, line.target) * total, total)


def _times(line: LinePasses, dy: Expr, factor: Expr) -> Expr:
    return ops.select(ops.eq(dy, 0), 0, dy * factor) if line.form.keeps_zeros else dy * factor


def _layer_norm_backward(line: LinePasses) -> None:
    """The sources are dy, x, the scale, and perhaps the statistics."""

    def plain(dy: Expr, x: Expr, scale: Expr) -> list[Expr]:
        return [x, x * x, _times(line, dy, scale) * x, _times(line, dy, scale)]

    def centred(dy: Expr, x: Expr, scale: Expr, centre: Expr) -> list[Expr]:
        return plain(dy, x - centre, scale)[:3]

    def exact(dy: Expr, x: Expr, scale: Expr, mean: Expr, factor: Expr) -> list[Expr]:
        return [_times(line, dy, scale), _times(line, dy, scale) * (x - mean)]

    def parameters(dy: Expr, x: Expr, scale: Expr, mean: Expr, factor: Expr) -> list[Expr]:
        return [_times(line, dy, (x - mean) * factor), dy]

    def raw(dy: Expr, x: Expr, scale: Expr, mean: Expr, factor: Expr, *means: Expr) -> Expr:
        offset, slope = means[0], means[1] * factor * factor
        return ops.muladd(x - mean, -slope, _times(line, dy, scale) - offset) * factor

    statistics: list[Expr] = []
    if len(line.sources) == 5:
        total, along = line.fold(line.sum, exact, width=2)
    else:
        sums = line.fold(line.sum, plain, width=4)
        total, (*statistics, along) = sums[3], _statistics(line, centred, sums)
    line.add_to_totals(parameters, *statistics)
    line.finish(raw, *statistics, total / line.length, along / line.length)


def _rms_norm_backward(line: LinePasses) -> None:
    def sums(dy: Expr, x: Expr, scale: Expr) -> list[Expr]:
        return [x * x, _times(line, dy, scale) * x]

    def raw(dy: Expr, x: Expr, scale: Expr, factor: Expr, slope: Expr) -> Expr:
        return ops.muladd(x, -slope, _times(line, dy, scale)) * factor

    squares, along = line.fold(line.sum, sums, width=2)
    factor = _reciprocal_root(line, squares / line.length)
    line.add_to_totals(lambda dy, x, scale, by: [_times(line, dy, x * by), dy], factor)
    line.finish(raw, factor, along / line.length * factor * factor)


WRITERS: dict[str, Callable[[LinePasses], None]] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "softmax_backward": _softmax_backward,
    "log_softmax_backward": _log_softmax_backward,
    "layer_norm_backward": _layer_norm_backward,
    "rms_norm_backward": _rms_norm_backward,
}
