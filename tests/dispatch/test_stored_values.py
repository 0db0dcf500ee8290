"""What a jit function leaves in objects, containers and globals, against plain Python."""

from collections import OrderedDict, deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PerformanceWarning")
Pair = namedtuple("Pair", "first second")
latest = None


class Slotted:
    __slots__ = ("w",)


class State:
    def __init__(self):
        self.u, self.t, self.history, self.recent = np.arange(4.0), 0.0, [], deque(maxlen=2)
        self.named, self.frames, self.slotted = OrderedDict(), [None] * 3000, Slotted()
        self.slotted.w = np.ones(4)


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, State | SimpleNamespace):
        assert_same(vars(got), vars(want))
    elif isinstance(want, Slotted):
        assert_same(got.w, want.w)
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple | deque):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray | np.generic):
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)
    else:
        assert got == want


def steps(state, x, dt):
    state.u = state.u + dt * x
    state.t += dt


def keeps_a_history(state, x, dt):
    state.history.append(Pair(x.sum(), SimpleNamespace(at=dt * 2, y=x * dt)))
    state.recent.append(x - 1)
    state.named[len(state.named)] = [x[x > 0], len(x[x > 0])]
    return state.u * x


def fills_the_middle(state, x, dt):
    state.frames[1500] = x * dt
    state.slotted.w = state.slotted.w * x
    return x + 1


def makes_and_writes(state, x, dt):
    state.u = np.zeros(4)
    state.u[1:] = x[:-1]
    x *= dt
    state.history.append((x * 2).reshape(2, 2).T)
    return state.u + x


@pytest.mark.parametrize("options", [{}, {"fallback": True}, {"dynamic": True}], ids=str)
@pytest.mark.parametrize("function", [steps, keeps_a_history, fills_the_middle, makes_and_writes])
def test_the_state_gets_plain_values(function, options):
    fast, ours, theirs = lw.jit(function, **options), State(), State()
    for call in range(3):
        x = np.random.default_rng(call).standard_normal(4)
        y, dt = x.copy(), 0.5 + call
        assert_same(fast(ours, x, dt), function(theirs, y, dt))
        assert_same((ours, x), (theirs, y))


def test_globals_closures_and_arguments():
    total = np.zeros(3)

    @lw.jit
    def note(x):
        global latest
        nonlocal total
        latest, total = x, total + x
        return total

    x = np.arange(3.0)
    for _ in range(3):
        note(x)
    assert latest is x
    assert_same(total, 3 * x)


def test_numbers_in_a_passed_dict_need_no_new_trace():
    def step(state, dt):
        state["u"] = state["u"] * dt
        state["t"] += dt
        state["top"] = state["u"].max()

    fast, ours = lw.jit(step), {"u": np.ones(3, "f"), "t": 0.0, "top": np.float32(0)}
    theirs = ours.copy()
    for call in range(4):
        before = counters.traced
        fast(ours, 0.5 + call)
        step(theirs, 0.5 + call)
        assert_same(ours, theirs)
        assert call == 0 or counters.traced == before


def test_new_objects_in_a_passed_list():
    fast, log = lw.jit(lambda log, x: log.append(SimpleNamespace(y=x * 2))), []
    fast(log, np.ones(2))
    assert_same(log, [SimpleNamespace(y=np.full(2, 2.0))])


@pytest.mark.parametrize("is_passed", [False, True])
def test_labelled_values(is_passed):
    series, captured = pytest.importorskip("pandas").Series([1.0, 2.0], ["a", "b"]), []
    passed = [[]] * is_passed
    fast = lw.jit(lambda s, *logs: (logs[0] if logs else captured).append(s * 2) or s + 1)
    assert fast(series, *passed).equals(series + 1)
    (kept,) = passed[0] if is_passed else captured
    assert kept.equals(series * 2)


def test_a_stored_view_follows_its_base():
    @lw.jit(fallback=True)
    def split(state, x):
        state.u = x * 2
        state.inner = state.u[1:-1]

    split(state := State(), np.ones(4))
    state.inner += 1
    assert state.u.tolist() == [2, 3, 3, 2]


def test_a_refusal_loses_no_state():
    @lw.jit
    def step(state, x):
        state.u = state.u + x
        return np.fft.fft(state.u)

    state = State()
    with pytest.raises(lw.TraceError, match="fft"):
        step(state, np.ones(4))
    assert_same(state, State())


@pytest.mark.parametrize("nested", [False, True])
def test_a_list_under_two_names(nested):
    def grow(a, b):
        b = b["list"] if nested else b
        a[0] = a[0] * 2
        b.append(b[0] + len(a))
        return a[-1] + 0

    fast = lw.jit(grow)
    for is_shared in (False, False, False, True, True, False):
        outcomes = []
        for each in (fast, grow):
            a = [np.arange(3.0)]
            b = a if is_shared else [np.ones(3)]
            outcomes.append((each(a, {"list": b} if nested else b), a, b))
        assert_same(*outcomes)


def test_a_write_that_is_undone_is_seen_through_an_alias():
    @lw.jit
    def perturb(a, b):
        old = a.copy()
        a += 1
        seen = b * 2
        a[:] = old
        return seen

    for is_shared in (False, False, False, True):
        a = np.zeros(3)
        assert perturb(a, a if is_shared else a.copy()).tolist() == [2 * is_shared] * 3
        assert not a.any()
