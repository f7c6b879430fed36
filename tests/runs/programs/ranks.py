"""Two ranks over gloo, started by torchrun or else by torch.multiprocessing."""

import os
import sys
import time

import torch
import torch.distributed as dist


def skips(rank):
    for step in range(4):
        if rank == 1 and step == 2:
            continue  # skips a step
        dist.all_reduce(torch.ones(2))  # reduces
    dist.barrier()  # meets


def uneven(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    for _ in range(3 - rank):  # has more batches
        model(torch.ones(2)).sum().backward()  # goes backward
    dist.barrier()  # ends the epoch


def only_first(rank):
    if rank == 0:  # is only for the first
        dist.broadcast(torch.ones(2), 0)  # broadcasts
    dist.all_reduce(torch.ones(2), async_op=True).wait()  # all reduce


def leaves(rank):
    for step in range(3):
        if rank == 1 and step == 1:
            return  # leaves early
        dist.all_reduce(torch.ones(2))  # is left waiting


def sizes(rank):
    dist.all_reduce(torch.ones(1000 * (rank + 1)))  # gives its own size


def raises(rank):
    try:
        dist.barrier()
        if rank == 1:
            raise KeyError("no such shard")  # raises
        dist.barrier()
    finally:
        dist.destroy_process_group()
        time.sleep(0.5 * rank)


def misuses(rank):
    dist.all_reduce(0.0 if rank else torch.ones(1))  # gives a number


def slow(rank):
    dist.barrier()
    time.sleep(2 * rank)
    dist.barrier()


def waits(rank):
    dist.barrier()
    print("met", flush=True)
    if rank == 1:
        sys.stdin.read()
    dist.barrier()  # waits for the other


def work(rank, /, **how):
    dist.init_process_group("gloo", **how)
    globals()[sys.argv[1]](rank)


def spawned(rank):
    work(rank, rank=rank, world_size=2, init_method=f"file://{os.getcwd()}/store")


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if "RANK" in os.environ:
        work(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.start_processes(spawned, nprocs=2, start_method="fork")
