"""A function gives under `jit` what it gives in plain Python, or else raises our error."""

import builtins
import collections
import functools
import numbers
import operator
import types
import warnings

import numpy as np
import pytest

import lanewise as lw

X = np.arange(6, dtype=np.float32).reshape(2, 3)
RETRACED = "traced again on each call"
EACH_WAY = pytest.mark.parametrize(
    "settings", [(1,), [1], collections.deque([1])], ids=["kept", "recorded", "traced each time"]
)


def agree(function, *calls):
    """Each call runs often enough to reach a guard, which the next call then meets."""
    compiled = lw.jit(function)
    for arguments in [*calls, *calls]:
        for _ in range(3):
            np.testing.assert_array_equal(compiled(*arguments), function(*arguments))


class Scale:
    factor = 2

    def __init__(self, gain):
        self.gain = gain

    def __call__(self, x):
        return x * self.gain

    def forward(self, x):
        return x + self.gain


class Biased(Scale):
    def __init__(self, gain, bias):
        self.gain, self.bias = gain, bias


class Off(Scale):
    def __bool__(self):
        return False


class Sized(Scale):
    def __len__(self):
        return 3

    def __eq__(self, other):
        return True

    def __repr__(self):
        return "Sized"


def with_bias(layer):
    layer.bias = 7.0
    return layer


LAYERS = (
    Scale(2.0),
    Biased(3.0, np.ones(3, np.float32)),
    Off(4.0),
    Sized(5.0),
    with_bias(functools.partial(lambda x, k: x * k, k=2.0)),
    Scale(2.0),
)
LAST = LAYERS[-1]
QUESTIONS = [
    lambda f: getattr(f, "bias", 0.0),
    lambda f: hasattr(f, "bias"),
    lambda f: len(vars(f)),
    lambda f: len(type(f).__name__),
    lambda f: len(f.__class__.__name__),
    lambda f: getattr(type(f), "factor", 0),
    lambda f: "bias" in dir(f),
    lambda f: f is LAST,
    lambda f: f == LAST,
    lambda f: f in (LAST,),
    lambda f: id(f) == id(LAST),
    lambda f: operator.is_(f, LAST),
    lambda f: 1 if f else 0,
    lambda f: isinstance(f, Biased),
    lambda f: isinstance(f, functools.partial),
    lambda f: repr(f) == "Sized",
    lambda f: hasattr(f, "__len__") and len(f),
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_layer_is_itself(question):
    agree(lambda x: sum(f(x) + question(f) * 2**i for i, f in enumerate(LAYERS)), (X,))
    agree(lambda x, f: f(x) + question(f), *((X, layer) for layer in LAYERS))


def test_other_callables_are_themselves():
    inner, method = with_bias(lw.jit(lambda x: x + 1)), Biased(2.0, 5.0).forward
    agree(lambda x, f: f(x) + getattr(f, "bias", 0), (X, inner))
    agree(lambda x, f: f(x) + getattr(f.__self__, "bias", 0), (X, method))
    agree(lambda x, f: f(x) + (f == method), (X, method), (X, LAST.forward))


def test_closures_of_one_code_are_told_apart():
    first, second = ((lambda k: lambda x: x * k)(2.0) for _ in range(2))
    agree(lambda x, f, g: f(x) + (f == g), (X, first, second), (X, first, first))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(f(x) for f in LAYERS),
        lambda x: sum(f(x) * (f is LAST) for f in LAYERS if f is not None and callable(f)),
        lambda x: sum(f(x) for f in LAYERS if not isinstance(f, tuple)),
        lambda x, f=LAST: f(x) if f else x,
        lambda x: x * LAST.gain if type(x) is np.ndarray else x,
    ],
)
def test_ordinary_use_of_layers_keeps_the_trace(function):
    agree(function, (X,))
    assert RETRACED not in lw.jit(function).prepare(X).explain()


def test_the_reason_for_tracing_again_names_the_object():
    explained = lw.jit(lambda x, layer: x + hasattr(layer, "bias")).explain(X, LAST.forward)
    assert "it does more with layer than call it" in explained


@EACH_WAY
def test_arguments_that_are_one_object(settings):
    def function(q, k):
        return (q + k if q is k else q - 2 * k) * settings[0]

    y = X + 1
    agree(function, (X, X), (X, y), (X, X.view()))
    for prepared in (X, X), (X, y):
        primitive = lw.jit(function).prepare(*prepared)
        np.testing.assert_array_equal(primitive.run(), function(*prepared))
        for arguments in (y, y), (y, X):
            np.testing.assert_array_equal(primitive(*arguments), function(*arguments))


