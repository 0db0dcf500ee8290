"""Writes docs/performance.md from the saved figures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from benchmarks.runner.cases import Suite
from benchmarks.runner.chart import chart
from benchmarks.runner.figures import Figures, Record, load
from benchmarks.runner.processes import ROOT
from benchmarks.runner.racing import EARLIER
from benchmarks.suites.catalogue import PEERS, SECTIONS, SUITES

PAGE, CHART = ROOT / "docs" / "performance.md", ROOT / "docs" / "workloads.svg"
_HEAD = """\
<!-- Written by `python -m benchmarks --save`, from its figures.jsonl and catalogue.py. -->
# Performance

A ratio is the peer's time over Lanewise's, so above 1 Lanewise is faster.

![Whole workloads beside their peers](workloads.svg)

## Method

`python -m benchmarks SUITE`, in a clone, repeats any figure; `--help` says what the peers need.
Each library has a process of its own, which is frozen while another runs, and all have as many
threads. They take turns, and a ratio is the median over the turns. Where turns are short, a ratio
under 0.9 is timed again with longer ones, which then count. Results are compared, but for
training steps, random operators, `argsort`, partitions, and our own work in other types or forms.
A mean is geometric, and "over 10 µs" is that of the cases which take the peer so long.
"Release" is Lanewise 0.1.0 (dda924a), on the cases that it can run.

The runner refuses to time while other programs run. It cannot see those of other virtual machines,
so a single ratio may move by 20% or more between runs, and a mean by 10%.

"""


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
            records = figures[suite.name]
            is_race = any(record["peers"] for record in records.values())
            table = _race_table(records) if is_race else _measure_table(records)
            parts += [f"`{suite.name}`: {suite.method}", table]
    if absent := [f"`{name}`" for name in SUITES if name not in figures]:
        parts += ["## Other suites", f"These have no saved figures: {', '.join(absent)}."]
    return "\n\n".join(filter(None, parts)) + "\n"


def _hardware(figures: Figures) -> str:
    records = [record for each in figures.values() for record in each.values()]
    suites: dict[str, dict[str, list[str]]] = {}
    for record in records:
        machines = suites.setdefault(record["target"], {})
        machines.setdefault(record["hardware"], []).append(f"`{record['suite']}`")
    rows = []
    for target, machines in suites.items():
        usual, *others = sorted(machines, key=lambda machine: -len(machines[machine]))
        rows.append([f"`{target}`", usual, ""])
        rows += [["", machine, ", ".join(machines[machine])] for machine in others]
    versions = {pair for record in records for pair in record["versions"].items()}
    peers = ", ".join(f"{PEERS.get(name, name)} {version}" for name, version in sorted(versions))
    return f"{_table(['Target', 'Hardware', 'Only for'], rows)}\n\nVersions: {peers}."


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{2 if ratio < 9.995 else 1 if ratio < 99.95 else 0}f}"


def _summary_table(suites: Sequence[Suite], figures: Figures) -> str:
    rows = []
    for suite in suites:
        lead = [f"`{suite.name}`", suite.method]
        for target, record in figures[suite.name].items():
            peers = dict(record["peers"])
            lead.append(f"`{target}`")
            earlier = _ratio(peers.pop(EARLIER, {}).get("mean"))
            for peer, each in peers.items():
                # Among forms of our own, the slowest is the worst.
                ratio, name = each["highest" if peer == "other forms" else "lowest"]
                worst = f"{_ratio(ratio)}: {name}" * (each["cases"] > 1)
                long = _ratio(each["long"]) * (each["long"] != each["mean"])
                means = str(each["cases"]), _ratio(each["mean"]), long, worst
                rows.append([*lead, PEERS.get(peer, peer), *means, earlier])
                lead, earlier = ["", "", ""], ""
            lead = ["", ""]
    head = "Suite", "What", "Target", "Peer", "Cases", "Mean", "Over 10 µs", "Worst", "Release"
    return _table(head, rows)


def _race_table(records: dict[str, Record]) -> str:
    """Each case on the first target, and the others in short."""
    target, first = next(iter(records.items()))
    named = dict.fromkeys(peer for record in records.values() for peer in record["peers"])
    peers, columns = sorted(named, key=lambda peer: peer == EARLIER), _columns(first["rows"])
    body = [
        [row["name"], row["time"] or ""]
        + [_ratio(row["ratios"].get(peer)) for peer in peers]
        + [row["figures"].get(name, "") for name in columns]
        for row in first["rows"]
    ]
    blank = [""] * len(columns)
    for each, record in records.items():
        found = [record["peers"].get(peer) for peer in peers]
        means = [f"**{_ratio(summary['mean'])}**" if summary else "" for summary in found]
        body.append([f"**Mean** with `{each}`", "", *means, *blank])
        if record is not first:
            lowest = [_ratio(summary and summary["lowest"][0]) for summary in found]
            body.append([f"Worst with `{each}`", "", *lowest, *blank])
    names = [PEERS.get(peer, peer) for peer in peers]
    return _table([f"With `{target}`", "Lanewise", *names, *columns], body)


def _measure_table(records: dict[str, Record]) -> str:
    cases: dict[str, list[list[str]]] = {}
    columns = _columns([row for record in records.values() for row in record["rows"]])
    for target, record in records.items():
        for row in record["rows"]:
            lines = cases.setdefault(row["name"], [])
            cells = [row["figures"].get(name, "") for name in columns]
            lines.append(["" if lines else row["name"], f"`{target}`" * (len(records) > 1), *cells])
    head = "Case" if len(records) > 1 else f"Host: `{target}`"
    return _table([head, "Target", *columns], [line for lines in cases.values() for line in lines])


def _columns(rows: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row["figures"]))


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    lines = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)]
    return "\n".join([*lines[:1], "|" + "---|" * len(columns), *lines[1:]])
