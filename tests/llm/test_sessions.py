import io
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from lanewise.llm import network
from lanewise.llm.sampling import sampler
from lanewise.llm.text import Text
from support.command import command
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

TOKENS = np.random.default_rng(0).integers(2, 300, 600).tolist()
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("model"), *random_model(tie_word_embeddings=False))


@pytest.fixture(scope="module")
def model(folder):
    return lw.llm.load(folder, context=600)


@pytest.mark.usefixtures("split_small_work")
@pytest.mark.parametrize("bits", [None, 4])
def test_logits_depend_on_neither_the_feeding_nor_the_threads(folder, bits):
    model, results = lw.llm.load(folder, bits=bits), []
    for threads, step in ((1, 257), (3, 257), (3, 1), (1, 50)):
        with lw.options(threads=threads):
            session = model.session()
            logits = [session.feed(TOKENS[:257][i : i + step]) for i in range(0, 257, step)]
            results.append(np.stack([logits[-1], session.feed([9])]))
    assert (results[0].dtype, results[0].shape) == (np.float32, (2, 300))
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def test_bits_quantises_while_loading(folder, model):
    wanted = model.session().feed(TOKENS[:20])
    got = {bits: lw.llm.load(folder, bits=bits).session().feed(TOKENS[:20]) for bits in (4, 8)}
    assert 1e-3 < distance(got[8], wanted) < 0.04 < distance(got[4], wanted) < 0.4


def test_new_prompt_lengths_are_not_planned_in_a_steady_state(model):
    for count in range(1, 257):
        model.session().feed(TOKENS[:count])
    before = counters.planned, lw.stats().compiled
    session = model.session()
    for count in (301, 1, 77, 1, 220):
        session.feed(TOKENS[:count])
    assert (counters.planned, lw.stats().compiled) == before


def test_a_copy_of_the_network_is_ordinary_code(model):
    copy, net = runpy.run_path(network.__file__), model._network
    cache = np.empty((2, 4, 9, 16), np.float16)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        step = lw.jit(partial(copy["forward"], net))
        logits = [step(np.array([TOKENS[i]]), np.array([i]), cache) for i in range(9)]
    np.testing.assert_array_equal(logits[-1], model.session().feed(TOKENS[:9]))


@pytest.mark.parametrize(
    ("tokens", "kind", "message"),
    [
        ([1, 300], IndexError, "the token 300 is out of range; expected 0 to 299"),
        ([-1], IndexError, "the token -1 is out of range"),
        ([1, 2**70], IndexError, "out of range"),
        ([1.0], TypeError, "expected integers"),
        ([], ValueError, "expected one or more"),
        ([[1]], ValueError, r"the shape \(1, 1\)"),
        ([1] * 596, lw.llm.ContextFullError, "600 tokens is full: it has 5, and got 596 more"),
    ],
)
def test_a_session_survives_bad_tokens(model, tokens, kind, message):
    session = model.session()
    session.feed(TOKENS[:5])
    with pytest.raises(kind, match=message) as caught:
        session.feed(tokens)
    assert isinstance(caught.value, lw.Error) and len(session) == 5
    np.testing.assert_array_equal(session.feed(TOKENS[5:]), model.session().feed(TOKENS))
    session.reset()
    np.testing.assert_array_equal(session.feed([3]), model.session().feed([3]))


def test_an_interrupted_prompt_leaves_the_session_as_it_was(model, monkeypatch):
    session, run = model.session(), lw.llm.LanguageModel._run
    session.feed(TOKENS[:5])

    def interrupted(self, ids, positions, cache):
        logits = run(self, ids, positions, cache)
        if positions[0] > 5:
            raise KeyboardInterrupt
        return logits

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lw.llm.LanguageModel, "_run", interrupted)
        session.feed(TOKENS[100:500])
    np.testing.assert_array_equal(session.feed(TOKENS[5:9]), model.session().feed(TOKENS[:9]))


def test_threads_share_one_model(folder, model):
    def tokens(model, seed):
        reply = model.generate(SAMPLE[: 5 + 9 * seed], max_tokens=60, temperature=1, seed=seed)
        return "".join(reply), reply.tokens

    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(partial(tokens, lw.llm.load(folder, context=600)), range(8)))
    assert got == [tokens(model, seed) for seed in range(8)]


def test_a_greedy_reply_follows_the_logits(model):
    reply, session = model.generate("The cats", max_tokens=12), model.session()
    text, wanted = "".join(reply), [session.feed(tokenizer().encode("The cats").ids).argmax()]
    while len(wanted) < 12:
        wanted.append(session.feed(wanted[-1:]).argmax())
    assert reply.tokens == wanted and reply.tokens_per_second > 0
    assert text == tokenizer().decode(wanted).rstrip("\ufffd")


def test_a_reply_ends_at_a_stop_token_or_a_full_context(model, folder, tmp_path):
    list(reply := model.generate("The cats", max_tokens=9))
    settings, tensors = random_model(tie_word_embeddings=False, eos_token_id=[reply.tokens[4]])
    list(stopped := lw.llm.load(write_folder(tmp_path, settings, tensors)).generate("The cats"))
    assert stopped.tokens == reply.tokens[: reply.tokens.index(reply.tokens[4])]

    small = lw.llm.load(folder, context=reply.prompt_tokens + 3)
    with pytest.raises(lw.llm.ContextFullError):
        list(cut := small.generate("The cats"))
    assert cut.tokens == reply.tokens[:4]
    with pytest.raises(lw.llm.ContextFullError):
        small.generate(SAMPLE)


