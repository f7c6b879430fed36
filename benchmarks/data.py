"""What `run --data` adds to a training step, and its memory over a short and a long epoch.

A plain process and a watched one take turns. With torchvision, an ImageFolder is measured too.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from attach_and_step import TORCHDBG, Program, report, running

TRAINING = """
import importlib.util, json, os, sys, time, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
torch.set_num_threads(1)
def crop(image):
    top, left = torch.randint(0, 32, [2]).tolist()
    return image[:, top : top + 224, left : left + 224]
def flip(image):
    return image.flip(2) if torch.rand(1) < 0.5 else image
def to_float(image):
    return image.float() / 255
def normalize(image):
    return (image - MEAN) / 0.25
MEAN = torch.full((3, 1, 1), 0.5)
class Images(Dataset):
    images = torch.randint(0, 256, (16, 3, 256, 256), dtype=torch.uint8)
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        image = self.images[index % 16]
        for step in (crop, flip, to_float, normalize):
            image = step(image)
        return image, index % 10
datasets = {"tensors": Images()}
if importlib.util.find_spec("torchvision"):
    from torchvision import datasets as folders, transforms as t
    os.makedirs(f"{sys.argv[1]}/0", exist_ok=True)
    for number, image in enumerate(Images.images):
        photo = t.Resize((375, 500))(t.ToPILImage()(image[:, :96, :96]))
        photo.save(f"{sys.argv[1]}/0/{number}.jpg")
    steps = [t.RandomResizedCrop(224), t.RandomHorizontalFlip(), t.ToTensor()]
    steps.append(t.Normalize(0.5, 0.25))
    datasets["JPEG files"] = folders.ImageFolder(sys.argv[1], t.Compose(steps))
    datasets["JPEG files"].samples *= 10**4
model = nn.Sequential(
    nn.Conv2d(3, 16, 7, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(),
    nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10),
)
print("ready", json.dumps(list(datasets)), flush=True)
running = {}
for line in sys.stdin:
    name, workers, trains, count, clock = json.loads(line)
    if (name, workers) not in running:
        running = {(name, workers): iter(DataLoader(datasets[name], 16, num_workers=workers))}
    started = getattr(time, clock)()
    for _ in range(count):
        images, labels = next(running[name, workers])
        if trains:
            nn.functional.cross_entropy(model(images), labels).backward()
    took = (getattr(time, clock)() - started) / count
    # The workers run ahead, and must not do so in the other process's turn.
    tasks = getattr(running[name, workers], "_tasks_outstanding", 0)
    while tasks and running[name, workers]._data_queue.qsize() < tasks:
        time.sleep(0.002)
    print("took", took * 1e3, flush=True)
"""
EPOCH = """
import json, os, resource, sys, torch
def double(value):
    return float("nan") if value % 1000 == 999 else 2.0 * value
class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return int(sys.argv[1])
    def __getitem__(self, index):
        return double(index)
for batch in torch.utils.data.DataLoader(Numbers(), 250, num_workers=2):
    pass
options = json.loads(os.environ["TORCHDBG_RECORDING"])
status = open(f"/proc/{options['debugger']}/status").read()
print("KiB", json.dumps({
    "torchdbg": int(status.partition("VmHWM:")[2].split()[0]),
    "the script": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    "a worker": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss,
    "the journal and tallies": sum(e.stat().st_size for e in os.scandir(options["folder"])
                                   if e.name.startswith(("journal", "tally"))) / 1024,
}))
"""
SETTINGS = {
    "a training step, 2 workers": (2, True),
    "a training step, no workers": (0, True),
    "loading alone, no workers": (0, False),
}
STEPS, TURNS = 8, 4
SHORT, LONG = 10_000, 1_000_000


def answer(program: Program, word: str) -> str:
    assert program.process.stdout
    seen = ""
    for line in program.process.stdout:
        if line.startswith(word):
            return line.removeprefix(word)
        seen += line
    raise SystemExit(f"expected {word!r}, but got:\n{seen}")


def milliseconds(program: Program, order: list[object]) -> float:
    program.send(json.dumps(order))
    return float(answer(program, "took"))


def one_round(programs: tuple[Program, Program], order: list[object]) -> tuple[float, float]:
    turns = [[milliseconds(each, order) for each in programs] for _ in range(TURNS)]
    watched, alone = map(statistics.median, zip(*turns, strict=True))
    return watched, alone


def times(python: str, folder: Path, rounds: int, clock: str) -> None:
    script = folder / "training.py"
    script.write_text(TRAINING)
    print("| Measure | run --data | plain | Ratio (range) | Goal |\n|---|---|---|---|---|")
    with (
        running(TORCHDBG, "run", "--data", "--python", python, str(script), f"{folder}/a") as ours,
        running(python, str(script), f"{folder}/b") as plain,
    ):
        answer(ours, "ready")
        for name in json.loads(answer(plain, "ready")):
            for what, (workers, trains) in SETTINGS.items():
                order = [name, workers, trains, STEPS, clock]
                for each in (ours, plain):
                    milliseconds(each, order)
                measured = [one_round((ours, plain), order) for _ in range(rounds)]
                report(f"Images from {name}: {what}", "ms", 1.1, measured)


def memory(python: str, folder: Path) -> None:
    script = folder / "epoch.py"
    script.write_text(EPOCH)
    peaks = []
    for samples in (SHORT, LONG):
        with running(
            TORCHDBG, "run", "--data", "--python", python, str(script), str(samples)
        ) as job:
            peaks.append(json.loads(answer(job, "KiB")))
    print(f"\n| Peak KiB under --data | {SHORT:,} samples | {LONG:,} samples | Ratio |")
    print("|---|---|---|---|")
    for name, short in peaks[0].items():
        print(f"| {name} | {short:,.0f} | {peaks[1][name]:,.0f} | {peaks[1][name] / short:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["time", "memory"])
    parser.add_argument("--cpu", action="store_true", help="time by the main process's CPU clock")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only != "memory":
            clock = "process_time" if options.cpu else "perf_counter"
            times(options.python, Path(folder), options.rounds, clock)
        if options.only != "time":
            memory(options.python, Path(folder))


if __name__ == "__main__":
    main()
