"""Stands in for the modules that pickles of format 1 name, and that have since moved."""

import sys
from importlib import import_module
from typing import Any

_OLD_MODULES = (
    "api api.constant api.conv api.elementwise api.jit api.matmul api.nn api.primitive "
    "api.quantized api.reduce api.vjp base.options graph.constant graph.elementwise"
)
# Where their names are now, apart from those that are public.
_NEW_MODULES = {
    "Jit": "lanewise.dispatch.jit",
    "_unpickled": "lanewise.dispatch.jit",
    "_Gradient": "lanewise.dispatch.vjp",
    "StageProfile": "lanewise.dispatch.reports",
    "Constant": "lanewise.ops.constant",
    "_restored": "lanewise.ops.constant",
    "Quantized": "lanewise.ops.quantized",
    "OutOfRangeError": "lanewise.ops.expressions",
    "Options": "lanewise.targets.options",
}


def install() -> None:
    for name in _OLD_MODULES.split():
        sys.modules[f"lanewise.{name}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(_NEW_MODULES.get(name, "lanewise")), name)
