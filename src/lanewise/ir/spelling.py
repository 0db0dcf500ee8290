"""How LLVM's text spells a type."""

from __future__ import annotations

from lanewise.ir.types import Kind, Type


def type_name(type: Type) -> str:
    """16-bit floats travel as integers, so that LLVM never calls a library to convert them."""
    if type.is_pointer:
        return "ptr" if type.kind is Kind.POINTER else "ptr addrspace(3)"
    if type.is_float and not type.is_half:
        element = "float" if type.bits == 32 else "double"
    else:
        element = f"i{type.bits}"
    return element if type.lanes == 1 else f"<{type.lanes} x {element}>"


def type_suffix(type: Type) -> str:
    """The type as an intrinsic's name spells it."""
    element = f"{'f' if type.is_float and not type.is_half else 'i'}{type.bits}"
    return element if type.lanes == 1 else f"v{type.lanes}{element}"
