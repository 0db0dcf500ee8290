"""What `explain` says of the user's program: its lines, what is stored, and repeated steps."""

import inspect
import re

import numpy as np

import lanewise as lw

X = np.linspace(0, 1, 64 * 48).reshape(64, 48)


def steps(text):
    return re.split(r"\n(?=\d+(?: to \d+)?\. )", text)[1:]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number = next(i for i, line in enumerate(lines) if text in line)
    return f"at test_explain.py:{first + number}: {lines[number].strip()}"


def test_each_step_names_its_lines_and_no_others():
    def helper(a):
        return np.tanh(a)

    def program(x):
        y = helper(x) + 1
        z = y @ y.T
        return np.exp(z)

    first, second = steps(lw.jit(program).explain(X))
    assert line_of(helper, "np.tanh") in first and line_of(program, "helper(x)") in first
    assert line_of(program, "y @ y.T") in second and line_of(program, "np.exp") in second
    assert first.count("at test_explain") == second.count("at test_explain") == 2
    assert "stores float64[64, 48], since matmul reads its operands from memory" in first
    assert "stores" not in second


def test_lines_survive_rewrites_and_rolling():
    def program(x):
        z = x + 1j
        for _ in range(200):
            z = z * z.sum(0)
        return np.abs(z)

    text = lw.jit(program).explain(X)
    body = text[text.index("a loop of") : text.index("its next round")]
    assert line_of(program, "z * z.sum") in body and line_of(program, "np.abs") not in body


def test_a_broadcast_value_says_why_it_is_stored():
    text = lw.jit(lambda x, row: x * np.exp(row)).explain(X, X[0])
    assert "stores float64[48], since it is broadcast" in text


def test_an_operation_names_no_caller():
    assert "  at " not in lw.softmax.explain(X)


def test_repeated_steps_are_folded():
    def program(x, weights):
        for w in weights:
            x = lw.softmax(x @ w)
        return x

    text = lw.jit(program).explain(X, [np.eye(48) * i for i in range(6)])
    assert "12 fused steps" in text and len(steps(text)) == 4
    assert "3 to 11. like steps 1 to 2, over and over" in text
