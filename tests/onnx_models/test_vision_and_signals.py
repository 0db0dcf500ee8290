"""Sampling, patches, transforms and losses beside ONNX Runtime, with fixed and run-time sizes."""

import numpy as np
import onnx
import pytest

import lanewise as lw
from lanewise.onnx.network import Network
from support.onnx_models import assert_close, build, floats, load, reference, with_open_sizes


def model_of(body, inputs, opset=22, **constants):
    """The type of the output `y` is left to inference."""
    model = build(f"g () => (float[] y) {{ {body} }}", opset, **constants)
    model.graph.output[0].ClearField("type")
    for name, x in inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    return onnx.shape_inference.infer_shapes(model)


def check(body, inputs, opset=22, expected=None, tolerance=1e-5, **constants):
    model = model_of(body, inputs, opset, **constants)
    wanted = reference(model, inputs) if expected is None else {"y": expected}
    for form in (model, with_open_sizes(model)):
        assert_close(load(form).run(inputs), wanted, tolerance)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "corners"), [("nearest", 0), ("linear", 1), ("cubic", 0)])
def test_grid_sample_far_outside_the_image(mode, corners, padding):
    torch = pytest.importorskip("torch")
    x, grid = floats(2, 11, 6, 7), 2 * floats(2, 5, 60, 2)
    expected = torch.nn.functional.grid_sample(
        *map(torch.from_numpy, (x, grid)), "bi" * (mode != "nearest") + mode, padding, bool(corners)
    )
    attributes = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
    check(f"y = GridSample<{attributes}>(x, grid)", {"x": x, "grid": grid}, 22, expected.numpy())


def test_grid_sample_does_not_read_for_a_point_outside():
    x = np.full((1, 1, 2, 2), np.inf, np.float32)
    grid = np.array([[[[5, 0], [np.nan, 0], [-np.inf, 1e30]]]], np.float32)
    check("y = GridSample(x, grid)", {"x": x, "grid": grid}, 22, np.zeros((1, 1, 1, 3), "f"))


def test_grid_sample_keeps_the_digits_of_wide_integers():
    x = np.int32([[[[2**30 + 1, 2**30 + 5]]]])
    grid = np.float32([[[[-1, 0], [0, 0], [1, 0]]]])
    expected = np.int32([[[[2**30 + 1, 2**30 + 3, 2**30 + 5]]]])
    check("y = GridSample<align_corners = 1>(x, grid)", {"x": x, "grid": grid}, 22, expected)


def test_affine_grid_into_grid_sample_in_three_dimensions():
    body = "s = Shape(x) g = AffineGrid(theta, s) y = GridSample(x, g)"
    check(body, {"x": floats(2, 3, 4, 5, 6), "theta": floats(2, 3, 4) / 2}, 20)


def test_affine_grid_puts_a_lone_row_in_the_middle():
    expected = np.float32([[[[-1, 0], [0, 0], [1, 0]]]])
    theta = np.eye(2, 3, dtype="f")[None]
    check("y = AffineGrid<align_corners = 1>(x, s)", {"x": theta}, 20, expected, s=[1, 1, 1, 3])


def regions(count):
    rng = np.random.default_rng(count)
    corners = rng.uniform(-8, 40, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0, 50, (count, 2))]).astype("f")


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("ratio", "opset"), [(0, 16), (2, 10), (5, 16)])
def test_roi_align(mode, ratio, opset):
    sizes = "output_height = 3, output_width = 2, spatial_scale = 0.5"
    body = f'y = RoiAlign<mode = "{mode}", sampling_ratio = {ratio}, {sizes}>(x, rois, at)'
    check(body, {"x": floats(2, 9, 20, 23), "rois": regions(7), "at": np.arange(7) % 2}, opset)


def test_roi_align_behind_a_convolution():
    body = "c = Conv(x, w) y = RoiAlign<output_height = 2, output_width = 3>(c, rois, at)"
    inputs = {"x": floats(2, 3, 30, 30), "rois": regions(12), "at": np.arange(12) % 2}
    check(body, inputs, 16, w=floats(20, 3, 3, 3))


