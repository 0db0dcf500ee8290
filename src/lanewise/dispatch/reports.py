"""What `explain` and `profile` return: a string and a list that display well when echoed."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from lanewise.base.frozen import NamedTuple

_COLUMNS = "step", "ms", "time", "speed", "kernel", "operation"
_NUMBERS = 4  # of the columns, which are aligned to the right
_MOST_OPEN = 4  # steps of an explanation, beyond which a notebook folds their details


class Explanation(str):
    """What `explain` returns: a string, which a prompt or a notebook shows line by line.

    `str(...)` gives a plain one, for writers of YAML and the like.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from html import escape

        blocks: list[list[str]] = []
        for line in escape(self).splitlines():
            if line.startswith(" ") and blocks:
                blocks[-1].append(line)
            else:
                blocks.append([line])
        tag = "details open" if sum(len(block) > 1 for block in blocks) <= _MOST_OPEN else "details"
        parts = [
            f"<{tag}><summary>{head}</summary><pre>{'<br>'.join(rest)}</pre></details>"
            if rest
            else f"<div>{head}</div>"
            for head, *rest in blocks
        ]
        return f'<div style="font-family: monospace">{"".join(parts)}</div>'


class StageProfile(NamedTuple):
    """One operation with what was fused into it, as `Primitive.profile` measures it."""

    title: str
    impl: str
    seconds: float
    flops: int  # what its definition asks for; 0 where memory is what takes the time
    bytes: int  # read and written
    dtype: np.dtype[Any]  # of its first input


def speed_of(stage: StageProfile) -> tuple[float, str]:
    """Operations or bytes a second, and the unit of a billion of those."""
    rate = (stage.flops or stage.bytes) / max(stage.seconds, 1e-9)
    return rate, "GOP/s" if stage.flops else "GB/s"


class Profile(list[StageProfile]):
    """What `profile` returns: a list with a row for each fused step, which displays as a table.

    A row has `title`, `impl`, the least `seconds`, `flops`, `bytes` and `dtype`. A step in a loop
    has the time of all its rounds.
    """

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the steps, end to end, as a JSON trace that Perfetto and Chrome open."""
        import json

        from lanewise.runtime.system.files import replacing

        events, start = [], 0
        for number, stage in enumerate(self, 1):
            rate, unit = speed_of(stage)
            facts = {"step": number, "kernel": stage.impl, unit: round(rate / 1e9, 1)}
            # In whole nanoseconds, so that no rounding makes two steps overlap.
            length = round(stage.seconds * 1e9)
            times = {"ph": "X", "ts": start / 1e3, "dur": length / 1e3, "pid": 1, "tid": 1}
            events.append({"name": stage.title, "cat": "lanewise", **times, "args": facts})
            start += length
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": events}).encode())

    def _rows(self) -> list[tuple[str, ...]]:
        total, rows = sum(stage.seconds for stage in self), []
        for number, stage in enumerate(self, 1):
            (rate, unit), share = speed_of(stage), stage.seconds / (total or 1)
            figures = f"{stage.seconds * 1e3:.3f}", f"{share:.1%}", f"{rate / 1e9:.1f} {unit:5}"
            rows.append((str(number), *figures, stage.impl, stage.title))
        return [_COLUMNS, *rows, ("all", f"{total * 1e3:.3f}", "", "", "", "")]

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        forms = [f"{{:{'>' if at < _NUMBERS else '<'}{n}}}" for at, n in enumerate(widths)]
        return "\n".join("  ".join(forms).format(*row).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        from html import escape

        def cell(tag: str, at: int, text: str) -> str:
            style = f"text-align: {'right' if at < _NUMBERS else 'left'}"
            if _COLUMNS[at] == "time" and text.endswith("%"):  # a bar behind the share
                style += f"; background: linear-gradient(90deg, #2b7bba66 {text}, #0000 0)"
            return f'<{tag} style="{style}">{escape(text)}</{tag}>'

        lines = (
            "".join(cell("td" if number else "th", *each) for each in enumerate(row))
            for number, row in enumerate(self._rows())
        )
        return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"
