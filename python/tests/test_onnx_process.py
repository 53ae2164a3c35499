"""How `nnpack.Model` shares a process: its threads, and forks."""

import os
from pathlib import Path

import pytest
from helpers import python

PRELUDE = """
import os, signal, threading, time
import numpy as np
from small_models import MODELS, build
import nnpack
source = MODELS["block"].SerializeToString()
def images(batch): return {"x": np.ones((batch, 4, 6, 6), np.float32)}
def workers():
    names = {task: open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")}
    return [task for task, name in names.items() if name.startswith("nnpack")]
"""


def output_of(script, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
    run = python("-W", "ignore", "-c", PRELUDE + script, cwd=Path(__file__).parent, env=environment)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_a_child_forked_while_threads_plan_can_use_the_model():
    script = """
model = nnpack.Model(source, threads=2)
def churn(first):
    for turn in range(first, 10**9):
        model.run(images(1 + turn % 97))
for first in range(4):
    threading.Thread(target=churn, args=(20 * first,), daemon=True).start()
failures = 0
for _ in range(300):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(model.run(images(200))["y"].shape[0] != 200)
    failures += os.waitpid(child, 0)[1] != 0
print(failures, flush=True)
os._exit(0)
"""
    assert output_of(script) == "0"


def test_all_models_share_one_set_of_threads():
    script = """
models = [nnpack.Model(source, threads=4 - index % 4) for index in range(50)]
for model in models:
    model.run(images(300))
time.sleep(0.5)
print(len(workers()))
"""
    assert output_of(script) == "3"


@pytest.mark.parametrize(
    ("before", "variables"),
    [("", {"OMP_NUM_THREADS": "1"}), ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {})],
)
def test_the_default_count_respects_the_limits_of_the_process(before, variables):
    script = f"{before}\nnnpack.Model(source).run(images(300)); time.sleep(0.5); print(len(workers()))"
    assert output_of(script, **variables) == "0"