def test_roi_align_with_no_regions_or_bad_ones():
    inputs = {"x": floats(2, 3, 8, 8), "rois": regions(1), "at": np.array([2])}
    model = load(with_open_sizes(model_of("y = RoiAlign(x, rois, at)", inputs)))
    with pytest.raises(ValueError, match="batch index"):
        model.run(inputs)
    with pytest.raises(ValueError, match="not finite"):
        model.run(inputs | {"at": np.array([0]), "rois": np.array([[0, 0, np.inf, 1]], "f")})
    assert model.run(inputs | {"rois": regions(0), "at": np.arange(0)})["y"].shape == (0, 3, 1, 1)


def test_max_roi_pool():
    rois = np.hstack([np.arange(9, dtype="f")[:, None] % 2, regions(9)])
    body = "y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois)"
    check(body, {"x": floats(2, 5, 18, 19), "rois": rois}, 21)


def test_deform_conv_with_groups_and_a_mask():
    geometry = "strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]"
    inputs = {"x": floats(2, 12, 9, 8), "offset": floats(2, 36, 5, 7), "mask": floats(2, 18, 5, 7)}
    body = f"y = DeformConv<group = 2, offset_group = 3, {geometry}>(x, w, offset, b, mask)"
    check(body, inputs, w=floats(4, 6, 3, 2), b=floats(4))


@pytest.mark.parametrize(("dilations", "blocks"), [([1, 1], 20), ([2, 2], 12)])
def test_col2im(dilations, blocks):
    geometry = f"strides = [2, 3], pads = [1, 0, 1, 2], dilations = {dilations}"
    x = floats(2, 36, blocks)
    check(f"y = Col2Im<{geometry}>(x, image, block)", {"x": x}, image=[10, 11], block=[3, 4])


@pytest.mark.parametrize(
    "body",
    [
        "y = LpPool<kernel_shape = [3, 2], strides = [2, 2], p = 3, ceil_mode = 1>(x)",
        'y = LpPool<kernel_shape = [2, 3], auto_pad = "SAME_LOWER">(x)',
        "y = GlobalLpPool<p = 1>(x)",
        "y = MeanVarianceNormalization<axes = [1, 3]>(x)",
        "p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) s = Shape(x)"
        " y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i, s)",
        "p, y = MaxPool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], storage_order = 1>(x)",
        "p, y = MaxPool<kernel_shape = [2, 3], dilations = [2, 1], pads = [1, 2, 0, 1]>(x)",
    ],
)
def test_pools_and_norms(body):
    check(body, {"x": floats(2, 3, 8, 7)}, 19)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("node", "opset", "scales"),
    [
        ('Upsample<mode = "{}", scales = [1.0, 1.0, 2.0, 1.5]>(x)', 7, []),
        ('Upsample<mode = "{}">(x, scales)', 9, [1, 1, 2.5, 3]),
        ('Resize<mode = "{}">(x, scales)', 10, [1, 1, 0.6, 1.75]),
    ],
)
def test_resizing_before_opset_11(mode, node, opset, scales):
    check(f"y = {node.format(mode)}", {"x": floats(2, 3, 9, 8)}, opset, scales=np.float32(scales))


def packed(z, dtype):
    return np.stack([z.real, z.imag], -1).astype(dtype)


# One product; several factors; a prime; a factor beside a large prime.
@pytest.mark.parametrize("length", [1, 45, 6000, 1009, 2 * 521])
def test_dft_of_any_length(length):
    x, real = floats(3, length, 2), floats(3, 900, 1).astype("f8")
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1].astype("f8"))
    check("y = DFT(x)", {"x": x}, 20, packed(spectrum, "f"), 2e-6)
    half = packed(np.fft.rfft(real[..., 0], length), "f8")
    check("y = DFT<onesided = 1>(x, n)", {"x": real}, 17, half, 1e-13, n=length)
    signal = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)[..., None].astype("f")
    check("y = DFT<onesided = 1, inverse = 1>(x, n)", {"x": x}, 20, signal, 2e-6, n=length)


