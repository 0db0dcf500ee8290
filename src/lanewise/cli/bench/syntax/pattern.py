"""The POSIX basic regular expressions of `--match`."""

import re
import string

from lanewise.cli.bench.syntax.errors import InputError, quote

# These are operators after a backslash and ordinary without one: the reverse of Python's rule.
_SWAPPED = "(){}|+?"
_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "xdigit": "0-9a-fA-F",
    "space": r"\s",
    "blank": r" \t",
    "punct": re.escape(string.punctuation),
}
_PIECE = re.compile(r"\[\^?\]?(?:\[:[a-z]+:\]|[^\]])*+\]|\\.|.", re.DOTALL)
_BRACKET_PIECE = re.compile(r"\[:([a-z]+):\]|[\[\]\\&~|]")


def compile_basic(pattern: str) -> re.Pattern[str]:
    pieces = _PIECE.findall(pattern)
    translated = []
    for index, piece in enumerate(pieces):
        before = pieces[index - 1] if index else r"\("
        after = pieces[index + 1] if index + 1 < len(pieces) else r"\)"
        translated.append(_translate(piece, before, after))
    try:
        return re.compile("".join(translated))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        cause = error.msg if isinstance(error, re.error) else error
        raise InputError(f"{quote(pattern)} is no basic regular expression: {cause}") from None


def _translate(piece: str, before: str, after: str) -> str:
    opens_branch = before in (r"\(", r"\|")
    if piece == "[":
        raise InputError("a [ in the regular expression is not closed")
    if piece.startswith("["):
        return "[" + _BRACKET_PIECE.sub(_translate_in_bracket, piece[1:-1]) + "]"
    if len(piece) == 2:
        return piece[1] if piece[1] in _SWAPPED else piece
    is_ordinary = (
        piece in _SWAPPED
        or (piece == "*" and (opens_branch or before == "^"))
        or (piece == "^" and not opens_branch)
        or (piece == "$" and after not in (r"\)", r"\|"))
    )
    return re.escape(piece) if is_ordinary else piece


def _translate_in_bracket(match: re.Match[str]) -> str:
    if match[1] is None:
        return "\\" + match[0]
    if match[1] not in _CLASSES:
        raise InputError(f"{match[0]} is no character class; expected {', '.join(_CLASSES)}")
    return _CLASSES[match[1]]
