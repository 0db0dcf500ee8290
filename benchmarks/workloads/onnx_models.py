"""Recreates ONNX models by name, as users export or download them.

`python -m benchmarks.workloads.onnx_models NAME...` writes NAME.onnx and its feeds, NAME.npz, into
$MODELS_DIR. Without a name, it lists the base names.

A name is BASE, then optionally .dynamo (else the legacy exporter, opset 17), then optionally one of
.qdq .qop .dyn8 .q4 .fp16 .opt, made from the f32 file with onnxruntime's tools.
Example: distilgpt2.dynamo.q4. Most of them need torch and transformers.
"""

import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

MODELS = Path(os.environ.get("MODELS_DIR") or Path(tempfile.gettempdir(), "lanewise-models"))
os.environ.setdefault("USE_HUB_KERNELS", "0")  # transformers then builds plain PyTorch modules
PUBLISHED, EXPORTED, DERIVED = {}, {}, {}
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def tokens(*shape, high=20000):
    return rng.integers(1000 if high > 2000 else 1, high, shape)


def ones(*shape):
    return np.ones(shape, np.int64)


# Published files: name -> (repository, file, feeds)
def bert_feeds(n=128):
    return dict(input_ids=tokens(1, n), attention_mask=ones(1, n), token_type_ids=0 * ones(1, n))


def kokoro_feeds():
    return dict(
        input_ids=tokens(1, 24, high=100), style=0.1 * floats(1, 256), speed=np.ones(1, "f")
    )


def piper_feeds():  # no noise, so that results can be compared
    scales = np.array([0, 1, 0], "f")
    return dict(input=tokens(1, 50, high=100), input_lengths=np.array([50]), scales=scales)


KOKORO, MINILM = "onnx-community/Kokoro-82M-v1.0-ONNX", "Xenova/all-MiniLM-L6-v2"
PUBLISHED["minilm"] = MINILM, "onnx/model.onnx", bert_feeds
PUBLISHED["minilm_int8"] = MINILM, "onnx/model_quantized.onnx", bert_feeds
PUBLISHED["kokoro"] = KOKORO, "onnx/model.onnx", kokoro_feeds
PUBLISHED["kokoro_int8"] = KOKORO, "onnx/model_quantized.onnx", kokoro_feeds
PUBLISHED["piper"] = (
    "rhasspy/piper-voices",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    piper_feeds,
)


# Exported models. Each returns (module, forward, feeds, dynamic axes, output names).
def exported(function):
    EXPORTED[function.__name__] = function
    return function


def causal_lm(repository, past=32):
    import torch
    import transformers as tf

    model = tf.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    c = model.config
    heads = getattr(c, "num_key_value_heads", c.num_attention_heads)
    width = c.hidden_size // c.num_attention_heads
    names = [f"{i}.{kind}" for i in range(c.num_hidden_layers) for kind in ("key", "value")]

    def forward(m, ids, mask, positions, *flat):
        cache = tf.DynamicCache()
        for i in range(len(flat) // 2):
            cache.update(flat[2 * i], flat[2 * i + 1], i)
        out = m(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        return out.logits, *[
            t for layer in out.past_key_values.layers for t in (layer.keys, layer.values)
        ]

    feeds = dict(
        input_ids=tokens(1, 3),
        attention_mask=ones(1, past + 3),
        position_ids=past + np.arange(3)[None],
    )
    feeds |= {f"past_key_values.{n}": floats(1, heads, past, width) for n in names}
    axes = {name: {2: "past"} for name in feeds}
    axes |= dict(input_ids={1: "seq"}, attention_mask={1: "total"}, position_ids={1: "seq"})
    return model, forward, feeds, axes, ["logits", *[f"present.{n}" for n in names]]


@exported
def distilgpt2():
    return causal_lm("distilbert/distilgpt2")


@exported
def smollm2():
    return causal_lm("HuggingFaceTB/SmolLM2-135M-Instruct")


@exported
def t5_encoder():
    import transformers as tf

    model = tf.T5EncoderModel.from_pretrained("google-t5/t5-small")
    feeds = dict(input_ids=tokens(1, 64), attention_mask=ones(1, 64))
    return model, lambda m, i, a: m(i, a)[0], feeds, {n: {1: "seq"} for n in feeds}, ["hidden"]


@exported
def whisper_encoder():
    import transformers as tf

    model = tf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return model, lambda m, x: m(x)[0], dict(features=0.5 * floats(1, 80, 3000)), {}, ["hidden"]


@exported
def whisper_decoder():
    import transformers as tf

    model = tf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(m, ids, hidden):
        return m.proj_out(
            m.model.decoder(
                input_ids=ids,
                attention_mask=ids >= 0,
                encoder_hidden_states=hidden,
                use_cache=False,
            )[0]
        )

    feeds = dict(input_ids=tokens(1, 8), hidden=floats(1, 1500, 384))
    return model, forward, feeds, dict(input_ids={1: "seq"}), ["logits"]


@exported
def wav2vec2():
    import transformers as tf

    model = tf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return (
        model,
        lambda m, x: m(x).logits,
        dict(audio=floats(1, 32000)),
        dict(audio={1: "samples"}),
        ["logits"],
    )


def image_model(model, size, output="logits", is_trained=False):
    import torch

    # With random weights, batch norm needs real statistics, or the outputs vanish.
    norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d) and not is_trained]
    with torch.no_grad():
        for m in norms:
            m.momentum = 1.0
            m.weight.fill_(1)
        if norms:
            model.train()(torch.randn(2, 3, size, size))
    return (
        model,
        lambda m, x: m(x)[output],
        dict(pixels=floats(1, 3, size, size)),
        dict(pixels={0: "batch"}),
        [output],
    )


