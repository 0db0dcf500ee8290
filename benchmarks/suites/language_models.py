"""Language models beside llama.cpp, on the same GGUF files."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.peers.language_models import Engine, lanewise, llama
from benchmarks.runner import timing
from benchmarks.runner.cases import Contenders, Measure, Pace, Race, Tolerance, Trial
from benchmarks.workloads import gguf_files

FILES = [("135M-Q4_0", 128), ("135M-Q8_0", 128), ("1B-Q4_K_M", 128), ("135M-Q4_0", 2048)]
_DECODED = 32
_TOLERANCE = Tolerance(0.15, outliers=1e-3)  # both sides round activations, each in its own way
_TEXT = Path(gguf_files.__file__).with_name("text.txt")
_FIRST_TOKEN = """
import sys, time
import lanewise as lw

session = lw.llm.load(sys.argv[1], context=1024).session()
list(session.chat([{"role": "user", "content": "Why is the sky blue?"}], max_tokens=1))
print(time.time())
session.feed([300] * (1023 - len(session)))
session.feed([300])
from benchmarks.runner.machine import status_bytes
print(status_bytes("VmHWM"))
"""


def _prompt(engine: Engine, path: Path, tokens: list[int]) -> Trial:
    prompt = tokens[:-_DECODED]

    def figures(seconds: float) -> dict[str, str]:
        return {"Tokens/s": f"{len(prompt) / seconds:,.0f}"}

    return Trial(partial(engine.feed, prompt), before=engine.reset, figures=figures)


def _decoding(engine: Engine, path: Path, tokens: list[int]) -> Trial:
    places, token = cycle(range(-_DECODED, 0)), [0]

    def advance() -> None:
        if (place := next(places)) == -_DECODED:
            engine.reset()
            engine.feed(tokens[:place])
        token[0] = tokens[place]

    def figures(seconds: float) -> dict[str, str]:
        from lanewise.llm.gguf_file import GgufFile

        size = GgufFile(path).weight_bytes
        reading = _reading_seconds(size)
        bandwidth = f"{reading / seconds:.0%} of {size / reading / 1e9:.0f} GB/s"
        return {"Tokens/s": f"{1 / seconds:,.0f}", "Share of the bandwidth": bandwidth}

    def last_logits() -> np.ndarray:
        engine.reset()
        engine.feed(tokens[:-_DECODED])
        return [engine.feed([each]) for each in tokens[-_DECODED:]][-1]

    return Trial(partial(engine.feed, token), last_logits, advance, figures=figures)


def _reading_seconds(size: int) -> float:
    """With the best of one, two, four and eight streams for each thread."""
    data = np.ones(size // 32 * 8, np.int32)
    highest = lw.jit(lambda first, *others: sum(others, first).max())
    return min(timing.median(highest.prepare(*np.split(data, n)).run) for n in (1, 2, 4, 8))


def _contenders(phase: Callable[..., Trial], name: str, prompt: int) -> Contenders:
    path = gguf_files.make(name)
    tokens = np.random.default_rng(0).integers(300, 5000, prompt + _DECODED).tolist()

    def trial(load: Callable[..., Engine]) -> Trial:
        return phase(load(path, prompt + 128), path, tokens)

    sides = {"lanewise": lanewise, "llama/plain": llama, "llama/flash": partial(llama, flash=True)}
    return {side: partial(trial, load) for side, load in sides.items()}


def races(is_decoding: bool) -> Iterator[Race]:
    phase, pace = (_decoding, Pace(3, 0, _DECODED)) if is_decoding else (_prompt, Pace(5, 0.1))
    for name, prompt in FILES:
        sides = partial(_contenders, phase, name, prompt)
        yield Race(f"{name}, {prompt} tokens", sides, _TOLERANCE, pace)


def _start(name: str) -> dict[str, str]:
    path = gguf_files.make(name)
    for _ in range(2):  # the first fills the cache
        began = time.time()
        output = subprocess.check_output([sys.executable, "-c", _FIRST_TOKEN, path])
    first_token, peak = map(float, output.split())
    return {
        "File, MB": f"{path.stat().st_size / 1e6:.0f}",
        "First token": timing.spelled(first_token - began),
        "Peak, MB": f"{peak / 1e6:.0f}",
    }


def start() -> Iterator[Measure]:
    return (Measure(name, partial(_start, name)) for name in dict(FILES))


def _perplexity(name: str, **options: Any) -> dict[str, str]:
    source = name if "/" in name else gguf_files.make(name)
    model = lw.llm.load(source, context=1024, **options)
    tokens, feeds = model.tokenizer.encode(_TEXT.read_text("utf-8")).ids, {}
    feeds["Lanewise"] = model.session().feed
    if "/" not in name and not options:
        feeds["llama.cpp"] = llama(source, 1024).feed

    def loss(feed: Callable[[list[int]], np.ndarray], token: int, following: int) -> float:
        logits = feed([token]).astype(np.float64)
        return np.log(np.exp(logits - logits[following]).sum())

    means = {
        key: np.mean([loss(f, *pair) for pair in pairwise(tokens)]) for key, f in feeds.items()
    }
    return {key: f"{np.exp(mean):.2f}" for key, mean in means.items()}


def perplexity() -> Iterator[Measure]:
    for name in "F16", "Q8_0", "Q4_K_M", "Q4_0":
        yield Measure(name, partial(_perplexity, f"135M-{name}"))
    exact = partial(_perplexity, "135M-Q4_0", precision="highest")
    yield Measure('Q4_0 with `precision="highest"`', exact)
    for bits in 8, 4:
        rounded = partial(_perplexity, "HuggingFaceTB/SmolLM2-135M-Instruct", bits=bits)
        yield Measure(f"`bits={bits}`", rounded)
