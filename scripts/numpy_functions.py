#!/usr/bin/env python3
"""Write docs/numpy-functions.md, from the tables in which the tracer looks functions up.

python scripts/numpy_functions.py
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np

from lanewise.kernels.functions import is_function
from lanewise.ops.making import FILLERS, STAND_INS
from lanewise.ops.numpy_table import FUNCTIONS, all_names
from lanewise.ops.substitutes import OF_SCIPY
from lanewise.ops.tensor import _NUMPY_METHODS, _OWN_METHODS, Tensor
from lanewise.ops.ufuncs import COMPOSED

PAGE = Path(__file__).parent.parent / "docs/numpy-functions.md"
VERSION = "NumPy {}.{}".format(*np.__version__.split("."))
MISSING = "## What cannot be traced"

# The modules of lanewise.ops that enter each family's names.
FAMILIES = {
    "Making arrays": "making creation grids",
    "Shapes and views": "shapes diagonals",
    "Joining and padding": "joins padding",
    "Indexing and assigning": "take indexing masks compaction nonzero flat_indices assignments",
    "Element-wise": "numpy_elementwise complex_parts bit_packing",
    "Reductions and scans": "reduce statistics scans",
    "Passing over NaNs": "nans",
    "Statistics": "covariance quantiles counting",
    "Sorting and searching": "sorting searching sets",
    "Products and norms": "matmul einsum linear_algebra",
    "Samples and polynomials": "calculus",
}
INTRODUCTION = """\
# NumPy's functions under `jit`

`python scripts/numpy_functions.py` writes this page. A function that is listed may still refuse an
argument, with a `TraceError` that names it. On arrays that do not depend on a traced one, any
function runs in NumPy as usual.
"""


def is_ufunc(name: str) -> bool:
    return type(getattr(np, name, None)) is np.ufunc


def numpys(name: str) -> object:
    """None for an entry that only the tracer itself uses."""
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), np)


def family_of(name: str) -> str:
    function = FUNCTIONS[name]
    module = getattr(function, "func", function).__module__.rpartition(".")[2]
    return next((title for title, own in FAMILIES.items() if module in own.split()), "Other")


def made() -> set[str]:
    ids = STAND_INS.keys() | FILLERS.keys()
    names = {name for name, value in vars(np).items() if id(value) in ids}
    names = {name for name in names if type(getattr(np, name)) is not type(np.sum)}
    return {name for name in names if name == "ndarray" or not inspect.isclass(getattr(np, name))}


def ufuncs() -> set[str]:
    return {each.__name__ for each in vars(np).values() if type(each) is np.ufunc}


def attributes() -> tuple[set[str], set[str]]:
    """Those of arrays that can be traced, and the rest."""
    public = {name for name in dir(np.ndarray) if name[0] != "_"}
    traced = public & {*dir(Tensor), *_NUMPY_METHODS, *_OWN_METHODS}
    return traced, public - traced


def traced_rows() -> dict[str, set[str]]:
    rows: dict[str, set[str]] = defaultdict(set, {title: set() for title in FAMILIES})
    rows["Making arrays"] = made()
    rows["Joining and padding"] = {"c_", "r_"}
    rows["Ufuncs"] = set(filter(is_function, ufuncs())) | COMPOSED
    for name in all_names():
        owner, _, last = name.rpartition(".")
        if owner == "scipy.special":
            rows["`scipy.special`"].add(last)
        elif is_ufunc(owner):
            rows[f"`{last}` of ufuncs"].add(owner)
        elif name not in COMPOSED and type(numpys(name)) is type(np.sum):
            rows[family_of(name)].add(name)
    rows["`scipy.special`"].update(OF_SCIPY)
    rows["Methods and attributes"] = attributes()[0]
    return rows


def missing_rows() -> dict[str, set[str]]:
    """Those that take arrays through NumPy's protocols."""
    rows = {}
    for prefix in "", "linalg.", "fft.":
        module = getattr(np, prefix[:-1]) if prefix else np
        names = {f.__name__ for f in vars(module).values() if type(f) is type(np.sum)}
        rows[f"`np.{prefix[:-1]}`" if prefix else "Functions"] = {
            name for name in names & set(module.__all__) if prefix + name not in FUNCTIONS
        }
    rows["Ufuncs"] = {name for name in ufuncs() - COMPOSED if not is_function(name)}
    return rows | {"Methods and attributes": attributes()[1]}


def table(rows: dict[str, set[str]]) -> Iterable[str]:
    yield from ("| Family | Names |", "|---|---|")
    for title, names in rows.items():
        if names:
            yield f"| {title} | {', '.join(f'`{name}`' for name in sorted(names))} |"


def page() -> str:
    lines = [INTRODUCTION, "## What can be traced", "", *table(traced_rows()), ""]
    lines += ["Ufuncs of two operands also have `outer` and `at`. Other names for a function, such"]
    lines[-1] += " as `np.concat` and `np.acos`, work too."
    lines += ["", MISSING, "", f"With `fallback=True` these run in NumPy. They are of {VERSION}."]
    return "\n".join([*lines, "", *table(missing_rows()), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
