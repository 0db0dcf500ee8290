"""Makes GGUF files by name, such as 135M-Q4_0, in $MODELS_DIR.

135M and 360M are SmolLM2, and 1B has random weights in the shapes of Llama 3.2. llama.cpp quantises
them: pip install llama-cpp-python==0.3.38, which builds it for this CPU.
"""

import ctypes
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

MODELS = Path(os.environ.get("MODELS_DIR") or Path(tempfile.gettempdir(), "lanewise-models"))
ONE_BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


def write_f16(size, path):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    is_random, rng = size == "1B", np.random.default_rng(0)
    repository = f"HuggingFaceTB/SmolLM2-{'135M' if is_random else size}-Instruct"
    files = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    config, tokenizer, _, weights = (Path(hf_hub_download(repository, name)) for name in files)
    c = json.loads(config.read_text()) | (ONE_BILLION if is_random else {})
    width, inner, layers, heads, kv_heads = map(c.get, ONE_BILLION)
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
    writer.add_rope_freq_base(c["rope_theta"])
    writer.add_rope_dimension_count(width // heads)
    writer.add_vocab_size(c["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    words = json.loads(tokenizer.read_text())
    vocabulary, special = words["model"]["vocab"], {t["id"] for t in words["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if i in special else 1 for i in range(len(vocabulary))])
    gguf.SpecialVocab(config.parent, load_merges=True).add_to_gguf(writer)
    tensors = load_file(weights)

    def add(name, source, shape, rotary_heads=0):
        if not is_random:
            w = tensors[f"model.{source}.weight"].float().numpy()
        else:
            w = np.ones(shape, "f") if len(shape) == 1 else rng.standard_normal(shape, "f") / 50
        if rotary_heads:  # GGUF's llama rotates neighbours, and the checkpoint halves
            w = w.reshape(rotary_heads, 2, -1, width).swapaxes(1, 2).reshape(shape)
        writer.add_tensor(f"{name}.weight", w if w.ndim == 1 else w.astype(np.float16))

    add("token_embd", "embed_tokens", (c["vocab_size"], width))
    add("output_norm", "norm", (width,))
    keys = width // heads * kv_heads, width
    for layer in range(layers):
        for name, source, *rest in [
            ("attn_norm", "input_layernorm", (width,)),
            ("attn_q", "self_attn.q_proj", (width, width), heads),
            ("attn_k", "self_attn.k_proj", keys, kv_heads),
            ("attn_v", "self_attn.v_proj", keys),
            ("attn_output", "self_attn.o_proj", (width, width)),
            ("ffn_norm", "post_attention_layernorm", (width,)),
            ("ffn_gate", "mlp.gate_proj", (inner, width)),
            ("ffn_up", "mlp.up_proj", (inner, width)),
            ("ffn_down", "mlp.down_proj", (width, inner)),
        ]:
            add(f"blk.{layer}.{name}", f"layers.{layer}.{source}", *rest)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def make(name):
    path, (size, kind) = MODELS / f"{name}.gguf", name.split("-")
    MODELS.mkdir(parents=True, exist_ok=True)
    if not path.exists() and kind == "F16":
        write_f16(size, path)
    elif not path.exists():
        import llama_cpp

        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(
            bytes(make(f"{size}-F16")), bytes(path), ctypes.byref(options)
        ):
            raise RuntimeError(f"llama.cpp could not write {name}")
    return path


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(make(name), flush=True)
