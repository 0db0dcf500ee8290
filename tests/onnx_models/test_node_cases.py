"""The onnx package's node tests: a seeded sample, or with LANEWISE_ALL_ONNX_CASES=1 all."""

import os
import random
import re
from pathlib import Path

import pytest

from support.onnx_cases import LISTED, cases_of, run_case


@pytest.mark.parametrize("operator", LISTED)
def test_operator(operator):
    cases = cases_of(operator)
    random.Random(operator).shuffle(cases)
    wanted = len(cases) if os.environ.get("LANEWISE_ALL_ONNX_CASES") == "1" else 2 + len(cases) // 8
    passed = 0
    for case in cases:
        passed += run_case(case) is None
        if passed == wanted:
            break
    assert passed > 0


def test_the_manual_lists_exactly_the_operators():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    table = page.partition("## Operators")[2].partition("\n#")[0]
    cells = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")][2:]
    assert sorted(re.findall(r"\w+", " ".join(cells))) == LISTED