def test_many_arguments_that_may_be_one_object():
    arrays = [X + i for i in range(20)]
    agree(lambda xs: xs[1] + (xs[0] is xs[-1]), (arrays,), ([*arrays[:-1], arrays[0]],))


def test_tied_weights():
    w = lw.constant(X)
    for tied in w, X:
        model = types.SimpleNamespace(first=tied, last=tied)
        agree(lambda x: x + (model.first is model.last), (X,))  # noqa: B023
    agree(lambda x, v: x + (v is w), (X, w), (X, lw.constant(X)))
    agree(lambda x: x + (x is X), (X + 1,), (X,))


@EACH_WAY
def test_exact_types(settings):
    def function(x, alpha):
        answers = [type(alpha) is float, type(alpha * 2) is np.float32, type(x) is np.ndarray]
        answers += [type(x.sum()) is np.float32, isinstance(int, type), type(int) is type]
        return x + settings[0] * sum(answer << i for i, answer in enumerate(answers))

    agree(function, (X, 2.5), (X, np.float32(2.5)), (X, 2))


def is_float(value):
    return type(value) is float


def test_the_exact_type_of_a_float_in_a_helper_of_a_function_that_is_traced_each_time():
    settings = collections.deque([1])
    agree(lambda x, alpha: x * alpha + is_float(alpha) * settings[0], (X, 2.5), (X, 2))


RANK_0 = [
    lambda x: x.sum(),
    lambda x: x.mean() * 2,
    lambda x: x.var(),
    lambda x: x.argmax(),
    lambda x: x[0, 1],
    lambda x: x[0, 1, ...],
    lambda x: x[0] @ x[1],
    lambda x: np.einsum("ij,ij", x, x),
    lambda x: np.tensordot(x, x),
    lambda x: np.take(x, 2),
    lambda x: np.clip(x.max(), 0, 1),
    lambda x: np.where(x.max() > 0, 1.0, 2.0),
    lambda x: np.copy(x.sum()),
    lambda x: np.zeros_like(x.sum()),
    lambda x: x.sum().copy(),
    lambda x: x.sum().astype(np.int32),
    lambda x: x.sum().reshape(()),
    lambda x: x.sum().T,
    lambda x: x.sum()[...],
    lambda x: x[:1, :1].reshape(()),
    lambda x: x[:1, :1].squeeze().copy(),
    lambda x: x[:1, :1].squeeze()[()],
]


@pytest.mark.parametrize("make", RANK_0)
def test_scalars_and_arrays_of_rank_0(make):
    def function(x):
        value = alias = make(x * 1)
        value += 1
        kinds = np.ndarray, np.floating, numbers.Number
        answers = [np.isscalar(value), *(isinstance(value, kind) for kind in kinds)]
        return np.float64(sum(answer << i for i, answer in enumerate(answers))) * 1000 + alias

    np.testing.assert_allclose(lw.jit(function)(X), function(X), rtol=1e-7)


def test_names_on_builtins_are_fresh(monkeypatch):
    functions = [lambda x: x * GAIN, lambda x: x * builtins.GAIN]  # noqa: F821
    compiled = list(map(lw.jit, functions))
    for gain in 2, 2, 2, 3, 3.5:
        monkeypatch.setattr(builtins, "GAIN", gain, raising=False)
        for function in compiled:
            np.testing.assert_array_equal(function(X), X * gain)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_numpys_own_state_is_fresh():
    import numpy.matlib
    from numpy.matlib import randn

    for draw in (
        lambda x: x + numpy.matlib.rand(3),
        lambda x: x + randn(3),
        lambda x: x + getattr(np, "random").rand(3),  # noqa: B009
    ):
        assert len({lw.jit(draw)(X).tobytes() for _ in range(4)}) == 4
    function = lw.jit(lambda x: x + (np.geterr()["under"] == "warn"))
    precision = lw.jit(lambda x: x + np.get_printoptions()["precision"])
    for i in 0, 0, 0, 1:
        with np.errstate(under=["ignore", "warn"][i]), np.printoptions(precision=i):
            np.testing.assert_array_equal([function(X), precision(X)], [X + i, X + i])


