"""The perplexity of each form of a model, on one text. Lower is better.

    python perplexity.py 135M-F16 135M-Q4_0 HuggingFaceTB/SmolLM2-135M-Instruct:4
    python perplexity.py 135M-Q4_0 --engine llama.cpp

A name is one of gguf_files.py, or a model of Hugging Face with its `bits` after a colon.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from gguf_files import make

import lanewise as lw
from race import engine_for

TEXT, COUNT = Path(__file__).with_name("text.txt"), 1024


def perplexity(name, engine, **options):
    source, _, bits = name.partition(":")
    source = source if "/" in source else make(source)
    model = lw.llm.load(source, bits=int(bits) if bits else None, context=COUNT, **options)
    feed = model.session().feed if engine == "lanewise" else engine_for(engine, source, COUNT)[1]
    tokens, losses = model.tokenizer.encode(TEXT.read_text("utf-8")).ids[:COUNT], []
    for token, following in pairwise(tokens):
        logits = feed([token]).astype(np.float64)
        losses.append(np.log(np.exp(logits - logits[following]).sum()))
    return np.exp(np.mean(losses)), len(tokens)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+")
    parser.add_argument("--engine", default="lanewise", choices=["lanewise", "llama.cpp"])
    parser.add_argument("--precision", default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    for name in options.pop("names"):
        print("{:40}{:.2f} on {} tokens".format(name, *perplexity(name, **options)), flush=True)
