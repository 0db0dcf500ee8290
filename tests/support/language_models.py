"""Small random language models, written as Hugging Face folders and as GGUF files."""

import json
import os

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
)
SAMPLE = "The 12345 cats' tails weren't still.\n\n  Naïve  café, 日本語 🌍! IT'S <|im_end|> over.\t"
_SETTINGS = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 300,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000.0,
    "tie_word_embeddings": True,
}


def tokenizer():
    """Bytes, two special tokens, and enough merges for 300 tokens."""
    result = Tokenizer(models.BPE())
    result.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    result.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    result.train_from_iterator([SAMPLE.encode("ascii", "ignore").decode(), __doc__], trainer)
    return result


def random_model(model_type="llama", **changes):
    """The settings and the tensors, under Hugging Face's names."""
    c, rng = _SETTINGS | {"model_type": model_type} | changes, np.random.default_rng(0)
    width, inner, depth = c["hidden_size"], c["intermediate_size"], c["head_dim"]
    queries, keys = c["num_attention_heads"] * depth, c["num_key_value_heads"] * depth
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    if model_type == "qwen3":
        layer |= {"self_attn.q_norm": (depth,), "self_attn.k_norm": (depth,)}
    shapes = {"model.embed_tokens": (c["vocab_size"], width), "model.norm": (width,)}
    for i in range(c["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    if not c["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    biased = ("q_proj", "k_proj", "v_proj") * (model_type == "qwen2")
    biased += ("q_proj", "k_proj", "v_proj", "o_proj") * c.get("attention_bias", False)
    biased += ("gate_proj", "up_proj", "down_proj") * c.get("mlp_bias", False)
    tensors = {}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape, np.float32)
        tensors[f"{name}.weight"] = 1 + noise / 4 if len(shape) == 1 else noise / shape[1] ** 0.5
        if name.endswith(biased):
            tensors[f"{name}.bias"] = rng.standard_normal(shape[0], np.float32) / 2
    return c, tensors


def write_folder(folder, settings, tensors, shards=1, template=TEMPLATE):
    folder.mkdir(exist_ok=True)
    files = {"config.json": settings}
    files["tokenizer_config.json"] = {"chat_template": template, "eos_token": "<|im_end|>"}
    places = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(tensors)}
    if shards > 1:
        files["model.safetensors.index.json"] = {"metadata": {}, "weight_map": places}
    for file in set(places.values()):
        part = {name: tensor for name, tensor in tensors.items() if places[name] == file}
        save_file(part, folder / (file if shards > 1 else "model.safetensors"), {"format": "pt"})
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def write_gguf(path, c, tensors, types=lambda name: "F32", extra=lambda writer: None):
    """`types` names the type of each matrix. One that is bytes already has it."""
    architecture = c["model_type"]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(c["max_position_embeddings"])
    writer.add_embedding_length(c["hidden_size"])
    writer.add_feed_forward_length(c["intermediate_size"])
    writer.add_block_count(c["num_hidden_layers"])
    writer.add_head_count(c["num_attention_heads"])
    writer.add_head_count_kv(c["num_key_value_heads"])
    writer.add_key_length(c["head_dim"])
    writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
    writer.add_rope_freq_base(c["rope_theta"])
    extra(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, c["num_hidden_layers"])
    for source, tensor in tensors.items():
        name = names.get_name(source, (".weight", ".bias"))
        if architecture == "llama" and ("q_proj" in source or "k_proj" in source):
            halves = tensor.reshape(-1, 2, c["head_dim"] // 2, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType[types(name) if tensor.ndim > 1 else "F32"]
        data = tensor if tensor.dtype == np.uint8 else gguf.quantize(tensor, kind)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def add_tokenizer(writer, source=None, words="gpt-2"):
    described = json.loads((source or tokenizer()).to_str())
    vocabulary, special = described["model"]["vocab"], {t["id"] for t in described["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(words)
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if i in special else 1 for i in range(len(vocabulary))])
    writer.add_token_merges([" ".join(pair) for pair in described["model"]["merges"]])
    writer.add_bos_token_id(vocabulary["<|im_start|>"])
    writer.add_eos_token_id(vocabulary["<|im_end|>"])
    writer.add_chat_template(TEMPLATE)


def smollm2():
    """The folder of the real model."""
    from huggingface_hub import snapshot_download

    try:
        files = ["*config.json", "tokenizer.json", "model.safetensors"]
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    except Exception as error:  # the client raises many kinds when there is no network
        if os.environ.get("LANEWISE_REQUIRE_TOOLS") == "1":
            raise
        pytest.skip(f"SmolLM2 needs a network: {error!r}")


def distance(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
