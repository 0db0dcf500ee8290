"""Takes one case through the library, as far as its mode asks."""

import time
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.base import errors
from lanewise.cli.bench import checking
from lanewise.cli.bench.implementations import library_options
from lanewise.cli.bench.outcome import (
    Outcome,
    Refusal,
    impl_filter_hit,
    invalid_arguments,
    not_enough_memory,
    not_supported,
)
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.options import driver_named
from lanewise.cli.bench.syntax.settings import BenchSettings
from lanewise.cli.bench.tensors import Tensors
from lanewise.cli.bench.workloads.epilogue import refuse_missing_attributes
from lanewise.cli.bench.workloads.preparing import prepare
from lanewise.cli.bench.workloads.products import precision_of
from lanewise.cli.bench.workloads.workload import CheckedCall, checked_calls
from lanewise.cli.gpus import gpu_target
from lanewise.cli.peak import copy_bandwidth, peak_flops
from lanewise.cli.timing import time_runs
from lanewise.targets.table import target_named

_FAST_MODE_SECONDS = 0.01
_EXPLAINING_VERBOSITY = 6

Options = dict[str, Any]


def run_case(case: Case) -> Outcome:
    """Whatever goes wrong with the case is in the outcome. Bad global options raise."""
    options = _global_options(case.settings)
    options["precision"] = precision_of(case)
    outcome = Outcome()
    start = time.perf_counter()
    with lw.options(**options), np.errstate(all="ignore"):
        try:
            _run(case, options, outcome)
        except Exception as error:  # a run of many cases must outlive a bug in one
            refusal = _as_refusal(error)
            outcome.status, outcome.reason = refusal.status, " ".join(refusal.reason.split())
            if refusal.status == "FAILED":
                outcome.explanation = traceback.format_exc().rstrip()
    outcome.seconds = time.perf_counter() - start
    return outcome


def _global_options(settings: BenchSettings) -> Options:
    target = settings.target
    if target is not None and target != "host":
        target_named(target)  # a wrong name ends the run, instead of failing every case
    if target is None and settings.engine == "gpu":
        target = gpu_target(must_run=settings.mode != "I")
    options = {"target": target, "threads": settings.threads}
    return {name: value for name, value in options.items() if value is not None}


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, errors.UnsupportedError):
        return not_supported(str(error))
    if isinstance(error, MemoryError):
        return not_enough_memory(str(error) or "an allocation failed")
    if isinstance(error, errors.ShapeError | errors.ArgumentError):
        return invalid_arguments(str(error))
    return Refusal("FAILED", f"{type(error).__name__}: {error}")


def _run(case: Case, options: Options, outcome: Outcome) -> None:
    mode = case.settings.mode
    refuse_missing_attributes(case)
    tensors = Tensors(filled=mode != "I")
    calls = checked_calls(case, driver_named(case.driver).build(case), tensors)
    outcome.operations = sum(call.computation.operations for call in calls)
    outcome.traffic_bytes = tensors.traffic_bytes

    start = time.perf_counter()
    primitives, chosen = _prepare(case, calls)
    outcome.creation_seconds = time.perf_counter() - start
    outcome.impl = primitives[0].impl
    if case.settings.verbosity >= _EXPLAINING_VERBOSITY:
        outcome.explanation = "\n".join(primitive.explain() for primitive in primitives)

    if mode == "I":
        outcome.status = "INITIALIZED"
    elif mode == "C":
        checking.check_results(calls, primitives, tensors, case.settings.verbosity, outcome)
    elif mode == "B":
        checking.check_repeatability(calls, primitives, outcome)
    elif mode == "R":
        _runner(primitives)()
        outcome.status = "EXECUTED"
    else:
        seconds = _FAST_MODE_SECONDS if mode == "F" else case.settings.most_milliseconds / 1e3
        fixed_runs = 1 if mode == "S" else case.settings.fixed_runs
        outcome.times = time_runs(_runner(primitives), seconds, fixed_runs)
        outcome.status = "PASSED"
        if "peak%" in case.settings.perf_template or case.settings.json:
            outcome.peak_seconds = _peak_seconds(calls, outcome, {**options, **chosen})


def _prepare(case: Case, calls: list[CheckedCall]) -> tuple[list[lw.Primitive], Options]:
    """The prepared calls, and the option that gave them their target, if `--impl` named one."""
    causes = []
    for choice in library_options(case.driver, case.impl_filter):
        try:
            with lw.options(**choice):
                first = prepare(calls[0])
        except errors.UnsupportedError as error:
            if not choice:
                raise
            causes.append(str(error))
            continue
        target = {"target": choice["target"]} if "target" in choice else {}
        with lw.options(**target):
            return [first, *map(prepare, calls[1:])], target
    raise impl_filter_hit("; ".join(causes))


def _runner(primitives: list[lw.Primitive]) -> Callable[[], object]:
    if len(primitives) == 1:
        return primitives[0].run
    return lambda: [primitive.run() for primitive in primitives]


def _peak_seconds(calls: list[CheckedCall], outcome: Outcome, options: Options) -> float | None:
    settings = tuple(sorted(options.items()))
    try:
        if calls[0].computation.is_product:
            return outcome.operations / _peak(peak_flops, calls[0].input_type, settings)
        return outcome.traffic_bytes / _peak(copy_bandwidth, outcome.traffic_bytes, settings)
    except (errors.UnsupportedError, errors.DTypeError, MemoryError):
        return None


@cache
def _peak(measure: Callable[[Any], float], what: Any, settings: tuple[Any, ...]) -> float:
    with lw.options(**dict(settings)):
        return measure(what)
