"""From a model's name or files to its network."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.base.progress import ProgressBar
from lanewise.llm import gguf_blocks
from lanewise.llm.errors import ModelError, reading
from lanewise.llm.files import FLOATS, ModelFiles, RawTensor, rotation
from lanewise.llm.model import LanguageModel
from lanewise.llm.network import DecoderLayer, Linear, Transformer
from lanewise.llm.sampling import whole_number

_DEFAULT_CONTEXT = 4096
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?:/(.+\.gguf))?")
_HUB_FILES = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*"]


def load(
    source: str | os.PathLike[str],
    *,
    bits: int | None = None,
    context: int | None = None,
    cache_dtype: Any = np.float16,
    **options: Any,
) -> LanguageModel:
    """A GGUF file, a Hugging Face folder, or `owner/name` or `owner/name/file.gguf` on the hub.

    `bits`, 4 or 8, quantises float weights. `context` is the most tokens of a session. The options
    are those of `lanewise.options`, and `precision` is "low" by default for quantised weights.

    >>> model = lw.llm.load("HuggingFaceTB/SmolLM2-135M-Instruct", bits=8)
    >>> "".join(model.generate("The capital of France is", max_tokens=1))
    ' Paris'
    """
    if bits not in (None, 4, 8):
        raise lw.ArgumentError(f"bits is {bits!r}; expected 4, 8 or None")
    if context is not None:
        context = whole_number(context, "context", 1)
    if np.dtype(cache_dtype).name not in ("float16", "bfloat16", "float32"):
        raise lw.DTypeError(f"cache_dtype is {cache_dtype}; expected float16, bfloat16 or float32")
    with lw.options(**options):
        with reading(os.fspath(source)):
            files = _open(_located(source))
            frequencies, gain = rotation(files.config)
        weights = _Weights(files, bits)
        network = weights.network(frequencies, gain)
    if weights.is_quantized:
        options = {"precision": "low"} | options
    context = context or min(files.config.context, _DEFAULT_CONTEXT)

    def read_text() -> Any:
        with reading(os.fspath(source)):
            return files.text()

    return LanguageModel(network, read_text, context, np.dtype(cache_dtype), options)


def _located(source: str | os.PathLike[str]) -> Path:
    if Path(source).exists():
        return Path(source).absolute()
    name = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if name is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(source))
    from huggingface_hub import hf_hub_download, snapshot_download

    from lanewise.llm.huggingface import read_config

    try:
        first = Path(hf_hub_download(name[1], name[2] or "config.json"))
        if name[2]:
            return first
        read_config(first)  # which may refuse the model before its weights are fetched
        return Path(snapshot_download(name[1], allow_patterns=_HUB_FILES))
    except lw.Error:
        raise
    except Exception as error:
        raise OSError(f"{source} is no file here, and the hub did not give it: {error}") from error


def _open(path: Path) -> ModelFiles:
    if path.is_dir():
        from lanewise.llm.huggingface import Folder

        return Folder(path)
    from lanewise.llm.gguf_file import GgufFile

    return GgufFile(path)


class _Weights:
    """Reads one tensor at a time, the largest first, so that little is held beside the result."""

    def __init__(self, files: ModelFiles, bits: int | None) -> None:
        self._files, self._bits, self._shapes = files, bits, files.shapes
        self.is_quantized = False

    def network(self, frequencies: Any, gain: float) -> Transformer:
        c = self._files.config
        if "rope_freqs.weight" in self._shapes:
            frequencies = frequencies / self._vector("rope_freqs.weight", c.depth // 2)
        vocabulary = self._shape("token_embd.weight")[0]
        bar = (
            ProgressBar(c.layers, sys.stderr, "loading")
            if sys.stderr and sys.stderr.isatty()
            else None
        )
        try:
            if bar:
                bar.show(0)
            # The logits suffer more from four bits than anything else does.
            bits = self._bits and 8
            head = embedding = self._linear(["token_embd"], [vocabulary], c.width, bits)
            if "output.weight" in self._shapes:
                head = self._linear(["output"], [vocabulary], c.width, bits)
            layers = []
            for number in range(c.layers):
                layers.append(self._layer(f"blk.{number}."))
                if bar:
                    bar.show(number + 1)
        finally:
            if bar:
                bar.hide()
        return Transformer(
            embedding=embedding.weights[0],
            layers=tuple(layers),
            norm=lw.constant(self._vector("output_norm.weight", c.width)),
            head=head,
            heads=c.heads,
            kv_heads=c.kv_heads,
            eps=lw.constant(np.array(c.eps, np.float32)),
            frequencies=lw.constant(frequencies),
            rotation_gain=lw.constant(np.array(gain, np.float32)),
        )

    def _layer(self, prefix: str) -> DecoderLayer:
        c, qk_norm = self._files.config, None
        if f"{prefix}attn_q_norm.weight" in self._shapes:
            norms = [self._vector(f"{prefix}attn_{each}_norm.weight", c.depth) for each in "qk"]
            qk_norm = lw.constant(np.repeat(norms, [c.heads, c.kv_heads], 0))
        queries, keys = c.heads * c.depth, c.kv_heads * c.depth

        def linear(names: str, outputs: list[int], inputs: int) -> Linear:
            return self._linear([prefix + n for n in names.split()], outputs, inputs, self._bits)

        return DecoderLayer(
            attention_norm=lw.constant(self._vector(f"{prefix}attn_norm.weight", c.width)),
            qkv=linear("attn_q attn_k attn_v", [queries, keys, keys], c.width),
            qk_norm=qk_norm,
            output=linear("attn_output", [c.width], queries),
            mlp_norm=lw.constant(self._vector(f"{prefix}ffn_norm.weight", c.width)),
            gate_up=linear("ffn_gate ffn_up", [c.inner, c.inner], c.width),
            down=linear("ffn_down", [c.width], c.inner),
        )

    def _linear(
        self, names: Sequence[str], outputs: Sequence[int], inputs: int, bits: int | None
    ) -> Linear:
        """Neighbours of one type become one matrix, and so one step."""
        sized = list(zip(names, outputs, strict=True))
        stored = [self._read(f"{name}.weight", size, inputs) for name, size in sized]
        weights = []
        for (encoding, _), group in groupby(stored, lambda each: (each.encoding, each.rows.dtype)):
            parts = [each.rows for each in group]
            weights.append(
                self._matrix(encoding, np.concatenate(parts) if parts[1:] else parts[0], bits)
            )
        if not any(f"{name}.bias" in self._shapes for name in names):
            return Linear(tuple(weights))
        biases = [
            self._vector(f"{name}.bias", size) if f"{name}.bias" in self._shapes else np.zeros(size)
            for name, size in sized
        ]
        return Linear(tuple(weights), lw.constant(np.concatenate(biases, dtype=np.float32)))

    def _matrix(self, encoding: str, rows: Any, bits: int | None) -> Any:
        if encoding == FLOATS and bits is None:
            return lw.constant(rows)
        self.is_quantized = True
        if encoding == FLOATS and bits:
            return lw.quantize_weights(rows.T, bits=bits).T
        return gguf_blocks.operand(encoding, rows)

    def _vector(self, name: str, size: int) -> Any:
        encoding, values = self._read(name, size)
        if encoding != FLOATS:
            raise lw.UnsupportedError(f"{name} has the tensor type {encoding}; expected floats")
        return values.astype(np.float32)

    def _shape(self, name: str) -> tuple[int, ...]:
        if not self._shapes.get(name):
            raise ModelError(f"the model lacks the tensor {name}")
        return self._shapes[name]

    def _read(self, name: str, *shape: int) -> RawTensor:
        if self._shape(name) != shape:
            raise ModelError(f"{name} has the shape {self._shapes[name]}; expected {shape}")
        return self._files.read(name)
