"""The kinds of expression node. `ir/meaning.py` defines what each computes."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from lanewise.base.frozen import dataclass


class Op(Enum):
    # Members are singletons, and Enum's own hash is slow Python code.
    __hash__ = object.__hash__

    VAR = auto()  # attr: the name
    CONST = auto()  # attr: the bits that every lane holds
    VECTOR = auto()  # attr: the bits of each lane
    ADD = auto()  # integers wrap; floats round, and are never contracted or reassociated
    SUB = auto()
    MUL = auto()
    DIV = auto()  # integers truncate, and the caller rules out a zero divisor and overflow
    REM = auto()
    NEG = auto()
    ABS = auto()
    MIN = auto()  # a if a < b else b, so a NaN on either side gives b
    MAX = auto()  # a if a > b else b
    MULADD = auto()  # a * b + c, rounded once where the target has FMA
    SQRT = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()  # a lane whose amount is not below the width is unspecified
    SHR = auto()  # arithmetic for signed types
    BYTESWAP = auto()
    POPCOUNT = auto()
    EQ = auto()
    NE = auto()  # the one comparison that holds for NaN
    LT = auto()
    LE = auto()
    SELECT = auto()
    CAST = auto()  # integers wrap; a float truncates, to an unspecified value if out of range
    BITCAST = auto()  # may change the number of lanes
    BROADCAST = auto()
    SHUFFLE = auto()  # attr: indices into the operands, which have one type, laid end to end
    OFFSET = auto()  # a pointer plus i64 bytes
    TABLE = auto()  # the address of constant data; attr: its bytes
    INSTRUCTION = auto()  # attr: an Instruction

    # From here on, a rule selects an instruction for the node or a pass expands it.
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()  # half to even
    LDEXP = auto()  # a * 2**b for a whole float b within ±252 (f64: 2044); denormals round twice
    LOOKUP = auto()  # attr: bits of 2**n entries; the index, as wide as they, is taken modulo 2**n
    PERMUTE = auto()  # as LOOKUP, of unsigned integers; the entries are its first operand's lanes
    COMPRESS = auto()  # the lanes that a mask selects, in their order, and then zeros
    REDUCE_ADD = auto()  # each result lane sums neighbouring lanes, floats in a per-target order
    REDUCE_MIN = auto()  # a NaN among the lanes may be lost
    REDUCE_MAX = auto()
    ABSD = auto()  # |a - b|, unsigned for integers
    SATURATING_ADD = auto()
    SATURATING_SUB = auto()
    SATURATING_CAST = auto()  # to an integer; floats round half to even, and NaN gives 0
    ROUNDING_AVERAGE = auto()  # (a + b + 1) >> 1 without overflow
    MULTIPLY_HIGH = auto()  # (a * b) >> bits without overflow; up to 32 bits
    FRACTION_MULTIPLY = auto()  # a * b / 2**(bits - 1), rounded half up and saturated; i8 to i32


@dataclass(frozen=True, eq=False, repr=False)
class Instruction:
    """A target instruction at one set of types, with its meaning in portable IR."""

    name: str  # unique
    mnemonic: str
    needs: frozenset[str]  # features
    llvm: str  # lines that define `{out}` from `{0}`, `{1}`...; temporaries are `{out}.name`
    meaning: Callable[..., Any]  # from Exprs to an Expr
    declarations: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return self.name
