"""Lists, dicts, objects, classes and loggers keep a trace, and every change to them is seen."""

import abc
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import logging
import types
import weakref

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.base.errors.PerformanceWarning")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.array([1, 2, 3], np.float32)


def kept(compiled, function, *arguments):
    """Right on the slow path and through the guard, and traced by the first call alone."""
    for call in range(4):
        traces = counters.traced
        np.testing.assert_array_equal(compiled(*arguments), function(*arguments), strict=True)
        assert call == 0 or counters.traced == traces


def follows(function, changes, *arguments, dynamic=False):
    """Each change gives another result, and so cannot go unseen."""
    compiled = lw.jit(function, dynamic=dynamic)
    kept(compiled, function, X, *arguments)
    for change in changes:
        before = function(X, *arguments)
        change()
        assert not np.array_equal(function(X, *arguments), before)
        kept(compiled, function, X, *arguments)
    assert "traced again" not in compiled.prepare(X, *arguments).explain()


def setting(holder, name, value):
    return lambda: setattr(holder, name, value)


def classes():
    """New ones, which a test may change."""

    class Module:
        def __call__(self, x):
            return self.forward(x)

    class Scale(Module):
        offset = 1

        def __init__(self, w):
            self.w = w

        @property
        def doubled(self):
            return self.w * 2

        @staticmethod
        def activation(x):
            return np.abs(x)

        @classmethod
        def shift(cls):
            return cls.offset

        def forward(self, x):
            return self.activation(x * self.doubled) + self.shift()

    class Shifted(Scale):
        def forward(self, x):
            return super().forward(x) + super(Shifted, self).shift()  # noqa: UP008

    class Sequential(Module):
        def __init__(self, *layers):
            self.layers = list(layers)

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    return Scale, Shifted, Sequential


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("how", ["captured", "passed", "called", "method"])
def test_a_model_of_layers(how, dynamic):
    Scale, Shifted, Sequential = classes()
    first, inner = Scale(W.copy()), Sequential(Shifted(2.0), Scale(W))
    model = Sequential(first, inner)
    function, *arguments = {
        "captured": [lambda x: model.forward(x)],
        "passed": [lambda x, model: model(x), model],
        "called": [model],
        "method": [model.forward],
    }[how]
    changes = [
        lambda: first.w.fill(5),
        setting(first, "w", W + 1),
        setting(first, "w", 0.5),
        lambda: inner.layers.append(first),
        lambda: model.layers.__setitem__(0, Shifted(W)),
        inner.layers.reverse,
        inner.layers.pop,
        setting(inner, "layers", [first]),
        setting(Scale, "offset", 3),
        setting(Shifted, "offset", 4),
        setting(Scale, "doubled", property(lambda self: self.w + 2)),
        setting(Shifted, "activation", staticmethod(np.negative)),
        setting(first, "forward", lambda x: x + 7),
        setting(Scale, "forward", lambda self, x: x - self.w),
        lambda: delattr(Shifted, "forward"),
        setting(first, "__class__", type("Other", (), {"__call__": lambda self, x: -x})),
    ]
    follows(function, changes, *arguments, dynamic=dynamic)


def test_new_weights_and_floats_are_not_traced_again():
    Scale, _, _ = classes()
    layers, settings = [Scale(W), Scale(2.0)], {"gain": 2.0, "step": 0, "file": open}

    def function(x):
        return layers[1](layers[0].forward(x)) * settings["gain"]

    compiled = lw.jit(function)
    compiled(X)
    traces = counters.traced
    for step in range(5):
        layers[0], layers[1].w = Scale(W + step), step + 0.5
        settings.update(gain=step / 2, step=step, **{f"unread {step}": object()})
        layers[1].unread = [step] * step
        np.testing.assert_array_equal(compiled(X), function(X))
    assert counters.traced == traces


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("keys", ["abc", (3, 1, 2), ((0, "w"), (1, "w"), None)])
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.defaultdict])
@pytest.mark.parametrize(
    "read",
    [
        lambda d, a, c: d[a] + d.get(c, 0) + (c in d),
        lambda d, a, c: sum(value * i for i, value in enumerate(d.values(), 1)),
        lambda d, a, c: sum(d[key] for key in d) + len(d) + isinstance(d, dict),
        lambda d, a, c: sum({**d}.values()) + (type(d) is dict) + bool(d),
    ],
)
def test_dicts(read, kind, keys, passed):
    a, b, c = keys
    held = kind()
    held.update({a: W, b: 2.0})
    changes = [lambda: held.update({a: W * 2}), lambda: held.update({c: W}), lambda: held.pop(c)]
    if passed:
        follows(lambda x, d: x + read(d, a, c), changes, held)
    else:
        follows(lambda x: x + read(held, a, c), changes)


