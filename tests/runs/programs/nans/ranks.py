"""Two ranks under DistributedDataParallel. Only rank 1's batch in step 1 has a fault."""

import os
import sys

import torch
import torch.distributed as dist


def work(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(3):
        x = torch.ones(1, 2) * ((rank, step) != (1, 1))
        loss = model(x).square().sqrt().sum()  # the fault
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(work, (sys.argv[1],), 2, start_method="fork")
