"""Named rules, and ordered sets of them."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.ir.opcodes import Op
from lanewise.ir.types import Type
from lanewise.rewrite.pattern import Build, Pattern
from lanewise.targets.target import Target


class Rule:
    """Replaces a node that matches `pattern` by `build(node, target, **bindings)`.

    `build` declines by giving None. The rule applies only on targets with all the features that
    it `needs` and none that it is `without`, and to scalars only where `scalars` says so.
    A selection rule names the `mnemonic` that it puts into the assembly.
    """

    __slots__ = ("build", "mnemonic", "name", "needs", "pattern", "scalars", "without")

    def __init__(
        self,
        name: str,
        pattern: Pattern,
        build: Build,
        *,
        needs: Iterable[str] = (),
        without: Iterable[str] = (),
        scalars: bool = False,
        mnemonic: str | None = None,
    ) -> None:
        self.name, self.pattern, self.build = name, pattern, build
        self.needs, self.without = frozenset(needs), frozenset(without)
        self.scalars, self.mnemonic = scalars, mnemonic

    def __repr__(self) -> str:
        return f"Rule({self.name})"

    def serves(self, target: Target) -> bool:
        return self.needs <= target.features and self.without.isdisjoint(target.features)


class RuleSet(dict[tuple[Op, Type], tuple[Rule, ...]]):
    """The rules that serve one target, the earlier first, indexed on demand by a node's kind."""

    def __init__(self, rules: Iterable[Rule], target: Target) -> None:
        self.target = target
        self.rules = [rule for rule in rules if rule.serves(target)]
        self._by_op: dict[Op, list[Rule]] = {}
        for rule in self.rules:
            for op in rule.pattern.ops or Op:
                self._by_op.setdefault(op, []).append(rule)

    def __missing__(self, kind: tuple[Op, Type]) -> tuple[Rule, ...]:
        op, type = kind
        # A reduction to one lane still works on a vector.
        is_vector = type.lanes > 1 or op in (Op.REDUCE_ADD, Op.REDUCE_MIN, Op.REDUCE_MAX)
        found = self[kind] = tuple(
            rule
            for rule in self._by_op.get(op, ())
            if (is_vector or rule.scalars) and rule.pattern.may_match(op, type)
        )
        return found
