"""A prepared call's arrays, bound to its executable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.outputs import check_layout, take_outs
from lanewise.runtime.intake import take_array
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.loans import Loan, loan_of
from lanewise.runtime.memory.tensors import is_tensor, mark_written, placement

_INPUT = "an array of the prepared call"


class BoundCall:
    """It follows arrays whose memory moves, as a tensor's does in `share_memory_` or `resize_`."""

    def __init__(
        self, compiled: Compiled, inputs: Sequence[Any], outs: Sequence[Any], result: Any
    ) -> None:
        self._compiled, self._result = compiled, result
        self._bind(list(inputs), list(outs))

    def runner(self) -> Callable[[], Any]:
        """Where nothing can move, this is the native entry itself."""
        return self._run_checked if self._loans else self._run

    @property
    def lends_inputs(self) -> bool:
        return any(position < len(self.inputs) for position in self._loans)

    def renew_inputs(self, inputs: list[Any]) -> None:
        """Brings up to date those of `inputs` that are still the prepared ones."""
        for position, loan in self._loans.items():
            is_ours = position < len(inputs) and inputs[position] is self.inputs[position]
            if is_ours and not loan.is_current():
                array = take_array(loan.owner, _INPUT)
                check_layout(_INPUT, Layout.of(array), Layout.of(inputs[position]))
                inputs[position] = array

    def before_run(self) -> None:
        for loan in self._loans.values():
            if not loan.is_current():
                self._renew()
                break
        mark_written(self._written)

    def _run_checked(self) -> Any:
        self.before_run()
        return self._run()

    def _renew(self) -> None:
        inputs, outs = self.inputs.copy(), self.outs.copy()
        self.renew_inputs(inputs)
        for position, old in enumerate(self.outs):
            if loan := self._loans.get(len(inputs) + position):
                (outs[position],) = take_outs([loan.owner])
                check_layout("out", Layout.of(outs[position]), Layout.of(old))
        self._bind(inputs, outs)

    def _bind(self, inputs: list[Any], outs: list[Any]) -> None:
        self.variant = self._compiled.variant_for(inputs, outs)
        self._run = self.variant.executable.bind(*inputs, *outs, result=self._result)
        self.inputs, self.outs = inputs, outs
        loans = enumerate(map(_loan_of, inputs + outs))
        self._loans = {position: loan for position, loan in loans if loan}
        written = {*self._compiled.trace.graph.written, *range(len(inputs), len(inputs + outs))}
        self._written = [loan.owner for at, loan in self._loans.items() if at in written]


def _loan_of(array: Any) -> Loan | None:
    if type(array) is np.ndarray:
        return loan_of(array)
    on_device = getattr(array, "value", None)
    return Loan(on_device, placement, array) if is_tensor(on_device) else None
