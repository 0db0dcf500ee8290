"""How close MiniLM's embeddings of real sentences stay to ONNX Runtime's in f32.

Each precision stands beside the published int8 file. The sentences are from our own manual.
"""

import re
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from model_race import runner
from tokenizers import Tokenizer

import models

SENTENCES = 100


def sentences():
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    text = " ".join(" ".join(page.read_text("utf-8") for page in pages).split())
    found = re.findall(r"(?<=\. )[A-Z][a-z]* [a-z ,']{40,}\.", text)
    return found[:: max(1, len(found) // SENTENCES)][:SENTENCES]


def embeddings(engine, name, precision, tokens):
    run, rows = runner(engine, str(models.make(name)[0]), precision), []
    for ids in tokens:
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        rows.append(run(feeds)["last_hidden_state"][0].mean(0, np.float64))
    return np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True)


if __name__ == "__main__":
    tokenizer = Tokenizer.from_file(hf_hub_download(models.MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokens = [np.array([tokenizer.encode(each).ids], np.int64) for each in sentences()]
    exact = embeddings("onnxruntime", "minilm", None, tokens)
    sides = {name: ("lanewise", "minilm", name) for name in ("highest", "high", "medium", "low")}
    sides["the int8 file"] = "onnxruntime", "minilm_int8", None
    for title, side in sides.items():
        distances = ((embeddings(*side, tokens) - exact) ** 2).sum(1) / 2
        print(f"{title:14} 1 - cosine: mean {distances.mean():.1e}, worst {distances.max():.1e}")
    print(f"{len(tokens)} sentences")
