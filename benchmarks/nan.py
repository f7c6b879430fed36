"""What `run --nan` multiplies a training step's time by, beside torch's detect_anomaly.

Two processes take turns at the same steps, on one thread: a plain one, which also runs them under
detect_anomaly, and one under `run --nan`. A time is the median CPU time of its turns.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from attach_and_step import TORCHDBG, Program, running

TARGET = """
import sys, time, torch
from torch import nn
torch.set_num_threads(1)
torch.manual_seed(0)

def stepper(model, optimizer, *inputs):
    optimizer, target = optimizer(model.parameters(), lr=1e-4), torch.randn_like(model(*inputs))
    def step():
        optimizer.zero_grad()
        nn.functional.mse_loss(model(*inputs), target).backward()
        optimizer.step()
    return step

def encoder(*mask):
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    model = nn.TransformerEncoder(layer, 2)
    return stepper(model, torch.optim.AdamW, torch.randn(8, 32, 128), *mask)

mlp = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
steps = {
    "encoder": encoder(),
    "masked": encoder(nn.Transformer.generate_square_subsequent_mask(32)),
    "mlp": stepper(mlp, torch.optim.SGD, torch.randn(32, 32)),
}
print("ready", flush=True)
for line in sys.stdin:
    name, count, anomaly = line.split()
    with torch.autograd.set_detect_anomaly(anomaly == "True"):
        steps[name]()
        started = time.process_time()
        for _ in range(int(count)):
            steps[name]()
    print((time.process_time() - started) / int(count) * 1e3, flush=True)
"""
# Each has its title, the steps in a turn, and its goal.
MODELS = {
    "encoder": ("Transformer encoder: 2 layers of 128, 8 x 32 tokens, AdamW", 3, 1.15),
    "masked": ("The same, with a causal mask of -inf", 3, 1.15),
    "mlp": ("MLP: 32-64-64-10, batch of 32, SGD", 100, 1.8),
}
TURNS = 5


def milliseconds(target: Program, name: str, anomaly: bool) -> float:
    assert target.process.stdout
    target.send(f"{name} {MODELS[name][1]} {anomaly}")
    return float(target.process.stdout.readline())


def one_round(plain: Program, checked: Program, name: str) -> list[float]:
    ways = (plain, False), (checked, False), (plain, True)
    turns = [[milliseconds(each, name, anomaly) for each, anomaly in ways] for _ in range(TURNS)]
    return [statistics.median(each) for each in zip(*turns, strict=True)]


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    print("| Model | Plain step | `--nan` (range) | Goal | `detect_anomaly` (range) |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "steps.py")
        script.write_text(TARGET)
        with (
            running(options.python, str(script)) as plain,
            running(TORCHDBG, "run", "--nan", "--python", options.python, str(script)) as checked,
        ):
            plain.expect("ready")
            checked.expect("ready")
            for name, (title, _, goal) in MODELS.items():
                rounds = [one_round(plain, checked, name) for _ in range(options.rounds)]
                alone = statistics.median(each[0] for each in rounds)
                ours, theirs = (spread([each[way] / each[0] for each in rounds]) for way in (1, 2))
                print(f"| {title} | {alone:.3g} ms | {ours} | {goal} | {theirs} |")


if __name__ == "__main__":
    main()
