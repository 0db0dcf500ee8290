"""Whole ONNX models beside ONNX Runtime, on one shape and on traffic of changing sizes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import onnx_runtimes
from benchmarks.peers.onnx_runtimes import Arrays, Run
from benchmarks.runner.cases import Contenders, Pace, Race, Tolerance, Trial
from benchmarks.workloads import onnx_models

Traffic = Generator[Arrays, Arrays, None]  # gives a request, and is sent its outputs
MODELS = [
    *("minilm", "minilm x8", "t5_encoder", "detr", "whisper_encoder", "whisper_decoder"),
    *("wav2vec2", "smollm2", "distilgpt2", "resnet50", "mobilenetv2", "efficientnet_b0"),
    *("convnext", "unet", "piper", "kokoro", "lstm", "gru", "minilm.opt", "minilm.q4"),
    *("minilm_int8", "minilm_int8 x8", "mobilenetv2.qop", "unet.qdq"),
]
_ROUNDED = "int8", "dyn8", "q4", "qop", "qdq", "kokoro"  # the last makes whole samples of last bits


def repeated(feeds: Arrays) -> Traffic:
    while True:
        yield feeds


def stream(feeds: Arrays) -> Traffic:
    """Lengths are log-normal around a fifth of the example's; an image's sides vary apart."""
    rng = np.random.default_rng(1)
    yield feeds
    while True:
        share = np.clip(rng.lognormal(-1.6, 0.7), 0.03, 1)
        h, w = 4 * rng.integers(16, 65, 2)
        yield {
            name: np.ascontiguousarray(
                x[:, :, :h, :w] if x.ndim == 4 else x[:, : int(x.shape[1] * share)]
            )
            for name, x in feeds.items()
        }


def generate(feeds: Arrays) -> Traffic:
    """The tokens are fixed, so that both sides do the same work."""
    tokens, done, count = np.random.default_rng(0).integers(300, 5000, (1, 4096)), 0, 16
    past = {name: x[:, :, :0].copy() for name, x in feeds.items() if name.startswith("past")}
    while True:
        outputs = yield {
            "input_ids": tokens[:, done : done + count],
            "attention_mask": np.ones((1, done + count), np.int64),
            "position_ids": done + np.arange(count)[None],
            **past,
        }
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        done, count = done + count, 1


class Client:
    """Sends a model one request after the other."""

    def __init__(self, run: Run, traffic: Traffic) -> None:
        self._run, self._traffic = run, traffic
        self.feeds: Arrays = {}
        self.outputs: Arrays | None = None

    def prepare(self) -> None:
        self.feeds = self._traffic.send(self.outputs)

    def request(self) -> np.ndarray:
        self.outputs = self._run(self.feeds)
        return next(iter(self.outputs.values()))


def _contenders(
    name: str, mode: Callable[[Arrays], Traffic], precision: str | None, peers: tuple[str, ...]
) -> Contenders:
    name, _, batch = name.partition(" x")
    path, feeds = onnx_models.make(name)
    feeds = {key: x.repeat(int(batch), 0) if batch else x for key, x in feeds.items()}

    def trial(load: Callable[[Path], Run]) -> Trial:
        client = Client(load(path), mode(feeds))
        return Trial(client.request, before=client.prepare)

    loaders = {"lanewise": partial(onnx_runtimes.lanewise, precision=precision)}
    loaders |= {peer: getattr(onnx_runtimes, peer) for peer in peers}
    return {side: partial(trial, load) for side, load in loaders.items()}


def _race(
    title: str,
    name: str,
    mode: Callable[[Arrays], Traffic] = repeated,
    precision: str | None = None,
    pace: Pace | None = None,
    peers: tuple[str, ...] = ("onnxruntime",),
) -> Race:
    is_rounded = precision or any(word in name for word in _ROUNDED)
    # The suite `onnx-agreement` judges rounded models closely.
    tolerance = Tolerance(0.2, outliers=0.01) if is_rounded else Tolerance(2e-3)
    return Race(title, partial(_contenders, name, mode, precision, peers), tolerance, pace)


def steady() -> Iterator[Race]:
    for name in MODELS:
        is_common = name.split()[0] in ("minilm", "minilm_int8", "resnet50")
        yield _race(name, name, peers=("onnxruntime", "openvino")[: 1 + is_common])


def rounded() -> Iterator[Race]:
    for precision in "high", "low":
        for name in "minilm", "whisper_encoder", "resnet50":
            yield _race(f'{name}, `"{precision}"`', name, precision=precision)


def traffic() -> Iterator[Race]:
    for name in "minilm", "wav2vec2", "unet":
        yield _race(f"{name}, 200 sizes", name, stream, pace=Pace(20, 0, 10))
    for name in "distilgpt2", "smollm2.dyn8", "smollm2.q4":
        yield _race(f"{name}, 128 tokens", name, generate, pace=Pace(16, 0, 8))


def start() -> Iterator[Race]:
    for name in "minilm", "minilm x8", "minilm_int8", "minilm_int8 x8", "resnet50":
        yield _race(name, name, peers=("onnxruntime", "openvino"))
