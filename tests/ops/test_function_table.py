"""docs/numpy-functions.md says what the tracer does."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from support.processes import run_python

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/numpy_functions.py"))
PAGE = SCRIPT["PAGE"].read_text(encoding="utf-8")


def test_the_page_is_current():
    if SCRIPT["VERSION"] not in PAGE:
        pytest.skip("the page lists the functions of another version of NumPy")
    assert SCRIPT["page"]() == PAGE, "run scripts/numpy_functions.py"


def test_what_it_lists_as_missing_is_refused():
    (row,) = re.findall(r"\| `np.linalg` \| (.*) \|", PAGE.partition(SCRIPT["MISSING"])[2])
    names = set(re.findall(r"`(\w+)`", row)) - {"solve", "lstsq", "tensorsolve"}  # of two arrays
    assert names
    for name in names:
        with pytest.raises(lw.TraceError, match=f"np.linalg.{name} cannot"):
            lw.jit(lambda x, name=name: getattr(np.linalg, name)(x))(np.eye(2))


def test_no_name_is_entered_twice():
    """Or else the order of imports would decide which function serves."""
    code = """
        from lanewise.ops import numpy_table

        class Strict(dict):
            def update(self, entries):
                print(*self.keys() & entries.keys())
                super().update(entries)

        numpy_table.FUNCTIONS = Strict()
        print(len(numpy_table.all_names()) > 200)
    """
    assert run_python(code).split() == ["True"]
