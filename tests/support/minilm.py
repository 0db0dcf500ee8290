"""all-MiniLM-L6-v2, by way of the example that downloads it."""

import os
import runpy
from pathlib import Path

import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "embed_sentences.py")
FILES = ("onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json")


@pytest.fixture(scope="module")
def example():
    try:
        names = runpy.run_path(EXAMPLE)
        names["paths"] = [names["hf_hub_download"](names["REPOSITORY"], file) for file in FILES]
    except Exception as error:  # the clients raise many kinds when there is no network
        if os.environ.get("LANEWISE_REQUIRE_TOOLS") == "1":
            raise
        pytest.skip(f"MiniLM needs huggingface_hub, tokenizers and a network: {error!r}")
    return names
