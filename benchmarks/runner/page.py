"""Keeps each suite's latest figures, and writes docs/performance.md from them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.runner import timing
from benchmarks.runner.cases import Suite
from benchmarks.runner.chart import chart
from benchmarks.runner.processes import ROOT
from benchmarks.runner.racing import EARLIER, Meet, Row
from benchmarks.runner.summaries import summaries
from benchmarks.suites.catalogue import PEERS, SECTIONS, SUITES

FIGURES = ROOT / "benchmarks" / "figures.json"
PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "workloads.svg"
_HEAD = """\
<!-- Written by `python -m benchmarks --save`, from its figures.json and catalogue.py. -->
# Performance

A ratio is the peer's time over Lanewise's, so above 1 Lanewise is faster.

![Whole workloads beside their peers](workloads.svg)

## Method

`python -m benchmarks SUITE`, in a clone, repeats any figure; `--help` says what the peers need.
Each library has a process of its own, which is frozen while another runs, and all have as many
threads. They take turns, and a ratio is the median over the turns. Results are compared, but for
training steps, random operators, `argsort`, partitions, and our own work in other types or forms.
A mean is geometric. "Release" is Lanewise 0.1.0 (dda924a), on the cases that it can run.

The runner refuses to time while other programs run. It cannot see those of other virtual machines,
so a single ratio may move by 20% or more between runs, and a mean by 10%.

"""
Figures = dict[str, dict[str, Any]]


def load() -> Figures:
    return json.loads(FIGURES.read_text("utf-8")) if FIGURES.exists() else {}


def save(suite: Suite, meet: Meet, rows: Sequence[Row]) -> None:
    record: dict[str, Any] = {"hardware": meet.hardware, "versions": meet.versions}
    record["peers"] = summaries(suite, rows)
    record["rows"] = [_kept(row) for row in rows if suite.listed and (row.seconds or row.figures)]
    figures = load() | {suite.name: record}
    lines = (
        f"{json.dumps(name)}: {json.dumps(figures[name], ensure_ascii=False)}"
        for name in SUITES
        if name in figures
    )
    FIGURES.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    write()


def _kept(row: Row) -> dict[str, Any]:
    ratios = {peer: round(ratio, 3) for peer, ratio in row.ratios.items()}
    time = row.seconds and timing.spelled(row.seconds)
    return {"name": row.name, "time": time, "ratios": ratios, "figures": row.figures}


def write() -> None:
    figures = load()
    PAGE.write_text(page(figures), "utf-8")
    CHART.write_text(chart(figures), "utf-8")


def page(figures: Figures) -> str:
    parts = [_HEAD + _hardware(figures)]
    for title, (introduction, suites) in SECTIONS.items():
        measured = [suite for suite in suites if suite.name in figures]
        if not measured:
            continue
        parts += [f"## {title}", introduction]
        if short := [suite for suite in measured if not suite.listed]:
            parts.append(_summary_table(short, figures))
        for suite in (suite for suite in measured if suite.listed):
            parts += [f"`{suite.name}`: {suite.method}", _case_table(figures[suite.name])]
    if absent := [f"`{name}`" for name in SUITES if name not in figures]:
        parts += ["## Other suites", f"These have no saved figures: {', '.join(absent)}."]
    return "\n\n".join(filter(None, parts)) + "\n"


def _hardware(figures: Figures) -> str:
    names: dict[str, list[str]] = {}
    for name, record in figures.items():
        names.setdefault(record["hardware"], []).append(f"`{name}`")
    usual = max(names, key=lambda hardware: len(names[hardware]), default=None)
    rows = [
        [
            each,
            ("All others" if len(names) > 1 else "All")
            if each == usual
            else ", ".join(names[each]),
        ]
        for each in names
    ]
    versions = {pair for record in figures.values() for pair in record["versions"].items()}
    peers = ", ".join(f"{PEERS.get(name, name)} {version}" for name, version in sorted(versions))
    rows.sort(key=lambda row: row[0] == usual)
    return f"{_table(['Hardware', 'Suites'], rows)}\n\nVersions: {peers}."


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{2 if ratio < 9.995 else 1 if ratio < 99.95 else 0}f}"


def _summary_table(suites: Sequence[Suite], figures: Figures) -> str:
    rows = []
    for suite in suites:
        peers = dict(figures[suite.name]["peers"])
        lead = [f"`{suite.name}`", suite.method]
        earlier = _ratio(peers.pop(EARLIER, {}).get("mean"))
        for peer, each in peers.items():
            # Among forms of our own, the slowest is the worst.
            ratio, name = each["highest" if peer == "other forms" else "lowest"]
            means = _ratio(each["mean"]), _ratio(each["long"]), f"{_ratio(ratio)}: {name}"
            rows.append([*lead, PEERS.get(peer, peer), str(each["cases"]), *means, earlier])
            lead, earlier = ["", ""], ""
    head = ["Suite", "What", "Peer", "Cases", "Mean", "Of those over 10 µs", "Worst", "Release"]
    return _table(head, rows)


def _case_table(record: dict[str, Any]) -> str:
    rows, peers = record["rows"], sorted(record["peers"], key=lambda peer: peer == EARLIER)
    columns = list(dict.fromkeys(name for row in rows for name in row["figures"]))
    body = [
        [row["name"], row["time"] or ""]
        + [_ratio(row["ratios"].get(peer)) for peer in peers]
        + [row["figures"].get(name, "") for name in columns]
        for row in rows
    ]
    if len(rows) > 2 and peers:
        means = [f"**{_ratio(record['peers'][peer]['mean'])}**" for peer in peers]
        body.append(["**Mean**", "", *means, *[""] * len(columns)])
    return _table(["Case", "Lanewise", *[PEERS.get(peer, peer) for peer in peers], *columns], body)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    return "\n".join([*lines[:1], "|" + "---|" * len(columns), *lines[1:]])
