"""`--attr-fpmath`: the `precision` that each mode permits, and the error that a check allows it."""

import numpy as np

from lanewise.cli.bench.layouts import is_integer, numpy_type
from lanewise.cli.bench.reference.compare import Expected
from lanewise.cli.bench.syntax.cases import Case

_PRECISIONS = {
    "strict": "highest",
    "tf32": "high",
    "f16": "high",
    "bf16": "medium",
    "any": "medium",
}
_ERRORS = {"high": 2.0**-8, "medium": 2.0**-6}  # as shares of the largest sum


def precision_of(case: Case) -> str:
    return _PRECISIONS[case.option("attr-fpmath").partition(":")[0]]


def allowing_rounding(case: Case, sums: Expected) -> Expected:
    """Products of integers, and those in f64, stay exact."""
    error, source = _ERRORS.get(precision_of(case)), numpy_type(case.option("dt")[0])
    if error is None or is_integer(source) or source == np.float64:
        return sums
    return Expected(sums.values, sums.slack + error * float(np.abs(sums.values).max(initial=0)))
