"""Two gloo ranks on the loopback interface, under torchrun or else torch.multiprocessing."""

import datetime
import os
import sys
import time

import torch
import torch.distributed as dist

TIMEOUT = 2


def outlast():
    """Keep rank 0 waiting in its collective for longer than it was told to."""
    while not os.path.exists("reducing"):
        time.sleep(0.05)
    time.sleep(TIMEOUT + 1)


def train(rank, init_method=None):
    timeout = datetime.timedelta(seconds=TIMEOUT)
    dist.init_process_group("gloo", init_method, timeout, world_size=2, rank=rank)
    pair = dist.new_group([0, 1], timeout=timeout)
    value = torch.full((1, 3), rank + 1.0)
    value = torch.nn.functional.linear(value, value)
    if rank == 0:
        open("reducing", "w").close()
    dist.all_reduce(value, group=pair)
    if rank == 1 and "fail" in sys.argv:
        raise ValueError("planned")
    if rank == 1 and "hang" in sys.argv:
        print("rank 1 hangs", flush=True)
        time.sleep(1000)
    dist.all_reduce(value)
    print(f"rank {rank} has {value.item()}\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.spawn(train, (f"file://{os.path.abspath('store')}",), nprocs=2)
