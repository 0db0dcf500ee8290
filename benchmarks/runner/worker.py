"""A contender's process. It builds the cases itself, so only names and numbers are sent."""

from __future__ import annotations

import importlib
import sys
import time
import warnings
from collections.abc import Mapping
from importlib import metadata
from multiprocessing.connection import Connection

from benchmarks.runner import machine, timing
from benchmarks.runner.agreement import Sample, sampled
from benchmarks.runner.cases import Measure, Pace, Suite, Tolerance, Trial

_PEERS = "numpy numba cv2 halide numexpr jax onnxruntime openvino torch transformers llama_cpp"
_SLOW = 0.05  # seconds. A call that takes longer needs no warming up after the process was frozen


class Stage:
    """Holds one case at a time. The runner calls its methods by name."""

    def load(self, suite: Suite) -> list[tuple[str, bool]]:
        """Each case's name, and whether it is a Measure."""
        module, _, function = f"benchmarks.suites.{suite.source}".rpartition(".")
        self._cases = list(getattr(importlib.import_module(module), function)(*suite.arguments))
        return [(case.name, isinstance(case, Measure)) for case in self._cases]

    def measure(self, number: int) -> dict[str, str]:
        return dict(self._cases[number].figures())

    def open(self, number: int) -> tuple[list[str], Tolerance, Pace | None]:
        self._case, self._contenders = self._cases[number], {}
        self._trials: dict[str, Trial] = {}
        self._firsts: dict[str, list[Sample]] = {}
        self._lasts: dict[str, float] = {}
        self._contenders, tolerance = self._case.contenders(), self._case.tolerance
        return (
            [*self._contenders],
            tolerance() if callable(tolerance) else tolerance,
            self._case.pace,
        )

    def start(self, name: str) -> float:
        """The seconds to set a contender up and run it once."""
        began, given = time.perf_counter(), self._contenders[name]
        trial = self._trials[name] = given if isinstance(given, Trial) else given()
        if trial.before:
            trial.before()
        result = trial.run()
        seconds = time.perf_counter() - began
        is_compared = getattr(self._case.tolerance, "share", 0) is not None
        self._firsts[name] = sampled(result) if is_compared and not trial.results else []
        return seconds

    def turn(self, name: str, pace: Pace) -> tuple[list[float], float]:
        """The calls' seconds, and the CPU time that this took."""
        trial, began = self._trials[name], time.process_time()
        if pace.seconds and self._lasts.get(name, 0) < _SLOW:
            timing.samples(trial, min(pace.seconds / 3, 0.01))
        taken = timing.samples(trial, pace.seconds, pace.calls)
        self._lasts[name] = taken[-1] * trial.work
        return taken, time.process_time() - began

    def results(self, name: str) -> list[Sample]:
        results = self._trials[name].results
        return sampled(results()) if results else self._firsts[name]

    def reference(self) -> list[Sample]:
        return sampled(self._case.reference and self._case.reference())

    def figures(self, name: str, seconds: float) -> Mapping[str, str]:
        figures = self._trials[name].figures
        return figures(seconds) if figures else {}

    def peak(self) -> int:
        return machine.status_bytes("VmHWM")

    def versions(self) -> dict[str, str]:
        return {
            name: str(getattr(sys.modules[name], "__version__", "") or metadata.version(name))
            for name in _PEERS.split()
            if name in sys.modules
        }

    def gpu(self) -> str:
        torch = sys.modules.get("torch")
        return torch.cuda.get_device_name() if torch and torch.cuda.is_available() else ""

    def target(self) -> str:
        from lanewise.dispatch.compiled import settings_of
        from lanewise.targets.options import current_options

        return settings_of(current_options()).target.name


def serve(pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    stage = Stage()
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((getattr(stage, method)(*arguments), None))
        except Exception as error:
            words = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            # Not their subclasses, which include Lanewise's own refusals.
            is_missing = type(error) in (ModuleNotFoundError, NotImplementedError)
            pipe.send((None, (words, is_missing)))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
