"""Writes docs/reference.md, and the stub that editors and type checkers read, from the docstrings.

Run it after changing a public name, signature or docstring. A test checks that both are current.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import lanewise as lw
from lanewise.dispatch.reports import Profile

ROOT = Path(__file__).resolve().parents[1]
# By the modules that define their names.
SECTIONS = {
    "Compiling functions": ("dispatch.jit", "dispatch.vjp", "ops.control"),
    "Products": ("ops.matmul", "ops.conv", "ops.attention"),
    "Operands": ("ops.constant", "ops.quantized"),
    "Reductions and layers": (
        *("ops.reduce", "ops.normalize", "ops.pool", "ops.resize", "ops.take", "ops.sorting"),
    ),
    "Element-wise functions": ("ops.activations", "ops.elementwise"),
    "Prepared calls": ("dispatch.primitive", "dispatch.reports"),
    "Settings": ("targets.options", "base.counters"),
    "ONNX models": ("onnx.model", "onnx.custom", "onnx.session"),
    "Language models": ("llm.loading", "llm.model"),
}
# What callers pass, where the source says Any because it checks the argument itself.
INTEGERS = "int | Sequence[int]"
PARAMETERS = {
    "axis": f"{INTEGERS} | None",
    "dtype": "DTypeLike",
    "padding": f"str | int | Sequence[{INTEGERS}]",
    "stride": f"{INTEGERS} | None",
    **dict.fromkeys(("window", "dilation", "size"), INTEGERS),
    **dict.fromkeys(("state", "operands"), "Any"),
}
PAGE_HEAD = """\
<!-- Written by scripts/reference.py, from the docstrings. -->
# Reference

The examples assume `import numpy as np` and `import lanewise as lw`. Each function with an `out`
is an *operation*: [the guide](guide.md) says what all of those take and do."""
STUB_HEAD = '''\
# Written by scripts/reference.py. Operations' sources take traced values; callers see these.
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from lanewise import llm as llm
from lanewise import onnx as onnx
from lanewise.dispatch.reports import Explanation
{imports}

__version__: str

# A number, a `constant`, a traced value, or an array of any library. A result is of the same kind.
Array: TypeAlias = Any
_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)

class _Operation(Protocol[_P, _R]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    def prepare(self, *args: _P.args, **kwargs: _P.kwargs) -> Primitive:
        """Plans and compiles this call."""
    def explain(self, *args: _P.args, **kwargs: _P.kwargs) -> Explanation:
        """How this call is compiled."""

def _operation(function: Callable[_P, _R]) -> _Operation[_P, _R]: ...'''


def public() -> dict[str, Any]:
    """By the name that a user writes."""
    packages = {"lw": lw, "lw.onnx": lw.onnx, "lw.llm": lw.llm}
    names = {f"{key}.{name}": getattr(p, name) for key, p in packages.items() for name in p.__all__}
    return names | {"Profile": Profile}


def is_operation(value: Any) -> bool:
    return inspect.isfunction(value) and hasattr(value, "prepare")


def definition(function: Any) -> ast.FunctionDef:
    """With an operation's `out`."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    if is_operation(function):
        tree.args.kwonlyargs.append(ast.arg("out", ast.Name("Any")))
        tree.args.kw_defaults.append(ast.Constant(None))
    return tree


def parameters(tree: ast.FunctionDef) -> list[ast.arg]:
    return [node for node in ast.walk(tree.args) if isinstance(node, ast.arg)]


def call_of(name: str, function: Any) -> str:
    tree = definition(function)
    for parameter in parameters(tree):
        parameter.annotation = None
    listed = ast.unparse(tree.args).replace("'", '"').replace("=_DECORATOR", "")
    return f"{name}({listed.removeprefix('self').removeprefix(', /').removeprefix(', ')})"


