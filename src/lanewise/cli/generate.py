"""`lanewise generate`: answers a prompt with a language model, or chats."""

import argparse
import sys
from typing import Any

from lanewise import llm
from lanewise.llm.sampling import sampler, whole_number


def add_command(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a GGUF file, or a Hugging Face folder or name")
    add("prompt", metavar="PROMPT", nargs="?", help="without one, it chats")
    add("--bits", type=int, choices=(4, 8), help="quantise float weights while loading")
    add("--context", type=int, help="the most tokens of a conversation (default: up to 4096)")
    add("--max-tokens", type=int, default=256, help="of a reply (default: 256)")
    add("--temperature", type=float, default=0, help="0, the default, takes the likeliest token")
    add("--top-k", type=int, help="sample among this many of the likeliest tokens")
    add("--top-p", type=float, default=1, help="sample among the likeliest with this share")
    add("--seed", type=int, help="makes sampling repeatable")
    add("--system", metavar="TEXT", help="the system message")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add("--threads", type=int, help="the most threads (default: all cores)")


def run_command(arguments: argparse.Namespace) -> int:
    sampling = {name: vars(arguments)[name] for name in ("temperature", "top_k", "top_p", "seed")}
    sampler(**sampling)  # for its errors, before a long download
    sampling["max_tokens"] = whole_number(arguments.max_tokens, "--max-tokens", 0)
    options = {} if arguments.threads is None else {"threads": arguments.threads}
    model = llm.load(arguments.model, bits=arguments.bits, context=arguments.context, **options)
    conversation = _Conversation(model, arguments.system, arguments.raw, sampling)
    if arguments.prompt is not None:
        conversation.answer(arguments.prompt)
    else:
        _chat(conversation)
    return 0


class _Conversation:
    """Without a template, each prompt is a text of its own."""

    def __init__(
        self, model: llm.LanguageModel, system: str | None, is_raw: bool, sampling: dict[str, Any]
    ) -> None:
        self._session, self._sampling = model.session(), sampling
        self._is_raw = is_raw or not model.has_template
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._messages = self._opening

    def reset(self) -> None:
        self._messages = self._opening

    def answer(self, prompt: str) -> None:
        messages, pieces = [*self._messages, {"role": "user", "content": prompt}], []
        if self._is_raw:
            reply = self._session.generate(prompt, **self._sampling)
        else:
            reply = self._session.chat(messages, **self._sampling)
        try:
            for piece in reply:
                pieces.append(piece)
                print(piece, end="", flush=True)
        finally:
            self._messages = [*messages, {"role": "assistant", "content": "".join(pieces)}]
            print(flush=True)
        print(
            f"[{reply.prompt_tokens} tokens read in {reply.prompt_seconds:.2f} s, "
            f"{len(reply.tokens)} written at {reply.tokens_per_second:.1f} tokens/s]",
            file=sys.stderr,
        )


def _chat(conversation: _Conversation) -> None:
    is_typed = sys.stdin.isatty()
    if is_typed:
        print("Ctrl-C stops a reply, /reset starts anew, and /exit ends.", file=sys.stderr)
    while True:
        try:
            line = input("> " if is_typed else "").strip()
        except EOFError:
            return
        if line == "/exit":
            return
        try:
            if line == "/reset":
                conversation.reset()
            elif line:
                conversation.answer(line)
        except KeyboardInterrupt:
            print("[stopped]", file=sys.stderr)
        except llm.ContextFullError as error:
            print(f"error: {error}. /reset starts anew.", file=sys.stderr)
