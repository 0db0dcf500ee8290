"""Tags, which name the order of a tensor's dimensions in memory."""

import re
from dataclasses import dataclass

from lanewise.cli.bench.syntax.errors import UnknownWordError, quote

MOST_DIMENSIONS = 12
_LETTERS = "abcdefghijkl"
_TAG = re.compile(r"([a-zA-Z]+)((?:[1-9][0-9]{0,8}[a-z]){0,12})")
# For each family of aliases (nhwc, hwio, tnc): its letters in logical order, and those required.
_ALIAS_FAMILIES = {"ncdhw": "nc", "goidhw": "oi", "tnc": "tn", "ldigo": "ldo", "ldnc": "ldnc"}


@dataclass(frozen=True)
class Tag:
    text: str
    letters: str = ""  # outermost first, with "x" for the unnamed dimensions; empty for "any"
    blocks: tuple[tuple[int, int], ...] = ()  # an axis and a size for each, outermost first

    def __str__(self) -> str:
        return self.text

    @property
    def is_any(self) -> bool:
        return not self.letters

    def order(self, rank: int) -> tuple[int, ...] | None:
        """The dimensions from outermost to innermost, or None if the tag has another rank."""
        if self.letters == "aby":
            return (*range(rank - 2), *reversed(range(rank)[-2:]))
        named = len(self.letters.replace("x", ""))
        if "x" not in self.letters and named != rank:
            return None
        letters = self.letters.replace("x", _LETTERS[named:])
        return tuple(axis for axis in map(_LETTERS.index, letters) if axis < rank)


ANY = Tag("any")


def parse_tag(text: str) -> Tag:
    if text in ("any", "undef"):
        return ANY
    if text == "aby":  # by rows, but for the last two dimensions, which are swapped
        return Tag(text, text)
    match = _TAG.fullmatch(text)
    letters = match and _logical_letters(match[1].lower())
    blocks = re.findall(r"([0-9]+)([a-z])", match[2]) if match else []
    if not match or not letters or not _blocks_agree(match[1], blocks):
        raise UnknownWordError(
            f"{quote(text)} is no tag; expected any, letters such as abx, axb, ba or aBx16b, "
            "or an alias such as nhwc"
        )
    axes = dict(zip(match[1].lower(), map(_LETTERS.find, letters), strict=True))
    return Tag(text, letters, tuple((axes[letter], int(size)) for size, letter in blocks))


def _logical_letters(outer: str) -> str | None:
    if len(set(outer)) != len(outer):
        return None
    named = outer.replace("x", "")
    if "".join(sorted(named)) == _LETTERS[: len(named)]:
        return outer
    for family, required in _ALIAS_FAMILIES.items():
        if set(required) <= set(outer) <= set(family):
            logical = [letter for letter in family if letter in outer]
            return "".join(_LETTERS[logical.index(letter)] for letter in outer)
    return None


def _blocks_agree(outer: str, blocks: list[tuple[str, str]]) -> bool:
    """Whether the dimensions written in capitals are exactly those that have a block."""
    capitals = {letter.lower() for letter in outer if letter.isupper()}
    return "x" not in capitals and capitals == {letter for _, letter in blocks}
