"""A progress bar for terminals."""

import shutil
import time
from typing import TextIO

_BAR_WIDTH = 30


class ProgressBar:
    """Lives on the last line, and is hidden while other lines are printed."""

    def __init__(self, total: int, stream: TextIO, title: str = "") -> None:
        self._title = f"{title} " if title else ""
        self._total = total
        self._stream = stream
        self._start = time.monotonic()

    def show(self, done: int, failed: int = 0) -> None:
        filled = _BAR_WIDTH * done // max(self._total, 1)
        text = f"{self._title}[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] {done}/{self._total}"
        if failed:
            text += f", {failed} failed"
        if done:
            left = round((time.monotonic() - self._start) / done * (self._total - done))
            text += f", {left // 60}:{left % 60:02} left"
        self._write(text)

    def hide(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        # Spaces clear the line, since Windows' console prints an escape sequence as it is.
        width = shutil.get_terminal_size().columns - 1
        self._stream.write(f"\r{text[:width]:<{width}}\r")
        self._stream.flush()
