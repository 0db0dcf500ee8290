"""Lanewise beside llama.cpp on the same GGUF file. A ratio above 1 means that we are faster.

    python race.py 135M-Q4_0 135M-Q8_0 1B-Q4_K_M [--prompt 2048] [--us llama.cpp]

A turn is a prompt of 128 tokens, and then 32 tokens one by one. llama.cpp gets the better of its
times with and without flash attention. Build it for this CPU: conda-forge's has no AVX2.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from gguf_files import make

sys.path.append(str(Path(__file__).parents[1] / "traffic"))
from sides import THREADS, Side

DECODED = 32


def engine_for(engine, path, context, flash=False):
    """Its `reset` and its `feed`."""
    if engine == "lanewise":
        import lanewise as lw

        lw.configure(threads=THREADS)
        session = lw.llm.load(path, context=context).session()
        return session.reset, session.feed
    import llama_cpp

    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    llama = llama_cpp.Llama(str(path), n_ctx=context, flash_attn=flash, verbose=False, **threads)
    words = (llama.n_vocab(),)

    def feed(tokens):
        llama.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), words)

    return llama.reset, feed


def reading_timer(size):
    """Times reading this many bytes: the best of one, two, four and eight streams a thread."""
    import lanewise as lw

    data = np.ones(size // 32 * 8, np.int32)
    highest = lw.jit(lambda first, *others: sum(others, first).max())
    reads = [highest.prepare(*np.split(data, streams)).run for streams in (1, 2, 4, 8)]

    def seconds(read):
        start = time.perf_counter()
        read()
        return time.perf_counter() - start

    return lambda: min(np.median([seconds(read) for _ in range(5)]) for read in reads)


def turns(engine, path, prompt, flash=False):
    """For each turn, the seconds of the prompt, a token and reading the weights, and the logits."""
    tokens = np.random.default_rng(0).integers(300, 5000, prompt + DECODED).tolist()
    reset, feed = engine_for(engine, path, prompt + 128, flash)
    reading = reading_timer(weight_bytes(path)) if engine == "lanewise" else lambda: np.nan
    while True:
        reset()
        start = time.perf_counter()
        feed(tokens[:prompt])
        middle = time.perf_counter()
        for token in tokens[prompt:]:
            logits = feed([token])
        token_seconds = (time.perf_counter() - middle) / DECODED
        yield middle - start, token_seconds, reading(), np.array(logits)


def weight_bytes(path):
    from lanewise.llm.gguf_file import GgufFile

    return GgufFile(path).weight_bytes


def wanted_logits(name, prompt):
    """The F16 file's in llama.cpp."""
    path = make(name.split("-")[0] + "-F16")
    saved = path.with_suffix(f".{prompt}.npy")
    if not saved.exists():
        with Side(turns, "llama.cpp", path, prompt) as reference:
            np.save(saved, reference.take()[0][-1])
    return np.load(saved)


def race(name, us, prompt, count):
    path, want = make(name), wanted_logits(name, prompt)
    with ExitStack() as stack:
        jobs = (us, path, prompt), ("llama.cpp", path, prompt), ("llama.cpp", path, prompt, True)
        sides = [stack.enter_context(Side(turns, *job)) for job in jobs]
        errors = [np.linalg.norm(s.take()[0][-1] - want) / np.linalg.norm(want) for s in sides]
        times = np.array([[side.take()[0][:3] for side in sides] for _ in range(count)])
    ratios = np.median(times[:, 1:, :2] / times[:, :1, :2], 0).min(0)
    whole, token, reading = np.median(times[:, 0], 0)
    return (
        f"prompt {ratios[0]:.2f}x ({prompt / whole:.0f} tokens/s), "
        f"decode {ratios[1]:.2f}x ({1 / token:.0f} tokens/s, "
        f"{reading / token:.0%} of {weight_bytes(path) / reading / 1e9:.0f} GB/s), "
        f"error {errors[0]:.3f} (theirs {max(errors[1:]):.3f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+")
    parser.add_argument("--us", default="lanewise", choices=["lanewise", "llama.cpp"])
    parser.add_argument("--prompt", type=int, default=128, help="its number of tokens")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    for name in args.names:
        print(f"{name:14}{race(name, args.us, args.prompt, args.turns)}", flush=True)