def test_a_mel_spectrogram_of_any_length():
    body = """w = HannWindow(n) z = STFT(x, step, w) power = ReduceSumSquare<keepdims = 0>(z, last)
        mel = MelWeightMatrix(bands, n, rate, low, high) y = MatMul(power, mel)"""
    constants = {"n": 400, "step": 160, "last": [-1], "bands": 40, "rate": 16000}
    inputs = {"x": floats(2, 3000, 1)}
    model = with_open_sizes(model_of(body, inputs, 18, low=20.0, high=7600.0, **constants))
    ours = load(model)
    for length in (3000, 3333, 400):
        inputs = {"x": floats(2, length, 1)}
        assert_close(ours.run(inputs), reference(model, inputs), 1e-4)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = DFT(x, n)", {"n": 1 << 32}),
        ("y = HannWindow(n)", {"n": 1 << 32}),
        ('y = Resize(x, "", "", n)', {"n": [1, 1 << 32, 2]}),
    ],
)
def test_a_length_past_the_limit_is_refused(body, constants):
    with pytest.raises(lw.Error, match="67,108,864"):
        check(body, {"x": floats(1, 4, 2)}, 20, np.zeros(()), **constants)


def test_det_pivots_and_meets_singular_matrices():
    x = floats(2, 9, 6, 6)
    x[0, 0], x[0, 1, :, 2], x[0, 2, 0, 0] = np.eye(6)[::-1], 0, 0
    check("y = Det(x)", {"x": x}, 22, np.linalg.det(x.astype("f8")).astype("f"))


def test_losses_ignore_a_label_and_refuse_one_out_of_range():
    labels = np.array([[0, -100, 4], [2, 2, -100]])
    body = "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, labels, w)"
    check(body, {"x": floats(2, 5, 3), "labels": labels}, 13, w=abs(floats(5)))
    with pytest.raises(lw.IndexRangeError):
        check(body, {"x": floats(2, 4, 3), "labels": labels}, 13, np.zeros(()), w=floats(4))


def test_reverse_sequence():
    body, x = "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, n)", floats(3, 5, 20)
    check(body, {"x": x, "n": np.array([5, 0, 3])})
    with pytest.raises(ValueError, match="sequence_lens"):
        check(body, {"x": x, "n": np.array([6, 0, 3])}, 22, x)


@pytest.mark.parametrize(("mode", "spacing"), [("TF", 1), ("IDF", 3), ("TFIDF", -(2**40))])
def test_ngrams_with_skips(mode, spacing):
    tokens = [spacing * token for token in (1, 2, 0, 1, 2, 2, 1, 0, 2)]
    pool = f"pool_int64s = {tokens}, ngram_counts = [0, 2, 6]"
    columns = "ngram_indexes = [4, 3, 2, 1, 0], weights = [0.5, 1.0, 2.0, 3.0, 4.0]"
    lengths = "min_gram_length = 1, max_gram_length = 3, max_skip_count = 2"
    x = np.random.default_rng(0).integers(-1, 4, (3, 30)) * spacing
    check(f'y = TfIdfVectorizer<mode = "{mode}", {pool}, {columns}, {lengths}>(x)', {"x": x})


def test_grouped_matmul_with_uneven_groups():
    x, w = floats(37, 8), floats(5, 8, 6)
    at = np.random.default_rng(0).choice(5, (37, 2), p=[0.7, 0, 0.1, 0.2, 0])
    expected = np.einsum("mk,mskn->msn", x, w[at])
    check("y = GroupedMatMul(x, w, at)", {"x": x, "at": at}, 29, expected, w=w)


@pytest.mark.parametrize(
    ("body", "shapes", "constants"),
    [
        ("y = GridSample(x, g)", lambda n: {"x": (n, 3, n + 1, 9), "g": (n, 4, n + 2, 2)}, {}),
        ("y = STFT(x, s, w)", lambda n: {"x": (n, 50 * n, 1)}, {"s": 7, "w": floats(20)}),
        ("y = RoiAlign(x, r, i)", lambda n: {"x": (2, 3, n, n + 1), "r": (1, 4)}, {"i": [1]}),
    ],
)
def test_new_sizes_need_no_new_trace(body, shapes, constants, monkeypatch):
    def inputs(n):
        return {name: np.sort(floats(*shape)) for name, shape in shapes(n).items()}

    traces, trace = [], Network.trace
    monkeypatch.setattr(Network, "trace", lambda *given: traces.append(1) or trace(*given))
    model = with_open_sizes(model_of(body, inputs(10), 20, **constants))
    ours = load(model)
    for n in (10, 13, 21):
        assert_close(ours.run(inputs(n)), reference(model, inputs(n)), 1e-4)
    assert len(traces) == 1
