"""Problems that are keys and numbers, without a kernel's geometry: `mb8ic64ih28eps0.001`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from lanewise.cli.bench.syntax.errors import InputError, quote
from lanewise.cli.bench.syntax.problems import Shape, split_label
from lanewise.cli.bench.syntax.values import parse_count, parse_real, show_real

_PAIR = re.compile(r"([a-z]+)([+-]?[0-9.]+(?:e[+-]?[0-9]+)?)_?")
# A number, whose type is the key's; another key, whose value it takes; or None if it is required.
Default = int | float | str | None


@dataclass(frozen=True)
class Keyed:
    pairs: tuple[tuple[str, Any], ...]
    defaults: tuple[tuple[str, Default], ...]
    label: str

    def __getitem__(self, key: str) -> Any:
        return dict(self.pairs)[key]

    def image(self, side: str = "i") -> Shape:
        """Batch, channels, and the spatial sizes of the input or, for "o", of the output."""
        spatial = (size for key, size in self.pairs if key in _axes(side))
        return (self["mb"], self["ic"], *spatial)

    def with_batch(self, batch: int) -> Self:
        return replace(self, pairs=tuple((dict(self.pairs) | {"mb": batch}).items()))

    def show(self, canonical: bool = False) -> str:
        values, defaults = dict(self.pairs), dict(self.defaults)
        implied = {key: values.get(str(usual), usual) for key, usual in defaults.items()}
        shown = (pair for pair in self.pairs if canonical or pair[1] != implied.get(pair[0]))
        text = "".join(key + show_real(value) for key, value in shown)
        return text + (f"n{self.label}" if self.label else "")


def keyed(sides: str = "i", **defaults: Default) -> Callable[[str], Keyed]:
    """A parser of these keys, and after `ic` of the spatial sizes of each of `sides`."""
    spatial = [key for side in sides for key in _axes(side)]

    def parse(text: str) -> Keyed:
        sizes, label = split_label(text)
        given = parse_pairs(sizes, defaults | dict.fromkeys(spatial, 0))
        values: dict[str, Any] = {}
        for key, default in defaults.items():
            values[key] = given.get(key, values.get(str(default), default))
            if not values[key] and key != "mb" and not isinstance(default, float):
                raise InputError(f"{key} is {given.get(key, 'missing')}; expected 1 or more")
            if key == "ic":
                values |= _spatial_sizes(given, sides)
        return Keyed(tuple(values.items()), tuple(defaults.items()), label)

    return parse


def _axes(side: str) -> list[str]:
    return [side + name for name in "dhw"]


def parse_pairs(text: str, keys: Mapping[str, Default]) -> dict[str, Any]:
    """A key whose default is a float takes any number, and the others take counts."""
    pairs, position = {}, 0
    while position < len(text):
        if not (match := _PAIR.match(text, position)):
            rest = quote(text[position:])
            raise InputError(f"{rest} does not start with a key and a number, such as mb2")
        key, number = match.groups()
        if key not in keys:
            raise InputError(f"{quote(key)} is no key; expected one of {', '.join(keys)}")
        pairs[key] = (parse_real if isinstance(keys[key], float) else parse_count)(number, key)
        position = match.end()
    return pairs


def required(pairs: Mapping[str, int], key: str) -> int:
    if not pairs.get(key):
        raise InputError(f"{key} is {pairs.get(key, 'missing')}; expected 1 or more")
    return pairs[key]


def _spatial_sizes(given: dict[str, int], sides: str) -> dict[str, int]:
    """`h` alone makes a square, and `d` alone a cube."""
    present = "".join(name for name in "dhw" if any(given.get(side + name) for side in sides))
    if present in ("dh", "dw"):
        axes = " and ".join(present)
        raise InputError(f"the spatial axes are {axes}; expected w, h, h and w, d, or all three")
    sizes = {}
    for name in {"h": "hw", "d": "dhw"}.get(present, present):
        for side in sides:
            sizes[side + name] = required(given, side + (name if name in present else present))
    return sizes
