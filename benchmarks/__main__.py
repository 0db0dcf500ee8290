"""Races Lanewise beside its peers, on Linux. A ratio above 1 means that Lanewise is faster.

  python -m benchmarks                          lists the suites
  python -m benchmarks jobs --match 'blur|lut'  runs some cases of one
  python -m benchmarks 'conv-*' --onednn DIR    runs several
  python -m benchmarks all --onednn DIR --save  also rewrites docs/performance.md

The peers come with `pip install -e ".[benchmarks]"`, but for oneDNN:
  micromamba create -p DIR -c conda-forge "onednn=3.13.4=omp*"
A peer that is missing is left out, with a note. Models are kept in $MODELS_DIR.
Figures are saved by target. To race oneDNN with fewer instructions than the CPU has, set both
LANEWISE_TARGET=avx2 and ONEDNN_MAX_CPU_ISA=AVX2.
"""

from __future__ import annotations

import argparse
import fnmatch
import sys
from pathlib import Path

from benchmarks.runner import figures, machine, page
from benchmarks.runner.cases import Suite
from benchmarks.runner.processes import ContenderError, MissingError
from benchmarks.runner.racing import Meet, Settings
from benchmarks.runner.summaries import line, summary_lines
from benchmarks.suites.catalogue import SECTIONS, SUITES


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", help="names, patterns with *, or `all`")
    add("--match", default="", metavar="REGEX", help="only the cases whose names have it")
    add("--peers", default="", metavar="A,B", help="only these")
    add("--threads", type=int, default=Settings.threads)
    add("--quick", action="store_true", help="shorter turns, so noisier ratios")
    add("--check", action="store_true", help="compare results, and time nothing")
    add("--onednn", type=Path, metavar="DIR", help="where oneDNN is installed")
    add("--earlier", type=Path, metavar="DIR", help="a checkout of Lanewise, as a further peer")
    add("--save", action="store_true", help="keep the figures, and rewrite the page and the chart")
    return parser


def _chosen(patterns: list[str], parser: argparse.ArgumentParser) -> list[Suite]:
    names: list[str] = []
    for pattern in patterns:
        usual = [name for name, suite in SUITES.items() if suite.is_usual or name == pattern]
        found = usual if pattern == "all" else fnmatch.filter(usual, pattern)
        if not found:
            parser.error(f"no suite is called {pattern}; without arguments, they are listed")
        names += found
    return [SUITES[name] for name in dict.fromkeys(names)]


def run(suite: Suite, settings: Settings, saves: bool = False) -> bool:
    """Whether all went right."""
    meet, rows = Meet(suite, settings), []
    print(f"== {suite.name}", flush=True)
    try:
        for row in meet.rows():
            print(line(row), flush=True)
            rows.append(row)
    except ContenderError as error:
        print(f"{'skipped' if isinstance(error, MissingError) else 'FAILED'}: {error}")
        return isinstance(error, MissingError)
    for each in summary_lines(suite, rows):
        print(each, flush=True)
    is_right = not any(row.fault for row in rows)
    if saves and is_right:
        if refusal := figures.save(suite, meet, rows):
            print(f"not saved: {refusal}")
        page.write()
    slow = [row.name for row in rows if min(row.ratios.values(), default=1) < suite.floor]
    if slow:
        print(f"FAILED: under {suite.floor}x are {', '.join(slow)}")
    return is_right and not slow


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.save and (given.match or given.peers or given.quick or given.check):
        parser.error("--save keeps only whole suites, at their own pace")
    if given.earlier and not (given.earlier / "src" / "lanewise").is_dir():
        parser.error(f"{given.earlier} is no checkout of Lanewise")
    if given.save and not given.suites:
        page.write()
    elif not given.suites:
        for title, (_, suites) in SECTIONS.items():
            print(f"{title}:", *(suite.name for suite in suites), end="\n\n")
    peers = tuple(filter(None, given.peers.split(",")))
    settings = Settings(
        given.threads, given.match, peers, given.quick, not given.check, given.onednn, given.earlier
    )
    try:
        suites = _chosen(given.suites, parser)
        if suites and settings.is_timed:
            machine.refuse_if_busy()
        return int(not all([run(suite, settings, given.save) for suite in suites]))
    except machine.BusyError as error:
        print(error, file=sys.stderr)
        return 3


if __name__ == "__main__":
    sys.exit(main())
