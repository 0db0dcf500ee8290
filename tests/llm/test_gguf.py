import struct

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

import lanewise as lw
from lanewise.llm import gguf_blocks
from support.language_models import (
    SAMPLE,
    add_tokenizer,
    distance,
    random_model,
    smollm2,
    tokenizer,
    write_folder,
    write_gguf,
)
from support.processes import run_python

TOKENS = list(range(5, 200, 5))
TYPES = gguf.GGMLQuantizationType
SCALES_AT = {"Q4_1": (0, 2), "Q5_1": (0, 2), "Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}


def random_blocks(kind, shape, rng):
    """Any bytes, but for scales that are finite and give weights of about 1/16."""
    weights, size = gguf.GGML_QUANT_SIZES[TYPES[kind]]
    blocks = rng.integers(256, size=(shape[0], shape[1] // weights, size), dtype=np.uint8)
    unit = {"Q8_0": 1e-3, "Q4_K": 2e-4, "Q5_K": 1e-4, "Q6_K": 5e-5}.get(kind, 5e-3)
    for start in SCALES_AT.get(kind, (0,)):
        scales = rng.standard_normal((*blocks.shape[:2], 1)) * unit
        blocks[..., start : start + 2] = scales.astype(np.float16).view(np.uint8)
    return blocks.reshape(shape[0], -1)


def logits(path, **options):
    session = lw.llm.load(path, **options).session()
    return np.stack([session.feed(TOKENS), session.feed([7])])


@pytest.mark.parametrize("kind", gguf_blocks.ENCODINGS)
def test_each_type_decodes_as_in_the_gguf_package(kind):
    blocks = random_blocks(kind, (301, 2048), np.random.default_rng(0))
    wanted = gguf.dequantize(blocks, TYPES[kind])
    got = lw.take(gguf_blocks.operand(kind, blocks), np.arange(301))
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-7 * abs(wanted).max())


def test_a_file_of_mixed_types_is_its_decoded_weights(tmp_path):
    settings, tensors = random_model(hidden_size=256, intermediate_size=256, head_dim=64)
    kinds = {
        "embed": "Q6_K",
        "q_proj": "Q4_K",
        "k_proj": "Q4_K",
        "v_proj": "Q6_K",
        "o_proj": "Q5_0",
    }
    rng, blocks = np.random.default_rng(0), {}
    for name, tensor in tensors.items():
        if tensor.ndim == 2:
            kind = next((kinds[part] for part in kinds if part in name), "Q4_K")
            blocks[name] = random_blocks(kind, tensor.shape, rng)
            tensors[name] = gguf.dequantize(blocks[name], TYPES[kind])
    by_role = {"token_embd": "Q6_K", "attn_v": "Q6_K", "attn_output": "Q5_0"}
    path = tmp_path / "mixed.gguf"
    write_gguf(path, settings, tensors | blocks, lambda n: by_role.get(n.split(".")[-2], "Q4_K"))
    wanted = logits(write_folder(tmp_path, settings, tensors))
    assert distance(logits(path, precision="highest"), wanted) < 1e-3
    assert 1e-3 < distance(logits(path), wanted) < 0.05


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        (dict(attention_bias=True), "F32"),
        (dict(model_type="qwen2"), "BF16"),
        (dict(model_type="qwen3", head_dim=32, tie_word_embeddings=False), "F16"),
    ],
)
def test_a_file_gives_the_logits_of_its_folder(changes, kind, tmp_path):
    settings, tensors = random_model(**changes)
    for name, tensor in tensors.items():
        tensors[name] = gguf.dequantize(gguf.quantize(tensor, TYPES[kind]), TYPES[kind])
    path = write_gguf(tmp_path / "m.gguf", settings, tensors, lambda _: kind)
    assert distance(logits(path), logits(write_folder(tmp_path, settings, tensors))) < 5e-4


@pytest.mark.parametrize("kind", ["linear", "yarn", "factors"])
def test_rope_scaling(kind, tmp_path):
    def add_scaling(writer):
        if kind == "factors":  # as files of Llama 3 have them
            writer.add_tensor("rope_freqs.weight", np.full(8, 4, np.float32))
        else:
            writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
            writer.add_rope_scaling_factor(4.0)
            writer.add_rope_scaling_orig_ctx_len(64)

    scaling = {"factor": 4.0, "original_max_position_embeddings": 64}
    model = random_model(rope_scaling=scaling | {"type": "yarn" if kind == "yarn" else "linear"})
    got = logits(write_gguf(tmp_path / "scaled.gguf", *model, extra=add_scaling))
    assert distance(got, logits(write_folder(tmp_path, *model))) < 5e-4
    assert distance(got, logits(write_gguf(tmp_path / "plain.gguf", *model))) > 0.05


