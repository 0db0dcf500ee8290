"""`type`, `id` and `is` in functions that are traced on each call, wherever they are written."""

import asyncio
import collections
import dis
import functools
import operator
import threading
import traceback
import types
from operator import is_not

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch.freshness.bytecode import PyInstruction, edited, instructions_of

pytestmark = pytest.mark.core

W = np.arange(6, dtype=np.float32).reshape(2, 3)
OTHER = W + 1
STATE = types.MappingProxyType(  # which cannot be checked, unlike a dict
    {"w": W, "pair": [W, OTHER], "alpha": 2.7, "constant": lw.constant(W)}
)
EACH_WAY = pytest.mark.parametrize(
    "settings", [(1,), [1], collections.deque([1])], ids=["kept", "recorded", "traced each time"]
)


def agree(function, *calls):
    compiled = lw.jit(function)
    assert "traced again on each call" in compiled.prepare(*calls[0]).explain()
    for arguments in [*calls, *calls]:
        np.testing.assert_array_equal(compiled(*arguments), function(*arguments))


def answers(x, alpha):
    found = [type(x) is np.ndarray, type(alpha) is float, type(x.sum()) == np.float32]  # noqa: E721
    found += [float in map(type, [alpha]), type(int) is type, isinstance(int, type)]
    found += [x is W, W is not x, alpha is STATE["alpha"], id(x) == id(W), operator.is_(x, W)]
    found += [is_not(W, x), any(x is each for each in STATE["pair"]), x is (W if alpha else None)]
    return sum(answer << i for i, answer in enumerate(found))


class Base:
    def method(self, x, alpha):
        return answers(x, alpha) + 0.5 * (type(x) is np.ndarray) + 0.25 * (x is self.w)


class Layer(Base):
    def __init__(self):
        self.w = W

    def __call__(self, x, alpha):
        return super().method(x, alpha)

    @staticmethod
    def static(x, alpha):
        return type(alpha) is float

    @property
    def made(self):
        return lambda x, alpha: x is self.w


def closure():
    def inner(x, alpha):
        return type(x).__name__ == "ndarray"

    return lambda x, alpha: inner(x, alpha)


def in_a_module():
    module = types.ModuleType("layers")
    exec("def ask(alpha):\n global n\n n = 1\n return type(alpha) is float", vars(module))
    return lambda x, alpha: module.ask(alpha)


ASKERS = {
    "function": answers,
    "object": Layer(),
    "method": Layer().method,
    "static": lambda x, alpha: Layer.static(x, alpha),
    "property": lambda x, alpha: Layer().made(x, alpha),
    "closure": closure(),
    "module": in_a_module(),
    "partial": functools.partial(answers),
}
CALLS = (W, STATE["alpha"]), (W.copy(), 2.5), (OTHER, 2), (W, np.float32(0))


@pytest.mark.parametrize("asker", ASKERS.values(), ids=ASKERS)
def test_wherever_the_question_is_asked(asker):
    held = types.SimpleNamespace(askers=collections.deque([asker]))
    agree(lambda x, alpha: x + held.askers[0](x, alpha), *CALLS)
    agree(lambda x, alpha, held: x + held.askers[0](x, alpha), *((*c, held) for c in CALLS))


def test_containers_and_constants_that_are_passed_and_captured():
    def function(x, pair, constant):
        return (
            x + (pair is STATE["pair"]) + 2 * (pair[0] is W) + 4 * (constant is STATE["constant"])
        )

    agree(function, (W, STATE["pair"], STATE["constant"]), (W, [OTHER, W], lw.constant(W)))


@EACH_WAY
def test_type_is_still_a_class(settings):
    def function(x, kind):
        def annotated(kind: type[int]):
            return kind.__class__ is type

        class Meta(type):
            pass

        asks = type
        found = [annotated(kind), Meta.__base__ is type, type.__instancecheck__(int, 3)]
        return x + settings[0] * sum([*found, asks(x) is np.ndarray, type(kind) in (type, str)])

    np.testing.assert_array_equal(lw.jit(function)(W, int), W + 5)


@EACH_WAY
def test_stand_ins_have_the_attributes_of_what_they_stand_for(settings):
    names = "__array__", "__len__", "__dlpack__", "value", "node", "strides", "shape", "state"

    def function(x, alpha):
        found = [hasattr(each, name) for each in (x, x.sum(), alpha) for name in names]
        found += [getattr(x, "device", None) == "cpu", getattr(x, "graph", None) is None]
        code = sum(answer << i for i, answer in enumerate(found))
        return x * getattr(alpha, "value", alpha) * settings[0], np.full_like(x, code, np.int64)

    compiled = lw.jit(function)
    for alpha in 2.5, 2.5, 2.5, 3.25, np.float32(2):
        np.testing.assert_array_equal(compiled(W, alpha), function(W, alpha))
    with pytest.raises(lw.TraceError, match="'base' cannot be traced"):
        lw.jit(lambda x: x + settings[0] * (getattr(x[0], "base", None) is None))(W)


