"""What `torchdbg run --hang` costs a healthy job, and how its own cost grows with the job.

The job is started anew for each figure, plainly and under torchdbg in turn.
"""

import argparse
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
from attach_and_step import TORCHDBG, growth_table, measure, report, running

TARGET = """
import json, statistics, sys, time, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

def step_time(model, data):
    optimizer, times = torch.optim.SGD(model.parameters(), 0.001), []
    end = time.perf_counter() + 2
    while (started := time.perf_counter()) < end:
        for (batch,) in DataLoader(TensorDataset(data), 32):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        times.append((time.perf_counter() - started) / (len(data) / 32))
    return statistics.mean(times[1:]) * 1e3

def start_time(method, count):
    times = []
    for _ in range(count):
        started = time.perf_counter()
        batches = iter(DataLoader(range(64), num_workers=2, multiprocessing_context=method))
        next(batches), next(batches)
        times.append(time.perf_counter() - started)
        del batches
    return statistics.median(times) * 1e3

if __name__ == "__main__" and sys.argv[1:]:
    batches = iter(DataLoader(range(1000), num_workers=int(sys.argv[1])))
    [next(batches) for _ in range(100)]
    print("ready", flush=True)
    sys.stdin.read()
elif __name__ == "__main__":
    forked, spawned = start_time("fork", 15), start_time("spawn", 1)
    mlp = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
    encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    steps = step_time(mlp, torch.randn(640, 64)), step_time(encoder, torch.randn(128, 32, 64))
    print(json.dumps([*steps, forked, spawned]))
"""
MEASURES = (
    ("A training step of a small MLP", 1.05),
    ("A training step of a Transformer layer", 1.05),
    ("Starting two workers by fork", 1.2),
    ("Starting two workers by spawn", 1.2),
)
SIZES, WATCHED = (4, 16, 40), 4


def figures(*command: str) -> list[float]:
    return list(json.loads(subprocess.check_output(command)))


def own_cost(*command: str) -> tuple[float, float]:
    """Our own process's share of a core in percent, and its MiB, beside a job that waits."""
    with running(*command) as job:
        job.expect("ready")
        ours = psutil.Process(job.process.pid)
        ours.cpu_percent()
        time.sleep(WATCHED)
        return ours.cpu_percent(), ours.memory_info().rss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "target.py")
        script.write_text(TARGET)
        ours = (TORCHDBG, "run", "--hang", "60", "--python", options.python, str(script))
        plain = partial(figures, options.python, str(script))
        rounds = measure(lambda: (figures(*ours), plain()), options.rounds)
        print("| Measure | torchdbg | Plain | Ratio (range) | Goal |\n|---|---|---|---|---|")
        for at, (name, goal) in enumerate(MEASURES):
            report(name, "ms", goal, [(mine[at], theirs[at]) for mine, theirs in rounds])
        costs = [
            {size: own_cost(*ours, str(size)) for size in SIZES}
            for _ in range(min(options.rounds, 3))
        ]
        growth_table("`run` beside", ("Share of a core, %", "Memory, MiB"), costs)


if __name__ == "__main__":
    main()
