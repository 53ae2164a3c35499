"""Classifies an image with an unmodified PyTorch, on this library, the original NNPACK and oneDNN."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from picture import TOLERANCE, load, parse_options, print_classes

# PyTorch sends a convolution to NNPACK only from this batch size on.
BATCH = 16


def serve(options: argparse.Namespace, use_onednn: bool, log: Path | None, pipe: Connection) -> None:
    """Answers each request with the logits, the time they took, and the number of convolutions."""
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    torch.backends.mkldnn.enabled = use_onednn
    model, image = load(options)
    batch = image.expand(BATCH, -1, -1, -1).contiguous()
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

    def __init__(
        self, options: argparse.Namespace, use_onednn: bool, environment: dict[str, str], log: Path | None = None
    ):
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


def count_served(options: argparse.Namespace, preload: dict[str, str]) -> Counter[str]:
    """The calls in the verbose log of one pass that did a convolution, by function."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        Runner(options, False, {**preload, "NNPACK_VERBOSE": "1"}, log).stop()
        lines = log.read_text().splitlines()
    return Counter(line.split()[1] for line in lines if "algorithm=" in line and "time=" in line)


def main() -> None:
    options = parse_options(__doc__)
    preload = {"LD_PRELOAD": str(Path(os.environ["NNPACK_LIBRARY"]).resolve(strict=True))}

    onednn, original, ours = Runner(options, True, {}), Runner(options, False, {}), Runner(options, False, preload)
    served = count_served(options, preload)
    for _ in range(options.rounds):
        for runner in (onednn, original, ours):
            runner.run()
    for runner in (onednn, original, ours):
        runner.stop()

    print_classes(torch.from_numpy(ours.logits[0]))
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