def test_the_order_and_the_types_of_keys():
    held = collections.OrderedDict({1: 2.0, 2: W})

    def function(x):
        for key, value in held.items():
            x = x * value + (type(key) is bool)
        return x + list(held)[-1]

    def rekey():
        held[True] = held.pop(1)

    follows(function, [lambda: held.move_to_end(1), rekey])


def test_more_keys_than_are_checked_one_by_one():
    table = {f"w{i}": i for i in range(100)}
    changes = [lambda: table.update(w99=0), lambda: table.update(w100=5)]
    follows(lambda x: x + sum(table.get(f"w{i}", 0) for i in range(110)), changes)


def test_nested_containers_of_arrays():
    state = {"blocks": [[W, W + 1], [W + 2]], "more": {"pair": (W, [3.0])}}

    def function(x):
        rows = [np.stack(block).sum(0) for block in state["blocks"]]
        return x * sum(rows) + state["more"]["pair"][1][-1]

    changes = [
        lambda: state["blocks"][1].append(W),
        lambda: state["more"]["pair"][1].append(5.0),
        lambda: state["blocks"].__setitem__(0, [W]),
    ]
    follows(function, changes)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}])
def test_dataclasses_as_arguments(options):
    @dataclasses.dataclass(**options)
    class Config:
        w: np.ndarray
        gain: float = 2.0
        steps: int = 1

        def apply(self, x):
            return x * self.w * self.gain + self.steps

    config = Config(W)
    pairs = ("w", W + 1), ("gain", 3.0), ("steps", 2)
    changes = [functools.partial(object.__setattr__, config, *pair) for pair in pairs]
    follows(lambda x, c: c.apply(x), changes, config)
    compiled = lw.jit(lambda x, c: x * c.w * c.gain)
    compiled(X, config)
    traces = counters.traced
    for gain in 1.0, 2.0, 3.0:
        np.testing.assert_array_equal(compiled(X, Config(W + gain, gain)), X * (W + gain) * gain)
    assert counters.traced == traces


def test_what_an_object_lacks_is_checked_too():
    Scale, _, _ = classes()
    layers = [Scale(W)]
    (layer,) = layers

    def function(x):
        each = layers[0]
        return x + getattr(each, "bias", 0) + hasattr(each, "gate") + (2 if each else 5)

    changes = [
        setting(Scale, "bias", 3),
        setting(layer, "bias", W),
        setting(Scale, "bias", property(lambda self: 9)),
        setting(Scale, "__len__", lambda self: 0),
        setting(Scale, "__bool__", lambda self: True),
        setting(Scale, "__getattr__", lambda self, name: 1),
    ]
    follows(function, changes)


def test_classes_and_identity():
    Scale, Shifted, _ = classes()
    layers = [Scale(W), Scale(W), Shifted(W)]
    weights = {Scale: 16, Shifted: 32}

    def function(x):
        first, second, last = layers
        found = [first == second, first is second, isinstance(last, Shifted), type(last) is Scale]
        found += [last.__class__.__name__ == "Scale", last in layers[:2], len({first, second}) > 1]
        return x + sum(answer << i for i, answer in enumerate(found)) + weights[type(last)]

    changes = [
        lambda: layers.__setitem__(1, layers[0]),
        lambda: layers.__setitem__(2, Scale(W)),
        lambda: layers.__setitem__(2, layers[0]),
        lambda: layers.__setitem__(0, Scale(W)),
    ]
    follows(function, changes)


def test_objects_that_become_one_are_told_apart_by_equality_alone():
    Scale, _, _ = classes()
    layers = [Scale(W), Scale(W)]
    follows(lambda x: x + layers.index(layers[1]), [lambda: layers.__setitem__(0, layers[1])])


