"""Classifies an image with an unmodified PyTorch, on this library, the original NNPACK and oneDNN."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw

# PyTorch sends a convolution to NNPACK only from this batch size on.
BATCH = 16
TOLERANCE = 1e-4


@dataclass
class Options:
    image: Path | None
    model: str
    threads: int
    rounds: int


def generated_image() -> Image.Image:
    """A clock face."""
    image = Image.new("RGB", (256, 256), "tan")
    draw = ImageDraw.Draw(image)
    draw.ellipse((32, 32, 224, 224), fill="white", outline="black", width=8)
    for hour in range(1, 13):
        angle = hour * np.pi / 6
        place = (128 + 72 * np.sin(angle), 128 - 72 * np.cos(angle))
        draw.text(place, str(hour), fill="black", anchor="mm", font_size=20)
    draw.line((92, 104, 128, 128, 178, 92), fill="black", width=5)
    return image


def serve(options: Options, use_onednn: bool, log: Path | None, pipe: Connection) -> None:
    """Answers each request with the logits, the time they took, and the number of convolutions."""
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    torch.set_num_threads(options.threads)
    torch.backends.mkldnn.enabled = use_onednn
    model = timm.create_model(f"hf-hub:{options.model}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = Image.open(options.image).convert("RGB") if options.image else generated_image()
    batch = prepare(image).expand(BATCH, -1, -1, -1).contiguous()
    strides = [module.stride for module in model.modules() if isinstance(module, torch.nn.Conv2d)]
    # A strided convolution is one call for each image.
    calls = sum(1 if stride == (1, 1) else BATCH for stride in strides)
    with torch.no_grad():
        while pipe.recv():
            start = time.perf_counter()
            logits = model(batch).numpy()
            pipe.send((logits, time.perf_counter() - start, calls))


class Runner:
    """A process of its own, because a preloaded library cannot be switched off."""

    def __init__(self, options: Options, use_onednn: bool, environment: dict[str, str], log: Path | None = None):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        os.environ.update(environment)
        self.process = context.Process(target=serve, args=(options, use_onednn, log, theirs), daemon=True)
        self.process.start()
        theirs.close()
        for name in environment:
            del os.environ[name]
        self.seconds = float("inf")
        self.run()

    def run(self) -> None:
        self.pipe.send(True)
        self.logits, seconds, self.calls = self.pipe.recv()
        self.seconds = min(self.seconds, seconds)

    def stop(self) -> None:
        self.pipe.send(False)
        self.process.join()


def count_served(options: Options, preload: dict[str, str]) -> Counter[str]:
    """The calls in the verbose log of one pass that did a convolution, by function."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        Runner(options, False, {**preload, "NNPACK_VERBOSE": "1"}, log).stop()
        lines = log.read_text().splitlines()
    return Counter(line.split()[1] for line in lines if "algorithm=" in line and "time=" in line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default a generated one")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="each time is the best of this many")
    options = Options(**vars(parser.parse_args()))
    if options.image and not options.image.is_file():
        parser.error(f"{options.image} is not a file")
    preload = {"LD_PRELOAD": str(Path(os.environ["NNPACK_LIBRARY"]).resolve(strict=True))}

    onednn, original, ours = Runner(options, True, {}), Runner(options, False, {}), Runner(options, False, preload)
    served = count_served(options, preload)
    for _ in range(options.rounds):
        for runner in (onednn, original, ours):
            runner.run()
    for runner in (onednn, original, ours):
        runner.stop()

    names, best = timm.data.ImageNetInfo(), torch.from_numpy(ours.logits[0]).softmax(0).topk(5)
    for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        print(f"{probability:6.1%}  {names.index_to_description(index)}")
    difference = np.abs(ours.logits - onednn.logits).max()
    print(f"\nserved {served.total()} of {ours.calls} convolution calls: {dict(served)}")
    print(f"largest difference from oneDNN's logits: {difference:.1e}")
    print(f"\n{options.model}, batch {BATCH}, {options.threads} threads")
    for name, runner in (("libnnpack", ours), ("original NNPACK", original), ("oneDNN", onednn)):
        print(f"{name:16} {runner.seconds * 1e3:7.0f} ms  {runner.seconds / ours.seconds:5.2f}x")
    if served.total() != ours.calls or not difference <= TOLERANCE:
        sys.exit("the library did not run every convolution, or its logits differ")


if __name__ == "__main__":
    main()
