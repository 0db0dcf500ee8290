"""If, Loop and Scan on data, and the sequences around them, against ONNX Runtime."""

import signal

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.counters import counters
from support.onnx_models import assert_close, build, floats, load, reference

TRUE = np.array(True)


def traces(source, requests):
    """Compares each request's results, and counts the traces of all but the first."""
    model, counts = load(source), []
    for inputs in requests:
        assert_close(model.run(inputs), reference(source, inputs))
        counts.append(counters.traced)
    return counts[-1] - counts[0]


def is_one_call(source, inputs):
    return "in one native call" in load(source).prepare(inputs).explain().splitlines()[0]


def branch(then, otherwise, **constants):
    return build(
        f"""g (float[n, c, h, w] x) => (float[] y) {{
            top = ReduceMax<keepdims = 0>(x)  is_positive = Greater(top, zero)
            y = If(is_positive) <then_branch = a () => (float[] r) {{ r = {then} }},
                                 else_branch = b () => (float[] r) {{ r = {otherwise} }}> }}""",
        zero=0.0,
        **constants,
    )


def test_if_on_an_image_is_one_native_call():
    source, x = branch("Relu(x)", "Mul(x, top)"), floats(1, 3, 224, 224)
    assert traces(source, [{"x": x}, {"x": -abs(x)}, {"x": x[..., :100].copy()}]) == 0
    assert is_one_call(source, {"x": x})


def test_branches_of_different_shapes_are_traced_once_each():
    source, x = branch("Concat<axis = 1>(x, x)", "Neg(x)"), floats(1, 3, 4, 5)
    assert traces(source, [{"x": x}, {"x": -abs(x)}, {"x": 2 * x}, {"x": -2 * abs(x)}]) == 1


def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken():
    source, x = branch("Neg(x)", "Add(x, seven)", seven=floats(7)), floats(1, 3, 4, 5)
    traces(source, [{"x": x}])
    with pytest.raises(lw.ShapeError, match="Add node"):
        load(source).run({"x": -abs(x)})


def loop(body, limit="m", condition="", rows=True, **constants):
    return build(
        f"""g (float[n, 3] x, int64 m) => (float[] y {", float[] all" * rows}) {{
            y {", all" * rows} = Loop({limit}, {condition or '""'}, x) <body = b
                (int64 i, bool going, float[] old)
                => (bool on, float[] new {", float[] row" * rows})
                {{ {body} }}> }}""",
        **constants,
    )


def requests(*counts):
    return [{"x": abs(floats(max(m, 0) % 5 + 9, 3)), "m": np.array(m)} for m in counts]


def test_a_counted_loop_is_one_native_call():
    source = loop("on = Identity(going)  r = Gather(x, i)  new = Add(old, r)", rows=False)
    assert traces(source, requests(3, 8, 0, 1, -1)) == 0
    assert is_one_call(source, *requests(3))


def test_a_new_count_of_rows_traces_nothing():
    source = loop("on = Identity(going)  new = Tanh(old)  row = Gather(new, i)")
    assert traces(source, requests(3, 8, 5)) == 0
    traces(source, requests(1))
    assert load(source).run(*requests(0))["all"].shape == (0, 3)


@pytest.mark.parametrize("limit", ['""', "m", "endless"])
def test_a_loop_that_ends_on_data(limit):
    body = """new = Add(old, x)  total = ReduceSum<keepdims = 0>(new)  on = Less(total, enough)
        row = Identity(new)"""
    source = loop(body, limit, "yes", enough=170.0, yes=TRUE, endless=2**63 - 1)
    assert traces(source, requests(20, 4, 11, 13)) == 0


def test_a_state_that_grows_runs_from_python_on_few_traces():
    body = """last = ReduceMean(old, first)  next = Sin(last)  new = Concat<axis = 0>(old, next)
        on = Identity(going)  row = Identity(next)"""
    assert traces(loop(body, first=[0]), requests(3, 50, 7)) == 0
    assert is_one_call(loop(body, "five", first=[0], five=5), *requests(3))


def test_a_body_that_slices_at_the_rounds_number():
    body = """a = Unsqueeze(i, first)  b = Add(a, two)  row = Slice(old, a, b)
        mean = ReduceMean(row)  new = Add(old, mean)  on = Identity(going)"""
    assert traces(loop(body, first=[0], two=[2]), requests(4, 7, 5)) == 0


