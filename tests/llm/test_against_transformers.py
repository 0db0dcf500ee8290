"""Float weights give the logits that transformers does."""

import importlib.util

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support import tools
from support.language_models import SAMPLE, distance, random_model, smollm2, write_folder

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = {"original_max_position_embeddings": 128}
MODELS = {
    "llama 3": dict(rope_scaling=LLAMA3 | TRAINED),
    "llama with biases": dict(
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=False,
        num_key_value_heads=4,
        rope_scaling={"type": "linear", "factor": 2.0},
    ),
    "qwen2": dict(model_type="qwen2", rope_scaling={"type": "yarn", "factor": 8.0} | TRAINED),
    "qwen3": dict(
        model_type="qwen3", head_dim=32, num_key_value_heads=1, tie_word_embeddings=False
    ),
}


@pytest.fixture(scope="module")
def transformers():
    for name in ("torch", "transformers"):
        if importlib.util.find_spec(name) is None:
            tools.give_up(f"{name} is not installed")
    return importlib.import_module("transformers")


def their_logits(transformers, folder, tokens):
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_kernels=False
    )
    with torch.no_grad():
        return model, model(torch.tensor([tokens])).logits[0].numpy()


def distances(model, tokens, wanted, stops):
    session = model.session()
    return [distance(session.feed(tokens[len(session) : n]), wanted[n - 1]) for n in stops]


@pytest.mark.parametrize("name", MODELS)
def test_random_models(transformers, name, tmp_path):
    settings, tensors = random_model(**MODELS[name])
    if name == "qwen2":
        tensors = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in tensors.items()}
    folder = write_folder(tmp_path, settings, tensors, shards=1 + 2 * (name == "qwen3"))
    tokens = np.random.default_rng(0).integers(300, size=300).tolist()
    theirs, wanted = their_logits(transformers, folder, tokens)
    model = lw.llm.load(folder, cache_dtype=np.float32)
    assert max(distances(model, tokens, wanted, [1, 2, 299, 300])) < 3e-5

    theirs.save_pretrained(tmp_path / "saved")  # which spells the settings in the newest way
    assert max(distances(lw.llm.load(tmp_path / "saved"), tokens, wanted, [300])) < 2e-3


def test_smollm2(transformers):
    folder = smollm2()
    model, tokenizer = lw.llm.load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": SAMPLE * 6}]
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    _, wanted = their_logits(transformers, folder, tokens)
    assert len(tokens) > 260
    assert max(distances(model, tokens, wanted, [40, 41, 258, 259, len(tokens)])) < 3e-3
    reply = model.chat(messages, max_tokens=1)
    assert "".join(reply) == tokenizer.decode([wanted[-1].argmax()])
    assert reply.prompt_tokens == len(tokens)
