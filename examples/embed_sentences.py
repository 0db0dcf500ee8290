"""Embeds sentences with all-MiniLM-L6-v2, and shows how alike they are.

pip install huggingface_hub "tokenizers<1"
python examples/embed_sentences.py ["a sentence" "another" ...]
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import lanewise as lw

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST_TEXT = 256  # tokens
SENTENCES = [
    "A cat is sleeping on the sofa.",
    "The kitten naps on the couch all afternoon.",
    "Interest rates rose again.",
]


@lw.jit
def pooled(states, mask):
    """The mean of each sentence's tokens, scaled to length 1."""
    total = np.sum(np.where(mask[:, :, None] != 0, states, 0), axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def tokenize(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST_TEXT)
    texts = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([text.ids for text in texts], np.int64),
        "attention_mask": np.array([text.attention_mask for text in texts], np.int64),
        "token_type_ids": np.array([text.type_ids for text in texts], np.int64),
    }


def main(sentences):
    model = lw.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    inputs = tokenize(sentences)
    embeddings = pooled(model.run(inputs)["last_hidden_state"], inputs["attention_mask"])
    for sentence, cosines in zip(sentences, lw.matmul(embeddings, embeddings.T), strict=True):
        print(*(f"{cosine:5.2f}" for cosine in cosines), "", sentence)


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