def test_a_jit_function_inside():
    inner = collections.deque([lw.jit(lambda x: x + (x is W))])
    np.testing.assert_array_equal(lw.jit(lambda x: inner[0](x))(W), W + 1)


@pytest.mark.parametrize("prepared", [W, W.copy()], ids=["captured", "another"])
def test_a_prepared_call_with_another_array(prepared):
    layers = collections.deque([Layer()])

    def function(x):
        return x + layers[0](x, 1)

    primitive = lw.jit(function).prepare(prepared)
    for x in W, W.copy(), OTHER, prepared:
        np.testing.assert_array_equal(primitive(x), function(x))


def test_the_code_is_put_back_and_errors_name_their_line():
    def failing(x):
        try:
            return STATE["missing" if x is W else "w"]
        except KeyError:
            raise ValueError(type(x)) from None

    code = failing.__code__
    with pytest.raises(ValueError, match="ndarray") as caught:
        lw.jit(failing)(W)
    assert failing.__code__ is code
    assert traceback.extract_tb(caught.tb)[-1].line == "raise ValueError(type(x)) from None"


def test_another_thread_is_not_disturbed():
    seen = []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append([answers(*c) for c in CALLS]))
        thread.start()
        thread.join()
        return x + 1

    lw.jit(function)(W)
    assert seen == [[answers(*call) for call in CALLS]]


def test_long_jumps_and_many_constants():
    lines = [f"  if x is STATE['pair'][{i % 2}]: total += {i}.5" for i in range(300)]
    source = "\n".join(["def f(x):\n total = 0\n for _ in range(2):", *lines, " return x + total"])
    namespace = {"STATE": STATE}
    exec(source, namespace)
    agree(namespace["f"], (W,), (OTHER,), (W + 2,))


def described(code):
    """The instructions but for NOPs, with their places, and jumps and handlers by number."""
    kept = [i for i in dis.get_instructions(code) if i.opname not in ("NOP", "EXTENDED_ARG")]

    def number(offset):
        return sum(each.offset < offset for each in kept)

    return [
        (i.opname, number(i.argval) if i.opcode in dis.hasjrel else i.arg, i.positions)
        for i in kept
    ], [
        (number(e.start), number(e.end), number(e.target), e.depth, e.lasti)
        for e in dis.Bytecode(code).exception_entries
    ]


@pytest.mark.parametrize(
    "function",
    [asyncio.wait_for, asyncio.BaseEventLoop.create_server, collections.namedtuple, answers],
)
def test_edited_code_keeps_its_jumps_handlers_and_lines(function):
    code = function.__code__
    loads = {at: each for at, each in instructions_of(code).items() if "LOAD" in each.name}
    edits = {at: [each, *[PyInstruction("NOP")] * 7] for at, each in loads.items()}
    longer = edited(code, edits, code.co_consts)
    assert len(longer.co_code) >= len(code.co_code) + 14 * len(loads)
    assert described(longer) == described(code)


@EACH_WAY
def test_base_and_conj_answer_as_in_plain_python(settings):
    def bases(x):
        made = x, x + 1, np.exp(x), x.T.copy(), x.sum(), x.sum(0), x @ x.T, x.conj()
        code = sum((getattr(each, "base", None) is None) << i for i, each in enumerate(made))
        return x * settings[0] + code

    def conjugates(x):
        made = x, x + 1, x.T, x.sum()
        return x * settings[0] + sum((y.conj() is y) << i for i, y in enumerate(made))

    owner = np.ones((2, 3), np.float32)
    for function in bases, conjugates:
        compiled = lw.jit(function)
        for x in [owner] * 3 + [owner[:]] * 3:
            np.testing.assert_array_equal(compiled(x), function(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_floats_and_sizes_have_no_fields_of_their_own(dynamic):
    def unwrapped(number):
        for read in lambda n: n.value, lambda n: n.position, lambda n: n.low, lambda n: n.fixed():
            try:
                return read(number) + 100
            except AttributeError:
                number += hasattr(number, "terms") + getattr(number, "number", 0)
        return number

    def function(x, alpha):
        return x * unwrapped(alpha) + unwrapped(x.shape[0])

    compiled = lw.jit(function, dynamic=dynamic)
    for size, alpha in (5, 2.5), (6, 3.5), (7, 4.5), (7, 0.5):
        x = np.ones(size, np.float32)
        np.testing.assert_array_equal(compiled(x, alpha), function(x, alpha))
