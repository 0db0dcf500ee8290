"""Loads a GGUF file in Lanewise or in llama.cpp, which must have been built for this CPU."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.runner.cases import threads


class Engine(NamedTuple):
    reset: Callable[[], Any]
    feed: Callable[[list[int]], np.ndarray]  # gives the logits after the last token


def lanewise(path: Path | str, context: int, **options: Any) -> Engine:
    import lanewise as lw

    session = lw.llm.load(path, context=context, **options).session()
    return Engine(session.reset, session.feed)


def llama(path: Path | str, context: int, flash: bool = False) -> Engine:
    import llama_cpp

    counts = {"n_threads": threads(), "n_threads_batch": threads()}
    model = llama_cpp.Llama(str(path), n_ctx=context, flash_attn=flash, verbose=False, **counts)
    words = (model.n_vocab(),)

    def feed(tokens: list[int]) -> np.ndarray:
        model.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), words)

    return Engine(model.reset, feed)