def test_abstract_classes_cycles_and_recursion():
    class Node(abc.ABC):
        def __init__(self, parent, gain):
            self.parent, self.gain, self.children = parent, gain, []
            if parent is not None:
                parent.children.append(self)

        @abc.abstractmethod
        def own(self): ...

    class Leaf(Node):
        def own(self):
            return self.gain * len(self.parent.children if self.parent else ())

    def total(node):
        return node.own() + sum(map(total, node.children))

    root = Leaf(None, 1.0)
    child = Leaf(root, W)
    follows(lambda x: x + total(root), [lambda: Leaf(child, 2.0), lambda: Leaf(root, 3.0)])


def test_objects_that_the_function_makes():
    Scale, Shifted, Sequential = classes()
    pair = collections.namedtuple("pair", "gain w")

    def function(x):
        model = Sequential(Scale(pair(2.0, W).w))
        model.layers.append(Shifted(2.0))
        model.layers[0].w = x[0]
        return model(x)

    follows(function, [setting(Scale, "offset", 5)])


def test_a_context_manager_and_a_changed_copy_of_a_dataclass():
    config = dataclasses.make_dataclass("Config", ["gain", "w"])(2.0, W)

    @contextlib.contextmanager
    def doubled():
        yield dataclasses.replace(config, gain=2 * config.gain)

    def function(x):
        with doubled() as changed:
            return x * changed.gain + changed.w

    follows(function, [setting(config, "gain", 3.0), setting(config, "w", W + 1)])


def test_a_jit_method_of_a_layer_in_a_list():
    class Layer:
        gain = 2.0

        @lw.jit
        def forward(self, x):
            return x * self.gain

    layers = [Layer(), Layer()]
    follows(lambda x: sum(each.forward(x) for each in layers), [setting(layers[1], "gain", W)])


def test_state_that_cannot_be_checked_matters_only_where_it_is_used():
    class Dropout:
        training, rng = False, np.random.default_rng(0)

        def __call__(self, x):
            if self.training:
                self.mask = self.rng.random(x.shape) + np.random.rand()
                return x * self.mask
            return x + 1

    layers = [Dropout()]

    def function(x):
        return layers[0](x)

    compiled = lw.jit(function)
    for _ in range(2):
        layers[0].training = False
        kept(compiled, function, X)
        layers[0].training = True
        assert len({compiled(X).tobytes() for _ in range(3)}) == 3
        np.testing.assert_array_equal(compiled(X), X * layers[0].mask)


def test_numpy_in_an_attribute_still_draws_new_numbers():
    class Noise:
        xp = np

        def __call__(self, x):
            return x + self.xp.random.rand(3)

    layers = [Noise()]
    compiled = lw.jit(lambda x: layers[0](x))
    assert len({compiled(X).tobytes() for _ in range(4)}) == 4


class Counter:
    count = 0

    def __init__(self):
        self.items, self.table, self.groups = [1], {"n": 0}, collections.defaultdict(int)
        self.queue, self.numbers, self.names = collections.deque(), iter(range(99)), set()

    @functools.cached_property
    def lazy(self):
        self.count += 5
        return 1

    def state(self):
        seen = {name: each for name, each in vars(self).items() if name != "numbers"}
        return repr(seen), type(self).count


def caught(c):
    try:
        c.count += 1
    except Exception:
        return 0
    return c.count


def pushed(c):
    c.items.append(len(c.items))
    return c.items[-1]


MUTATIONS = [
    caught,
    pushed,
    lambda c: c.items.insert(0, 2) or len(c.items),
    lambda c: c.items.__setitem__(0, c.items[0] + 1) or c.items[0],
    lambda c: setattr(c, "count", c.count + 1) or c.count,
    lambda c: setattr(type(c), "count", c.count + 1) or c.count,
    lambda c: object.__setattr__(c, "count", c.count + 1) or c.count,
    lambda c: c.__dict__.update(count=c.count + 1) or c.count,
    lambda c: delattr(c, "table") or 1 if hasattr(c, "table") else 2,
    lambda c: c.table.update(n=c.table["n"] + 1) or c.table["n"],
    lambda c: c.table.__setitem__(len(c.table), 0) or len(c.table),
    lambda c: c.table.setdefault(len(c.table), 3) + len(c.table),
    lambda c: c.table.pop("n", 7),
    lambda c: c.groups[len(c.groups)] + len(c.groups),
    lambda c: c.queue.append(1) or len(c.queue),
    lambda c: c.names.add(len(c.names)) or len(c.names),
    lambda c: next(c.numbers),
    lambda c: c.lazy + c.count,
]


