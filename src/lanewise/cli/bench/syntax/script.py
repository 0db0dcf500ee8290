"""Reads the tokens from left to right, and keeps each problem with the settings in force."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from lanewise.cli.bench.syntax.cases import Case, Entry, Lists, parse_choices
from lanewise.cli.bench.syntax.errors import InputError, LimitError, UnknownWordError, suggest
from lanewise.cli.bench.syntax.options import DRIVER_NAMES, Driver, Problem, driver_named
from lanewise.cli.bench.syntax.pattern import compile_basic
from lanewise.cli.bench.syntax.settings import (
    GLOBAL_OPTIONS,
    IGNORED_OPTIONS,
    BenchSettings,
    ImplFilter,
    parse_impl_filter,
    with_option,
)
from lanewise.cli.bench.syntax.tokens import TokenStream

MOST_CASES = 2_000_000

_MISSING_DRIVERS = ("graph", "self", "zeropad")
_COMMON_OPTIONS = ("batch", "match", "impl", "skip-impl")
_DRIVER_LIST = ", ".join(f"--{name}" for name in DRIVER_NAMES)


@dataclass
class Script:
    """All the input. If there is an `error`, the entries are those that came before it."""

    entries: list[Entry] = field(default_factory=list)
    settings: BenchSettings = field(default_factory=BenchSettings)  # as they were at the end
    driver: Driver | None = None
    wants_help: bool = False
    warnings: list[str] = field(default_factory=list)
    error: InputError | None = None

    def cases(self) -> Iterator[Case]:
        for entry in self.entries:
            yield from entry.cases()


def read_script(words: Sequence[str]) -> Script:
    reader = _ScriptReader(words)
    script = reader.script
    for token in reader.stream:
        try:
            reader.take(token.text)
        except InputError as error:
            error.place = token.place
            script.error = error
            if isinstance(error, LimitError):
                script.entries.clear()
            break
    if not (script.driver or script.error or script.wants_help):
        script.error = InputError(f"no driver is given; expected one of {_DRIVER_LIST}")
    return script


class _ScriptReader:
    def __init__(self, words: Sequence[str]) -> None:
        self.stream = TokenStream(words)
        self.script = Script()
        self._case_count = 0
        self._reset()

    def take(self, text: str) -> None:
        if not text.startswith("-"):
            self._take_problem(text)
        elif text in ("--help", "-h"):
            self.script.wants_help = True
        elif text == "--reset":
            self._reset()
        elif text == "--json":
            self._take_option("json", "true")
        elif text.startswith("-v"):
            self._take_option("verbose", text[2:] or "1")
        elif not text.startswith("--"):
            raise UnknownWordError("this is no option; expected --NAME=VALUE or -vN")
        elif "=" in text:
            self._take_option(*text[2:].split("=", 1))
        else:
            self._take_driver(text[2:])

    def _reset(self) -> None:
        driver = self.script.driver
        self._lists: Lists = _default_lists(driver.name) if driver else {}
        self._impl_filter = ImplFilter()
        self._pattern: re.Pattern[str] | None = None

    def _driver(self) -> Driver:
        if self.script.driver is None:
            raise InputError(f"a driver must come first: one of {_DRIVER_LIST}")
        return self.script.driver

    def _take_driver(self, name: str) -> None:
        current = self.script.driver
        if name in DRIVER_NAMES and current is None:
            self.script.driver = driver_named(name)
            self._reset()
        elif name in DRIVER_NAMES and current is not None:
            if current.name != name:
                raise InputError(f"a run has one driver, and this one's is --{current.name}")
        elif name in _MISSING_DRIVERS:
            raise InputError(f"Lanewise lacks this driver; it has {_DRIVER_LIST}")
        elif name in self._option_names():
            raise UnknownWordError(f"this option needs a value: --{name}=VALUE")
        elif current is None:
            raise InputError(f"this is no driver; expected one of {_DRIVER_LIST}")
        else:
            raise self._unknown_option(name)

    def _take_option(self, name: str, text: str) -> None:
        if name in GLOBAL_OPTIONS:
            self.script.settings = with_option(self.script.settings, name, text)
            return
        if name in IGNORED_OPTIONS:
            return
        driver = self._driver()
        if name == "bia_dt" and driver.name == "matmul":
            self.script.warnings.append("--bia_dt is an old spelling of --bia-dt")
            name = "bia-dt"
        if name == "batch":
            self.stream.include(text, driver.name)
        elif name == "match":
            self._pattern = compile_basic(text) if text else None
        elif name in ("impl", "skip-impl"):
            self._impl_filter = parse_impl_filter(text, skips=name == "skip-impl")
        elif name in self._lists:
            option = next(option for option in driver.options if option.name == name)
            self._lists = {**self._lists, name: parse_choices(option, text)}
        else:
            raise self._unknown_option(name)

    def _take_problem(self, text: str) -> None:
        driver = self._driver()
        problem = _parse_problem(driver.name, text)
        settings = self.script.settings
        entry = Entry(driver, problem, self._lists, settings, self._impl_filter, self._pattern)
        self._case_count += entry.most_cases()
        if self._case_count > MOST_CASES:
            raise LimitError(
                f"here the input expands to {self._case_count:,} cases; "
                f"the limit for one run is {MOST_CASES:,}"
            )
        self.script.entries.append(entry)

    def _option_names(self) -> list[str]:
        return [*self._lists, *_COMMON_OPTIONS, *GLOBAL_OPTIONS]

    def _unknown_option(self, name: str) -> UnknownWordError:
        hint = suggest(name, [*self._option_names(), "reset", "help"], prefix="--")
        return UnknownWordError(f"--{self._driver().name} has no such option{hint}")


@cache
def _default_lists(driver: str) -> Lists:
    return {option.name: parse_choices(option, "") for option in driver_named(driver).options}


@lru_cache(maxsize=4096)
def _parse_problem(driver: str, text: str) -> Problem:
    return driver_named(driver).parse_problem(text)
