"""Importing, switching, threads, forks and other processes."""

import importlib.metadata
import os
import sys
import textwrap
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
    assert run.stdout in ("sse2\n", "scalar\n") and "needs PyTorch 2.10 or later, and none is installed" in run.stderr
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


def alone(script):
    """Runs a script in a process that has no other thread, and gives what it printed."""
    run = python("-c", "import torch, nnpack.torch\n" + textwrap.dedent(script))
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_switches_nest_and_leave_pytorch_as_it_was():
    alone("""
        def tables():
            return [torch._C._dispatch_dump_table(f"aten::{name}") for name in nnpack.torch.hook._kernels]

        before, plain_sums = tables(), nnpack.torch.hook.switch.plain_sums
        with nnpack.torch.enabled(plain_sums=True):
            with nnpack.torch.enabled():
                assert not plain_sums()
                nnpack.torch.disable()
                assert tables() == before
            assert plain_sums() and tables() != before
        assert tables() == before
        torch.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 4))
        assert nnpack.torch.counts() == (0, 0)

        # Whichever kernel fails to install, none stays.
        impl = torch.library.Library.impl
        for refused in nnpack.torch.hook._kernels:
            torch.library.Library.impl = lambda self, name, *rest: 1 / 0 if name == refused else impl(self, name, *rest)
            try:
                nnpack.torch.enable()
                raise SystemExit("no error")
            except ZeroDivisionError:
                assert tables() == before
    """)


def test_threads_switch_while_others_compute():
    def work(_):
        for _ in range(300):
            with nnpack.torch.enabled():
                y = functional.max_pool2d(functional.silu(functional.conv2d(X[:1, :, :8, :8], W)), 2)
            nnpack.torch.disable()
            assert_close(y, want)

    want = functional.max_pool2d(functional.silu(functional.conv2d(X[:1, :, :8, :8], W)), 2)
    with counting(1200), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
        assert_close(functional.max_pool2d(functional.silu(functional.conv2d(X[:1, :, :8, :8], W)), 2), want)


def test_dynamo_does_not_compile_the_kernels():
    def looping(x):
        for _ in range(2):
            x = functional.max_pool2d(functional.silu(functional.conv2d(x, W)), 2)
            torch._dynamo.graph_break()
        return x

    def frames():
        torch.compiler.reset(), torch._dynamo.utils.counters.clear()
        torch.compile(looping, backend="eager")(X)
        return torch._dynamo.utils.counters["frames"]["total"]

    without_the_hook = frames()
    with nnpack.torch.enabled(), counting(2):
        assert frames() == without_the_hook


def test_a_wide_row_takes_no_memory_of_its_own():
    alone("""
        import resource
        torch.set_num_threads(1)
        x = torch.ones(1, 2, 1, 20_000_000)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        # Room for the values and the indices, and little more.
        resource.setrlimit(resource.RLIMIT_AS, (used + 13 * x.numel(),) * 2)
        nnpack.torch.enable()
        assert torch.nn.functional.max_pool2d(x, 1, return_indices=True)[1][0, 1, 0, -1] == 19_999_999
    """)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_scripts_workers_have_the_hook(tmp_path, method):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys, torch\n"
        "def work():\n"
        "    torch.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 4))\n"
        "    return sys.modules['nnpack.torch'].counts().served\n"
        "if __name__ == '__main__':\n"
        "    print(multiprocessing.get_context(sys.argv[1]).Pool(1).apply(work))\n"
    )
    run = python("-m", "nnpack", tmp_path / "script.py", method)
    assert run.stdout == "1\n", run.stderr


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
