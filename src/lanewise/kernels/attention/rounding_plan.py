"""Decides whether attention rounds its operands, where `precision` permits that."""

from __future__ import annotations

from lanewise.base.frozen import field_names
from lanewise.graph.records import Attention
from lanewise.ir.types import I16
from lanewise.kernels.attention.kernel import AttentionSpec
from lanewise.kernels.attention.rounded import RoundedAttentionSpec
from lanewise.kernels.gemm.precision import rounding_gemms
from lanewise.kernels.gemm.scaled import ScaledGemm
from lanewise.kernels.problem import Problem

FORCE=1

def with_rounding(
    spec: AttentionSpec, problem: Problem[Attention]
) -> tuple[AttentionSpec, list[str]]:
    gemms = rounding_gemms(problem.settings.precision, problem.target)
    permitted = [gemm.integers for gemm in gemms if isinstance(gemm, ScaledGemm)]
    fields = {name: getattr(spec, name) for name in field_names(AttentionSpec)}
    return RoundedAttentionSpec(**fields, score_integers=permitted[0], words=permitted[-1].gemm), []
