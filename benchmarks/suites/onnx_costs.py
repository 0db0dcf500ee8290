"""What new sizes cost an ONNX model, and what a lower precision costs its results."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.peers import onnx_runtimes
from benchmarks.peers.onnx_runtimes import Arrays, Run
from benchmarks.runner import machine, timing
from benchmarks.runner.cases import Measure
from benchmarks.suites.onnx_models import Client, generate
from benchmarks.workloads import onnx_models

_SENTENCES = 100


def _sentence(feeds: Arrays, length: int) -> Arrays:
    return {name: np.resize(x, (1, length)) for name, x in feeds.items()}


def _token(feeds: Arrays, past: int) -> Arrays:
    def resized(name: str, x: np.ndarray) -> np.ndarray:
        if name.startswith("past"):
            return np.ones((*x.shape[:2], past, x.shape[3]), x.dtype)
        return np.ones((1, past + 1 if "mask" in name else 1), x.dtype)

    return {name: resized(name, x) for name, x in feeds.items()}


def _new_size(name: str, request: Callable[[Arrays, int], Arrays], **sizes: Any) -> dict[str, str]:
    path, feeds = onnx_models.make(name)
    model, extra = lw.onnx.load(path), []
    warm_up = timing.once(lambda: model.warm_up(**sizes))
    for size in np.random.default_rng(0).permutation(np.arange(3, 201)).tolist():
        model.run(request(feeds, size - 1))
        run = partial(model.run, request(feeds, size))
        extra.append(timing.once(run) - timing.once(run))
    return {
        "Figure": f"`warm_up` takes {timing.spelled(warm_up)}; a new size then takes "
        f"{timing.spelled(np.median(extra))} more than a repeated one"
    }


def _memory(load: Callable[[Path], Run]) -> dict[str, str]:
    """Resident bytes, less those of the past and the present cache."""
    path, feeds = onnx_models.make("smollm2.dyn8")
    client, sizes = Client(load(path), generate(feeds)), []
    for _ in range(2001):
        client.prepare()
        client.request()
        caches = sum(x.nbytes for x in (*client.feeds.values(), *client.outputs.values()))
        sizes.append(machine.status_bytes("VmRSS") - caches >> 20)
    return {"Figure": f"{sizes[500]} MiB beside its cache at token 500, and {sizes[-1]} at 2,000"}


def sizes() -> Iterator[Measure]:
    lengths = {"batch_size": 1, "sequence_length": (2, 200)}
    yield Measure("minilm, 2 to 200 tokens", partial(_new_size, "minilm", _sentence, **lengths))
    pasts = {"seq": 1, "past": (2, 200), "total": "past + seq"}
    name = "smollm2.dyn8"
    yield Measure(f"{name}, a past of 2 to 200", partial(_new_size, name, _token, **pasts))
    yield Measure(f"{name}, resident", partial(_memory, onnx_runtimes.lanewise))
    yield Measure("The same in ONNX Runtime", partial(_memory, onnx_runtimes.onnxruntime))


def _embeddings(run: Run) -> np.ndarray:
    """Of sentences from our own manual."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(onnx_models.MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    pages = sorted((Path(__file__).parents[2] / "docs").rglob("*.md"))
    text = " ".join(" ".join(page.read_text("utf-8") for page in pages).split())
    found, rows = re.findall(r"(?<=\. )[A-Z][a-z]* [a-z ,']{40,}\.", text), []
    for sentence in found[:: max(1, len(found) // _SENTENCES)][:_SENTENCES]:
        ids = np.array([tokenizer.encode(sentence).ids], np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        rows.append(run(feeds)["last_hidden_state"][0].mean(0, np.float64))
    return np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True)


def _distances(name: str, load: Callable[[Path], Run]) -> dict[str, str]:
    exact = _embeddings(onnx_runtimes.onnxruntime(onnx_models.make("minilm")[0]))
    distances = ((_embeddings(load(onnx_models.make(name)[0])) - exact) ** 2).sum(1) / 2
    return {"Mean": f"{distances.mean():.1e}", "Worst": f"{distances.max():.1e}"}


def sentences() -> Iterator[Measure]:
    for name in "highest", "high", "medium", "low":
        load = partial(onnx_runtimes.lanewise, precision=name)
        yield Measure(f'`"{name}"`', partial(_distances, "minilm", load))
    published = partial(_distances, "minilm_int8", onnx_runtimes.onnxruntime)
    yield Measure("The published int8 file, in ONNX Runtime", published)
