"""Every error that the library raises."""

__all__ = [
    "ArgumentError",
    "CompileError",
    "DTypeError",
    "Error",
    "FallbackWarning",
    "IndexRangeError",
    "OutOfMemoryError",
    "PerformanceWarning",
    "ShapeError",
    "TraceError",
    "UnsupportedError",
]


class Error(Exception):
    """The base of all Lanewise errors."""


class ShapeError(Error, ValueError):
    """The shapes of the arguments do not fit the operation."""


class ArgumentError(Error, ValueError):
    """An argument has the right type and a wrong value."""


class DTypeError(Error, TypeError):
    """An argument, or its element type, is of the wrong kind."""


class TraceError(Error, TypeError):
    """A traced function did something that cannot be compiled."""


class IndexRangeError(Error, IndexError):
    """An index lies outside its axis."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but this target, host or version cannot serve it."""


class CompileError(Error, RuntimeError):
    """A kernel could not be built."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class ModelError(Error, ValueError):
    """A model's files are damaged, break the rules of their format, or lack what is asked for."""


# Begins the name of a GPU kernel's pointer to the record of a failure, whose message follows.
REPORT = "report: "


def kernel_error(message: str) -> Error:
    """The error for a kernel's failure, which is about an index unless its message says so."""
    cause = message.removeprefix("ValueError: ")
    error = IndexRangeError(message) if cause == message else ArgumentError(cause)
    vars(error)["_is_from_kernel"] = True
    return error


def is_from_kernel(error: Exception) -> bool:
    """Whether the values in an array caused it, and not a shape or a type."""
    return hasattr(error, "_is_from_kernel")


class FallbackWarning(RuntimeWarning):
    """A faster way failed, and a slower one that gives the same result took over."""


class PerformanceWarning(UserWarning):
    """A jit function gives the right result, but far more slowly than it could."""
