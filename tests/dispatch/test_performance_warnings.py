"""A function that is slow for a reason that the user can remove says so, once."""

import functools
import logging
import random
import types
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise.dispatch.warnings import warn_once

X = np.arange(40, dtype=np.float32)


@contextmanager
def recorded():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", lw.PerformanceWarning)
        yield caught


def test_a_warning_comes_once_for_each_function_and_cause():
    def other(x):
        return x

    with recorded() as caught:
        for _ in range(3):
            warn_once(lambda x: x, "is slow", "hurry")
            warn_once(functools.partial(other), "is slow", "hurry")
            warn_once(other, "is late", "leave", "\n  at a.py:1")
    first, second, third = (str(each.message) for each in caught)
    assert first.startswith(f"<lambda> is slow; hurry\n  at {__file__}:")
    assert second.endswith(': warn_once(functools.partial(other), "is slow", "hurry")')
    assert third == "other is late; leave\n  at a.py:1"
    assert {each.filename for each in caught} == {__file__}


HISTORY, STATE, SETTINGS, COUNT = [], types.SimpleNamespace(), {"step": 0}, 0


def appends(x):
    HISTORY.append(1)
    return x + 1


def stores(x):
    STATE.last = object()
    return x + 1


def counts(x):
    SETTINGS["step"] += 1
    return x + 1


def assigns(x):
    global COUNT
    COUNT += 1
    return x + 1


def draws(x):
    return x + random.random()


def concretises(x):
    return x * float(X[1])


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (appends, "it changes HISTORY", "HISTORY.append(1)"),
        (stores, "it changes STATE.last", "STATE.last = object()"),
        (counts, "it changes SETTINGS['step']", 'SETTINGS["step"] += 1'),
        (assigns, "assigns assigns to COUNT", "COUNT += 1"),
        (draws, "it reaches random.random", "return x + random.random()"),
        (concretises, "it computes with a captured array", "return x * float(X[1])"),
    ],
)
def test_a_function_that_is_traced_on_each_call_says_why_and_where(function, cause, line):
    compiled = lw.jit(function)
    with recorded() as caught:
        compiled(X)
        compiled.explain(X)
        assert not caught
        for _ in range(40):
            compiled(X)
    (message,) = (str(each.message) for each in caught)
    assert message.startswith(f"{function.__name__} is traced again on each call, because {cause}")
    assert "; do that outside the function" in message
    assert f"\n  at {__file__}:" in message and message.endswith(line)


@pytest.mark.parametrize(
    ("function", "arguments", "said"),
    [
        (lambda x: x + 1, lambda i: (X[:i],), "shape of x; use lw.jit(dynamic=True)"),
        (lambda x, n: x + n, lambda i: (X, i), "value of the int n; pass a float"),
        (lambda x, a: x if a > 0 else -x, lambda i: (X, i / 2), "value of the float a; use it"),
        (lambda x, w: x * w, lambda i: (X, lw.constant(X)), "constant w; make the constant once"),
        (lambda x, s: x + len(s[0]), lambda i: (X, ["a" * i]), "value of s[0]; use"),
        (lambda x: x * len(HISTORY), lambda i: HISTORY.append(0) or (X,), "length of HISTORY"),
        (
            lambda x: x + SETTINGS["step"] % 2,
            lambda i: SETTINGS.update(step=i) or (X,),
            "value of the int SETTINGS['step']",
        ),
    ],
)
def test_a_function_that_keeps_being_compiled_names_the_value(function, arguments, said):
    compiled = lw.jit(function)
    HISTORY.clear()
    with recorded() as caught:
        for i in range(2, 40):
            assert i > 12 or not caught
            compiled(*arguments(i))
    (message,) = (str(each.message) for each in caught)
    assert f"is traced and compiled for each new {said}" in message
    assert message.endswith("compiled(*arguments(i))")


def test_a_constant_that_the_function_makes_on_each_call():
    compiled = lw.jit(lambda x: x * lw.constant(np.full(40, random.random())))
    with recorded() as caught:
        for _ in range(20):
            compiled(X)
    assert ["make constants once" in str(each.message) for each in caught] == [False, True]


def test_ordinary_use_is_silent():
    class Lazy:
        w = None

        def __call__(self, x):
            if self.w is None:
                self.w = np.ones(40, np.float32)
            logging.getLogger("tests").debug("called")
            return x * self.w

    weights = [lw.constant(X + i) for i in range(20)]
    scaled, sized = lw.jit(lambda x, w: x * w), lw.jit(lambda x: x * 2, dynamic=True)
    shaped, lazy = lw.jit(lambda x, n: x + n), lw.jit(Lazy())
    with recorded() as caught:
        for i in range(40):
            scaled(X, weights[i % 20]), scaled(X, i / 2), sized(X[:i]), lazy(X)
            shaped(X[: i % 5], i % 8)
            lw.square(X[:i]), lw.matmul(X[None], X[:, None], post=lambda z: z + random.random())
    assert [str(each.message) for each in caught] == []
