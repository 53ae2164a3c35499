import pytest
import torch

import nnpack.torch


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
    yield
    nnpack.torch.disable()
