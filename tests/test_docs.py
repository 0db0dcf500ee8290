"""The manual's examples run.

A page's ```python blocks run in order, in one namespace. Fence a fragment that cannot run as ```py.
"""

import re
from importlib import import_module
from pathlib import Path

import pytest

from lanewise.ops.numpy_names import numpy_function
from lanewise.ops.numpy_table import FUNCTIONS
from support.minilm import example  # noqa: F401

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if _BLOCK.search(page.read_text(encoding="utf-8"))
]
# Each skips the test if its page lacks a package or a model.
NEEDS = {
    "start-pytorch.md": lambda request: pytest.importorskip("torch"),
    "start-onnx.md": lambda request: request.getfixturevalue("example"),
    "start-llm.md": lambda request: import_module("support.language_models").smollm2(),
}


@pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")  # which some examples show
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if page.name in NEEDS:
        NEEDS[page.name](request)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(FUNCTIONS, "ptp", numpy_function("ptp"))  # an example replaces it
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in _BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that errors name the page's line
        exec(compile(padding + block[1], str(page), "exec"), namespace)