def tokenizer_of(path, add):
    return lw.llm.load(write_gguf(path / "m.gguf", *random_model(), extra=add)).tokenizer


def test_the_tokenizer_of_smollm2(tmp_path):
    theirs = Tokenizer.from_file(f"{smollm2()}/tokenizer.json")
    ours = tokenizer_of(tmp_path, lambda writer: add_tokenizer(writer, theirs, "smollm"))
    assert ours.encode(SAMPLE).ids == theirs.encode(SAMPLE).ids
    assert ours.decode(ours.encode(SAMPLE).ids, skip_special_tokens=False) == SAMPLE


@pytest.mark.parametrize(
    ("words", "expected", "start"),
    [
        ("gpt-2", ["IT", "'", "S", " 12345", ".", "\n", "\n", "(", "a"], []),
        ("qwen2", ["IT", "'S", " ", *"12345", ".\n\n", "(a"], []),
        ("llama-bpe", ["IT", "'S", " ", "123", "45", ".\n\n", "(a"], [0]),
    ],
)
def test_how_each_family_cuts_words(words, expected, start, tmp_path):
    ours, text = tokenizer_of(tmp_path, lambda w: add_tokenizer(w, None, words)), "".join(expected)
    assert [text[slice(*span)] for _, span in ours.pre_tokenizer.pre_tokenize_str(text)] == expected
    assert ours.encode("a").ids == [*start, tokenizer().token_to_id("a")]


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(tmp_path):
    pieces = ["<s>", "<0xC3>", "<0xA9>", *"▁abc", "ab", "bc", "▁a", "▁abc"]

    def add(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(pieces)
        writer.add_token_scores([0.0] * 7 + [-2.0, -1.0, -3.0, -4.0])
        writer.add_token_types([3, 6, 6] + [1] * 8)
        writer.add_bos_token_id(0)

    ours = tokenizer_of(tmp_path, add)
    ids = ours.encode("abc abé").ids
    assert [pieces[i] for i in ids] == ["<s>", "▁abc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert ours.decode(ids) == "abc abé"


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", *random_model(), extra=add_tokenizer)
    data = path.read_bytes()
    for size in (0, 3, *range(4, 8000, 97), len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(lw.llm.ModelError, match=r"m\.gguf (is truncated|starts with)"):
            lw.llm.load(path)


@pytest.mark.parametrize(("number", "name"), [(TYPES.Q2_K, "Q2_K"), (999, "999")])
def test_an_unknown_tensor_type_is_named(number, name, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", *random_model())
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"token_embd.weight") + 17 + 4 + 16, number)
    path.write_bytes(data)
    with pytest.raises(lw.UnsupportedError, match=f"token_embd.weight has the tensor type {name}"):
        lw.llm.load(path)


def test_what_a_file_lacks_is_named(tmp_path):
    settings, tensors = random_model()
    path = tmp_path / "m.gguf"
    with pytest.raises(lw.UnsupportedError, match="the architecture 'mamba'"):
        lw.llm.load(write_gguf(path, settings | {"model_type": "mamba"}, tensors))
    with pytest.raises(lw.llm.ModelError, match=r"lacks the tensor blk\.2\.attn_norm"):
        lw.llm.load(write_gguf(path, settings | {"num_hidden_layers": 3}, tensors))
    with pytest.raises(lw.llm.ModelError, match=r"ffn_gate\.weight has the shape \(96, 64\)"):
        lw.llm.load(write_gguf(path, settings | {"intermediate_size": 32}, tensors))
    with pytest.raises(lw.llm.ModelError, match="no tokenizer"):
        lw.llm.load(write_gguf(path, settings, tensors)).generate("Hello")
    with pytest.raises(lw.UnsupportedError, match="cuts words as 'tekken'"):
        tokenizer_of(tmp_path, lambda writer: add_tokenizer(writer, None, "tekken"))


def test_a_quantised_file_imports_nothing_slow(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", *random_model(), lambda _: "Q8_0")
    code = f"import sys, lanewise as lw; lw.llm.load({str(path)!r}); print(*sys.modules)"
    assert not {"ml_dtypes", "huggingface_hub", "tokenizers"} & {*run_python(code).split()}
