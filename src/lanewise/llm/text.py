"""Between text and tokens."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lanewise as lw
from lanewise.llm.errors import ModelError

_LOOK_BACK = 4  # tokens, which hold at least one whole character


@dataclass(frozen=True)
class Text:
    tokenizer: Any  # of the tokenizers package
    template: str | None
    special: Mapping[str, str]  # such as `bos_token`, for the template
    stops: frozenset[Any]  # the tokens that end a reply

    def encode(self, text: str, *, adds_start: bool = True) -> list[int]:
        if not isinstance(text, str):
            raise lw.DTypeError(f"the prompt is a {type(text).__name__}; expected a string")
        text = text.encode(errors="replace").decode()  # lone surrogates have no UTF-8
        return list(self.tokenizer.encode(text, add_special_tokens=adds_start).ids)

    def stream(self, before: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text that `tokens` add to those `before`. A character waits for its last byte."""
        window = list(before[-_LOOK_BACK:])
        old, shown = len(window), len(self.tokenizer.decode(window))
        for token in tokens:
            window.append(token)
            text = self.tokenizer.decode(window)
            if len(text) > shown and not text.endswith("\ufffd"):
                yield text[shown:]
                window = window[old:]
                old, shown = len(window), len(self.tokenizer.decode(window))
        if rest := self.tokenizer.decode(window)[shown:].rstrip("\ufffd"):
            yield rest

    def conversation(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        """The tokens of these messages, and of the start of the model's reply."""
        if not isinstance(messages, list | tuple) or not all(
            isinstance(each, Mapping) and {"role", "content"} <= each.keys() for each in messages
        ):
            raise lw.DTypeError("messages is not a list of dicts with a 'role' and a 'content'")
        if self.template is None:
            raise ModelError("the model has no chat template; give it a plain prompt instead")
        try:
            text = self._compiled.render(
                messages=messages, add_generation_prompt=True, **self.special
            )
        except Exception as error:
            raise ModelError(f"the model's chat template failed: {error}") from error
        return self.encode(text, adds_start=False)

    @cached_property
    def _compiled(self) -> Any:
        """A template is foreign code."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, indent=None: json.dumps(
            x, ensure_ascii=False, indent=indent
        )
        helpers = {"raise_exception": _refuse, "strftime_now": time.strftime}
        return sandbox.from_string(self.template or "", helpers)


def _refuse(message: str) -> None:
    raise ValueError(message)
