"""Importing, switching, threads, forks and other processes."""

import importlib.metadata
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import assert_close, counting, python
from torch.nn import functional

import nnpack
import nnpack.torch
from nnpack.torch import _host

X, W = torch.randn(2, 16, 40, 40), torch.randn(16, 16, 3, 3)


def test_the_package_needs_no_pytorch_until_asked():
    script = "import sys; sys.modules['torch'] = None; import nnpack; print(nnpack.isa()); import nnpack.torch"
    run = python("-c", script, env={**os.environ, "NNPACK_ISA": "scalar"})
    assert run.stdout == "scalar\n" and "needs PyTorch 2.10 or later, and none is installed" in run.stderr
    assert nnpack.__version__ == importlib.metadata.version("nnpack-rs")


def test_an_old_pytorch_is_named(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.9.1+cpu'")
    assert "2.10 or later, and this is 2.9.1+cpu" in python("-c", "import nnpack.torch", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("platform", "name"), [("darwin", "libtorch_cpu.dylib"), ("win32", "torch_cpu.dll"), ("linux", "libtorch_cpu.so")]
)
def test_pytorchs_library_is_found_on_each_platform(platform, name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert _host.cpu_library(tmp_path) == Path(name)
    (tmp_path / name).touch()
    assert _host.cpu_library(tmp_path) == tmp_path / name


def test_switches_nest_and_leave_pytorch_as_it_was():
    def tables():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in nnpack.torch.hook._kernels]

    before = tables()
    with nnpack.torch.enabled(plain_sums=True):
        with nnpack.torch.enabled():
            assert not nnpack.torch.hook.plain_sums
        assert nnpack.torch.hook.plain_sums and tables() != before
    assert tables() == before
    with counting(0):
        functional.conv2d(X, W)


def test_a_script_runs_unchanged_and_logs_each_call(tmp_path):
    (tmp_path / "beside.py").write_text("")
    (tmp_path / "script.py").write_text(
        "import sys, torch, beside\n"
        "x = torch.ones(1, 1, 4)\n"
        "torch.conv1d(x, x), torch.conv1d(x.double(), x.double())\n"
        "print(__name__, sys.argv[1:])\n"
    )
    run = python("-m", "nnpack", tmp_path / "script.py", "--help", "x", env={**os.environ, "NNPACK_VERBOSE": "1"})
    assert run.stdout == "__main__ ['--help', 'x']\n"
    served, passed = run.stderr.splitlines()
    assert served.startswith("nnpack: convolution") and served.endswith("served")
    assert passed.endswith("passed: a tensor is not float32")


def test_any_number_of_threads_gives_the_same_bits():
    original, results = torch.get_num_threads(), []
    with nnpack.torch.enabled():
        for threads in (1, 3, original):
            torch.set_num_threads(threads)
            results.append(functional.conv2d(X, W))
    assert all(torch.equal(result, results[0]) for result in results)


def test_python_threads_share_the_hook():
    want = functional.conv2d(X, W)
    with nnpack.torch.enabled(), counting(40), ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda _: functional.conv2d(X, W), range(40))), [want] * 40)


def test_a_call_releases_the_gil():
    """This thread counts for as long as the other is inside one call of the native part."""
    x, weight = torch.randn(8, 128, 56, 56), torch.randn(128, 128, 7, 7)
    is_inside, turns = threading.Event(), 0

    def watch(_frame, event, function):
        if getattr(function, "__name__", "") == "forward":
            is_inside.set() if event == "c_call" else is_inside.clear()

    def convolve():
        sys.setprofile(watch)
        functional.conv2d(x, weight)

    with nnpack.torch.enabled():
        worker = threading.Thread(target=convolve)
        worker.start()
        while worker.is_alive():
            turns += is_inside.is_set()
            time.sleep(0.0005)
    assert turns > 5


class Convolved(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, _index):
        with counting(1):
            return functional.conv2d(X, W)


def test_forked_workers_use_the_hook():
    with nnpack.torch.enabled():
        want = functional.conv2d(X, W)
        loader = torch.utils.data.DataLoader(
            Convolved(), None, num_workers=2, multiprocessing_context="fork", timeout=60
        )
        assert [torch.equal(got, want) for got in loader] == [True] * 4


def test_two_processes_train_as_one_does(tmp_path):
    run = python(Path(__file__).with_name("distributed_training.py"), tmp_path / "store")
    assert run.returncode == 0 and run.stdout.count("agrees") == 2, run.stderr
