"""Prints a run as JSON Lines: an object for each case, and then one with the summary."""

import json
from typing import Any

from lanewise.cli.bench.outcome import Outcome
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.tally import Tally


class JsonReport:
    def begin(self, case: Case) -> None:
        pass

    def end(self, index: int, case: Case, outcome: Outcome, line: str) -> None:
        record: dict[str, Any] = {
            "index": index,
            "status": outcome.status,
            "reason": outcome.reason or None,
            "reproducer": case.reproducer,
            "name": case.problem.label.strip('"') or None,
            "impl": outcome.impl or None,
            "creation_ms": outcome.creation_seconds * 1e3,
            "total_ms": outcome.seconds * 1e3,
        }
        if outcome.checked:
            record["outputs"] = outcome.outputs
            record["checked"] = outcome.checked
            record["errors"] = outcome.errors
            record["mismatches"] = outcome.mismatches
        if outcome.times:
            least, peak = max(outcome.times.least, 1e-9), outcome.peak_seconds
            record["runs"] = outcome.times.runs
            record["min_ms"] = outcome.times.least * 1e3
            record["mean_ms"] = outcome.times.mean * 1e3
            record["gflops"] = outcome.operations / least / 1e9
            record["gbytes_per_s"] = outcome.traffic_bytes / least / 1e9
            record["share_of_peak"] = None if peak is None else peak / least
        print(json.dumps(record))

    def summarize(self, tally: Tally) -> None:
        print(json.dumps({"summary": tally.counts(), "seconds": tally.seconds}))
