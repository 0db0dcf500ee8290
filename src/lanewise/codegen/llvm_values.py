"""How types, constants and pure expressions are spelled in LLVM's text."""

from __future__ import annotations

import struct

from lanewise.base.errors import CompileError
from lanewise.ir.expr import Expr, from_bits
from lanewise.ir.opcodes import Op
from lanewise.ir.spelling import type_name, type_suffix
from lanewise.ir.types import I32, Kind, Type

# For floats, signed integers, and the rest.
_BINARY = {
    Op.ADD: ("fadd", "add", "add"),
    Op.SUB: ("fsub", "sub", "sub"),
    Op.MUL: ("fmul", "mul", "mul"),
    Op.DIV: ("fdiv", "sdiv", "udiv"),
    Op.REM: ("", "srem", "urem"),
    Op.AND: ("", "and", "and"),
    Op.OR: ("", "or", "or"),
    Op.XOR: ("", "xor", "xor"),
    Op.SHL: ("", "shl", "shl"),
    Op.SHR: ("", "ashr", "lshr"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
    Op.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LE: ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    Op.MULADD: ("fmuladd", "", ""),
    Op.SQRT: ("sqrt", "", ""),
    Op.ABS: ("fabs", "", ""),
    Op.MIN: ("", "smin", "umin"),
    Op.MAX: ("", "smax", "umax"),
    Op.BYTESWAP: ("", "bswap", "bswap"),
    Op.POPCOUNT: ("", "ctpop", "ctpop"),
}


def _literal(element: Type, bits: int) -> str:
    if not element.is_float or element.is_half:
        return str(bits)
    if element.bits == 32:  # written as the double of the same value
        if bits >> 23 & 0xFF == 0xFF:
            bits = bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
        elif bits >> 23 & 0xFF or not bits & 0x7FFFFF:
            (bits,) = struct.unpack("<Q", struct.pack("<d", from_bits(element, bits)))
        else:  # a denormal, which the CPU's own conversion may have been told to flush
            value = (bits & 0x7FFFFF) * 2.0**-149 * (-1 if bits >> 31 else 1)
            (bits,) = struct.unpack("<Q", struct.pack("<d", value))
    return f"0x{bits:016X}"


def _vector(element: Type, lanes: tuple[int, ...]) -> str:
    name = type_name(element)
    return f"<{', '.join(f'{name} {_literal(element, bits)}' for bits in lanes)}>"


class ValueWriter:
    """Writes the instructions of pure expressions into a function's lines."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}  # an ordered set
        self._count = 0
        self._tables: dict[bytes, str] = {}

    def type_name(self, type: Type) -> str:
        return type_name(type)

    def name(self, stem: str = "%t") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def assign(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def node(self, node: Expr, args: list[str]) -> str:
        """The LLVM value of `node`, given those of its operands."""
        op, type = node.op, node.type
        if op is Op.CONST:
            literal = _literal(type.element, node.attr)
            splat = f"splat ({type_name(type.element)} {literal})"
            return literal if type.lanes == 1 else splat
        if op is Op.VECTOR:
            return _vector(type.element, node.attr)
        if op is Op.TABLE:
            return self.table(node.attr)
        if op is Op.INSTRUCTION:
            out = self.name()
            self.declarations.update(dict.fromkeys(node.attr.declarations))
            self.lines.append(node.attr.llvm.format(*args, out=out))
            return out
        source = node.args[0].type
        column = 0 if source.is_float else 1 if source.is_signed else 2
        typed = [f"{self.type_name(a.type)} {arg}" for a, arg in zip(node.args, args, strict=True)]
        if op in _BINARY:
            value = self.assign(f"{_BINARY[op][column]} {typed[0]}, {args[1]}")
            may_be_poison = op in (Op.SHL, Op.SHR) and node.args[1].op is not Op.CONST
            return self._frozen(type, value) if may_be_poison else value
        if op in _INTRINSICS and _INTRINSICS[op][column]:
            return self.call(type, f"llvm.{_INTRINSICS[op][column]}.{type_suffix(type)}", typed)
        return self._special(node, args, typed)

    def call(self, result: Type, function: str, typed_args: list[str]) -> str:
        """Call an intrinsic. LLVM's parser declares those by itself."""
        return self.assign(f"call {self.type_name(result)} @{function}({', '.join(typed_args)})")

    def table(self, data: bytes) -> str:
        if data not in self._tables:
            name = self._tables[data] = self.name("@table")
            content = "".join(f"\\{byte:02X}" for byte in data)
            line = f'{name} = private constant [{len(data)} x i8] c"{content}", align 64'
            self.declarations[line] = None
        return self._tables[data]

    def _splat(self, type: Type, typed_scalar: str) -> str:
        name = type_name(type)
        first = self.assign(f"insertelement {name} poison, {typed_scalar}, i32 0")
        zeros = f"<{type.lanes} x i32> zeroinitializer"
        return self.assign(f"shufflevector {name} {first}, {name} poison, {zeros}")

    def _special(self, node: Expr, args: list[str], typed: list[str]) -> str:
        type, name = node.type, self.type_name(node.type)
        match node.op:
            case Op.OFFSET:
                return self.assign(f"getelementptr i8, {typed[0]}, {typed[1]}")
            case Op.BROADCAST:
                return self._splat(type, typed[0])
            case Op.SELECT:
                return self.assign(f"select {', '.join(typed)}")
            case Op.MIN | Op.MAX:
                test = "olt" if node.op is Op.MIN else "ogt"
                first = self.assign(f"fcmp {test} {typed[0]}, {args[1]}")
                mask = type_name(Type(Kind.BOOL, 1, type.lanes))
                return self.assign(f"select {mask} {first}, {typed[0]}, {typed[1]}")
            case Op.NEG if type.is_float:
                return self.assign(f"fneg {typed[0]}")
            case Op.NEG:
                return self.assign(f"sub {name} zeroinitializer, {args[0]}")
            case Op.ABS if type.is_signed:
                return self.call(type, f"llvm.abs.{type_suffix(type)}", [typed[0], "i1 0"])
            case Op.ABS:
                return args[0]
            case Op.BITCAST if name == self.type_name(node.args[0].type):
                return args[0]
            case Op.BITCAST:
                return self.assign(f"bitcast {typed[0]} to {name}")
            case Op.CAST:
                return self._cast(node.args[0].type, type, args[0])
            case Op.SHUFFLE:
                return self._shuffle(node, args)
        raise CompileError(f"{node.op.name} must be selected or expanded before it is emitted")

    def _frozen(self, type: Type, value: str) -> str:
        """Turn LLVM's poison, which would spread, into some fixed value."""
        return self.assign(f"freeze {type_name(type)} {value}")

    def _cast(self, source: Type, type: Type, value: str) -> str:
        if source.is_pointer:
            how = "ptrtoint"
        elif source.is_float and type.is_float:
            how = "fpext" if type.bits > source.bits else "fptrunc"
        elif source.is_float:
            how = "fptosi" if type.is_signed else "fptoui"
        elif type.is_float:
            how = "sitofp" if source.is_signed else "uitofp"
        elif type.bits == source.bits:
            return value
        else:
            how = "trunc" if type.bits < source.bits else "sext" if source.is_signed else "zext"
        result = self.assign(f"{how} {self.type_name(source)} {value} to {self.type_name(type)}")
        return self._frozen(type, result) if how in ("fptosi", "fptoui") else result

    def _shuffle(self, node: Expr, args: list[str]) -> str:
        source, element = node.args[0].type, type_name(node.type.element)
        if node.type.lanes == 1:
            operand, lane = divmod(int(node.attr[0]), source.lanes)
            if source.lanes == 1:
                return args[operand]
            return self.assign(f"extractelement {type_name(source)} {args[operand]}, i32 {lane}")
        if source.lanes == 1:
            built = "poison"
            for lane, pick in enumerate(node.attr):
                into = f"{type_name(node.type)} {built}"
                built = self.assign(f"insertelement {into}, {element} {args[pick]}, i32 {lane}")
            return built
        while len(args) > 2:  # LLVM's shuffle takes two operands
            joined = tuple(range(2 * source.lanes))
            args = [self._pick(source, args[i : i + 2], joined) for i in range(0, len(args), 2)]
            source = source.with_lanes(2 * source.lanes)
        return self._pick(source, args, node.attr)

    def _pick(self, source: Type, args: list[str], picks: tuple[int, ...]) -> str:
        name, second = type_name(source), args[1] if len(args) > 1 else "poison"
        mask = f"<{len(picks)} x i32> {_vector(I32, picks)}"
        return self.assign(f"shufflevector {name} {args[0]}, {name} {second}, {mask}")
