"""all-MiniLM-L6-v2 with its real weights, downloaded from Hugging Face."""

from collections import Counter

import numpy as np

import lanewise as lw
from support.minilm import example  # noqa: F401
from support.onnx_models import assert_close, kinds, reference


def test_minilm_agrees_with_onnx_runtime(example):  # noqa: F811
    path = example["paths"][0]
    model = lw.onnx.load(path)
    for sentences in (example["SENTENCES"], ["One long sentence, and then some more. " * 14]):
        inputs = example["tokenize"](sentences)
        assert_close(model.run(inputs), reference(path, inputs), 1e-4)
    steps = Counter(kinds(stage.title for stage in model.prepare(inputs).profile(1)))
    assert (steps["matmul"], steps["attention"], steps["layer_norm"]) == (24, 6, 13)
    assert steps.total() <= 46


def test_quantised_minilm_gives_the_same_embeddings(example):  # noqa: F811
    path, inputs = example["paths"][1], example["tokenize"](example["SENTENCES"])
    mask = inputs["attention_mask"][:, :, None]
    assert not mask.all()
    ours, theirs = (
        np.sum(results["last_hidden_state"] * mask, axis=1)
        for results in (lw.onnx.load(path).run(inputs), reference(path, inputs))
    )
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    assert (np.sum(ours * theirs, axis=1) / lengths).min() >= 0.99


def test_the_example_finds_the_sentences_that_are_alike(example, capsys):  # noqa: F811
    example["main"](example["SENTENCES"])
    itself, kitten, rates = map(float, capsys.readouterr().out.split()[:3])
    assert itself == 1 and kitten > 0.5 > 0.2 > rates
