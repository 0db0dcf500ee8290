"""A call that has been planned and compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.base import verbose
from lanewise.base.errors import ArgumentError
from lanewise.base.frozen import NamedTuple
from lanewise.dispatch.binding import BoundCall
from lanewise.dispatch.calls import Call, Resolved, in_signature_order, positional_names
from lanewise.dispatch.compiled import Compiled
from lanewise.dispatch.explain import checksum_note, explain, stage_title, stage_traffic
from lanewise.dispatch.freshness import flattening
from lanewise.dispatch.freshness.flattening import FlatArguments, Token
from lanewise.dispatch.freshness.pytree import Unpredictable
from lanewise.dispatch.outputs import check_layout, check_outs, out_name, take_outs
from lanewise.dispatch.reports import Explanation, Profile, StageProfile
from lanewise.graph.nodes import active_graph, refusal
from lanewise.graph.numbers import exact_text
from lanewise.ops.calls import given_outs
from lanewise.ops.constant import Constant
from lanewise.ops.quantized import Quantized
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.memory.tensors import is_tensor, mark_written, to_tensor
from lanewise.schedule.stages import Stage, heaviest

__all__ = ["Primitive"]

_IMMUTABLE = (Constant, int, float, bool, str, type(None))


class _Argument(NamedTuple):
    value: Any
    tokens: list[Token]
    first_array: int
    first_number: int


def check_repeats(repeats: Any) -> None:
    if not isinstance(repeats, int | np.integer) or repeats < 1:
        raise ArgumentError(f"repeats is {repeats!r}; expected an integer of at least 1")


def profiled(variant: Any, arguments: Sequence[Any], repeats: int) -> Profile:
    program, executable = variant[:2]
    runs = [iter(executable.profile(*arguments)) for _ in range(repeats)]
    rows = Profile()
    for stage in program.stages:
        seconds = min(sum(next(run) for _ in stage.choice.plan.steps) for run in runs)
        problem = stage.problem
        dtype = (problem.inputs + problem.post.views)[0].dtype
        cost = problem.operation.flops, stage_traffic(stage)
        rows.append(StageProfile(stage_title(stage), stage.choice.impl, seconds, *cost, dtype))
    return rows


class Primitive:
    """What `prepare` returns. Its options and functions are those that were in force then.

    `run()` runs on the very arrays that it was prepared with, into the same output, and returns
    that. Only the arrays' contents may change in between. What Python computed from a captured
    array while it was traced, such as `np.linalg.inv(captured)`, is fixed.

    >>> x = np.array([-1.0, 2.0])
    >>> primitive = lw.relu.prepare(x)
    >>> x[0] = 5
    >>> primitive.run()
    array([5., 2.])
    """

    run: Callable[[], Any]

    def __init__(
        self,
        call: Call,
        resolved: Resolved,
        parameters: Sequence[str],
        given: list[Any] | None,
        detour: Callable[[dict[str, Any], Any], Any] | None = None,
    ) -> None:
        """`detour` is given if the trace may depend on which arguments are one object."""
        self._detour = detour
        compiled, flat, inputs, trace, self._retrace = resolved
        assert isinstance(compiled, Compiled)
        self._trace = trace or compiled.trace
        self._compiled, self._parameters, self._first = compiled, parameters, flat.first
        self._numbers, self._follows = flat.numbers, flat.follows
        self._borrowed = inputs[len(flat.arrays) : len(self._trace.graph.arrays)]
        self._arguments = self._by_name(call, flat)
        outs, results = call.outs or compiled.allocated(inputs), given
        if not given and is_tensor(flat.first) and outs and type(outs[0]) is np.ndarray:
            # Each run overwrites the tensors that it returns, so they are treated as `out` is.
            results = list(map(to_tensor, outs))
            outs = take_outs(results)
        self._originals = flat.originals() if compiled.trace.graph.written else []
        result = compiled.nested(results or outs, None if results else flat.first, self._originals)
        self._binding = BoundCall(compiled, inputs, outs, result)
        self._variant, self.run = self._binding.variant, self._binding.runner()
        # Where each positional argument goes among the inputs, if it is one of NumPy's arrays.
        self._positional = [
            (known.first_array if type(known.value) is np.ndarray else None, known.value)
            for known in list(self._arguments.values())[: len(call.args)]
        ]
        self._call, self._allocates = compiled.main.call, given is None
        self._is_plain = compiled.trace.tree.is_native and type(flat.first) is np.ndarray
        self._is_plain &= not self._binding.lends_inputs and detour is None
        if verbose.PROFILE_EXEC:
            from lanewise.dispatch.log.events import timed

            self.run = timed(self.run, self._variant.program)

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """The prepared call with other arrays of equal shapes, types and strides, or other floats.

        An argument that is left out stays as it was. It allocates the result unless given `out`.
        """
        # The native entry checks the arrays, so the usual call need not look at them here.
        is_alike = not kwargs and len(args) == len(self._positional)
        if is_alike and self._is_plain and (out is not None or self._allocates):
            inputs = self._binding.inputs.copy()
            for value, (place, prepared) in zip(args, self._positional):  # noqa: B905, for speed
                if place is not None:
                    inputs[place] = value
                elif value is not prepared or type(value) not in _IMMUTABLE:
                    break
            else:
                result = self._call(*inputs) if out is None else self._call(*inputs, out)
                if result is not None and result is not NotImplemented:
                    return result
        return self._call_with_checks(args, kwargs, out)

    def _call_with_checks(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        if active_graph() is not None:
            raise refusal("a Primitive cannot be traced; call the operation itself")
        inputs, numbers, first = list(self._binding.inputs), None, None
        originals = dict(enumerate(self._originals))
        for name, value in self._named(args, kwargs):
            known = self._arguments.get(name)
            if known is None:
                raise ArgumentError(f"{name} is given; expected only what prepare was given")
            if type(value) is np.ndarray and type(known.value) is np.ndarray:
                inputs[known.first_array] = originals[known.first_array] = value
                first = value if first is None else first
            elif value is not known.value or not callable(value):
                flat = self._checked(name, value, known)
                inputs[known.first_array : known.first_array + len(flat.arrays)] = flat.arrays
                originals.update(enumerate(flat.originals(), known.first_array))
                first = flat.first if first is None else first
                if flat.numbers:
                    numbers = numbers or list(self._numbers)
                    start = known.first_number
                    numbers[start : start + len(flat.numbers)] = flat.numbers
        result = self._detour and self._detour(dict(self._named(args, kwargs)), out)
        if result is not None:
            return result[0]
        if numbers is not None:
            inputs[len(self._trace.graph.arrays) :] = self._floats(numbers)
        self._binding.renew_inputs(inputs)
        given = None if out is None else given_outs(out)
        outs = given and take_outs(given)
        try:
            results = self._compiled.run(inputs, outs)
        except ArgumentError:
            self._raise_mismatch(args, kwargs, outs)
            raise
        mark_written([*(given or ()), *[originals[at] for at in self._trace.graph.written]])
        if given:
            return self._compiled.nested(given)
        first = self._first if first is None else first
        return self._compiled.nested(results, first, list(originals.values()))

    @property
    def impl(self) -> str:
        """The implementation of its heaviest operation, such as "brgemm:avx512"."""
        stage = heaviest(self._stages())
        return f"none:{self._compiled.settings.target.name}" if stage is None else stage.choice.impl

    @property
    def code_size(self) -> int:
        """The bytes of machine code in its kernels."""
        return sum(kernel.code_size for kernel in self._kernels())

    def asm(self) -> str:
        """The assembly text of its kernels."""
        return "\n".join(kernel.assembly() for kernel in self._kernels())

    def explain(self) -> Explanation:
        """A short account of fusion, blocking, threads, copies, and the rules that fired."""
        account = explain(self._variant, self._compiled.settings, self._trace, self._retrace)
        return Explanation("\n".join([account, *checksum_note(self._borrowed)]))

    def profile(self, repeats: int = 5) -> Profile:
        """Runs like `run`, `repeats` times, and gives each fused operation's shortest time."""
        check_repeats(repeats)
        binding = self._binding
        binding.before_run()
        return profiled(binding.variant, [*binding.inputs, *binding.outs], repeats)

    def __repr__(self) -> str:
        return f"<Primitive {self.impl}>"

    def _stages(self) -> list[Stage]:
        return self._variant.program.stages

    def _kernels(self) -> list[Any]:
        return list(dict.fromkeys(kernel for stage in self._stages() for kernel in stage.kernels))

    def _named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        named = zip(positional_names(len(args), self._parameters), args, strict=True)
        return [*named, *in_signature_order(kwargs, self._parameters).items()]

    def _by_name(self, call: Call, flat: FlatArguments) -> dict[str, _Argument]:
        arguments, position, arrays, numbers = {}, 0, 0, 0
        for name, value in self._named(call.args, call.kwargs):
            start, pending = position, 1
            while pending:
                token = flat.tokens[position]
                pending += (len(token[1].slots) if token[0] == flattening.NODE else 0) - 1
                position += 1
            tokens = flat.tokens[start:position]
            arguments[name] = _Argument(value, tokens, arrays, numbers)
            arrays += sum(token[0] == flattening.ARRAY for token in tokens)
            numbers += sum(token[0] == flattening.NUMBER for token in tokens)
        return arguments

    def _checked(self, name: str, value: Any, known: _Argument) -> FlatArguments:
        if type(value) is type(known.value) is Quantized and value.is_symmetric:
            value = Quantized(value.values, value.scale, _zero_like(known.value.zero_point))
        flat = FlatArguments(self._follows)
        try:
            flat.add(value, name)
        except Unpredictable:
            flat.tokens.clear()
        is_same = len(flat.tokens) == len(known.tokens)
        for token, expected in zip(flat.tokens, known.tokens, strict=False):
            if token[0] == expected[0] == flattening.ARRAY:
                check_layout(name, Layout(*token[1:4]), Layout(*expected[1:4]))
            elif token != expected or (token[0] == flattening.OPAQUE and value is not known.value):
                is_same = False
        if not is_same:
            raise ArgumentError(
                f"{name} is {_brief(value)}; expected {_brief(known.value)}, as it was prepared: "
                "only arrays and floats may differ"
            )
        return flat

    def _floats(self, numbers: list[Any]) -> list[float]:
        for position in self._trace.fixed:
            if exact_text(numbers[position]) != exact_text(self._numbers[position]):
                raise ArgumentError(
                    f"a float is {numbers[position]}; expected {self._numbers[position]}, "
                    "which was compiled in: prepare the call again"
                )
        return self._trace.numbers(numbers)

    def _raise_mismatch(
        self, args: Sequence[Any], kwargs: dict[str, Any], outs: Sequence[Any] | None
    ) -> None:
        for name, value in self._named(args, kwargs):
            if not callable(value):
                self._checked(name, value, self._arguments[name])
        if outs is not None:
            expected = self._variant.program.outputs
            check_outs(outs, expected)
            for position, (out, layout) in enumerate(zip(outs, expected, strict=True)):
                check_layout(out_name(position, len(outs)), Layout.of(out), layout)


def _zero_like(zero_point: Any) -> Any:
    """A call that was prepared for some zero point also serves 0."""
    return np.zeros_like(zero_point) if type(zero_point) is np.ndarray else 0


def _brief(value: Any) -> str:
    return f"an array of shape {value.shape}" if type(value) is np.ndarray else repr(value)
