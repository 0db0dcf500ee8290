"""From a problem and the lists in force to the cases of their cartesian product."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from lanewise.cli.bench.syntax.options import Driver, Option, Problem
from lanewise.cli.bench.syntax.settings import BenchSettings, ImplFilter


class Alternative(NamedTuple):
    """One item of an option's list."""

    name: str
    value: Any
    text: str
    is_shown: bool  # in reproducers that are not canonical


Lists = Mapping[str, tuple[Alternative, ...]]


def parse_choices(option: Option, text: str) -> tuple[Alternative, ...]:
    """The list of `--option=text`. An empty item stands for the default."""
    choices = []
    for item in text.split(","):
        written = item or option.default
        value = option.parse(written)
        is_shown = option.always_shown or value != _default_value(option)
        shown = option.show(value) if option.show else written
        choices.append(Alternative(option.name, value, shown, is_shown))
    return tuple(choices)


@cache
def _default_value(option: Option) -> Any:
    return option.parse(option.default)


class Case(NamedTuple):
    """One problem with one value of every option, which `option` looks up."""

    driver: str
    problem: Any  # of the driver's own kind
    choices: tuple[Alternative, ...]
    settings: BenchSettings
    impl_filter: ImplFilter
    reproducer: str

    def option(self, name: str) -> Any:
        """None if the driver has no such option."""
        return next((choice.value for choice in self.choices if choice.name == name), None)

    @property
    def is_forward(self) -> bool:
        return not (self.option("dir") or "").startswith("BWD")


@dataclass(frozen=True)
class Entry:
    """A problem in the input, with all that was in force there."""

    driver: Driver
    problem: Problem
    lists: Lists
    settings: BenchSettings
    impl_filter: ImplFilter
    pattern: re.Pattern[str] | None

    def most_cases(self) -> int:
        """A bound on the number of cases that is known without expanding them."""
        return math.prod(map(len, self.lists.values())) * self.settings.repeats

    def cases(self) -> Iterator[Case]:
        settings = self.settings
        start = settings.show(self.driver.name)
        overriding = settings.impl_filter
        impl_filter = overriding if overriding.names else self.impl_filter
        problems: dict[int, tuple[Problem, str]] = {}
        batch_position = list(self.lists).index("mb") if "mb" in self.lists else None
        for choices, words in self._combinations():
            batch = 0 if batch_position is None else choices[batch_position].value
            if batch not in problems:
                problem = self.problem.with_batch(batch) if batch else self.problem
                end = [*self.impl_filter.show(), problem.show(settings.canonical)]
                problems[batch] = problem, " ".join(end)
            problem, ending = problems[batch]
            reproducer = f"{start} {''.join(words)}{ending}"
            if self.pattern and not self.pattern.search(reproducer):
                return  # as in benchdnn, the first miss drops the rest of the product
            case = Case(self.driver.name, problem, choices, settings, impl_filter, reproducer)
            yield from itertools.repeat(case, settings.repeats)

    def _combinations(self) -> Iterator[tuple[tuple[Alternative, ...], tuple[str, ...]]]:
        """Each combination of choices, and its words in a reproducer."""
        lists = list(self.lists.values())
        word_lists = [[self._word(choice) for choice in choices] for choices in lists]
        pairs = zip(itertools.product(*lists), itertools.product(*word_lists), strict=True)
        masks = self.lists.get("bia_mask")
        if masks is None:
            yield from pairs
            return
        # matmul's last two options are the bias's type and mask. Without a bias, no mask counts.
        for choices, words in pairs:
            bias_type, mask = choices[-2:]
            if bias_type.value != "undef":
                yield choices, words
            elif mask is masks[0]:
                yield choices, words[:-1]

    def _word(self, choice: Alternative) -> str:
        is_shown = choice.is_shown or (self.settings.canonical and choice.text)
        # The batch size goes into the problem itself.
        return f"--{choice.name}={choice.text} " if is_shown and choice.name != "mb" else ""
