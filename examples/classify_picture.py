"""Names what a picture shows, with the ResNet-50 that export_resnet.py writes.

pip install huggingface_hub pillow
python examples/classify_picture.py resnet50.onnx picture.jpg
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import lanewise as lw

SIDE = 224
KEPT = 0.875  # of the picture's shorter side, as in the model's evaluation
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


@lw.jit
def normalized(pixels):
    return (pixels.astype(np.float32) / 255 - MEAN) / DEVIATION


def read_picture(path):
    """`[1, 3, 224, 224]`. The channels stay last in memory, which suits the convolutions."""
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    centre = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - KEPT) / 2)
    return normalized(np.asarray(centre)).transpose(2, 0, 1)[None]


def main(model_path, picture_path):
    configuration = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    labels = json.loads(configuration.read_text())["id2label"]
    logits = lw.onnx.load(model_path).run({"pixel_values": read_picture(picture_path)})["logits"]
    probabilities = lw.softmax(logits[0])
    for label in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[label]:6.1%}  {labels[str(label)]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Names what a picture shows.")
    parser.add_argument("model", help="the file that export_resnet.py wrote")
    parser.add_argument("picture")
    arguments = parser.parse_args()
    main(arguments.model, arguments.picture)
