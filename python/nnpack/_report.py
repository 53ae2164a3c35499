"""What `python -m nnpack model.onnx` prints."""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnpack import Model, TensorInfo, isa

COSTLIEST_STEPS = 10
MIN_RUNS, MIN_SECONDS = 3, 1.0


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sides = text.rpartition("=")
    return name, tuple(int(side) for side in sides.replace("x", ",").split(",") if side)


def _example(info: TensorInfo, shapes: dict[str, tuple[int, ...]]) -> NDArray[Any]:
    """Ones suit most masks and indices. A free batch is 1."""
    shape = shapes.get(info.name, shapes.get(""))
    if shape is None and None in info.shape[1:]:
        raise ValueError(f"the input has free sides, so give them, as in --shape {info.name}=1,...")
    shape = tuple(1 if side is None else side for side in info.shape) if shape is None else shape
    is_float = info.dtype == np.float32
    return np.random.default_rng(0).standard_normal(shape, np.float32) if is_float else np.ones(shape, info.dtype)


def _report(options: argparse.Namespace) -> None:
    model = Model(options.model, options.threads, options.plain_sums, options.reduced_precision)
    for role, infos in (("input ", model.inputs), ("output", model.outputs)):
        for name, dtype, shape in infos:
            print(f"{role} {name!r} {dtype}[{', '.join('?' if side is None else str(side) for side in shape)}]")
    shapes = dict(options.shape)
    if unknown := shapes.keys() - {"", *(info.name for info in model.inputs)}:
        raise ValueError(f"the model has no inputs {sorted(unknown)}")
    feeds = {info.name: _example(info, shapes) for info in model.inputs}
    model.run(feeds)
    times: list[float] = []
    while len(times) < MIN_RUNS or sum(times) < MIN_SECONDS:
        start = time.perf_counter()
        model.run(feeds)
        times.append(time.perf_counter() - start)
    print(f"a run takes {1e3 * np.median(times):.3f} ms with {isa()}, as the median of {len(times)}")
    steps = sorted(model.profile(feeds), key=lambda step: -step[1])
    for name, seconds in steps[:COSTLIEST_STEPS]:
        print(f"{1e3 * seconds:9.3f} ms  {name}")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m nnpack", description="Describes an ONNX model, and times it.")
    parser.add_argument("model")
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[NAME=]1,3,224,224",
        help="of one input, or without a name of all",
    )
    parser.add_argument("--threads", type=int, help="by default, the CPUs that the process may use")
    parser.add_argument("--plain-sums", action="store_true", help="use no transforms")
    parser.add_argument("--reduced-precision", action="store_true", help="multiply in 16 bits where that is faster")
    try:
        _report(parser.parse_args(arguments))
    except (ValueError, NotImplementedError, OSError, MemoryError) as error:
        parser.exit(1, f"nnpack: {error}\n")
