"""Sizes and nesting past the stated limits are refused at once."""

import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from support.onnx_models import assert_gives, build, floats, load

VAST = 2**32
BODIES = [
    'y = Pad<mode = "reflect">(x, pads)',
    'y = Pad<mode = "wrap">(c, pads)',
    "y = Pad(c, pads)",
    "y = Tile(c, size)",
    "y = Tile(x, size)",
    "y = Range(zero, count, one)",
    "z = ConstantOfShape(size)  y = Neg(z)",
    "z = Expand(one, size)  y = Neg(z)",
    "y = OneHot(one, count, c)",
    "z = ConstantOfShape(square)  y = EyeLike(z)",
    f"y = RandomNormal<shape = [{VAST}]>()",
    """y = Loop(count, "") <body = b (int64 i, bool g) => (bool on, float[] row) {
        on = Identity(g)  row = Neg(x) }>""",
]
SCRIPT = """
import resource, sys
import numpy as np
import lanewise as lw

resource.setrlimit(resource.RLIMIT_DATA, (1 << 31, 1 << 31))
for path in sys.argv[1:]:
    try:
        lw.onnx.load(path).run({"x": np.ones(2, "f4")})
    except lw.UnsupportedError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_vast_sizes_under_a_memory_cap(tmp_path):
    constants = dict(pads=[0, VAST], size=[VAST], square=[2**16] * 2, count=VAST, zero=0, one=1)
    paths = [tmp_path / f"{i}.onnx" for i in range(len(BODIES))]
    for path, body in zip(paths, BODIES, strict=True):
        model = build(f"g (float[2] x) => (float[] y) {{ {body} }}", c=floats(2), **constants)
        path.write_bytes(model.SerializeToString())
    command = [sys.executable, "-c", SCRIPT, *map(str, paths)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.count("expected at most 4,294,967,295") == len(BODIES), done


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_pad_of_many_periods_is_few_operations(mode):
    x, pads = floats(2, 3), np.array([0, 100_001, 1, 200_002])
    expected = np.pad(x, pads.reshape(2, 2).T, mode)
    assert_gives(f'y = Pad<mode = "{mode}">(x, pads)', expected, x=x, pads=pads)


def nested(depth):
    """Each function holds one If, so the file itself is shallow."""
    functions = [
        f"""<domain: "local", opset_import: ["" : 18, "local" : 1]> F{i} (c, x) => (y) {{
            y = If(c) <then_branch = t () => (float[] r) {{ r = {inner} }},
                       else_branch = e () => (float[] r) {{ r = Abs(x) }}> }}"""
        for i, inner in enumerate([*[f"local.F{i}(c, x)" for i in range(1, depth)], "Neg(x)"])
    ]
    main = "g (float x) => (float y) { c = Less(x, one)  y = local.F0(c, x) }"
    return build("\n".join([main, *functions]), one=1.0)


def test_nesting():
    assert load(nested(30)).run({"x": np.array(0.5, "f4")})["y"] == -0.5
    with pytest.raises(lw.onnx.ModelError, match=r"nested more than 32|without measure"):
        load(nested(33))


def test_a_sequence_of_too_many_items():
    body = "s = SplitToSequence(x)  t = SequenceErase(s)  y = ConcatFromSequence<axis = 0>(t)"
    model = load(build(f"g (float[n] x) => (float[] y) {{ {body} }}"))
    with pytest.raises(lw.UnsupportedError, match="at most 10,000"):
        model.run({"x": floats(1_000_000)})