@pytest.mark.parametrize("mutate", MUTATIONS)
def test_a_function_that_changes_its_state_does_so_once_on_each_call(mutate):
    ours, plain = (type("Counter", (Counter,), {})() for _ in range(2))
    compiled = lw.jit(lambda x: x + mutate(ours))
    for _ in range(4):
        np.testing.assert_array_equal(compiled(X), X + mutate(plain))
        assert ours.state() == plain.state()


def test_an_attribute_that_is_set_on_a_function_is_set_on_each_call():
    helpers = [lambda x: x + 1]

    def function(x):
        helpers[0].was_used = True
        return helpers[0](x)

    compiled = lw.jit(function)
    for _ in range(4):
        compiled(X)
        del helpers[0].was_used


@pytest.mark.parametrize("passed", [False, True])
def test_a_step_of_gradient_descent_in_place(passed):
    def made():
        Scale, _, Sequential = classes()
        model = Sequential(Scale(W.copy()), Scale(W + 1))
        model.params = {"w": W + 2, 1: model.layers[0].w}  # tied
        model.listed = [W + 3, W + 4]
        return model

    def step(x, rate, model):
        for layer in model.layers:
            layer.w -= rate * layer(x).sum(0)
        for key in model.params:
            model.params[key] -= rate * x[1]
        for p, g in zip(model.listed, x, strict=True):
            p -= rate * g
        model.listed[0] *= 2
        return model(x) + model.params["w"] + sum(model.listed)

    ours, plain = made(), made()
    compiled = lw.jit(step if passed else lambda x, rate: step(x, rate, ours))
    for call, rate in enumerate([0.5, 0.25, 0.125, 0.25]):
        traces = counters.traced
        result = compiled(X, rate, *[ours] * passed)
        np.testing.assert_allclose(result, step(X, rate, plain), rtol=1e-6)
        np.testing.assert_allclose(ours.params[1], plain.layers[0].w, rtol=1e-6)
        assert call == 0 or counters.traced == traces


def test_a_list_that_is_put_back_as_it_was_is_one_list_to_all_who_reach_it():
    first, second = [1], [1]

    def top():
        return second[-1]

    def function(x):
        first.append(5)
        x = x * top()
        first.pop()
        return x

    def join():
        nonlocal second
        second = first

    follows(function, [join])


def test_storing_what_is_there_is_no_change():
    state, holder = {"w": W}, types.SimpleNamespace(w=W, items=[W])

    def function(x):
        state["w"], holder.w, holder.items[0] = state["w"], holder.w, holder.items[0]
        return x * state["w"] + holder.w

    follows(function, [lambda: state.update(w=W + 1), setting(holder, "w", 2.0)])


def test_classes_whose_instances_are_passed_on_as_they_are():
    mode = enum.Enum("mode", "on off")
    state = {"mode": mode.on}
    for function in (
        lambda x: x + (type(state["mode"]) is mode),
        lambda x: x + isinstance(state["mode"], mode) + 2 * (state["mode"] is mode.on),
    ):
        compiled = lw.jit(function)
        for state["mode"] in [mode.on] * 3 + [mode.off, 3]:
            np.testing.assert_array_equal(compiled(X), function(X))


def test_match_statements():
    Scale, _, _ = classes()
    held = [{"gain": 2}, collections.deque([3]), Scale(4)]

    def gain(value):
        match value:
            case {"gain": found} | [found] | Scale(w=found):
                return found
        return 0

    for index in range(3):
        np.testing.assert_array_equal(
            lw.jit(lambda x, i: x * gain(held[i]))(X, index), X * (index + 2)
        )


def test_state_that_keeps_changing_is_not_planned_for_each_value():
    settings = {"step": 0}
    compiled = lw.jit(lambda x: x + 1 if settings["step"] % 2 else x - 1)
    planned = []
    for settings["step"] in range(60):
        np.testing.assert_array_equal(compiled(X), X + (1 if settings["step"] % 2 else -1))
        planned.append(counters.planned)
    assert planned[-1] - planned[30] <= 2 < planned[10] - planned[0]


