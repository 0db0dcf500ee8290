"""A model, the sessions that share it, and their replies."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise.dispatch.compiled import settings_of
from lanewise.llm.errors import ContextFullError
from lanewise.llm.network import Transformer, forward
from lanewise.llm.sampling import sampler, whole_number
from lanewise.llm.text import Text
from lanewise.runtime.memory.views import aligned_empty
from lanewise.targets.options import current_scope

Messages = Sequence[Mapping[str, Any]]
_TOKENS_AT_ONCE = 256  # of a prompt, which bounds the temporaries


class LanguageModel:
    """What `load` returns. Any number of threads may use it at once."""

    def __init__(
        self,
        network: Transformer,
        read_text: Callable[[], Text],
        context: int,
        cache_dtype: np.dtype[Any],
        options: Mapping[str, Any],
    ) -> None:
        self.context: int = context
        self.vocabulary: int = network.embedding.shape[0]
        self._network, self._read_text = network, read_text
        self._cache_dtype, self._options = cache_dtype, options
        self._step = lw.jit(partial(forward, network))
        self._steps = lw.jit(partial(forward, network), dynamic=True)
        self._prepared: dict[object, Callable[..., Any]] = {}  # by the options in force

    @cached_property
    def _text(self) -> Text:
        return self._read_text()

    @property
    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`, which is read when it is first needed."""
        return self._text.tokenizer

    @property
    def has_template(self) -> bool:
        return self._text.template is not None

    def session(self) -> ModelSession:
        return ModelSession(self)

    def generate(self, prompt: str, **sampling: Any) -> Reply:
        """The text that follows `prompt`, as a `Reply`. The keywords are `max_tokens=256`,
        `temperature=0`, which takes the likeliest token, `top_k=None`, `top_p=1` and `seed=None`.
        """
        return self.session().generate(prompt, **sampling)

    def chat(self, messages: Messages, **sampling: Any) -> Reply:
        """The answer to messages, each a dict with a `role` and a `content`."""
        return self.session().chat(messages, **sampling)

    def _new_cache(self) -> Any:
        """On the target's device. It starts on a cache line, so that no vector straddles two."""
        net = self._network
        shape = len(net.layers), 2 * net.kv_heads, self.context, 2 * len(net.frequencies)
        with lw.options(**self._options) as chosen:
            if settings_of(chosen).target.is_gpu:
                from lanewise.runtime.gpu.resident import zeros_on_device

                return zeros_on_device(shape, self._cache_dtype)
        return aligned_empty(shape, self._cache_dtype)

    def _run(self, ids: NDArray[np.int64], positions: NDArray[np.int64], cache: Any) -> Any:
        if len(ids) > 1:
            with lw.options(**self._options):
                return self._steps(ids, positions, cache)
        # Unlike the jit function, a prepared call does not check each weight's identity.
        key = current_scope().options
        if key not in self._prepared:
            with lw.options(**self._options):
                untouched = self._new_cache()  # so that no session's cache is kept alive
                self._prepared[key] = self._step.prepare(ids, positions, untouched)
        return self._prepared[key](ids, positions, cache)


class ModelSession:
    """One sequence's cache, for one thread at a time. An error leaves its tokens as they were."""

    def __init__(self, model: LanguageModel) -> None:
        self.model, self._cache = model, model._new_cache()
        self._positions = np.arange(model.context)
        self._tokens: list[int] = []

    def __len__(self) -> int:
        return len(self._tokens)

    def reset(self) -> None:
        self._tokens.clear()

    def feed(self, tokens: Sequence[int] | NDArray[Any]) -> NDArray[np.float32]:
        """Appends tokens, and gives the logits after the last one."""
        start = len(self._tokens)
        checked = self._checked(tokens, start)
        ids, positions = np.array(checked, np.int64), self._positions[start : start + len(checked)]
        for first in range(0, len(ids), _TOKENS_AT_ONCE):
            part = slice(first, first + _TOKENS_AT_ONCE)
            logits: NDArray[np.float32] = self.model._run(ids[part], positions[part], self._cache)
        self._tokens += checked
        return logits

    def generate(self, prompt: str, **sampling: Any) -> Reply:
        """As the model's. A start that the session already holds is not fed again."""
        return Reply(self, self.model._text.encode(prompt), **sampling)

    def chat(self, messages: Messages, **sampling: Any) -> Reply:
        """As the model's. The earlier turns of a conversation are not fed again."""
        return Reply(self, self.model._text.conversation(messages), **sampling)

    def _checked(self, tokens: Any, start: int) -> list[int]:
        ids = np.asarray(tokens)
        if ids.ndim != 1 or not ids.size:
            raise lw.ShapeError(f"the tokens have the shape {ids.shape}; expected one or more")
        checked: list[int] = ids.tolist()
        if ids.dtype.kind not in "iu" and not all(type(token) is int for token in checked):
            raise lw.DTypeError(f"the tokens have the element type {ids.dtype}; expected integers")
        for token in (min(checked), max(checked)):
            if not 0 <= token < self.model.vocabulary:
                raise lw.IndexRangeError(
                    f"the token {token} is out of range; expected 0 to {self.model.vocabulary - 1}"
                )
        if start + len(checked) > self.model.context:
            raise ContextFullError(
                f"the context of {self.model.context} tokens is full: it has {start}, and got "
                f"{len(checked)} more; start anew, or load the model with a larger context"
            )
        return checked

    def _rewind(self, prompt: list[int]) -> list[int]:
        """Keeps the start that it shares with `prompt`, and gives the rest: one token or more."""
        most = min(len(self), len(prompt) - 1)
        kept = next((i for i in range(most) if self._tokens[i] != prompt[i]), most)
        del self._tokens[kept:]
        return prompt[kept:]


class Reply(Iterator[str]):
    """An iterator over pieces of text, which computes each when it is asked for.

    `tokens` are those generated so far. The first call of a process also traces and plans, so the
    speeds are those of a steady state only after it.
    """

    def __init__(
        self,
        session: ModelSession,
        prompt: list[int],
        *,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        seed: int | None = None,
    ) -> None:
        if not prompt:
            raise lw.ArgumentError("the prompt is empty; expected some text to go on from")
        self.tokens: list[int] = []
        self.prompt_tokens = len(session._checked(prompt, 0))
        self._seconds: list[float] = []
        count, sample = (
            whole_number(max_tokens, "max_tokens", 0),
            sampler(temperature, top_k, top_p, seed),
        )
        tokens = _generated(session, prompt, count, sample, self.tokens, self._seconds)
        self._pieces = session.model._text.stream(prompt, tokens)

    def __next__(self) -> str:
        return next(self._pieces)

    @property
    def prompt_seconds(self) -> float:
        """The time until the first token."""
        return sum(self._seconds[:1])

    @property
    def tokens_per_second(self) -> float:
        """From the third token on, since the second may include planning."""
        times = self._seconds[2:] or self._seconds[-1:]
        return len(times) / sum(times) if times else 0.0


def _generated(
    session: ModelSession,
    prompt: list[int],
    count: int,
    sample: Callable[[NDArray[np.float32]], int],
    tokens: list[int],
    seconds: list[float],
) -> Iterator[int]:
    """It holds no reference to its reply, so a cache is freed as soon as that is dropped."""
    fed = session._rewind(prompt)
    for _ in range(count):
        start = time.perf_counter()
        fed = [sample(session.feed(fed))]
        seconds.append(time.perf_counter() - start)
        if fed[0] in session.model._text.stops:
            return
        tokens += fed
        yield fed[0]
