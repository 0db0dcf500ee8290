"""The Primitive of a call that is not one native call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.dispatch.calls import Call, positional_names
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.explain import explain
from lanewise.dispatch.pieces.paths import Ending
from lanewise.dispatch.pieces.piece import watched_runs
from lanewise.dispatch.pieces.steps import Launch
from lanewise.dispatch.primitive import Primitive, check_repeats, profiled
from lanewise.dispatch.reports import Explanation, Profile
from lanewise.schedule.stages import Stage, heaviest
from lanewise.targets.options import options


class PiecewisePrimitive(Primitive):
    """It makes the call anew each time, since sizes and decisions may differ from run to run."""

    def __init__(
        self,
        dispatch: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any],
        call: Call,
        parameters: Sequence[str],
        given: list[Any] | None,
        ending: Ending | None,
        note: str,
    ) -> None:
        """Without an `ending`, it runs as plain Python."""
        self._dispatch, self._prepared, self._parameters = dispatch, call, parameters
        self._note, self._steps = note, ending.steps if ending else ()
        self._symbols = ending.values.symbols if ending else []
        out = tuple(given) if given and len(given) > 1 else given and given[0]
        self.run = lambda: self(out=out)

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        call = self._prepared
        names = [*positional_names(len(call.args), self._parameters), *call.kwargs]
        values = dict(zip(names, (*call.args, *call.kwargs.values()), strict=True))
        for name, value in self._named(args, kwargs):
            if name not in values:
                raise ArgumentError(f"{name} is given; expected only what prepare was given")
            values[name] = value
        named = {name: values.pop(name) for name in call.kwargs} | {"out": out}
        # To `options`, a target of None means the one that is in force now.
        with options(**call.options._replace(target=call.options.target or "host")._asdict()):
            return self._dispatch(call.function, tuple(values.values()), named)

    @property
    def impl(self) -> str:
        stage = heaviest(self._stages())
        return "none:python" if stage is None else stage.choice.impl

    def explain(self) -> Explanation:
        launches = sum(step.launch is not None for step in self._steps)
        lines = [f"{launches} native calls, with Python between them"] * bool(self._steps)
        counts = Counter((step.launch and step.launch.piece, step.title) for step in self._steps)
        for step in self._steps:
            count = counts.pop((step.launch and step.launch.piece, step.title), 0)
            if count:
                lines.append(f"for {step.title}" + f", {count} times" * (count > 1) + ":")
            if count and step.launch:
                compiled = self._compiled_for(step.launch)
                text = explain(compiled.main, compiled.settings, compiled.trace, "")
                lines += [f"   {line}" for line in text.splitlines()]
        return Explanation("\n".join(lines + [self._note] * bool(self._note)))

    def profile(self, repeats: int = 5) -> Profile:
        """The stages of all pieces, without the time that Python takes between them."""
        check_repeats(repeats)
        if not self._steps:
            raise UnsupportedError("profile is for kernels, and this function runs as plain Python")
        token = watched_runs.set(runs := list[Any]())
        try:
            self.run()
        finally:
            watched_runs.reset(token)
        rows = Profile()
        for piece, inputs, symbols in runs:
            compiled = piece.compiled(symbols, inputs)
            rows += profiled(compiled.main, [*inputs, *compiled.allocated(inputs)], repeats)
        return rows

    def _stages(self) -> list[Stage]:
        launches = {step.launch.piece: step.launch for step in self._steps if step.launch}
        pieces = map(self._compiled_for, launches.values())
        return [stage for each in pieces for stage in each.main.program.stages]

    def _compiled_for(self, launch: Launch) -> Compiled:
        return launch.piece.compiled([self._symbols[at] for at in launch.symbols])
