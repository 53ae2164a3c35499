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


def _named_side(text: str) -> tuple[str, int]:
    name, _, side = text.rpartition("=")
    return name, int(side)


def _example(info: TensorInfo, names: Sequence[str | None], options: argparse.Namespace) -> NDArray[Any]:
    """Ones suit most masks and indices. A free batch is 1."""
    shapes, sides = dict(options.shape), dict(options.side)
    own = [sides.get(name) if side is None else side for side, name in zip(info.shape, names, strict=True)]
    shape = shapes.get(info.name, shapes.get(""))
    if shape is None and None in own[1:]:
        name = names[own.index(None, 1)]
        example = f"--side {name}=64" if name else f"--shape {info.name}=1,..."
        raise ValueError(f"the input has free sides, so give them, as in {example}")
    shape = [1 if side is None else side for side in own] if shape is None else shape
    is_float = info.dtype.kind == "f"
    return (np.random.default_rng(0).standard_normal(shape) if is_float else np.ones(shape)).astype(info.dtype)


def _report(options: argparse.Namespace) -> None:
    model = Model(options.model, options.threads, options.plain_sums, options.reduced_precision)
    for role, infos in (("input ", model.inputs), ("output", model.outputs)):
        for name, dtype, shape in infos:
            sides = zip(shape, model.side_names[name], strict=True)
            shown = ", ".join(label or "?" if side is None else str(side) for side, label in sides)
            print(f"{role} {name!r} {dtype}[{shown}]")
    if unknown := dict(options.shape).keys() - {"", *(info.name for info in model.inputs)}:
        raise ValueError(f"the model has no inputs {sorted(unknown)}")
    if unknown := dict(options.side).keys() - {name for info in model.inputs for name in model.side_names[info.name]}:
        raise ValueError(f"the model has no free sides {sorted(unknown)}")
    feeds = {info.name: _example(info, model.side_names[info.name], options) for info in model.inputs}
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
    parser.add_argument("--side", type=_named_side, action="append", default=[], metavar="NAME=64", help="a free side")
    parser.add_argument("--threads", type=int, help="by default, the CPUs that the process may use")
    parser.add_argument("--plain-sums", action="store_true", help="use no transforms")
    parser.add_argument("--reduced-precision", action="store_true", help="multiply in 16 bits where that is faster")
    try:
        _report(parser.parse_args(arguments))
    except (ValueError, NotImplementedError, OSError, MemoryError) as error:
        parser.exit(1, f"nnpack: {error}\n")
