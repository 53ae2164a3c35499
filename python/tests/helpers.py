"""What the tests share: comparing a call with and without the hook."""

import subprocess
import sys
from contextlib import contextmanager

import torch

import nnpack.torch


def assert_close(got, want, tolerance=1e-4):
    """The same type, shape and strides, and nearly the same values."""
    if not isinstance(want, torch.Tensor):
        assert (got is None) == (want is None)
        for pair in zip(got or (), want or (), strict=True):
            assert_close(*pair, tolerance)
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    long_axes = [axis for axis, side in enumerate(want.shape) if side > 1]
    assert [got.stride(axis) for axis in long_axes] == [want.stride(axis) for axis in long_axes]
    if want.numel():
        assert (got - want).abs().max() <= tolerance * want.abs().max().clamp(min=0.1)


@contextmanager
def counting(served=None, passed=0):
    """By default at least one convolution must be served."""
    before = nnpack.torch.counts()
    yield
    after = nnpack.torch.counts()
    assert after.passed - before.passed == passed
    assert after.served > before.served if served is None else after.served - before.served == served


def check(call, served=None, passed=0, tolerance=1e-4):
    want = call()
    with nnpack.torch.enabled(), counting(served, passed):
        got = call()
    assert_close(got, want, tolerance)
    return got, want


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, **options)


def with_statistics(model, shape):
    """Gives the norms statistics and weights that matter."""
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
                if module.affine:
                    module.weight.uniform_(0.5, 1.5)
                    module.bias.normal_(0, 0.2)
        model.train()(torch.randn(4, *shape))
    return model.eval()


def misaligned(tensor):
    """A copy at an odd address, as a safetensors file may map it."""
    memory = bytearray(tensor.numel() * tensor.element_size() + 1)
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape).copy_(tensor)


@contextmanager
def recording():
    """Gives a list that receives each stretch that is made, and one for each operator that is left to PyTorch."""
    from nnpack.torch._backend import stretches

    made, left, (make, why_not) = [], [], (stretches.Stretch, stretches.why_not)

    def reason(node):
        left.extend([str(node.target)] * bool(why_not(node)))
        return why_not(node)

    stretches.Stretch, stretches.why_not = lambda *arguments: made.append(make(*arguments)) or made[-1], reason
    try:
        yield made, left
    finally:
        stretches.Stretch, stretches.why_not = make, why_not


def steps_of(stretch):
    """The first word of each step of its only program, which must be a native one."""
    ((plan,),) = (prepared.plans.values() for prepared in stretch._prepared.values())
    return [name.split()[0] for name in plan.program.steps]
