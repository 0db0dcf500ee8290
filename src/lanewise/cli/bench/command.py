"""`lanewise bench` from its words to its exit code."""

import os
import sys
from collections.abc import Sequence

from lanewise.base import verbose
from lanewise.base.progress import ProgressBar
from lanewise.cli.bench.json_report import JsonReport
from lanewise.cli.bench.outcome import Outcome
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.script import Script, read_script
from lanewise.cli.bench.tally import Tally
from lanewise.cli.bench.text_report import TextReport, status_line
from lanewise.cli.bench.usage import usage


def run_bench(words: Sequence[str]) -> int:
    script = read_script(words)
    if script.wants_help or not words:
        print(usage(script.driver))
        return 0
    for warning in dict.fromkeys(script.warnings):
        print(f"lanewise bench: warning: {warning}", file=sys.stderr)
    report = JsonReport() if script.settings.json else TextReport()
    tally = _run_cases(script, report)
    if script.error:
        sys.stdout.flush()
        print(f"lanewise bench: error: {script.error}", file=sys.stderr)
        return script.error.exit_code
    report.summarize(tally)
    return 1 if tally.failed else 0


def _run_cases(script: Script, report: JsonReport | TextReport) -> Tally:
    tally = Tally()
    progress = _progress_bar(script)
    for index, case in enumerate(script.cases()):
        report.begin(case)
        if progress:
            progress.show(index, tally.failed)
        try:
            outcome = _outcome_of(index, case)
        finally:
            if progress:
                progress.hide()
        line = status_line(index, case, outcome)
        tally.add(outcome, line)
        report.end(index, case, outcome, line)
        if case.settings.mode != "L":
            sys.stdout.flush()
    return tally


def _outcome_of(index: int, case: Case) -> Outcome:
    if index < case.settings.start:
        return Outcome("SKIPPED", "Skip-start option hit")
    if case.settings.mode == "L":
        return Outcome("LISTED")
    from lanewise.cli.bench.runner import run_case  # a listing needs none of what this imports

    return run_case(case)


def _progress_bar(script: Script) -> ProgressBar | None:
    only_lists = all(entry.settings.mode == "L" for entry in script.entries)
    can_draw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    # The library's own lines would land in the middle of the bar.
    if only_lists or not can_draw or verbose.ENABLED:
        return None
    return ProgressBar(sum(1 for _ in script.cases()), sys.stderr)
