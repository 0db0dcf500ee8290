"""Array kernels, fused with your functions and compiled at run time.

A public name is listed once, in the `__all__` of the module that defines it. That module is
imported when the name is first used. Type checkers read `__init__.pyi`, which
scripts/reference.py writes.
"""

from importlib import import_module
from typing import Any

from lanewise import _moved
from lanewise.base import discovery as _discovery
from lanewise.base.version import VERSION as _VERSION
from lanewise.runtime.system.locks import compile_lock as _compile_lock

__version__ = _VERSION
_moved.install()

# In the order in which they are searched. Any other module of `ops` is searched after them.
_HOMES = (
    *("base.errors", "base.counters", "targets.options", "ops.constant", "ops.quantized"),
    *("ops.activations", "ops.elementwise", "ops.reduce", "ops.normalize", "ops.matmul"),
    *("ops.conv", "ops.attention", "dispatch.jit", "dispatch.primitive", "dispatch.vjp"),
)


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__", "llm", "onnx"]


def __getattr__(name: str) -> Any:
    with _compile_lock:  # a fork in the middle of an import would hang the child
        if name in ("llm", "onnx"):
            return import_module(f"lanewise.{name}")
        if name == "__all__":
            modules = _discovery.modules(_HOMES, ["ops"])
            return sorted({each for module in modules for each in getattr(module, "__all__", ())})
        homes = sorted(_HOMES, key=lambda home: not name.startswith(home.partition(".")[2]))
        for module in () if name.startswith("_") else _discovery.modules(homes, ["ops"]):
            if name in getattr(module, "__all__", ()):
                value = globals()[name] = getattr(module, name)
                return value
    raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