@pytest.mark.parametrize(
    "part",
    [
        lambda y: y[np.array(1)],
        lambda y: y[:, np.array(1)],
        lambda y: y[np.int64(1)],
        lambda y: y[(y > 4).sum() % 2],
        lambda y: y[np.where(y.max() > 0, 1, 0)],
        lambda y: y[y.argmax() % 2, 0],
        lambda y: y[y.argmax() % 2, 0, ...],
        lambda y: y.reshape(-1),
        lambda y: y[1].ravel(),
        lambda y: y.astype(np.float32, copy=False),
        lambda y: y.sum().reshape(1),
    ],
)
def test_views_and_copies(part):
    def function(x):
        y = x * 2
        before = part(y)
        y += 1
        after = part(y)
        after += 10
        return y.sum() * 1000 + before

    agree(function, (X,))


def flat_change(make, flatten, returns_base):
    def function(x):
        y = make(x)
        flat = flatten(y)
        flat += 100
        return y if returns_base else flat

    return function


@pytest.mark.parametrize(
    ("make", "flatten", "x"),
    [
        (lambda x: x.T * 2, lambda y: y.reshape(-1), X),
        (lambda x: np.abs(x), np.ravel, np.asfortranarray(X)),
        (lambda x: np.zeros_like(x.T), lambda y: y.reshape(-1), X),
        (lambda x: x.copy("F"), lambda y: y.reshape(-1), X),
        (lambda x: x[:, [0, 2]], lambda y: y.reshape(-1), X),
        (lambda x: x * 2, lambda y: y[0, ::2].ravel(), X),
    ],
)
def test_a_reshape_that_numpy_copies_does_not_reach_its_base(make, flatten, x):
    agree(flat_change(make, flatten, returns_base=False), (x,))
    with pytest.raises(lw.TraceError, match="view or a copy"):
        lw.jit(flat_change(make, flatten, returns_base=True))(x)


@pytest.mark.parametrize(
    "make", [lambda x: x.T.copy() * 2, lambda x: x.T @ x, lambda x: x.T + x.reshape(3, 2)]
)
def test_a_reshape_that_numpy_views_reaches_its_base(make):
    agree(flat_change(make, lambda y: y.reshape(-1), returns_base=True), (X,))


class WithUnits:
    """As pint's quantities do, it hands unknown attributes on to its magnitude."""

    def __init__(self, magnitude):
        self.magnitude = magnitude

    def __getattr__(self, name):
        return getattr(self.magnitude, name)

    def __add__(self, other):
        return WithUnits(self.magnitude + other.magnitude)

    def __array_ufunc__(self, *arguments, **keywords):
        return NotImplemented


class Checked(np.ndarray):
    def __array_ufunc__(self, *arguments, **keywords):
        return NotImplemented


class Tropical(np.ndarray):
    def __add__(self, other):
        return np.maximum(self, other)


@pytest.mark.parametrize("value", [WithUnits(X), X.view(Checked), X.view(Tropical)], ids=type)
def test_arrays_with_their_own_arithmetic_are_refused(value):
    with pytest.raises(lw.DTypeError, match=type(value).__name__):
        lw.jit(lambda a, b: a + b)(value, value)
    with pytest.raises(lw.DTypeError, match=type(value).__name__):
        lw.jit(lambda a: a + value)(X)


class Periodic(np.ndarray):
    def __getitem__(self, index):
        return np.asarray(self)[index % len(self) if type(index) is int else index]

    def sum(self, **options):
        return np.asarray(self)[:-1].sum(**options)


def test_a_subclass_has_its_own_attributes_and_methods():
    plain, scaled = X.view(Periodic), X.view(Periodic)
    scaled.gain = 3.0
    agree(lambda a: a * getattr(a, "gain", 1.0) + hasattr(a, "gain"), (plain,), (scaled,))
    np.testing.assert_array_equal(lw.jit(lambda a: a + a.max())(plain), X + 5)
    agree(lambda a: a[1], (plain,))
    for function in lambda a: a[3], lambda a: a.sum(), lambda a: np.sum(a):
        with pytest.raises(lw.TraceError, match="that Periodic defines cannot be traced"):
            lw.jit(function)(plain)


