"""Exports microsoft/resnet-50 to ONNX, for classify_picture.py and the benchmarks.

pip install torch transformers onnxscript
python examples/export_resnet.py resnet50.onnx
"""

import argparse

import torch
from transformers import AutoModelForImageClassification


def export(path):
    """The weights go into a second file beside `path`."""
    torch.onnx.export(
        AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval(),
        (torch.zeros(2, 3, 224, 224),),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Exports microsoft/resnet-50 to ONNX.")
    parser.add_argument("path", help="the .onnx file to write")
    export(parser.parse_args().path)
