"""Recognises what a failed download leaves in place of a file."""

from __future__ import annotations

import codecs

HEAD_BYTES = 256
_SIGNS = {
    (b"version https://git-lfs",): (
        "is a Git LFS pointer; expected the file itself, which `git lfs pull` fetches"
    ),
    (b"<!doctype html", b"<html"): "is an HTML page; expected the file itself, from its raw link",
}


def failed_download(head: bytes) -> str | None:
    """What is wrong with a file that starts so, in words that follow its name."""
    text = head.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return next((words for starts, words in _SIGNS.items() if text.startswith(starts)), None)
