"""A suite's rows in short, as they are printed and saved."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.runner import timing
from benchmarks.runner.cases import Suite
from benchmarks.runner.racing import Row

_SHORT_CALL = 10e-6  # seconds of the peer's, below which a call's own cost decides the ratio


def line(row: Row) -> str:
    parts = [f"{row.name:48}", *[f"{timing.spelled(row.seconds or 0):>8}"] * bool(row.seconds)]
    parts += [f"{peer} {ratio:.2f}x" for peer, ratio in row.ratios.items()]
    parts += [f"{name}: {value}" for name, value in row.figures.items()]
    parts += [f"({note})" for note in row.notes] + [f"FAILED: {row.fault}"] * bool(row.fault)
    return "  ".join(parts)


def summaries(suite: Suite, rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """For each peer. Forms of our own count as one, where there are several."""
    by_peer: dict[str, list[tuple[float, str, float]]] = {}
    is_pooled = suite.shared and any(len(row.ratios) > 1 for row in rows)
    for row in rows:
        for peer, ratio in row.ratios.items():
            key, name = ("other forms", f"{row.name}, {peer}") if is_pooled else (peer, row.name)
            by_peer.setdefault(key, []).append((ratio, name, ratio * (row.seconds or 0)))
    return {peer: _summary(cases) for peer, cases in by_peer.items()}


def _summary(cases: list[tuple[float, str, float]]) -> dict[str, Any]:
    long = [ratio for ratio, _, seconds in cases if seconds > _SHORT_CALL]
    (lowest, low_name, _), (highest, high_name, _) = min(cases), max(cases)
    return {
        "cases": len(cases),
        "mean": round(statistics.geometric_mean(ratio for ratio, *_ in cases), 3),
        "long": round(statistics.geometric_mean(long), 3) if long else None,
        "lowest": [round(lowest, 3), low_name],
        "highest": [round(highest, 3), high_name],
    }


def summary_lines(suite: Suite, rows: Sequence[Row]) -> list[str]:
    return [
        f"== {suite.name} beside {peer}: {each['mean']:.2f}x in the geometric mean of "
        f"{each['cases']}, from {each['lowest'][0]:.2f}x to {each['highest'][0]:.2f}x"
        for peer, each in summaries(suite, rows).items()
    ]
