"""Array kernels, fused with your functions and compiled at run time.

A public name is listed once, in the `__all__` of the module that defines it. That module is
imported when the name is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lanewise import _moved
from lanewise.base import discovery as _discovery
from lanewise.base.version import VERSION as _VERSION
from lanewise.runtime.system.locks import compile_lock as _compile_lock

if TYPE_CHECKING:
    from lanewise.base.counters import *  # noqa: F403
    from lanewise.base.errors import *  # noqa: F403
    from lanewise.dispatch.jit import *  # noqa: F403
    from lanewise.dispatch.primitive import *  # noqa: F403
    from lanewise.dispatch.vjp import *  # noqa: F403
    from lanewise.ops.activations import *  # noqa: F403
    from lanewise.ops.attention import *  # noqa: F403
    from lanewise.ops.constant import *  # noqa: F403
    from lanewise.ops.control import *  # noqa: F403
    from lanewise.ops.conv import *  # noqa: F403
    from lanewise.ops.elementwise import *  # noqa: F403
    from lanewise.ops.matmul import *  # noqa: F403
    from lanewise.ops.normalize import *  # noqa: F403
    from lanewise.ops.pool import *  # noqa: F403
    from lanewise.ops.quantized import *  # noqa: F403
    from lanewise.ops.reduce import *  # noqa: F403
    from lanewise.ops.resize import *  # noqa: F403
    from lanewise.ops.sorting import *  # noqa: F403
    from lanewise.ops.take import *  # noqa: F403
    from lanewise.targets.options import *  # noqa: F403

__version__ = _VERSION
_moved.install()

# In the order in which they are searched. Any other module of `ops` is searched after them.
_HOMES = (
    *("base.errors", "base.counters", "targets.options", "ops.constant", "ops.quantized"),
    *("ops.activations", "ops.elementwise", "ops.reduce", "ops.normalize", "ops.matmul"),
    *("ops.conv", "ops.attention", "dispatch.jit", "dispatch.primitive", "dispatch.vjp"),
)


def __dir__() -> list[str]:
    return [*_load("__all__"), "__version__", "llm", "onnx"]


def _load(name: str) -> Any:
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


if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name
    __getattr__ = _load
