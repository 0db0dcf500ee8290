"""The stream of tokens: the command line, with batch files included where they are named."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lanewise.cli.bench.syntax.errors import InputError, LimitError, quote

MOST_FILE_BYTES = 16 << 20
MOST_INCLUSIONS = 10_000
MOST_TOKENS = 250_000

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_END = re.compile(r"\r\n|\r|\n")
# Byte order marks (also of joined files), zero-width spaces and DOS's end-of-file mark.
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


class Token(NamedTuple):
    text: str
    source: str
    line: int

    @property
    def place(self) -> str:
        where = f"{self.source}:{self.line}" if self.source else f"argument {self.line}"
        return f"{where}: {quote(self.text)}"


class TokenStream:
    """Iterates over tokens. `include` puts a file's tokens in front of those that remain."""

    def __init__(self, words: Iterable[str]) -> None:
        arguments = [Token(word, "", number) for number, word in enumerate(words, 1)]
        self._open: list[Iterator[Token]] = [iter(arguments)]
        self._open_paths: list[Path] = []
        self._folders: dict[Path, None] = {Path(): None}
        self._files: dict[Path, list[Token]] = {}
        self._inclusions = 0
        self._token_count = 0

    def __iter__(self) -> Iterator[Token]:
        while self._open:
            token = next(self._open[-1], None)
            if token is not None:
                yield token
                continue
            self._open.pop()
            del self._open_paths[-1:]

    def include(self, name: str, driver: str) -> None:
        path = self._find(name, driver)
        real_path = Path(os.path.realpath(path))
        if real_path in self._open_paths:
            cycle = [*self._open_paths[self._open_paths.index(real_path) :], real_path]
            chain = " -> ".join(member.name for member in cycle)
            raise LimitError(f"the batch file includes itself: {chain}")
        if real_path not in self._files:
            self._files[real_path] = split_tokens(_read_text(path), str(path))
        tokens = self._files[real_path]
        self._inclusions += 1
        self._token_count += len(tokens)
        if self._inclusions > MOST_INCLUSIONS:
            raise LimitError(f"batch files are included more than {MOST_INCLUSIONS:,} times")
        if self._token_count > MOST_TOKENS:
            raise LimitError(f"the batch files expand to more than {MOST_TOKENS:,} tokens")
        self._folders[path.parent] = None
        self._open.append(iter(tokens))
        self._open_paths.append(real_path)

    def _find(self, name: str, driver: str) -> Path:
        folders = [*self._folders, Path("inputs", driver)]
        for folder in folders:
            if os.path.exists(folder / name) and not os.path.isdir(folder / name):
                return folder / name
        searched = "" if os.path.isabs(name) else f" in {', '.join(map(str, folders))}"
        raise InputError(f"there is no batch file {quote(name)}{searched}")


def split_tokens(text: str, source: str) -> list[Token]:
    """The tokens of a batch file, without comments, and glued where backslashes ask for it."""
    tokens: list[Token] = []
    pieces: list[str] = []
    first_line = 0
    glued = False
    for number, line in enumerate(_LINE_END.split(_INVISIBLE.sub("", text)), 1):
        for word in line.split():
            if word.startswith("#"):
                break
            if not glued and word != "\\":
                tokens.append(Token("".join(pieces), source, first_line))
                pieces.clear()
            if not pieces:
                first_line = number
            glued = word.endswith("\\")
            pieces.append(word.removesuffix("\\"))
        if len(tokens) > MOST_TOKENS + 1:
            break  # already too many for the stream, which refuses the file
    tokens.append(Token("".join(pieces), source, first_line))
    return [token for token in tokens if token.text]


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if len(data) > MOST_FILE_BYTES:
        raise LimitError(f"{path} is larger than {MOST_FILE_BYTES >> 20} MiB")
    for mark, encoding in _ENCODINGS:
        if data.startswith(mark):
            return data.decode(encoding, errors="replace")
    if b"\0" in data:
        raise InputError(f"{path} holds NUL bytes; expected text, such as UTF-8")
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        # The grammar is ASCII, so a wrong guess can only garble comments and labels.
        return data.decode("cp1252", errors="replace")
