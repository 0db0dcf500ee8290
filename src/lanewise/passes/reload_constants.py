"""A loop on wide vectors with more constants than registers reads each where it is used.

LLVM would hoist them all, see too many live values, and then put the independent chains of a wide
vector one after another to save registers, so that each waits for its own latency. It cannot hoist
a load from the stack out of a loop that stores.
"""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir import statements as st
from lanewise.ir.expr import Expr, broadcast, post_order, var
from lanewise.ir.opcodes import Op
from lanewise.ir.types import PTR
from lanewise.targets.target import Target

_POOL = var("constants", PTR)
_SLOT_BYTES = 8
_WORKING_REGISTERS = 2


def reload_constants(kernel: st.Kernel, target: Target) -> st.Kernel:
    reloader = _Reloader(target)
    body = reloader.block(kernel.body)
    if not reloader.slots:
        return kernel
    pool = st.Allocate(_POOL, len(reloader.slots) * _SLOT_BYTES)
    stores = [st.Store(address, scalar) for scalar, address in reloader.slots.items()]
    return replace(kernel, body=st.Block((pool, *stores, *body.statements), body.yields))


def _is_splat(node: Expr) -> bool:
    return node.op is Op.CONST and node.type.is_float and node.type.lanes > 1 and node.attr != 0


def _scalar(splat: Expr) -> Expr:
    return Expr(Op.CONST, splat.type.element, (), splat.attr)


class _Reloader:
    def __init__(self, target: Target) -> None:
        self._target, self._loads = target, 0
        self.slots: dict[Expr, Expr] = {}  # each scalar's address

    def block(self, block: st.Block) -> st.Block:
        return st.Block(tuple(map(self._statement, block.statements)), block.yields)

    def _statement(self, statement: st.Statement) -> st.Statement:
        if not statement.BLOCKS:
            return statement
        if not isinstance(statement, st.For) or not statement.is_innermost:
            return statement.mapped(lambda expr: expr, self.block)
        if not self._is_crowded(statement.body):
            return statement
        return replace(statement, body=self._reloading(statement.body))

    def _is_crowded(self, body: st.Block) -> bool:
        roots = [operand for inner in body.statements for operand in inner.operands()]
        nodes, target = list(post_order(roots)), self._target
        constants = {_scalar(node) for node in nodes if _is_splat(node)}
        if len(constants) <= target.registers - _WORKING_REGISTERS:
            return False
        # A single chain has nothing to be interleaved with.
        return any(node.type.is_float and node.type.bytes > target.vector_bytes for node in nodes)

    def _reloading(self, body: st.Block) -> st.Block:
        known: dict[Expr, Expr] = {}
        loaded: dict[Expr, Expr] = {}
        written: list[st.Statement] = []

        def rewrite(root: Expr) -> Expr:
            for node in post_order([root], known):
                if not _is_splat(node):
                    known[node] = node.with_args(tuple([known[arg] for arg in node.args]))
                    continue
                scalar = _scalar(node)
                if scalar not in loaded:
                    loaded[scalar] = self._load(scalar, written)
                known[node] = broadcast(loaded[scalar], node.type.lanes)
            return known[root]

        def reuse(root: Expr) -> Expr:
            """A branch keeps its own constants, and must not compute again what came before it."""
            new: dict[Expr, Expr] = {}
            for node in post_order([root], known):
                new[node] = node.with_args(
                    tuple([known[a] if a in known else new[a] for a in node.args])
                )
            return known[root] if root in known else new[root]

        for statement in body.statements:
            written.append(statement.mapped(rewrite, lambda inner: inner.mapped(reuse)))
        yields = tuple(map(rewrite, body.yields))
        return st.Block(tuple(written), yields)

    def _load(self, scalar: Expr, written: list[st.Statement]) -> Expr:
        self._loads += 1
        result = var(f"constant.{self._loads}", scalar.type)
        address = self.slots.setdefault(scalar, _POOL + len(self.slots) * _SLOT_BYTES)
        written.append(st.Load(result, address))
        return result
