"""Every operation has a way to run on a GPU."""

import importlib
import pkgutil
from itertools import cycle

import pytest

import lanewise as lw
from lanewise.dispatch import pipeline
from lanewise.graph.operation import Operation
from lanewise.kernels.table import TABLE, Row
from lanewise.ops.rules import DECOMPOSITIONS
from support.numpy_calls import CALLS, arrays, function_of

EXEMPT = {
    "is lowered to copies and jumps": {"update_slice", "loop", "cond"},
    "is made only where its kernel takes it": {"plane_norm"},
    "is made only by passes that a GPU's pipeline skips": {
        *("indexing", "indexed_reduce"),
        *("group_sums", "mapped_matmul", "nest"),
        *("ragged", "repeat"),
        "stencil",
    },
}


def subclasses(cls):
    return {each for child in cls.__subclasses__() for each in (child, *subclasses(child))}


def test_each_operation_has_a_kernel_or_a_decomposition_or_a_reason():
    for package in ("graph", "ops", "schedule"):
        path = importlib.import_module(f"lanewise.{package}").__path__
        for module in pkgutil.walk_packages(path, f"lanewise.{package}."):
            importlib.import_module(module.name)

    def always_runs(kind):
        row = TABLE.get((kind.name, "gpu"))
        has_no_limit = row is not None and row.is_within_limit is Row("").is_within_limit
        return has_no_limit or kind in DECOMPOSITIONS

    ours = [kind for kind in subclasses(Operation) if kind.__module__.startswith("lanewise.")]
    left = {kind.name for kind in ours if hasattr(kind, "name") and not always_runs(kind)}
    assert left == set.union(*EXEMPT.values())


def test_the_table_of_numpy_calls_is_planned(monkeypatch):
    class Planned(BaseException):
        pass

    def stop(stages):
        raise Planned

    monkeypatch.setattr(pipeline, "compile_stages", stop)
    for line, target in zip(CALLS, cycle(["cuda+sm_80", "opencl"])):
        names, function = function_of(line)
        made = arrays("i8" if any(word in line for word in ("bit", "gcd")) else "f4")
        with lw.options(target=target), pytest.raises(Planned):
            lw.jit(function)(*map(made.get, names))
