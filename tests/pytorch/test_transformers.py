"""Whole models from transformers, small and with random weights, against eager PyTorch."""

import copy

import pytest

from support.compiled_torch import assert_same, compiled, torch, traces  # noqa: F401

hf = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error::lanewise.PerformanceWarning")

WORDS = 50
LAYER = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32}
TEXT = LAYER | {"intermediate_size": 48, "vocab_size": WORDS}
TOKENS = {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
WHISPER = {"vocab_size": WORDS, "num_mel_bins": 8, "d_model": 32, "max_source_positions": 10}
for side in "encoder", "decoder":
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
T5 = {"vocab_size": WORDS, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32]}


def text(length=12):
    mask = torch.arange(length) < torch.tensor([[length], [length - 3]])
    return {"input_ids": torch.randint(1, WORDS, (2, length)), "attention_mask": mask.long()}


def images():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": text(5)["input_ids"]}


def translation():
    return text() | {"decoder_input_ids": text(5)["input_ids"]}


ARCHITECTURES = {
    "Bert": (TEXT, text),
    "DebertaV2": (TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, text),
    "GPT2": (LAYER | TOKENS | {"vocab_size": WORDS}, text),
    "T5": (T5, translation),
    "Whisper": (WHISPER | TOKENS | {"decoder_start_token_id": 1}, speech),
    "ViT": (LAYER | {"intermediate_size": 48, "image_size": 32, "patch_size": 8}, images),
    "ResNet": (STAGES | {"embedding_size": 16}, images),
    "ConvNext": (STAGES | {"num_stages": 2, "layer_scale_init_value": 1.0}, images),
    "MobileNetV1": ({"depth_multiplier": 0.03, "initializer_range": 0.4}, images),
}


def built(name, options, head="Model"):
    return getattr(hf, name + head)(getattr(hf, f"{name}Config")(**options))


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_a_model_is_one_native_call(name, traces):  # noqa: F811
    options, inputs = ARCHITECTURES[name]
    model, given = built(name, options).eval(), inputs()
    fast = compiled(model, {"freeze": name in ("GPT2", "ResNet")})
    assert_same(fast(**given).last_hidden_state, model(**given).last_hidden_state, 1e-4)
    assert len(traces) == 1


@pytest.mark.parametrize(("cache", "graphs"), [("dynamic", 3), ("static", 2)])
def test_generate(cache, graphs, traces):  # noqa: F811
    model = built("Llama", TEXT | TOKENS | {"num_key_value_heads": 1}, "ForCausalLM").eval()
    options = {"max_new_tokens": 20, "output_logits": True, "return_dict_in_generate": True}
    options |= {"cache_implementation": cache, "input_ids": text()["input_ids"]}
    expected = model.generate(**options)
    model.forward = compiled(model.forward)
    found = model.generate(**options)
    assert torch.equal(found.sequences, expected.sequences)
    assert_same(found.logits, expected.logits)
    assert 2 <= len(traces) <= graphs


def losses(run, model, batches, optimizer):
    found = []
    for step in range(50):
        loss = run(**batches[step % len(batches)]).loss
        loss.backward()
        optimizer.step()
        model.zero_grad()
        found.append(loss.item())
    return torch.tensor(found)


def assert_follows_eager(model, batches, make_optimizer, tolerance):
    twin = copy.deepcopy(model.train())
    ours = losses(compiled(model), model, batches, make_optimizer(model.parameters()))
    theirs = losses(twin, twin, batches, make_optimizer(twin.parameters()))
    assert theirs[-4:].mean() < 0.5 * theirs[:4].mean()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def test_fine_tuning_bert(traces):  # noqa: F811
    options = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    options |= TEXT | {"num_hidden_layers": 2, "problem_type": "single_label_classification"}
    model = built("Bert", options, "ForSequenceClassification")
    batches = [text() | {"labels": torch.tensor([0, 1])} for _ in range(4)]
    assert_follows_eager(model, batches, lambda each: torch.optim.AdamW(each, 2e-3), 1e-3)
    assert len(traces) == 2


def test_fine_tuning_resnet_18(traces):  # noqa: F811
    options = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [8, 16, 16, 32]}
    options |= {"embedding_size": 8, "num_labels": 8, "problem_type": "single_label_classification"}
    model = built("ResNet", options, "ForImageClassification")
    batches = [{"pixel_values": x, "labels": torch.arange(8)} for x in torch.randn(2, 8, 3, 64, 64)]
    assert_follows_eager(model, batches, lambda each: torch.optim.SGD(each, 3e-3, 0.9), 0.05)
    assert len(traces) == 2
