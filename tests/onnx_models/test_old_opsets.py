"""The forms that operators had in opsets 7 to 10, against ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import assert_close, build, floats, load, reference

CONSTANTS = dict(
    each=abs(floats(3, 4, 5)),
    channels=abs(floats(3)),
    at=np.array([[[[1, 0, 2]]]]),
    few=floats(1, 1, 1, 3),
    scales=np.array([1, 1, 2, 3], "f4"),
    k=[2],
)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Pad<pads = [0, 0, 1, 2, 0, 1, 0, -1], value = 1.5>(x)"),
        (10, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 1], mode = "reflect">(x)'),
        (7, "y = BatchNormalization<spatial = 0>(x, each, each, each, each)"),
        (7, "y = BatchNormalization<spatial = 1>(x, channels, channels, channels, channels)"),
        (7, "y, i = TopK<k = 2, axis = 2>(x)"),
        (10, "y, i = TopK(x, k)"),
        (9, "y = Scatter<axis = 3>(x, at, few)"),
        (7, "y = Slice<starts = [1], ends = [-1], axes = [3]>(x)"),
        (7, "y = Clip<min = -0.5>(x)"),
        (7, "y = Dropout<ratio = 0.3>(x)"),
        (7, "y = Softmax<axis = 2>(x)"),
        (7, "a, y = Split<axis = 1, split = [1, 2]>(x)"),
        (7, "u = Unsqueeze<axes = [0, 3]>(x)  y = Squeeze<axes = [0]>(u)"),
        (7, "y = ReduceSum<axes = [1]>(x)"),
        (7, "y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(x)"),
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)'),
        (9, "y = Upsample(x, scales)"),
        (10, 'y = Resize<mode = "linear">(x, scales)'),
    ],
)
def test_old_form(opset, body):
    used = {name: value for name, value in CONSTANTS.items() if f" {name}" in body}
    source, x = (
        build(f"g (float[2, 3, 4, 5] x) => (float[] y) {{ {body} }}", opset, **used),
        floats(2, 3, 4, 5),
    )
    assert_close(load(source).run({"x": x}), reference(source, {"x": x}))


def test_scan_with_a_batch_and_lengths():
    source = build(
        """g (int64[2] n, float[2, 3] s, float[2, 4, 3] x) => (float[] last, float[] y) {
            last, y = Scan(n, s, x) <num_scan_inputs = 1, directions = [1],
                body = b (float[3] a, float[3] p) => (float[3] c, float[3] d) {
                    c = Add(a, p)  d = Neg(c) }> }""",
        8,
    )
    inputs = {"n": np.array([4, 2]), "s": floats(2, 3), "x": floats(2, 4, 3)}
    assert_close(load(source).run(inputs), reference(source, inputs))
