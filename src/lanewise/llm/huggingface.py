"""Models in Hugging Face's form: a folder with a configuration, safetensors and a tokenizer."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  safetensors finds bfloat16 by its name
from safetensors import safe_open

import lanewise as lw
from lanewise.llm.errors import ModelError, reading
from lanewise.llm.files import FLOATS, Config, RawTensor, check_architecture
from lanewise.llm.text import Text

_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_NAME = re.compile(r"(?:model\.)?(?:layers\.(\d+)\.)?(.+)\.(weight|bias)")


class Folder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._settings = _json(folder / "config.json")
        self.config = read_config(folder / "config.json")
        index, files = folder / "model.safetensors.index.json", {"model.safetensors"}
        if not (folder / "model.safetensors").exists() and index.exists():
            with reading(index):
                files = {Path(name).name for name in _json(index)["weight_map"].values()}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._places: dict[str, tuple[Path, str]] = {}
        for path in sorted(folder / name for name in files):
            self._list_tensors(path)
        if self._settings.get("tie_word_embeddings"):
            self.shapes.pop("output.weight", None)
        elif "output.weight" not in self.shapes:
            raise ModelError(f"{folder} lacks lm_head.weight, and does not tie its embeddings")

    def _list_tensors(self, path: Path) -> None:
        with reading(path), safe_open(path, "numpy") as file:
            for key in file.keys():  # noqa: SIM118
                match, tensor = _NAME.fullmatch(key), file.get_slice(key)
                if match is None or match[2] not in _NAMES:
                    continue
                if tensor.get_dtype() not in ("F32", "F16", "BF16"):
                    raise lw.UnsupportedError(
                        f"{key} has the tensor type {tensor.get_dtype()}; expected F32, F16 or BF16"
                    )
                name = f"{f'blk.{match[1]}.' if match[1] else ''}{_NAMES[match[2]]}.{match[3]}"
                self.shapes[name], self._places[name] = tuple(tensor.get_shape()), (path, key)

    def read(self, name: str) -> RawTensor:
        path, key = self._places[name]
        with reading(path), safe_open(path, "numpy", backend="pread") as file:
            return RawTensor(FLOATS, file.get_tensor(key))

    def text(self) -> Text:
        from tokenizers import Tokenizer

        folder = self._folder
        with reading(folder / "tokenizer.json"):
            tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
            tokenizer.no_truncation()
            tokenizer.no_padding()
        settings, generation = (
            _json(path) if path.exists() else {}
            for path in (folder / "tokenizer_config.json", folder / "generation_config.json")
        )
        template = settings.get("chat_template")
        if (folder / "chat_template.jinja").exists():
            template = (folder / "chat_template.jinja").read_text("utf-8")
        elif isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        special = {
            name: token["content"] if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token", "unk_token", "pad_token")
            if (token := settings.get(name))
        }
        stops = {tokenizer.token_to_id(special.get("eos_token", ""))}
        for ends in (each.get("eos_token_id") for each in (self._settings, generation)):
            stops.update(ends if isinstance(ends, list) else [ends])
        return Text(tokenizer, template, special, frozenset(stops - {None}))


def read_config(path: Path) -> Config:
    settings = _json(path)
    check_architecture(settings.get("model_type"), path)
    plain = {"hidden_act": "silu", "use_sliding_window": False, "quantization_config": None}
    for key, expected in plain.items():
        if (settings.get(key) or expected) != expected:
            raise lw.UnsupportedError(f"{path} has {key} = {settings[key]}; expected {expected}")
    with reading(path):
        width, heads = settings["hidden_size"], settings["num_attention_heads"]
        rope = {"rope_theta": settings.get("rope_theta", 10_000)}
        return Config(
            layers=settings["num_hidden_layers"],
            width=width,
            inner=settings["intermediate_size"],
            heads=heads,
            kv_heads=settings.get("num_key_value_heads") or heads,
            depth=settings.get("head_dim") or width // heads,
            context=settings.get("max_position_embeddings", 2048),
            eps=float(settings.get("rms_norm_eps", 1e-6)),
            rope=rope | (settings.get("rope_scaling") or settings.get("rope_parameters") or {}),
        )


def _json(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(json.loads(path.read_bytes()))
