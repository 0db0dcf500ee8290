"""Draws whole workloads beside their peers, as SVG: a dot for each case, losses included."""

from __future__ import annotations

import math

from benchmarks.runner.figures import Figures
from benchmarks.suites.catalogue import PEERS, RIVALS, SUITES

_ROW, _GAP, _TOP, _WIDTH = 15, 9, 58, 900  # in pixels
_EVEN, _PER_DOUBLING = 540, 42  # where a ratio of 1 lies, and the scale
_TICKS = 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128
_WIN, _LOSS, _GRID = "#2b7bba", "#d1495b", "#ddd"


def _x(ratio: float) -> float:
    return min(max(_EVEN + _PER_DOUBLING * math.log2(ratio), _EVEN - 110), _WIDTH - 12)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def _line(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    ends = f'x1="{x:.1f}" x2="{x:.1f}" y1="{top}" y2="{bottom}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def _row(y: int, target: str, ratios: list[float], mean: float) -> list[str]:
    dots = [
        f'<circle cx="{_x(ratio):.1f}" cy="{y - 4}" r="4.5" fill-opacity="0.6" '
        f'fill="{_WIN if ratio >= 1 else _LOSS}"/>'
        for ratio in ratios
    ]
    label = _text(_EVEN - 168, y, target, 'text-anchor="end" fill="#666" font-size="10"')
    figure = _text(_EVEN - 122, y, f"{mean:.1f}x", 'text-anchor="end" font-weight="bold"')
    return [label, figure, *dots, _line(_x(mean), y - 11, y + 3, "#111", 2)]


def chart(figures: Figures) -> str:
    rows, y = [], _TOP
    for name, records in figures.items():
        for peer in RIVALS if SUITES[name].headline else ():
            raced = {target: each for target, each in records.items() if peer in each["peers"]}
            if raced:
                y += _GAP
                words = f'{SUITES[name].headline} <tspan fill="#666">vs {PEERS[peer]}</tspan>'
                rows.append(_text(10, y + _ROW, words))
            for target, record in raced.items():
                y += _ROW
                ratios = [row["ratios"][peer] for row in record["rows"] if peer in row["ratios"]]
                rows += _row(y, target, ratios, record["peers"][peer]["mean"])
    grid = [_line(_x(tick), _TOP + 6, y + 10, "#888" if tick == 1 else _GRID) for tick in _TICKS]
    grid += [_text(_x(tick), _TOP, f"{tick:g}x", 'text-anchor="middle"') for tick in _TICKS]
    legend = (
        "Each dot is a program or model, red where Lanewise loses. A bar is the geometric mean."
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 20}" '
        f'viewBox="0 0 {_WIDTH} {y + 20}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(10, 20, "How many times as fast Lanewise is", 'font-weight="bold" font-size="14"'),
        _text(10, 37, legend, 'fill="#666"'),
    ]
    return "\n".join([*parts, *grid, *rows, "</svg>\n"])
