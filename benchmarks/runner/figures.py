"""Keeps the latest figures of each suite on each target, so that one CPU's leave another's."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from benchmarks.runner import timing
from benchmarks.runner.cases import Suite
from benchmarks.runner.processes import ROOT
from benchmarks.runner.racing import EARLIER, Meet, Row
from benchmarks.runner.summaries import summaries
from benchmarks.suites.catalogue import SUITES

FILE = ROOT / "benchmarks" / "figures.jsonl"
Record = dict[str, Any]
Figures = dict[str, dict[str, Record]]  # by suite, and then by target


def _records() -> list[Record]:
    return [json.loads(line) for line in FILE.read_text("utf-8").splitlines()]


def load() -> Figures:
    """The target that has the most figures comes first."""
    records, figures = _records(), {}
    counts = Counter(record["target"] for record in records)
    for record in sorted(records, key=lambda record: -counts[record["target"]]):
        figures.setdefault(record["suite"], {})[record["target"]] = record
    return {name: figures[name] for name in SUITES if name in figures}


def save(suite: Suite, meet: Meet, rows: Sequence[Row]) -> str:
    """Why they were not saved, if so."""
    new = {
        "suite": suite.name,
        "target": meet.target.partition("+")[0],
        "hardware": meet.hardware,
        "versions": meet.versions,
        "peers": summaries(suite, rows),
        "rows": [_kept(row) for row in rows if suite.listed and (row.seconds or row.figures)],
    }
    records = {(each["suite"], each["target"]): each for each in _records()}
    key, peers = (suite.name, new["target"]), new["peers"].keys() - {EARLIER}
    if lost := records.get(key, new)["peers"].keys() - {EARLIER} - peers:
        return f"the saved figures have {', '.join(sorted(lost))}, which did not run"
    if not peers and not any(row.figures for row in rows):
        return "no peer ran"
    records[key] = new
    lines = (json.dumps(records[key], ensure_ascii=False) + "\n" for key in sorted(records))
    FILE.write_text("".join(lines), "utf-8")
    return ""


def _kept(row: Row) -> dict[str, Any]:
    ratios = {peer: round(ratio, 3) for peer, ratio in row.ratios.items()}
    time = row.seconds and timing.spelled(row.seconds)
    return {"name": row.name, "time": time, "ratios": ratios, "figures": row.figures}