@pytest.mark.parametrize("kind", [Checked, Tropical])
def test_operations_take_the_data_of_such_arrays(kind):
    value, held = X.view(kind), collections.deque([X.view(kind)])
    for compute in (
        lambda a: lw.matmul(a, value.T),
        lambda a: lw.matmul(a.reshape(-1, a.shape[-1]), b=held[0].T),
        lambda a: lw.matmul(a[:], lw.constant(value).T),
    ):
        for run in compute, lw.jit(compute):
            np.testing.assert_array_equal(run(value), X @ X.T)
    assert lw.square(X, out=X.copy().view(kind)).tolist() == (X * X).tolist()
    agree(lambda x, a: x + (type(a) is kind) + isinstance(a, kind), (X, value))


@pytest.mark.parametrize(
    "function",
    [lambda a: 1 + a.T, lambda a: X + a[0], np.exp, np.sum, lambda a: a.max(), lambda a: a],
)
def test_numpys_arithmetic_on_such_arrays_is_refused(function):
    with pytest.raises(lw.DTypeError, match="a Checked, whose own __array_ufunc__"):
        lw.jit(function)(X.view(Checked))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_refused_only_where_it_differs():
    m = np.matrix(X[:, :2])
    for function in (
        lambda a: a * a,
        lambda a: (a + 1).T ** 2,
        lambda a: np.abs(a) * a,
        lambda a: a[0],
        lambda a: a.sum(1),
        lambda a: np.sum(a, 1),
        lambda a: a.ravel(),
        lambda a: a @ X[0, :2],
        lambda a: sum(a),
    ):
        with pytest.raises(lw.TraceError, match=r"np\.matrix"):
            lw.jit(function)(m)
    with pytest.raises(lw.TraceError, match=r"np\.matrix"):
        lw.jit(lambda x: x * m)(X[:, :2])
    agree(lambda a: np.multiply(a @ a, a) * 2 - a.T + a.sum(), (m,))
    np.testing.assert_array_equal(lw.square(m), X[:, :2] ** 2)


@pytest.mark.parametrize(
    ("function", "warns"),
    [
        (lambda x: x.transpose(0, 1), True),
        (lambda x: (lw.relu(x) + 1)[:1].transpose(-2, -1), True),
        (lambda x: x.repeat(2, 1), True),
        (lambda x: x.var(-1), True),
        (lambda x: np.abs(x).std(), True),
        (lambda x: x.max(1), True),
        (lambda x: x.transpose(1, 0) + x.T + x.max(), False),
        (lambda x: x.var(-1, ddof=1) + np.var(x, -1) + lw.softmax(x).sum(1), False),
    ],
)
def test_pytorchs_spellings_keep_numpys_meaning_and_say_so(function, warns):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected = lw.jit(function)(X)
        assert not caught
        np.testing.assert_array_equal(lw.jit(function)(torch.from_numpy(X)).numpy(), expected)
    found = [(each.filename, "NumPy's meaning" in str(each.message)) for each in caught]
    assert found == [(__file__, True)] * warns


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.add(x, x, dtype=np.int32),
        lambda x: np.multiply(x.astype(np.int32), 0.5, dtype=np.int32),
        lambda x: np.sqrt(x.astype(np.int32), dtype=np.int32),
        lambda x: np.add(x, x, dtype=np.float16, casting="safe"),
        lambda x: np.add(x, x.astype(np.float64), casting="no"),
        lambda x: np.add(x, x, out=x.astype(np.float16), casting="safe"),
        lambda x: np.concatenate([x, x], dtype=np.int32),
        lambda x: np.add(x, x, where=x, out=x * 1),
        lambda x: np.stack([x, x], dtype=np.int32),
        lambda x: np.matmul(x, x.T, dtype=np.int32),
        lambda x: np.einsum("ij,ij->i", x, x, dtype=np.int32),
        lambda x: np.std(x, 1, dtype=np.int32),
    ],
)
def test_a_cast_that_numpy_refuses_is_refused(function):
    for run in function, lw.jit(function):
        with pytest.raises(TypeError):
            run(X)


def test_a_cast_that_numpy_allows_is_made():
    agree(lambda x: np.add(x / 2, x, dtype=np.int32, casting="unsafe"), (X,))
    agree(lambda x: np.multiply(x, 0.5, dtype=np.float16), (X,))
    agree(lambda x: np.var(x * 1.75, 1, np.int32) + np.std(x * 1.75, dtype=np.int32), (X,))
