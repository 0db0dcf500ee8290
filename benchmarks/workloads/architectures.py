"""Models from transformers at their published sizes, with random weights, and their inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

TOKENS = 128
_PROBLEM = "single_label_classification"  # a first call would set it, and be compiled twice
Case = tuple[Any, dict[str, Any]]  # a model, and the arguments of a call


def _text(config: Any, batch: int) -> dict[str, Any]:
    tokens = torch.randint(config.vocab_size, (batch, TOKENS))
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _encoder(config: Any) -> Callable[[int], Case]:
    def case(batch: int) -> Case:
        config.problem_type = _PROBLEM
        model = hf.AutoModelForSequenceClassification.from_config(config)
        return model, _text(config, batch) | {"labels": torch.randint(2, (batch,))}

    return case


def _decoder(config: Any) -> Callable[[int], Case]:
    def case(batch: int) -> Case:
        inputs = _text(config, batch) | {"use_cache": False}
        return hf.AutoModelForCausalLM.from_config(config), inputs | {"labels": inputs["input_ids"]}

    return case


def _vision(config: Any) -> Callable[[int], Case]:
    def case(batch: int) -> Case:
        config.num_labels, config.problem_type = 1000, _PROBLEM
        images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
        model = hf.AutoModelForImageClassification.from_config(config)
        return model, {"pixel_values": images, "labels": labels}

    return case


def _whisper(batch: int) -> Case:
    config = hf.WhisperConfig()  # the tiny one
    tokens = torch.randint(config.vocab_size, (batch, 32))
    inputs = {"input_features": torch.randn(batch, 80, 3000), "decoder_input_ids": tokens}
    return hf.WhisperForConditionalGeneration(config), inputs | {
        "labels": tokens,
        "use_cache": False,
    }


_SMALL = {"hidden_size": 384, "intermediate_size": 1536}
_SMOLLM = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152}
_SMOLLM |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
_BASIC = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}

ARCHITECTURES: dict[str, Callable[[int], Case]] = {
    "minilm": _encoder(hf.BertConfig(num_hidden_layers=6, **_SMALL)),
    "bert-base": _encoder(hf.BertConfig()),
    "distilgpt2": _decoder(hf.GPT2Config(n_layer=6)),
    "smollm2-135m": _decoder(hf.LlamaConfig(tie_word_embeddings=True, **_SMOLLM)),
    "vit-small": _vision(hf.ViTConfig(num_attention_heads=6, **_SMALL)),
    "whisper-tiny": _whisper,
    "resnet-18": _vision(hf.ResNetConfig(**_BASIC)),
    "resnet-50": _vision(hf.ResNetConfig()),
    "mobilenet-v2": _vision(hf.MobileNetV2Config(initializer_range=0.2)),
    "convnext-tiny": _vision(hf.ConvNextConfig()),
}
