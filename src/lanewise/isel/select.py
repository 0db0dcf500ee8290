"""Simplifies a kernel, picks its target's instructions, and expands what they did not take."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module

from lanewise.ir.expr import Expr
from lanewise.ir.opcodes import Op
from lanewise.ir.statements import Kernel
from lanewise.passes import expand, lift, narrow, simplify
from lanewise.passes.rare import branch_on_rare
from lanewise.rewrite.driver import Rewriter
from lanewise.rewrite.rule import Rule, RuleSet
from lanewise.targets.target import Target

# For each architecture, the module whose `RULES` select its instructions, the best first.
RULE_MODULES = {
    "x86_64": "lanewise.isel.x86",
    "aarch64": "lanewise.isel.arm",
    "nvptx64": "lanewise.isel.gpu",
}


def selection_rules(target: Target) -> Sequence[Rule]:
    module = RULE_MODULES.get(target.arch)
    if not target.selects or module is None:
        return ()
    rules: Sequence[Rule] = import_module(module).RULES
    return rules


@lru_cache(maxsize=32)
def _rule_sets(target: Target) -> tuple[RuleSet, RuleSet]:
    return (
        RuleSet([*simplify.RULES, *lift.RULES, *narrow.RULES], target),
        RuleSet([*selection_rules(target), *expand.RULES], target),
    )


class Selector:
    """A function from an expression as it was written to one that the emitter can spell."""

    def __init__(self, target: Target) -> None:
        simplifying, selecting = _rule_sets(target)
        self.simplify = Rewriter(simplifying)
        self.select = Rewriter(selecting, top_down=True)

    def __call__(self, root: Expr) -> Expr:
        return self.select(self.simplify(root)) if root.args else root

    @property
    def instruction_rules(self) -> tuple[str, ...]:
        """The names of the rules that fired and chose an instruction."""
        return tuple(dict.fromkeys(rule.name for rule in self.select.fired if rule.mnemonic))


def select_kernel(kernel: Kernel, target: Target) -> tuple[Kernel, tuple[str, ...]]:
    """The selected kernel, and the names of the selection rules that fired."""
    selector = Selector(target)
    selected = kernel.mapped(selector)
    if any(node.op is Op.SELECT and node.attr for node in selector.select.results()):
        selected = branch_on_rare(selected)
    return selected, selector.instruction_rules
