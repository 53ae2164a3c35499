"""Classifies an image with a pretrained network: in plain PyTorch, with the hook, and with the backend."""

import sys
import timeit

import torch
from picture import TOLERANCE, load, parse_options, print_classes

import nnpack.torch


def main() -> None:
    options = parse_options(__doc__)
    model, image = load(options)
    torch.set_grad_enabled(False)
    compiled = torch.compile(model, backend="nnpack")
    ways = {
        "plain PyTorch": lambda: model(image),
        "nnpack.torch.enable()": nnpack.torch.enabled()(lambda: model(image)),
        'backend="nnpack"': lambda: compiled(image),
    }
    plain, *ours = (run() for run in ways.values())
    served, passed = nnpack.torch.counts()
    rounds = [
        [min(timeit.repeat(run, number=1, repeat=3)) for run in ways.values()] for _ in range(options.rounds or 1)
    ]
    seconds = list(map(min, zip(*rounds, strict=True)))

    print_classes(ours[-1][0])
    difference = max((logits - plain).abs().max().item() for logits in ours)
    print(f"\nserved {served} convolutions and passed {passed}; the logits differ by at most {difference:.1e}")
    print(f"\n{options.model}, one image, {options.threads} threads, {nnpack.isa()}")
    for name, time in zip(ways, seconds, strict=True):
        print(f"{name:22} {time * 1e3:7.1f} ms  {seconds[0] / time:5.2f}x")
    if passed or not served or not difference <= TOLERANCE:
        sys.exit("the library did not run every convolution, or its logits differ")


if __name__ == "__main__":
    main()