def test_loops_and_branches_within_each_other():
    body = """on = Identity(going)
        new = Loop(i, "", old) <body = inner (int64 j, bool g, float[] a) => (bool h, float[] c) {
            h = Identity(g)  top = ReduceMax<keepdims = 0>(a)  large = Greater(top, five)
            c = If(large) <then_branch = t () => (float[] r) { r = Sqrt(a) },
                           else_branch = e () => (float[] r) { r = Add(a, x) }> }>"""
    source = loop(body, rows=False, five=5.0)
    assert traces(source, requests(5, 7)) == 0
    assert is_one_call(source, *requests(5))


def through_sequences(work, new_axis):
    return build(
        f"""g (float[n, 3] x) => (float[] y) {{
            rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)
            empty = SequenceEmpty<dtype = 1>()
            done = Loop(n, yes, empty) <body = b (int64 i, bool going, seq(float[]) old)
                => (bool on, seq(float[]) new) {{
                on = Identity(going)  row = SequenceAt(rows, i)  {work} }}>
            y = ConcatFromSequence<axis = -1, new_axis = {new_axis}>(done) }}""",
        yes=TRUE,
        zero=0,
    )


@pytest.mark.parametrize("new_axis", [0, 1])
def test_a_list_that_a_loop_builds_is_one_native_call(new_axis):
    work = "e = Exp(row)  half = SequenceInsert(old, e)  new = SequenceInsert(half, row)"
    source = through_sequences(work, new_axis)
    assert traces(source, [{"x": floats(n, 3)} for n in (4, 9)]) == 0
    assert is_one_call(source, {"x": floats(4, 3)})


def test_a_loop_may_insert_anywhere():
    traces(through_sequences("new = SequenceInsert(old, row, zero)", 1), [{"x": floats(4, 3)}])


def test_sequences_of_different_shapes_and_optional_values():
    source = build(
        """g (float[7, 3] x, int64 at) => (float[] y, float[] z, int64 n, bool has, bool lacks) {
            parts = SplitToSequence(x, three)
            mapped = SequenceMap(parts, x) <body = b (float[] p, float[] whole) => (float[] q) {
                top = ReduceMax(whole)  q = Mul(p, top) }>
            y = SequenceAt(mapped, at)  fewer = SequenceErase(mapped, at)
            n = SequenceLength(fewer)  first = SequenceAt(fewer, zero)
            pair = SequenceConstruct(x, first)  joined = ConcatFromSequence<axis = 0>(pair)
            maybe = Optional(joined)  has = OptionalHasElement(maybe)
            z = OptionalGetElement(maybe)  lacks = OptionalHasElement() }""",
        three=3,
        zero=0,
    )
    traces(source, [{"x": floats(7, 3), "at": np.array(at)} for at in (2, -3)])
    with pytest.raises(lw.IndexRangeError, match="the position is 3"):
        load(source).run({"x": floats(7, 3), "at": np.array(3)})


def test_scan_along_other_axes_and_backwards():
    source = build(
        """g (float[3] s, float[3, n] x, float[n, 3] u) => (float[] last, float[] y) {
            last, y = Scan(s, x, u) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [1],
                scan_output_directions = [1],
                body = b (float[3] a, float[3] p, float[3] q) => (float[3] c, float[3] d) {
                    m = Mul(a, p)  c = Add(m, q)  d = Neg(c) }> }"""
    )
    given = [{"s": floats(3), "x": floats(3, n), "u": floats(n, 3)} for n in (4, 7)]
    assert traces(source, given) == 0
    assert is_one_call(source, given[0])


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("new", ["Sin(old)", "Transpose(old)"])
def test_ctrl_c_stops_a_loop_that_never_ends(new):
    model = load(loop(f"on = Identity(going)  new = {new}", rows=False))
    (inputs,) = requests(3)
    expected = model.run(inputs)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
            model.run(inputs | {"m": np.array(2**63 - 1)})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert_close(model.run(inputs), expected)


def test_explain_names_the_nodes():
    text = load(branch("Relu(x)", "Mul(x, top)")).prepare({"x": floats(1, 3, 8, 8)}).explain()
    assert "at the ReduceMax node" in text and "at the Relu node" in text