@exported
def detr():
    import transformers as tf

    backbone = tf.ResNetConfig(
        out_features=["stage4"]
    )  # random weights: the published ones need timm
    model = tf.DetrForObjectDetection(tf.DetrConfig(backbone_config=backbone, num_labels=91))

    def forward(m, x):
        out = m(x)
        return out.logits, out.pred_boxes

    return (
        model,
        forward,
        dict(pixels=floats(1, 3, 320, 416)),
        dict(pixels={2: "h", 3: "w"}),
        ["logits", "boxes"],
    )


@exported
def resnet50():
    import transformers as tf

    model = tf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return image_model(model, 224, is_trained=True)


@exported
def mobilenetv2():
    import transformers as tf

    return image_model(
        tf.MobileNetV2ForImageClassification(tf.MobileNetV2Config(num_labels=1000)), 224
    )


@exported
def efficientnet_b0():
    import transformers as tf

    sizes = dict(
        width_coefficient=1.0,
        depth_coefficient=1.0,
        image_size=224,
        hidden_dim=1280,
        num_labels=1000,
    )
    return image_model(tf.EfficientNetForImageClassification(tf.EfficientNetConfig(**sizes)), 224)


@exported
def convnext():
    import transformers as tf

    config = tf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    return image_model(tf.ConvNextForImageClassification(config), 224)


@exported
def unet():
    import torch
    from torch import nn

    def block(i, o):
        return nn.Sequential(
            nn.Conv2d(i, o, 3, padding=1),
            nn.GroupNorm(8, o),
            nn.SiLU(),
            nn.Conv2d(o, o, 3, padding=1),
            nn.ReLU(),
        )

    layers = [
        block(3, 16),
        block(16, 32),
        block(32, 64),
        nn.ConvTranspose2d(64, 32, 2, 2),
        block(64, 32),
        block(48, 16),
        nn.Conv2d(16, 4, 1),
    ]

    def forward(m, x):
        a = m[0](x)
        b = m[1](nn.functional.max_pool2d(a, 2))
        c = m[4](torch.cat([m[3](m[2](nn.functional.max_pool2d(b, 2))), b], 1))
        up = nn.functional.interpolate(c, scale_factor=2, mode="bilinear")
        return m[6](m[5](torch.cat([up, a], 1))).softmax(1)

    return (
        nn.ModuleList(layers),
        forward,
        dict(pixels=floats(1, 3, 256, 256)),
        dict(pixels={2: "h", 3: "w"}),
        ["classes"],
    )


def recurrent(kind):
    from torch import nn

    model = getattr(nn, kind)(128, 256, 2, batch_first=True, bidirectional=True)
    return model, lambda m, x: m(x)[0], dict(x=floats(1, 50, 128)), dict(x={1: "seq"}), ["y"]


@exported
def lstm():
    return recurrent("LSTM")


@exported
def gru():
    return recurrent("GRU")


def export(base, path, dynamo):
    import torch

    torch.manual_seed(0)
    module, function, feeds, axes, outputs = EXPORTED[base]()

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.m = module

        def forward(self, *inputs):
            return function(self.m, *inputs)

    if dynamo:
        shapes = tuple(
            {axis: torch.export.Dim.AUTO for axis in axes.get(name, {})} or None for name in feeds
        )
        options = dict(dynamic_shapes=(shapes,), external_data=False, verbose=False)
    else:
        options = dict(dynamic_axes=axes, opset_version=17)
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(),
            inputs,
            path,
            input_names=list(feeds),
            output_names=outputs,
            dynamo=dynamo,
            **options,
        )
    return feeds


# Variants made with onnxruntime's tools
def derived(function):
    DERIVED[function.__name__] = function
    return function


def static(source, path, feeds, form):
    from onnxruntime import quantization as q

    class Reader(q.CalibrationDataReader):
        rest = iter([feeds])

        def get_next(self):
            return next(self.rest, None)

    q.quantize_static(
        source,
        path,
        Reader(),
        quant_format=q.QuantFormat[form],
        reduce_range=True,
        per_channel="minilm" not in source.name,  # its opset, 11, has no axis
        activation_type=q.QuantType.QUInt8,
        weight_type=q.QuantType.QInt8,
    )


@derived
def qdq(source, path, feeds):
    static(source, path, feeds, "QDQ")


@derived
def qop(source, path, feeds):
    static(source, path, feeds, "QOperator")


@derived
def dyn8(source, path, feeds):
    from onnxruntime import quantization as q

    q.quantize_dynamic(
        source, path, weight_type=q.QuantType.QInt8, per_channel=True, reduce_range=True
    )


@derived
def q4(source, path, feeds):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


@derived
def fp16(source, path, feeds):
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
    model.save_model_to_file(str(path))


@derived
def opt(source, path, feeds):  # what Optimum publishes as O2
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=1).save_model_to_file(str(path))


def make(name):
    """The path of the model's file, and its feeds."""
    path, saved = MODELS / f"{name}.onnx", MODELS / f"{name}.npz"
    if not (path.exists() and saved.exists()):
        MODELS.mkdir(parents=True, exist_ok=True)
        parent, _, last = name.rpartition(".")
        if last in DERIVED:
            source, feeds = make(parent)
            DERIVED[last](source, path, feeds)
        elif name in PUBLISHED:
            from huggingface_hub import hf_hub_download

            repository, file, feeder = PUBLISHED[name]
            shutil.copyfile(hf_hub_download(repository, file), path)
            feeds = feeder()
        else:
            feeds = export(name.split(".")[0], path, last == "dynamo")
        np.savez(saved, **feeds)
    return path, dict(np.load(saved))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if not sys.argv[1:]:
        print(*PUBLISHED, *EXPORTED)
    for name in sys.argv[1:]:
        print(make(name)[0], flush=True)