def test_a_prepared_call_with_objects():
    Scale, _, _ = classes()
    layer, settings = Scale(W), {"gain": 2.0}
    for function, arguments in (
        (lambda x, f: f.forward(x) * settings["gain"], (layer,)),
        (lambda x, alpha: layer.forward(x) * settings["gain"] * alpha, (2.0,)),
        (lambda x, f: f(x), (lambda x: x * settings["gain"],)),
    ):
        primitive = lw.jit(function).prepare(X, *arguments)
        np.testing.assert_array_equal(primitive.run(), function(X, *arguments))
        np.testing.assert_array_equal(primitive(X + 1, *arguments), function(X + 1, *arguments))


def test_neither_objects_nor_their_arrays_are_kept_alive():
    Scale, Shifted, Sequential = classes()
    compiled = lw.jit(lambda x, model: model.forward(x))

    def use():
        model = Sequential(Scale(W.copy()), Shifted(W.copy()))
        for _ in range(4):
            compiled(X, model)
        return [weakref.ref(each) for each in (model, model.layers[0], model.layers[1].w)]

    lw.jit(lambda x, model: -model.forward(x))(X, Sequential(Scale(W)))  # imports keep frames
    gc.collect()
    gc.disable()
    try:
        assert [reference() for reference in use()] == [None] * 3
    finally:
        gc.enable()


LOG = logging.getLogger("tests.mutable_state")


class Logged:
    log = LOG

    def __call__(self, x, alpha):
        self.log.debug("alpha %.1f for %s", alpha, x.shape)
        return x * alpha


def by_global(x, alpha):
    LOG.debug("alpha %.1f for %s", alpha, x.shape)
    return x * alpha


def by_module(x, alpha):
    logging.debug("alpha %.1f for %s", alpha, x.shape)
    return x * alpha


def by_name(x, alpha):
    logging.getLogger("tests.by_name").log(logging.DEBUG, "alpha %.1f for %s", alpha, x.shape)
    return x * alpha


def by_asking(x, alpha):
    if LOG.isEnabledFor(logging.DEBUG):
        LOG.warning("alpha %.1f for %s", alpha, x.shape)
    return x * alpha


def described(records):
    return [(r.name, r.levelno, r.getMessage(), r.pathname, r.lineno, r.funcName) for r in records]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [by_global, by_module, by_name, by_asking, Logged()])
def test_logging_keeps_the_trace_and_writes_on_each_call(function, dynamic, caplog):
    compiled = lw.jit(function, dynamic=dynamic)
    for level in logging.INFO, logging.DEBUG, logging.INFO:
        caplog.set_level(level)
        for call, alpha in enumerate([1.5, 2.5, 3.5, 4.5]):
            traces = counters.traced
            caplog.clear()
            np.testing.assert_array_equal(compiled(X, alpha), X * alpha)
            ours = described(caplog.records)
            caplog.clear()
            function(X, alpha)
            assert ours == described(caplog.records)
            assert len(ours) == (level == logging.DEBUG)
            assert call == 0 or counters.traced == traces


def test_a_log_call_that_cannot_be_repeated_is_made_by_each_trace(caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    compiled = lw.jit(lambda x: LOG.info("done", extra={"job": 7}) or x + 1)
    for _ in range(4):
        compiled(X)
    assert [record.job for record in caplog.records] == [7] * 4
    compiled, calls = lw.jit(by_global), []
    kept(compiled, by_global, X, 2.0)
    monkeypatch.setattr(LOG, "debug", lambda *arguments: calls.append(arguments[0]))
    for _ in range(3):
        compiled(X, 2.0)
    assert len(calls) == 3


def test_print_beside_such_state_prints_on_each_call(capsys):
    settings = {"gain": 2.0}
    compiled = lw.jit(lambda x: print("gain", settings["gain"], sep="=") or x * settings["gain"])
    for settings["gain"] in 1.0, 2.0, 3.0, 4.0:
        compiled(X)
    assert capsys.readouterr().out.split() == [f"gain={i}.0" for i in (1, 2, 3, 4)]
