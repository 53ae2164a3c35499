"""Trains on two local processes with the hook, and compares with one process without it."""

import copy
import os
import sys

import torch
from helpers import assert_close, counting
from torch import distributed, nn

import nnpack.torch


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()


def run(rank, store):
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3, groups=8))
    shared, batches = copy.deepcopy(alone), torch.randn(3, 4, 3, 12, 12)
    train(alone, batches)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    with nnpack.torch.enabled(), counting(12):
        train(nn.parallel.DistributedDataParallel(shared), batches[:, rank::2])
    distributed.destroy_process_group()
    assert_close(list(shared.parameters()), list(alone.parameters()))
    print("agrees")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.start_processes(run, (sys.argv[1],), nprocs=2, start_method="fork")
