"""`grad`, `value_and_grad` and `stop_gradient`: their arguments, results and errors."""

import pickle
import re
import runpy
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

X = np.array([1, 2, 3], np.float32)
Layer = namedtuple("Layer", "w b")


def weighted(x, y):
    return (x * x * y).sum()


def test_argnums_picks_and_orders_the_gradients():
    assert lw.grad(weighted)(X, X + 1).tolist() == [4, 12, 24]
    assert lw.grad(weighted, -1)(X, X + 1).tolist() == [1, 4, 9]
    value, (by_y, by_x) = lw.value_and_grad(weighted, [1, 0])(X, X)
    assert (value, by_y.tolist(), by_x.tolist()) == (36, [1, 4, 9], [2, 8, 18])


def test_a_gradient_is_nested_and_typed_as_its_argument():
    def loss(p, x):
        return (p["layers"][0].w * x + p["layers"][0].b).sum() * p["gain"]

    p = {"layers": [Layer(X, X[:1].astype(np.float16))], "gain": 2.0, "idle": X, "none": None}
    found = lw.grad(loss)(p, X)
    (layer,) = found["layers"]
    assert type(layer) is Layer and layer.w.tolist() == [2, 4, 6]
    assert layer.b.dtype == np.float16 and layer.b.tolist() == [6]
    assert (found["gain"], found["idle"].tolist(), found["none"]) == (17, [0, 0, 0], None)


def test_has_aux():
    def f(x):
        return x.sum() ** 2, {"twice": 2 * x}

    gradient, aux = lw.grad(f, has_aux=True)(X)
    assert gradient.tolist() == [12] * 3 and aux["twice"].tolist() == [2, 4, 6]
    (value, aux), gradient = lw.value_and_grad(f, has_aux=True)(X)
    assert value == 36 and gradient.tolist() == [12] * 3 and aux["twice"].tolist() == [2, 4, 6]


def test_a_step_inside_jit_updates_its_parameters_in_place():
    @lw.jit
    def step(w, x, rate):
        loss, gradient = lw.value_and_grad(lambda w: ((w * x).sum() - 1) ** 2)(w)
        w -= rate * gradient
        return loss

    w = np.zeros(3, np.float32)
    assert step(w, X, 0.5) == 1 and w.tolist() == [1, 2, 3]
    assert step(w, X, 0.25) == 169 and w.tolist() == [-5.5, -11, -16.5]


def test_gradients_inside_a_native_loop():
    descend = lw.jit(lambda x: lw.fori_loop(0, 3, lambda i, s: s - lw.grad(weighted)(s, 0.25), x))
    assert descend(X).tolist() == [1 / 8, 2 / 8, 3 / 8]


def test_nested_gradients_keep_their_variables_apart():
    assert lw.grad(lw.grad(lw.grad(lambda x: x**4)))(2.0) == 48
    assert lw.grad(lambda x: x * lw.grad(lambda y: x + y)(x))(1.0) == 1


def test_the_function_writes_to_a_copy_of_what_it_is_differentiated_by():
    def f(x, calls):
        x *= x
        calls += 1
        return x.sum()

    x, calls = X.copy(), np.zeros(1)
    assert lw.grad(f)(x, calls).tolist() == [2, 4, 6]
    assert x.tolist() == [1, 2, 3] and calls.tolist() == [1]


def test_stop_gradient():
    rounded = lw.value_and_grad(lambda x: ((x + lw.stop_gradient(np.rint(x) - x)) ** 2).sum())
    value, gradient = rounded(X + 0.25)
    assert value == 14 and gradient.tolist() == [2, 4, 6]
    assert lw.stop_gradient({"x": X})["x"].tolist() == [1, 2, 3]


def test_vjp_of_nested_inputs_and_results():
    def f(p, n):
        return {"sum": p[0] + p[1], "product": p[0] * p[1] * n, "sign": p[0] > 0}

    (a, b), none = lw.vjp(f)((X, X + 1), 2, {"product": X, "sum": 1.0, "sign": None})
    assert (a.tolist(), b.tolist(), none) == ([5, 13, 25], [3, 9, 19], None)