def prose(value: Any) -> str:
    """A docstring as Markdown, with its examples fenced."""
    paragraphs = (inspect.getdoc(value) or "").split("\n\n")
    return "\n\n".join(f"```pycon\n{p}\n```" if p.startswith(">>>") else p for p in paragraphs)


def members(kind: type) -> str:
    rows = []
    for name, member in vars(kind).items():
        is_method = inspect.isfunction(member)
        is_property = isinstance(member, property | functools.cached_property)
        if (is_method or is_property) and member.__doc__ and (name[0] != "_" or name == "__call__"):
            spelling = call_of(name, member) if is_method else name
            rows.append(f"| `{spelling}` | {' '.join(member.__doc__.split())} |")
    return "\n".join(["| Member | Meaning |", "|---|---|", *rows]) if rows else ""


def entry(name: str, value: Any) -> list[str]:
    if inspect.isclass(value):
        return [f"### {name}", prose(value), members(value)]
    return [f"### {name}", f"`{call_of(name, value)}`", prose(value)]


def errors(names: dict[str, Any]) -> str:
    rows = ["| Class | Also a | Cause |", "|---|---|---|"]
    for name, kind in names.items():
        if inspect.isclass(kind) and issubclass(kind, Exception):
            builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            rows.append(f"| `{name}` | `{builtin.__name__}` | {' '.join(kind.__doc__.split())} |")
    return "\n".join(rows)


def page() -> str:
    names, parts = public(), [PAGE_HEAD]
    for title, modules in SECTIONS.items():
        parts.append(f"## {title}")
        for module in modules:
            own = [
                (n, value) for n, value in names.items() if value.__module__ == f"lanewise.{module}"
            ]
            for name, value in sorted(own, key=lambda pair: inspect.isclass(pair[1])):
                parts += entry(name, value) if value.__doc__ and not _is_record(value) else []
    parts += ["## Errors and warnings", errors(names)]
    text = "\n\n".join(filter(None, parts))
    others = [
        f"`{name}`" for name in names if f"### {name}\n" not in text and f"`{name}`" not in text
    ]
    if lost := [name for name in others if is_operation(names[name.strip("`")])]:
        raise SystemExit(f"{', '.join(lost)}: expected a docstring, and a module in SECTIONS")
    return f"{text}\n\n## As in ONNX Runtime, or plain records\n\n{', '.join(others)}\n"


def _is_record(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, tuple | Exception)


def stub_of(function: Any) -> str:
    tree, defaults = definition(function), inspect.signature(function).parameters
    for parameter in parameters(tree):
        written = ast.unparse(parameter.annotation).replace("Shape", "Sequence[int]")
        shown = PARAMETERS.get(parameter.arg, "Array") if written == "Any" else written
        if parameter.arg == "dtype" and defaults[parameter.arg].default is None:
            shown += " | None"
        # To a type checker, NumPy's integers are no ints.
        parameter.annotation = ast.Name(re.sub(r"\bint\b", "SupportsIndex", shown))
    returns = ast.unparse(tree.returns).replace("Tensor", "Array")
    text = textwrap.indent(f'"""{inspect.getdoc(function)}\n"""', "    ")
    return f"@_operation\ndef {function.__name__}({ast.unparse(tree.args)}) -> {returns}:\n{text}"


def stub() -> str:
    values = {name: getattr(lw, name) for name in lw.__all__}
    others = {name: value.__module__ for name, value in values.items() if not is_operation(value)}
    imports = sorted(f"from {module} import {name} as {name}" for name, module in others.items())
    parts = [STUB_HEAD.format(imports="\n".join(imports)), f"__all__ = {lw.__all__}"]
    return "\n\n".join([*parts, *map(stub_of, filter(is_operation, values.values()))]) + "\n"


FILES = {ROOT / "docs/reference.md": page, ROOT / "src/lanewise/__init__.pyi": stub}

if __name__ == "__main__":
    for path, text in FILES.items():
        path.write_text(text(), "utf-8")
