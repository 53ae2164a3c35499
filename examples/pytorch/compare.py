"""Compares each extension with PyTorch's own result and autograd, in f64, on seeded random shapes."""

import ctypes
import os
import random

import torch
from torch.nn import functional

ROUNDS = 200
COMPUTE = 1
library = ctypes.CDLL(os.environ["NNPACK_LIBRARY"])
worst: dict[str, float] = {}


def call(name: str, *arguments: object) -> None:
    """Passes a tensor as its address, a list as a struct or array of size_t, and an int as size_t."""

    def convert(argument: object) -> object:
        if isinstance(argument, torch.Tensor):
            return ctypes.c_void_p(argument.data_ptr())
        if isinstance(argument, list):
            return (ctypes.c_size_t * len(argument))(*argument)
        return ctypes.c_size_t(argument) if isinstance(argument, int) else argument

    status = getattr(library, name)(*map(convert, arguments))
    if status != 0:
        raise SystemExit(f"{name} returned {status}")


def expect(name: str, got: torch.Tensor, exact: torch.Tensor | None, limit: float) -> None:
    assert exact is not None
    error = ((got - exact).abs().max() / exact.abs().max().clamp(min=0.5)).item()
    worst[name] = max(worst.get(name, 0), error)
    if not error <= limit:
        raise SystemExit(f"{name} of shape {tuple(got.shape)}: error {error:.1e}")


def operand(*shape: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Values for the library, and the same for autograd."""
    values = torch.rand(shape) * 2 - 1
    return values, values.double().requires_grad_()


def backward(output: torch.Tensor) -> torch.Tensor:
    """Propagates a random gradient, and returns it."""
    gradient, _ = operand(*output.shape)
    output.backward(gradient.double())
    return gradient


def blank(like: torch.Tensor) -> torch.Tensor:
    return torch.full(like.shape, torch.nan)


def draw(low: int, high: int, count: int) -> list[int]:
    return [random.randint(low, high) for _ in range(count)]


def convolution() -> None:
    batch, groups = draw(1, 4, 2)
    inputs, outputs = draw(1, random.choice([1, 40]), 2)
    kernel, stride, dilation = draw(1, 5, 2), draw(1, 3, 2), draw(1, 2, 2)
    size, (top, right, bottom, left) = draw(9, 30, 2), draw(0, 4, 4)
    x, exact_x = operand(batch, groups * inputs, *size)
    w, exact_w = operand(groups * outputs, inputs, *kernel)
    b, exact_b = operand(groups * outputs)
    padded = functional.pad(exact_x, (left, right, top, bottom))
    exact = functional.conv2d(padded, exact_w, exact_b, stride, 0, dilation, groups)
    layer = [batch, groups * inputs, groups * outputs, groups, *size[::-1], top, right, bottom, left]
    layer += [*kernel[::-1], *stride[::-1], *dilation[::-1]]
    g, y, dx, dw, db = backward(exact), blank(exact), blank(x), blank(w), blank(b)
    call("nnp_conv2d_output", layer, COMPUTE, x, w, b, y, None, None, 0, None, None)
    call("nnp_conv2d_input_gradient", layer, g, w, dx, None, None, None)
    call("nnp_conv2d_kernel_gradient", layer, x, g, dw, db, None, None, None)
    expect("conv2d output", y, exact, 3e-5)
    expect("conv2d input gradient", dx, exact_x.grad, 3e-5)
    expect("conv2d kernel gradient", dw, exact_w.grad, 3e-5)
    expect("conv2d bias gradient", db, exact_b.grad, 3e-6)


def pooling() -> None:
    kind, planes, size, window, stride = (
        random.randrange(3),
        draw(1, 9, 2),
        draw(6, 30, 2),
        draw(1, 6, 2),
        draw(1, 4, 2),
    )
    padding = [random.randint(0, side // 2) for side in window]
    x, exact_x = operand(*planes, *size)
    if kind == 0:
        exact = functional.max_pool2d(exact_x, window, stride, padding)
    else:
        exact = functional.avg_pool2d(exact_x, window, stride, padding, count_include_pad=kind == 2)
    layer = [*planes, *size[::-1], *padding, *padding, *window[::-1], *stride[::-1], kind]
    g, y, dx = backward(exact), blank(exact), blank(x)
    call("nnp_pooling2d_output", layer, x, y, None)
    call("nnp_pooling2d_input_gradient", layer, g, x, dx, None)
    expect("pooling output", y, exact, 1e-6)
    expect("pooling input gradient", dx, exact_x.grad, 1e-6)


def fully_connected() -> None:
    batch, inputs, outputs = draw(1, 150, 3)
    (x, exact_x), (w, exact_w), (b, exact_b) = operand(batch, inputs), operand(outputs, inputs), operand(outputs)
    g, dx, dw, db = backward(functional.linear(exact_x, exact_w, exact_b)), blank(x), blank(w), blank(b)
    call("nnp_fully_connected_input_gradient", batch, inputs, outputs, g, w, dx, None)
    call("nnp_fully_connected_kernel_gradient", batch, inputs, outputs, x, g, dw, db, None)
    expect("fully connected input gradient", dx, exact_x.grad, 3e-6)
    expect("fully connected kernel gradient", dw, exact_w.grad, 3e-6)
    expect("fully connected bias gradient", db, exact_b.grad, 3e-6)


def softmax() -> None:
    x, exact_x = operand(*draw(1, 60, 2))
    exact = exact_x.softmax(1)
    g, dx = backward(exact), blank(x)
    call("nnp_softmax_input_gradient", *x.shape, g, exact.float(), dx, None)
    expect("softmax input gradient", dx, exact_x.grad, 1e-6)


def prelu() -> None:
    shape = draw(1, 9, random.randint(1, 5))
    slope_shape = [random.choice([1, side]) for side in shape]
    (x, exact_x), (w, exact_w) = operand(*shape), operand(*slope_shape)
    exact = torch.where(exact_x > 0, exact_x, exact_x * exact_w)
    g, y, dx, dw = backward(exact), blank(x), blank(x), blank(w)
    call("nnp_prelu_output", 0, len(shape), shape, slope_shape, x, w, y, None)
    call("nnp_prelu_gradient", 0, len(shape), shape, slope_shape, g, x, w, dx, dw, None)
    expect("prelu output", y, exact, 1e-6)
    expect("prelu input gradient", dx, exact_x.grad, 1e-6)
    expect("prelu slope gradient", dw, exact_w.grad, 3e-6)


def main() -> None:
    random.seed(1)
    torch.manual_seed(1)
    call("nnp_initialize")
    for _ in range(ROUNDS):
        for layer in (convolution, pooling, fully_connected, softmax, prelu):
            layer()
    for name, error in worst.items():
        print(f"{name:32} largest error {error:.1e}")


if __name__ == "__main__":
    main()
