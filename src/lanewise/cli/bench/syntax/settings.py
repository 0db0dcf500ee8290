"""The global options, which `--reset` leaves alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lanewise.cli.bench.syntax import values
from lanewise.cli.bench.syntax.errors import InputError, quote
from lanewise.cli.bench.syntax.perf_template import DEFAULT_TEMPLATE, parse_template

# benchdnn's switches for its own workings. They are accepted, so that its lines can be pasted.
IGNORED_OPTIONS = (
    *("allow-enum-tags-only", "attr-same-pd-check", "check-ref-impl", "cpu-isa-hints", "ctx-exe"),
    *("ctx-init", "execution-mode", "fast-ref", "fast-ref-gpu", "mem-check", "memory-kind"),
    *("num-streams", "stream-kind", "summary"),
)


class ImplFilter(NamedTuple):
    """The value of `--impl`, or of `--skip-impl`."""

    names: tuple[str, ...] = ()
    skips: bool = False

    def show(self, prefix: str = "") -> list[str]:
        option = "skip-impl" if self.skips else "impl"
        return [f"--{prefix}{option}={','.join(self.names)}"] if self.names else []


def parse_impl_filter(text: str, skips: bool) -> ImplFilter:
    names = tuple(filter(None, re.sub("[\"']", "", text).split(",")))
    for name in names:
        if not re.fullmatch(r"[\w:+.\-]+", name, re.ASCII):
            raise InputError(f"{quote(name)} is no part of a name such as brgemm:avx2")
    return ImplFilter(names, skips)


@dataclass(frozen=True)
class BenchSettings:
    mode: str = "C"
    modifier: str = ""
    engine: str = "cpu"
    target: str | None = None
    threads: int | None = None
    canonical: bool = False
    verbosity: int = 0
    json: bool = False
    most_milliseconds: float = 3000.0
    fixed_runs: int = 0
    repeats: int = 1
    start: int = 0
    cold_cache: str = ""
    perf_template: str = DEFAULT_TEMPLATE
    impl_filter: ImplFilter = ImplFilter()  # noqa: RUF009 (it is immutable)

    def show(self, driver: str) -> str:
        """The start of a reproducer."""
        modifier = self.modifier or ("M" if self.mode == "R" else "")
        spelled = self.canonical
        words = [
            f"--mode={self.mode}" * (spelled or self.mode != "C"),
            f"--mode-modifier={modifier}" * bool(spelled or modifier),
            f"--max-ms-per-prb={values.show_real(self.most_milliseconds)}"
            * (spelled or self.most_milliseconds != BenchSettings.most_milliseconds),
            f"--fix-times-per-prb={self.fixed_runs}" * bool(spelled or self.fixed_runs),
            f"--{driver}",
            "--canonical=true" * spelled,
            f"--engine={self.engine}" * (spelled or self.engine != "cpu"),
            f"--target={self.target}" * bool(self.target),
            f"--threads={self.threads}" * bool(self.threads),
            f"--cold-cache={self.cold_cache}" * bool(self.cold_cache),
            *self.impl_filter.show("global-"),
        ]
        return " ".join(filter(None, words))


def _parse_modifier(text: str) -> str:
    if not set(text.upper()) <= set("PM"):
        raise InputError(f"the modifier is {quote(text)}; expected M, P or both")
    return text.upper()


def _parse_engine(text: str) -> str:
    return values.parse_keyword(text.removesuffix(":0"), ("cpu", "gpu"), "the engine")


def _parse_milliseconds(text: str) -> float:
    milliseconds = values.parse_real(text)
    if not 0 < milliseconds <= 60_000:
        raise InputError(f"the time is {text} ms; expected more than 0 and at most 60000")
    return milliseconds


def _parse_name(text: str) -> str:
    if not re.fullmatch(r"[\w:+.]+", text, re.ASCII):
        raise InputError(f"the value is {quote(text)}; expected a name")
    return text


# For each option: the field that it sets, and its parser.
GLOBAL_OPTIONS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "mode": ("mode", values.one_of(*"CLIRBPFS")),
    "mode-modifier": ("modifier", _parse_modifier),
    "engine": ("engine", _parse_engine),
    "target": ("target", _parse_name),
    "threads": ("threads", lambda text: values.parse_count(text, least=1)),
    "canonical": ("canonical", values.parse_boolean),
    "verbose": ("verbosity", values.parse_count),
    "json": ("json", values.parse_boolean),
    "max-ms-per-prb": ("most_milliseconds", _parse_milliseconds),
    "fix-times-per-prb": ("fixed_runs", values.parse_count),
    "repeats-per-prb": ("repeats", lambda text: values.parse_count(text, least=1)),
    "start": ("start", values.parse_count),
    "cold-cache": ("cold_cache", lambda text: "" if text == "none" else _parse_name(text)),
    "perf-template": ("perf_template", parse_template),
    "global-impl": ("impl_filter", lambda text: parse_impl_filter(text, skips=False)),
    "global-skip-impl": ("impl_filter", lambda text: parse_impl_filter(text, skips=True)),
}


def with_option(settings: BenchSettings, name: str, text: str) -> BenchSettings:
    """`settings` after `--name=text`. An empty text restores the default."""
    field, parse = GLOBAL_OPTIONS[name]
    return replace(settings, **{field: parse(text) if text else getattr(BenchSettings, field)})
