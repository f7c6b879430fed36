"""`torchdbg stack` on a loader's tree, beside `py-spy dump --native` on each of its processes.

The workers wait inside a sample, in a call that torch has made, so that torch must be unwound.
Growth is linear if each further worker adds as much from 16 to 40 as it does from 4 to 16.
Memory is the peak resident size of the larger of torchdbg and its gdb.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from attach_and_step import TORCHDBG, growth_table, measure, report, running

PY_SPY = str(Path(sys.executable).with_name("py-spy"))
TARGET = """
import ctypes, os, sys, threading, torch, warnings
def admit():
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Admits both under Yama.
def wait(_):
    os.write(1, b"ready\\n")
    threading.Event().wait()
class Samples:
    def __len__(self):
        return 1000
    def __getitem__(self, index):
        admit()
        image = torch.rand(3, 224, 224, requires_grad=True)
        image.register_hook(wait)
        image.sum().backward()
if __name__ == "__main__":
    admit()
    warnings.simplefilter("ignore")
    loader = torch.utils.data.DataLoader(
        Samples(), num_workers=int(sys.argv[1]), multiprocessing_context=sys.argv[2]
    )
    batches = iter(loader)
    sys.stdin.read()
    os._exit(0)  # The workers would notice only in five seconds.
"""
SIZES = (4, 16, 40)


def cost(*command: str) -> tuple[float, float]:
    """Seconds and MiB."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, status
        output.seek(0)
        text = output.read()
    if status or b"<module>" not in text or b"there are no" in text:
        raise SystemExit(f"{command} gave no whole stack:\n{text.decode()}")
    return seconds, usage.ru_maxrss / 1024


def start(stack: contextlib.ExitStack, *command: str, workers: int) -> list[int]:
    target = stack.enter_context(running(*command))
    for _ in range(workers):
        target.expect("ready")
    children = psutil.Process(target.process.pid).children()
    for each in children:
        stack.callback(each.kill)
    return [
        target.process.pid,
        *(e.pid for e in children if "resource_tracker" not in str(e.cmdline())),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--start-method", default="fork", choices=["fork", "spawn"])
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        script = Path(stack.enter_context(tempfile.TemporaryDirectory()), "target.py")
        script.write_text(TARGET)
        trees = {
            size: start(
                stack, options.python, str(script), str(size), options.start_method, workers=size
            )
            for size in SIZES
        }

        def one_round() -> tuple[dict[int, tuple[float, float]], float]:
            ours = {size: cost(TORCHDBG, "stack", str(trees[size][0])) for size in SIZES}
            return ours, sum(cost(PY_SPY, "dump", "-n", "-p", str(pid))[0] for pid in trees[16])

        rounds = measure(one_round, options.rounds)

    print("| Measure | torchdbg | py-spy | Ratio (range) | Goal |\n|---|---|---|---|---|")
    report("`stack` on 16 workers", "s", 1, [(ours[16][0], theirs) for ours, theirs in rounds])
    growth_table("`stack` on", ("Time, s", "Peak memory, MiB"), [ours for ours, _ in rounds])


if __name__ == "__main__":
    main()
