"""Decides whether attention rounds its operands, where `precision` permits that."""

from __future__ import annotations

from lanewise.base.frozen import field_names
from lanewise.base.sizes import least
from lanewise.graph.records import Attention
from lanewise.ir.types import I16
from lanewise.kernels.attention.kernel import AttentionSpec
from lanewise.kernels.attention.rounded import RoundedAttentionSpec
from lanewise.kernels.gemm.precision import product_time, rounding_gemms
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.problem import Problem

_MOST_VALUE_DEPTH = 256  # a row's code is written out
_LEAST_BYTE_DEPTH = 48  # below this, 8-bit scores save too little for what they lose
_SCORE_COST = 18  # what scaling and rounding add to a vector of scores
_LONG = 512  # a gain that needs more queries and keys than this is too small to count on


def with_rounding(spec: AttentionSpec, problem: Problem[Attention]) -> AttentionSpec:
    """The rounding kernel, if it is faster. The batch and the threads have no say."""
    gemms = rounding_gemms(problem.settings.precision, problem.target)
    permitted = [gemm for gemm in gemms if isinstance(gemm, ScaledGemm)]
    words = next((gemm for gemm in permitted if gemm.left is I16), None)
    if not words or not 0 < spec.depth <= words.SCALE_BLOCK or spec.value_depth > _MOST_VALUE_DEPTH:
        return spec
    scores = permitted[0] if spec.depth >= _LEAST_BYTE_DEPTH else words
    if not _pays(problem, scores, words):
        return spec
    fields = {name: getattr(spec, name) for name in field_names(AttentionSpec)}
    return RoundedAttentionSpec(**fields, score_integers=scores.integers, words=words.integers.gemm)


def _pays(problem: Problem[Attention], scores: ScaledGemm, words: ScaledGemm) -> bool:
    """A row that is rounded serves all queries, or all keys, and the fewer must repay it."""
    attention, target = problem.operation, problem.target
    depth, value_depth = int(attention.depth), int(attention.shape[-1])
    saved = depth * (1 - product_time(scores, target)) - _SCORE_COST
    saved += value_depth * (1 - product_time(words, target))
    if saved <= 0:
        return False
    enough = int(16 * (40 + (depth + value_depth) / 2) / saved)
    return enough <= _LONG and bool(least(attention.shape[-2], attention.keys) > enough)
