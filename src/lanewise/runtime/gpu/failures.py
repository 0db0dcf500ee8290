"""The errors that kernels report: each message of each step has a record of its own."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.base.errors import REPORT, kernel_error
from lanewise.ir.gpu.statements import REPORT_BYTES
from lanewise.runtime.gpu.device import Buffer, Device, Stream
from lanewise.runtime.memory.views import Temporary, View
from lanewise.runtime.steps import Step

_WORD = np.dtype(np.int64)


class _Details(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        if name.startswith("culprit"):
            return self["culprit"] % 2**64 if name.endswith("_unsigned") else self["culprit"]
        raise KeyError(name)


class FailureRecords:
    """Those of one program, in the order of its steps. A call clears them before it starts."""

    def __init__(self, steps: Mapping[int, tuple[Step, list[str]]]) -> None:
        """By its position, each step and the names of its kernel's parameters."""
        reports = [(at, name) for at, (_, names) in steps.items() for name in names]
        reports = [(at, name) for at, name in reports if name.startswith(REPORT)]
        self.buffer = Temporary(len(reports) * REPORT_BYTES)
        self.reporters = {at for at, _ in reports}
        self.views = {
            report: View(self.buffer, number * REPORT_BYTES, (2,), (_WORD.itemsize,), _WORD)
            for number, report in enumerate(reports)
        }
        self._messages = [(name.removeprefix(REPORT), steps[at][0]) for at, name in reports]

    def checkpoints(self, bounds: Sequence[int], writers: Sequence[int]) -> set[int]:
        """The positions in front of which a call reads the records.

        It does so behind the last reporter between two jumps' `bounds`, so that what follows is
        queued without waiting. It also does before it first goes on to one of the `writers` of its
        arguments, so that a bad input leaves those as they were.
        """
        reporters = sorted(self.reporters)
        lasts = {bisect_right(bounds, at): at + 1 for at in reporters}
        first_write = next((at for at in writers if reporters and at > reporters[0]), None)
        if first_write is not None:
            lasts[-1] = reporters[bisect_right(reporters, first_write - 1) - 1] + 1
        return set(lasts.values())

    def check(self, device: Device, buffer: Buffer, start: int, stream: Stream) -> None:
        """Waits for the stream, and raises the error of the first step that has reported one."""
        data = np.empty(self.buffer.size, np.uint8)
        device.download(data, buffer, stream, start)
        flags, culprits = data.view(_WORD).reshape(-1, 2).T
        if flags.any():
            first = int(flags.argmax())
            message, step = self._messages[first]
            numbers = {k: v for k, v in step.arguments.items() if not isinstance(v, View)}
            raise kernel_error(message.format_map(_Details(numbers, culprit=int(culprits[first]))))
