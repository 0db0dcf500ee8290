"""Prints a run as benchdnn would."""

from lanewise.cli.bench.outcome import Outcome
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.perf_template import NUMBER_FIELDS, fill_template
from lanewise.cli.bench.tally import Tally

_UNITS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}
_VERBOSITY_OF_IMPL = 5
_RULE = "=" * 60


def status_line(index: int, case: Case, outcome: Outcome) -> str:
    notes = f" ({outcome.reason})" if outcome.reason else ""
    if outcome.checked < outcome.outputs:
        notes += f" (checked a sample: {outcome.checked} of {outcome.outputs} outputs)"
    if outcome.errors:
        notes += f" (errors:{outcome.errors} total:{outcome.checked})"
    milliseconds = round(outcome.seconds * 1e3)
    return f"{index}:{outcome.status}{notes} ({milliseconds} ms) __REPRO: {case.reproducer}"


class TextReport:
    def __init__(self) -> None:
        self._template_shown = ""

    def begin(self, case: Case) -> None:
        """Names the case before it runs, so that one that hangs can be found."""
        if case.settings.verbosity >= 1:
            print(f"run: {case.reproducer}", flush=True)

    def end(self, index: int, case: Case, outcome: Outcome, line: str) -> None:
        verbosity = case.settings.verbosity
        if outcome.impl and verbosity >= _VERBOSITY_OF_IMPL:
            print(f"Lanewise implementation: {outcome.impl}")
        if outcome.explanation and verbosity >= 1:
            print(outcome.explanation)
        for mismatch in outcome.mismatches:
            print(mismatch)
        if outcome.times is None:
            print(line)
            return
        template = case.settings.perf_template
        if template != self._template_shown:
            self._template_shown = template
            print(f"Output template: {template}")
        print(fill_template(template, _PerfFields(index, case, outcome).text))

    def summarize(self, tally: Tally) -> None:
        if tally.implementations:
            print(f"{_RULE}\nImplementations")
            width = max(map(len, tally.implementations))
            for name, count in tally.implementations.most_common():
                print(f"  {name:<{width}} : {count} ({count / tally.implementations.total():.0%})")
        if tally.first_failures:
            print(f"{_RULE}\nFirst failures", *tally.first_failures, sep="\n  ")
        if tally.implementations or tally.first_failures:
            print(_RULE)
        print(" ".join(f"{name}:{count}" for name, count in tally.counts().items()))
        if tally.timed:
            least, mean = tally.least_seconds * 1e3, tally.mean_seconds * 1e3
            print(f"total perf: min(ms):{least:g} avg(ms):{mean:g}")
        seconds, creating = tally.seconds, tally.creation_seconds
        print(f"total: {seconds:.2f}s; create_prim: {creating:.2f}s ({creating / seconds:.0%});")


class _PerfFields:
    def __init__(self, index: int, case: Case, outcome: Outcome) -> None:
        self._outcome = outcome
        attributes = [choice for choice in case.choices if choice.name.startswith("attr-")]
        self._texts: dict[str, str] = {
            **{choice.name: choice.text for choice in case.choices},
            "attr": " ".join(f"--{item.name}={item.text}" for item in attributes if item.is_shown),
            "desc": case.problem.show(),
            "DESC": case.problem.show(canonical=True),
            "driver": case.driver,
            "engine": case.settings.engine,
            "idx": str(index),
            "impl": outcome.impl,
            "name": case.problem.label,
            "prb": case.reproducer,
        }

    def text(self, statistic: str, unit: str, name: str) -> str:
        if name not in NUMBER_FIELDS:
            return self._texts.get(name, "")
        outcome, times = self._outcome, self._outcome.times
        assert times is not None
        seconds = max({"0": times.mean, "+": times.most}.get(statistic, times.least), 1e-9)
        if name == "peak":
            return "" if outcome.peak_seconds is None else f"{outcome.peak_seconds / seconds:.1%}"
        numbers = {
            "ops": outcome.operations,
            "flops": outcome.operations / seconds,
            "iobytes": outcome.traffic_bytes,
            "bw": outcome.traffic_bytes / seconds,
            "time": seconds * 1e3,
            "ctime": outcome.creation_seconds * 1e3,
        }
        return f"{numbers[name] / _UNITS[unit]:g}"
