"""What the loader needs of a model's files, whatever their format."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise.llm.errors import ModelError
from lanewise.llm.text import Text

ARCHITECTURES = ("llama", "qwen2", "qwen3")
FLOATS = "float"  # the encoding of a tensor that is not quantised


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    inner: int  # the width inside the MLP
    heads: int
    kv_heads: int
    depth: int  # of a head
    context: int  # that the model was trained for
    eps: float
    rope: Mapping[str, Any]  # under the names that Hugging Face gives these settings

    def __post_init__(self) -> None:
        sizes = self.layers, self.width, self.inner, self.heads, self.kv_heads, self.depth
        is_whole = all(type(size) is int and size > 0 for size in (*sizes, self.context))
        if not is_whole or self.heads % self.kv_heads or self.depth % 2:
            raise ModelError(f"the model's sizes do not fit together: {self}")


class RawTensor(NamedTuple):
    """A tensor with a row for each output: floats, or the bytes of GGUF's blocks."""

    encoding: str
    rows: NDArray[Any]


class ModelFiles(Protocol):
    """Tensors go by GGUF's names. Rotation pairs the two halves of a head."""

    config: Config
    shapes: dict[str, tuple[int, ...]]

    def read(self, name: str) -> RawTensor: ...

    def text(self) -> Text: ...


def check_architecture(name: object, source: object) -> None:
    if name not in ARCHITECTURES:
        raise lw.UnsupportedError(
            f"{source} has the architecture {name!r}; expected one of {', '.join(ARCHITECTURES)}"
        )


def rotation(config: Config) -> tuple[NDArray[np.float32], float]:
    """The frequencies of the rotary embedding, and the factor on its cosines and sines."""
    rope, pairs = config.rope, np.arange(config.depth // 2)
    kind, base = rope.get("rope_type") or rope.get("type") or "default", rope["rope_theta"]
    frequencies, gain = float(base) ** (-pairs / len(pairs)), 1.0
    trained = rope.get("original_max_position_embeddings") or config.context
    factor = 1 if kind == "default" else rope.get("factor") or config.context / trained
    slowed: Any = 1  # how much of the factor applies to each frequency
    if kind == "llama3":
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        slowed = np.clip((high - trained * frequencies / math.tau) / (high - low), 0, 1)
    elif kind == "yarn" and not rope.get("mscale"):
        first, last = (
            len(pairs) * math.log(trained / turns / math.tau, base)
            for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
        )
        if rope.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, config.depth - 1)
        slowed = np.clip((pairs - first) / (last - first or 1e-3), 0, 1)
        gain = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
    elif kind not in ("default", "linear"):
        raise lw.UnsupportedError(
            f"the model's rope scaling is {dict(rope)}; expected linear, llama3 or plain yarn"
        )
    if rope.get("partial_rotary_factor", 1) != 1:
        raise lw.UnsupportedError("the model rotates only a part of each head; expected all of it")
    return (frequencies * (1 - slowed + slowed / factor)).astype(np.float32), gain