def test_a_conversation_feeds_only_what_is_new(model, monkeypatch):
    session, fed = model.session(), []
    longer = [*HELLO, {"role": "assistant", "content": "Hi"}, *HELLO]
    list(first := session.chat(HELLO, max_tokens=5))
    feed = session.feed
    monkeypatch.setattr(session, "feed", lambda tokens: fed.append(len(tokens)) or feed(tokens))
    second = session.chat(longer, max_tokens=9)
    assert list(second) == list(model.chat(longer, max_tokens=9))
    assert fed[0] <= second.prompt_tokens - first.prompt_tokens


def test_a_character_that_spans_tokens_streams_whole():
    text, sample = Text(tokenizer(), None, {}, frozenset()), "é 日本語 🌍🌍 a"
    tokens = text.encode(sample)
    assert list(text.stream(text.encode("🌍日"), tokens))[:7] == [*"é 日本語 🌍"]
    assert "".join(text.stream([], tokens)) == sample
    assert "".join(text.stream([], text.encode("a🌍")[:-1])) == "a"


def test_a_file_has_its_template(model, tmp_path):
    path = write_gguf(tmp_path / "m", *random_model(tie_word_embeddings=False), extra=add_tokenizer)
    wanted = model.generate("<|im_start|>user: Hello<|im_end|><|im_start|>assistant:", max_tokens=9)
    assert list(lw.llm.load(path).chat(HELLO, max_tokens=9)) == list(wanted)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "chat template failed"),
        (None, "no chat template"),
    ],
)
def test_a_template_runs_in_a_sandbox(template, message, tmp_path):
    model = lw.llm.load(write_folder(tmp_path, *random_model(), template=template))
    with pytest.raises(lw.llm.ModelError, match=message):
        model.chat(list(HELLO))


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ((1, None, 1), [0.1, 0.4, 0, 0.3, 0.2]),
        ((0.5, None, 1), [1, 16, 0, 9, 4]),
        ((1, 2, 1), [0, 4, 0, 3, 0]),
        ((1, None, 0.75), [0, 4, 0, 3, 2]),
        ((1, 3, 0.75), [0, 4, 0, 3, 0]),
        ((1e-30, 9, 1e-9), [0, 1, 0, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(settings, wanted):
    sample, logits = sampler(*settings, seed=0), np.log(np.array([1, 4, 1e-30, 3, 2], "f"))
    shares = np.bincount([sample(logits) for _ in range(4000)], minlength=5) / 4000
    np.testing.assert_allclose(shares, np.divide(wanted, sum(wanted)), rtol=0.2)


@pytest.mark.parametrize(
    "bad", [{"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"max_tokens": 1.5}, {"seed": -1}]
)
def test_bad_settings_are_named_at_once(model, bad):
    with pytest.raises(lw.ArgumentError, match=next(iter(bad))):
        model.generate("Hello", **bad)


def test_a_bad_folder_is_refused(tmp_path):
    settings, tensors = random_model()
    for change, kind, message in [
        ({"model_type": "gpt2"}, lw.UnsupportedError, "the architecture 'gpt2'"),
        ({"use_sliding_window": True}, lw.UnsupportedError, "use_sliding_window"),
        ({"rope_scaling": {"type": "longrope"}}, lw.UnsupportedError, "rope scaling"),
        ({"num_key_value_heads": 3}, lw.llm.ModelError, "sizes do not fit"),
        ({"tie_word_embeddings": False}, lw.llm.ModelError, "lacks lm_head"),
    ]:
        with pytest.raises(kind, match=message):
            lw.llm.load(write_folder(tmp_path, settings | change, tensors))
    weights = write_folder(tmp_path, settings, tensors) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(lw.llm.ModelError, match=r"model\.safetensors is truncated"):
        lw.llm.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        lw.llm.load("models/missing.gguf")


def test_the_command_answers(folder, model):
    run = command("generate", str(folder), "--max-tokens", "9", "Hello")
    assert (run.code, run.out) == (0, "".join(model.chat(HELLO, max_tokens=9)) + "\n")
    assert "9 written at" in run.err and "tokens/s" in run.err
    run = command("generate", str(folder), "Hello", "--context", "2")
    assert run.code == 1 and "the context of 2 tokens is full" in run.err


def test_a_chat_goes_on_after_ctrl_c_and_a_full_context(folder, model, monkeypatch):
    calls, feed = iter(range(1000)), lw.llm.ModelSession.feed
    wanted = "".join(model.chat(HELLO, max_tokens=9))

    def interrupted(self, tokens):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return feed(self, tokens)

    monkeypatch.setattr(lw.llm.ModelSession, "feed", interrupted)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"Hello\n{'x' * 600}\n/reset\nHello\n"))
    run = command("generate", str(folder), "--max-tokens", "9", "--context", "600")
    assert run.code == 0 and run.out.endswith(f"\n{wanted}\n")
    assert [line[:9] for line in run.err.splitlines()[:2]] == ["[stopped]", "error: th"]


@pytest.mark.slow
def test_a_model_from_the_hub_answers_in_four_bits():
    smollm2()
    words = "--bits", "4", "--max-tokens", "20", "What is the capital of France?"
    assert "Paris" in command("generate", "HuggingFaceTB/SmolLM2-135M-Instruct", *words).out
