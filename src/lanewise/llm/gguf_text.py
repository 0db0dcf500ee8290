"""The tokenizer that a GGUF file describes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.processors import TemplateProcessing

import lanewise as lw
from lanewise.llm.errors import ModelError
from lanewise.llm.text import Text

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
# How each kind of vocabulary cuts a text into words, by one pattern after the other.
_WORDS = {
    "default": [r"[\p{P}\$\+<=>\^~\|]+", _GPT2, r"\p{N}+", r"[0-9][0-9][0-9]"],
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    **{name: [_QWEN2] for name in ("qwen2", "deepseek-r1-qwen")},
    **{name: [_LLAMA3] for name in ("llama3", "llama-v3", "llama-bpe")},
}
# A file names one end token, and instruction-tuned models end their turns with these too.
_ENDS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>", "<|end_of_text|>")


def text_of(get: Callable[..., Any]) -> Text:
    """`get(key, default)` reads the file's metadata."""

    def setting(name: str, default: Any = None) -> Any:
        return get(f"tokenizer.ggml.{name}", default)

    kind, tokens = setting("model"), setting("tokens")
    if not tokens:
        raise ModelError("the file has no tokenizer; feed a session with tokens instead")
    vocabulary = dict(zip(tokens, range(len(tokens)), strict=True))
    if kind == "gpt2":
        words = setting("pre", "default")
        tokenizer = _byte_pairs(vocabulary, setting("merges", []), words)
        starts = _WORDS[words] == [_LLAMA3]
    elif kind == "llama":
        tokenizer = _pieces(vocabulary, setting("scores"), setting("add_space_prefix", True))
        starts = True
    else:
        raise lw.UnsupportedError(f"the tokenizer is of the kind {kind!r}; expected gpt2 or llama")
    types = list(zip(tokens, setting("token_type", []), strict=False))
    for marked in (TokenType.CONTROL, TokenType.USER_DEFINED):
        special = marked == TokenType.CONTROL
        tokenizer.add_tokens(
            [AddedToken(t, special=special, normalized=False) for t, of in types if of == marked]
        )
    ids = {name: setting(f"{name}_token_id") for name in ("bos", "eos", "eot", "eom")}
    if setting("add_bos_token", starts) and ids["bos"] is not None:
        tokenizer.post_processor = TemplateProcessing(
            "bos $A", special_tokens=[("bos", ids["bos"])]
        )
    stops = {ids["eos"], ids["eot"], ids["eom"], *map(vocabulary.get, _ENDS)} - {None}
    names = {f"{name}_token": tokens[number] for name, number in ids.items() if number is not None}
    return Text(tokenizer, get("tokenizer.chat_template"), names, frozenset(stops))


def _byte_pairs(vocabulary: dict[str, int], merges: list[str], words: str) -> Any:
    if words not in _WORDS:
        raise lw.UnsupportedError(
            f"the tokenizer cuts words as {words!r}; expected one of {', '.join(_WORDS)}"
        )
    pairs: Any = [tuple(merge.split(" ", 1)) for merge in merges]
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, ignore_merges=_WORDS[words] == [_LLAMA3]))
    if _WORDS[words] == [_QWEN2]:
        tokenizer.normalizer = normalizers.NFC()
    cuts: list[Any] = [pre_tokenizers.Split(Regex(each), "isolated") for each in _WORDS[words]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _pieces(vocabulary: dict[str, int], scores: list[float], adds_space: bool) -> Any:
    """SentencePiece's: any two pieces that form a third merge, the highest score first."""
    pairs = [
        (piece[:cut], piece[cut:])
        for piece in sorted(vocabulary, key=lambda piece: -scores[vocabulary[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in vocabulary and piece[cut:] in vocabulary
    ]
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, byte_fallback=True))
    space: list[Any] = [normalizers.Prepend("▁")] * adds_space
    tokenizer.normalizer = normalizers.Sequence([*space, normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(adds_space), 0)])
    return tokenizer
