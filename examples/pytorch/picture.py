"""What the two classifying examples share: their options, their input and their answer."""

import argparse
import math
from pathlib import Path

import timm
import torch
from PIL import Image, ImageDraw

# Of the logits, from those of plain PyTorch.
TOLERANCE = 1e-4


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("image", nargs="?", type=Path, help="by default a generated one")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="each time is the best of this many")
    options = parser.parse_args()
    if options.image and not options.image.is_file():
        parser.error(f"{options.image} is not a file")
    return options


def generated_image() -> Image.Image:
    """A clock face."""
    image = Image.new("RGB", (256, 256), "tan")
    draw = ImageDraw.Draw(image)
    draw.ellipse((32, 32, 224, 224), fill="white", outline="black", width=8)
    for hour in range(1, 13):
        angle = hour * math.pi / 6
        place = (128 + 72 * math.sin(angle), 128 - 72 * math.cos(angle))
        draw.text(place, str(hour), fill="black", anchor="mm", font_size=20)
    draw.line((92, 104, 128, 128, 178, 92), fill="black", width=5)
    return image


def load(options: argparse.Namespace) -> tuple[torch.nn.Module, torch.Tensor]:
    """The pretrained model, and a batch of the one image."""
    torch.set_num_threads(options.threads)
    model = timm.create_model(f"hf-hub:{options.model}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = Image.open(options.image).convert("RGB") if options.image else generated_image()
    return model, prepare(image).unsqueeze(0)


def print_classes(logits: torch.Tensor) -> None:
    names, best = timm.data.ImageNetInfo(), logits.softmax(0).topk(5)
    for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{probability:6.1%}  {names.index_to_description(index)}")
