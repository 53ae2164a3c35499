"""Races `nnpack.Model` against ONNX Runtime and OpenVINO on the jobs of files.py and operators.py."""

import argparse
import contextlib
import logging
import math
import multiprocessing
import re
import statistics
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import files
import numpy as np
import onnxruntime
from files import Arrays, Job
from operators import NEW_OPERATORS, OPERATORS

import nnpack

Run = Callable[[Arrays], Arrays]
TURNS = 3
ERROR_LIMIT = 1e-3
# A quantised file may lie this much further from its original than ONNX Runtime's run of it does.
QUANTISED_SLACK = 1.2


def in_nnpack(path: Path, threads: int) -> Run:
    return nnpack.Model(path, threads=threads).run


def in_onnxruntime(path: Path, threads: int, is_reference: bool = False) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Without VNNI its quick 8-bit products saturate.
    options.add_session_config_entry("session.x64quantprecision", str(int(is_reference)))
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def in_openvino(path: Path, threads: int) -> Run:
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False, "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: {name: array for port, array in request.infer(inputs).items() for name in port.names}


def calls_of(job: Job, run: Run, turn: int) -> Iterator[tuple[Arrays, Arrays, float]]:
    """The inputs, the outputs and the time of each call."""
    calls = job.calls(np.random.default_rng(turn), turn)
    with contextlib.suppress(StopIteration):
        inputs = next(calls)
        while True:
            start = time.perf_counter()
            outputs = run(inputs)
            yield inputs, outputs, time.perf_counter() - start
            inputs = calls.send(outputs)


def distance(got: list[Any], want: list[Any]) -> float:
    if [array.shape for array in got] != [array.shape for array in want]:
        return math.inf
    ours, theirs = (np.concatenate([array.ravel() for array in side]).astype(float) for side in (got, want))
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def errors(job: Job, runs: dict[str, Run]) -> tuple[dict[str, float], float]:
    """Each contender's error in the first output, and the limit. One that fails is left out, unless it is ours."""
    reference = in_onnxruntime(job.file(), 1, is_reference=True)
    original = job.original and in_onnxruntime(job.original(), 1)
    results: dict[str, list[Any]] = defaultdict(list)
    for inputs, outputs, _ in calls_of(job, reference, 0):
        first = next(iter(outputs))
        results["reference"].append(outputs[first])
        results["want"].append(original(inputs)[first] if original else outputs[first])
        for name, run in runs.items():
            with contextlib.suppress(*[RuntimeError] * (name == "openvino")):
                results[name].append(run(inputs)[first])
    found = {name: distance(results[name], results["want"]) for name in [*runs, "reference"]}
    return found, QUANTISED_SLACK * found.pop("reference") + ERROR_LIMIT


def race(job: Job, threads: int) -> tuple[float, str]:
    """The faster peer's time over ours, as the median of several passes, and a line of figures."""
    path = job.file()
    runs = {"ours": in_nnpack(path, threads), "onnxruntime": in_onnxruntime(path, threads)}
    with contextlib.suppress(RuntimeError):
        runs["openvino"] = in_openvino(path, threads)
    found, limit = errors(job, runs)
    if not found["ours"] <= limit:
        return math.nan, f"WRONG (error {found['ours']:.1e}, and the limit is {limit:.1e})"
    if not found.get("openvino", 0) <= 10 * limit:
        del runs["openvino"]
    times = defaultdict(list)
    for turn in range(1, TURNS + 1):
        for name, run in runs.items():
            time.sleep(0.05)  # The previous contender's workers stop spinning.
            times[name].append(statistics.mean(seconds for *_, seconds in calls_of(job, run, turn)))
    ratio = min(statistics.median(np.divide(times[name], times["ours"])) for name in runs if name != "ours")
    each = "  ".join(f"{name} {statistics.median(seconds) * 1e3:8.3f}" for name, seconds in times.items())
    return ratio, f"x {ratio:6.2f}  ms a call: {each}  error {found['ours']:.0e}"


def megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def footprint(load: Callable[[Path, int], Run], job: Job, path: Path, threads: int) -> tuple[float, float]:
    """What two passes add to a new process's peak memory, and the time from the file to the first answer."""
    next(job.calls(np.random.default_rng(0), 0))  # Its imports are not the contender's.
    before, start = megabytes("VmRSS"), time.perf_counter()
    run = load(path, threads)
    loading = time.perf_counter() - start
    times = [seconds for turn in range(2) for *_, seconds in calls_of(job, run, turn)]
    return megabytes("VmHWM") - before, loading + times[0]


def weigh(job: Job, threads: int) -> tuple[float, str]:
    """ONNX Runtime's peak memory over ours, and a line of figures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        arguments = (job._replace(file=Path, original=None), job.file(), threads)
        (ours, wait), (theirs, their_wait) = (
            pool.submit(footprint, load, *arguments).result() for load in (in_nnpack, in_onnxruntime)
        )
    figures = f"MB: ours {ours:5.0f}  onnxruntime {theirs:5.0f}  "
    figures += f"first answer, ms: {wait * 1e3:5.0f} and {their_wait * 1e3:5.0f}"
    return theirs / ours, f"x {theirs / ours:6.2f}  {figures}"


def main(suites: dict[str, dict[str, Job]]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regex for the labels to race")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--memory", action="store_true", help="compare peak memory on the published files, and not time"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    summaries, faults = [], 0
    for suite, jobs in suites.items():
        ratios = []
        for name, job in jobs.items():
            if re.search(options.only, f"{suite}/{name}") and not (options.memory and "operators" in suite):
                try:
                    ratio, figures = (weigh if options.memory else race)(job, options.threads)
                except (NotImplementedError, ValueError) as error:
                    ratio, figures = math.nan, f"REFUSED ({error!s:.110})"
                print(f"{suite + '/' + name:34} {figures}", flush=True)
                faults += math.isnan(ratio)
                ratios += [ratio] * (not math.isnan(ratio))
        if ratios:
            summaries.append(f"suite {suite:14} peer {statistics.geometric_mean(ratios):.2f} worst {min(ratios):.2f}")
    print(*summaries, sep="\n")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main(files.SUITES | {"operators": OPERATORS, "new-operators": NEW_OPERATORS})
