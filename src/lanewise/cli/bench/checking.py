"""Modes C and B: results against the reference, and against those of a second run."""

import math

import numpy as np

from lanewise.cli.bench.outcome import Outcome
from lanewise.cli.bench.reference.compare import compare
from lanewise.cli.bench.reference.sampling import Array, choose_picks
from lanewise.cli.bench.tensors import Tensors
from lanewise.cli.bench.workloads.workload import CheckedCall, Prepared, Workload

# With more zeros than this among enough outputs, a match proves little.
_TRUSTED_ZERO_SHARE = 0.95
_LEAST_OUTPUTS_TO_MISTRUST = 10
_MISMATCHES_SHOWN = 10
_VERBOSITY_OF_ALL_MISMATCHES = 10


def check_results(
    workload: Workload,
    primitives: list[Prepared],
    tensors: Tensors,
    verbosity: int,
    outcome: Outcome,
) -> None:
    outcome.status = "PASSED"
    for step, primitive in zip(workload.steps, primitives, strict=True):
        size = math.prod(step.shape)
        if not size:
            _run(step, primitive)
            continue
        picks = choose_picks(step.shape, step.whole_axes, step.cost)
        # The reference goes first, since a call in place destroys its input.
        accepted = step.expect(picks, primitive.impl)
        shown = size if verbosity >= _VERBOSITY_OF_ALL_MISMATCHES else _MISMATCHES_SHOWN
        comparison = compare(step.name, _run(step, primitive), picks, accepted, shown)
        outcome.outputs += size
        outcome.checked += comparison.checked
        outcome.errors += comparison.errors
        outcome.mismatches += comparison.mismatches
        zero_share = comparison.zeros / comparison.checked
        is_telling = step.zeros_are_normal or zero_share <= _TRUSTED_ZERO_SHARE
        if not is_telling and comparison.checked >= _LEAST_OUTPUTS_TO_MISTRUST:
            outcome.status = "MISTRUSTED"
            outcome.reason = f"{zero_share:.0%} of the right values are 0"
    if outcome.errors:
        outcome.status, outcome.reason = "FAILED", ""
    if not tensors.gaps_are_intact():
        outcome.status, outcome.reason = "FAILED", "memory between the elements was written"


def check_repeatability(workload: Workload, primitives: list[Prepared], outcome: Outcome) -> None:
    for step, primitive in zip(workload.steps, primitives, strict=True):
        before = None if step.output is None else step.output.copy()
        first = _run(step, primitive).copy()
        if step.output is not None:
            step.output[...] = before  # the call may read it
        bits = np.dtype(f"u{first.itemsize}")
        outcome.errors += int(
            np.count_nonzero(first.view(bits) != _run(step, primitive).view(bits))
        )
        outcome.outputs += first.size
        outcome.checked += first.size
    outcome.status = "FAILED" if outcome.errors else "PASSED"


def _run(step: CheckedCall, primitive: Prepared) -> Array:
    returned = primitive.run()
    result: Array = returned if step.output is None else step.output
    if result.shape != step.shape:
        raise AssertionError(f"{step.name} has the shape {result.shape}; expected {step.shape}")
    return result
