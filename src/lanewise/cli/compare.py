"""The table of `lanewise run --compare`: what lower precisions gain, and what they cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

import lanewise as lw
from lanewise.cli.timing import time_runs
from lanewise.onnx import Model
from lanewise.runtime.memory.views import Array

_TURNS, _SECONDS = 5, 0.05
_LONG_RUN = 0.2  # seconds, from which a turn is a single run


def comparison_table(model: Model, inputs: Mapping[str, Array], lower: Sequence[str]) -> str:
    """Times "highest" and each of the `lower` precisions in turns, and compares their outputs."""
    precisions, runs = ["highest", *lower], []
    for precision in precisions:
        with lw.options(precision=precision):
            runs.append(model.prepare(inputs).run)
    exact, *rounded = ({name: np.array(x) for name, x in run().items()} for run in runs)
    single = int(time_runs(runs[0], 0, 1).least > _LONG_RUN)
    turns = [[time_runs(run, _SECONDS, single).least for run in runs] for _ in range(_TURNS)]
    first, *others = np.median(turns, axis=0)
    lines = [
        "precision         ms   speed  error against highest",
        f"highest   {first * 1e3:10.3f}",
    ]
    for precision, seconds, outputs in zip(lower, others, rounded, strict=True):
        errors = [f"{name}: {_difference(outputs[name], exact[name])}" for name in exact]
        start = f"{precision:9} {seconds * 1e3:10.3f} {first / seconds:6.2f}x  "
        lines.append(start + ("\n" + " " * len(start)).join(errors))
    return "\n".join(lines)


def _difference(got: Array, wanted: Array) -> str:
    if got.shape != wanted.shape:
        return f"the shape is {got.shape}, and not {wanted.shape}"
    if got.tobytes() == wanted.tobytes():
        return "none"
    if wanted.dtype.kind in "iub":
        return f"{np.count_nonzero(got != wanted):,} of {wanted.size:,} values differ"
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    is_finite = np.isfinite(wanted) & np.isfinite(got)
    if not np.array_equal(got[~is_finite], wanted[~is_finite], equal_nan=True):
        return "other values are NaN or infinite"
    error, size = np.abs(got[is_finite] - wanted[is_finite]), np.abs(wanted[is_finite])
    if not size.any():
        return f"at most {error.max(initial=0):.1e}, where all values are 0"
    largest, typical = error.max() / size.max(), np.linalg.norm(error) / np.linalg.norm(size)
    return f"at most {largest:.1e} of the largest value, {typical:.1e} relative RMS"
