#!/usr/bin/env python3
"""Draw the ratios that `race.py --json` wrote, the losses too, as an SVG bar chart.

python race.py matmul-f32 conv-f32 fused eltwise matmul-int8 conv-int8 --json ratios.json
python chart.py ratios.json > ../docs/ratios.svg
"""

from __future__ import annotations

import json
import math
import statistics
import sys
from pathlib import Path

ROW, EVEN, PER_DOUBLING, WIDTH = 15, 390, 90, 800  # in pixels; EVEN is where a ratio of 1 lies
WIN, LOSS = "#2b7bba", "#d1495b"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def _bar(y: int, name: str, ratio: float) -> list[str]:
    end = EVEN + PER_DOUBLING * math.log2(ratio)
    left, right = sorted((EVEN, end))
    colour = WIN if ratio >= 1 else LOSS
    size = f'width="{max(right - left, 1):.1f}" height="{ROW - 4}"'
    return [
        _text(16, y, name),
        f'<rect x="{left:.1f}" y="{y - ROW + 5}" {size} fill="{colour}"/>',
        _text(right + 5, y, f"{ratio:.2f}"),
    ]


def chart(suites: dict[str, dict[str, float]]) -> str:
    bold, y = 'font-weight="bold"', 20
    parts = [_text(8, y, "oneDNN's time over Lanewise's, on a logarithmic scale", bold)]
    for suite, ratios in suites.items():
        y += ROW + 10
        mean = statistics.geometric_mean(ratios.values())
        parts.append(_text(8, y, f"{suite}: geometric mean {mean:.2f}", bold))
        for name, ratio in ratios.items():
            y += ROW
            parts += _bar(y, name.partition(" ")[2], ratio)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 12}" '
            'font-family="sans-serif" font-size="11">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<line x1="{EVEN}" x2="{EVEN}" y1="34" y2="{y + 6}" stroke="#888"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(chart(json.loads(Path(sys.argv[1]).read_text())))
