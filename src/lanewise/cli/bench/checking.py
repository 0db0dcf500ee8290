"""Modes C and B: results against the reference, and against those of a second run."""

import numpy as np

import lanewise as lw
from lanewise.cli.bench.outcome import Outcome
from lanewise.cli.bench.reference.compare import compare
from lanewise.cli.bench.reference.sampling import Array
from lanewise.cli.bench.tensors import Tensors, contents, memory_of
from lanewise.cli.bench.workloads.expecting import expectations
from lanewise.cli.bench.workloads.workload import CheckedCall

# With more zeros than this among enough outputs, a match proves little.
_TRUSTED_ZERO_SHARE = 0.95
_LEAST_OUTPUTS_TO_MISTRUST = 10
_MISMATCHES_SHOWN = 10
_VERBOSITY_OF_ALL_MISMATCHES = 10


def check_results(
    calls: list[CheckedCall],
    primitives: list[lw.Primitive],
    tensors: Tensors,
    verbosity: int,
    outcome: Outcome,
) -> None:
    outcome.status = "PASSED"
    for call, primitive in zip(calls, primitives, strict=True):
        # The reference goes first, since a call in place destroys its input.
        expected = expectations(call, primitive.impl)
        for spec, result in zip(call.outputs, _run(call, primitive), strict=True):
            if not result.size:
                continue
            shown = result.size if verbosity >= _VERBOSITY_OF_ALL_MISMATCHES else _MISMATCHES_SHOWN
            name = spec.name.removeprefix("diff_").upper()
            comparison = compare(name, result, *expected[spec], shown)
            outcome.outputs += result.size
            outcome.checked += comparison.checked
            outcome.errors += comparison.errors
            outcome.mismatches += comparison.mismatches
            zero_share = comparison.zeros / comparison.checked
            is_telling = call.computation.zeros_are_normal or zero_share <= _TRUSTED_ZERO_SHARE
            if not is_telling and comparison.checked >= _LEAST_OUTPUTS_TO_MISTRUST:
                outcome.status = "MISTRUSTED"
                outcome.reason = f"{zero_share:.0%} of the right values are 0"
    if (damage := tensors.damage()) or outcome.errors:
        outcome.status, outcome.reason = "FAILED", damage


def check_repeatability(
    calls: list[CheckedCall], primitives: list[lw.Primitive], outcome: Outcome
) -> None:
    for call, primitive in zip(calls, primitives, strict=True):
        before = [(array, array.copy()) for array in map(memory_of, call.outputs.values())]
        firsts = [result.copy() for result in _run(call, primitive)]
        for array, old in before:
            array[...] = old  # the call may read it
        for first, second in zip(firsts, _run(call, primitive), strict=True):
            bits = np.dtype(f"u{first.itemsize}")
            outcome.errors += int(np.count_nonzero(first.view(bits) != second.view(bits)))
            outcome.outputs += first.size
            outcome.checked += first.size
    outcome.status = "FAILED" if outcome.errors else "PASSED"


def _run(call: CheckedCall, primitive: lw.Primitive) -> list[Array]:
    primitive.run()
    return [contents(held) for held in call.outputs.values()]