def test_new_values_and_new_processes_need_no_new_function():
    gradient = pickle.loads(pickle.dumps(lw.grad(weighted, (0,))))
    assert [gradient(X, y)[0].tolist() for y in (1.0, 2.0)] == [[2, 4, 6], [4, 8, 12]]


def test_a_matrix_that_a_batch_shares_is_neither_copied_nor_summed_afterwards():
    x = np.ones((5, 40, 32))
    (row,) = lw.vjp(lambda w, x: x @ w.T).prepare(np.ones((32, 32)), x, x).profile()[1:]
    assert row.title == "matmul float64[1, 32, 32]"


def test_scattered_gradients_are_added_in_the_order_of_their_indices(split_small_work):
    rng = np.random.default_rng(0)
    rows, dy = rng.integers(0, 5, 3000), rng.standard_normal((3000, 200), np.float32)
    expected = np.zeros((5, 200), np.float32)
    np.add.at(expected, rows, dy)
    for threads in (1, 3):
        with lw.options(threads=threads):
            found, _ = lw.vjp(lambda table, i: table[i])(expected, rows, dy)
        np.testing.assert_array_equal(found, expected)


def test_a_gradient_follows_the_branch_that_its_data_takes():
    gradient = lw.jit(lw.grad(lambda x: (x * x if x[0] > 0 else x).sum()), fallback=True)
    with pytest.warns(lw.PerformanceWarning):
        assert [gradient(x).tolist() for x in (X, -X)] == [[2, 4, 6], [1, 1, 1]]


def test_a_loop_that_writes_rows_copies_no_whole_array_in_its_rounds():
    def recurrent(xs):
        def body(t, out):
            out[t] = np.tanh(out[t - 1] + xs[t])
            return out

        return lw.fori_loop(1, len(xs), body, np.zeros_like(xs)).sum()

    titles = [row.title for row in lw.grad(recurrent).prepare(np.ones((50, 40))).profile()]
    copies = [title for title in titles if title.startswith("copy [50, 40]")]
    assert copies and all("first state" in title for title in copies)
    assert not any("49, 50, 40" in title for title in titles)


def until_large(x):
    return lw.while_loop(lambda s: s.sum() < 100, lambda s: s * x, x).sum()


def multiplied_at(x):
    y = x + 1
    np.multiply.at(y, [0, 0], x[1:])
    return y.sum()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lw.grad(3), TypeError, "f is a int"),
        (lambda: lw.grad(np.sum, "x"), TypeError, "argnums is 'x'"),
        (lambda: lw.grad(np.sum, 1)(X), ValueError, "has 1 positional"),
        (lambda: lw.grad(weighted, (0, -2))(X, X), ValueError, "different positions"),
        (lambda: lw.grad(np.sin)(X), ValueError, r"shape \(3,\); expected \(\)"),
        (lambda: lw.grad(lambda x: (x[0], x))(X), TypeError, "has_aux=True"),
        (lambda: lw.grad(np.sum, has_aux=True)(X), TypeError, "a pair"),
        (lambda: lw.grad(np.sum)(np.arange(3)), TypeError, "argument 0 holds int64"),
        (lambda: lw.grad(np.sin)(1), TypeError, "argument 0 holds int"),
        (lambda: lw.grad(np.argmax)(X), TypeError, "f returned int64"),
        (lambda: lw.grad(until_large)(X), lw.TraceError, "count depends on data"),
        (lambda: lw.grad(multiplied_at)(X), lw.TraceError, "multiply.at has no gradient"),
        (lambda: lw.jit(lw.grad(np.i0), fallback=True)(X), lw.TraceError, "lose the gradient"),
        (lambda: lw.grad(lambda x: abs(x * 1j).sum())(X), lw.Error, "complex"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lw.Error)


def test_the_example_learns(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "training.py", run_name="__main__")
    assert float(re.search(r"right on (.*)%", capsys.readouterr().out)[1]) > 95
