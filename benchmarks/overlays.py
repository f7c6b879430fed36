"""What an overlay costs, each time beside the work that cannot be avoided.

first   Building the overlay in an empty cache, beside `g++ -c` of the file with the same flags.
cached  How much later a session reaches a line of the file than it reaches the entry of the same
        function, which needs no overlay; beside `import torch`.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from attach_and_step import TORCHDBG, measure, report, running

from torchdbg import cache
from torchdbg.overlay import wheel
from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.translation import UNOPTIMISED
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall

SCRIPT = """
import torch
torch.backends.mkldnn.enabled = False
torch.nn.LSTM(16, 32)(torch.rand(32, 1, 16))
torch.dropout(torch.ones(2), 0.5, True)
"""
IMPORT = "import time; t = time.perf_counter(); import torch; print(time.perf_counter() - t)"
# A large file and a small one, each with a function and one of that function's first lines.
FILES = [
    ("native/RNN.cpp", "at::native::lstm", 1433),
    ("native/Dropout.cpp", "at::native::dropout", 134),
]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def first(torch: TorchInstall, name: str) -> tuple[float, float]:
    shared = Workshop(lambda: torch, None, print)
    tree, file = shared.tree, shared.files(name)[0]
    recipe = wheel.recipes(torch, tree, tree.root, file, None)[0]
    # RNN.cpp does not use fbgemm, and the fetched source lacks its headers.
    flags = [flag for flag in (*recipe.flags, *UNOPTIMISED) if flag != "-DUSE_FBGEMM"]
    kept = cache.root()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probes").symlink_to(kept / "probes")
        bare = [Compiler.find().path, *flags, "-c", str(file), "-o", f"{folder}/bare.o"]
        os.environ["TORCHDBG_CACHE"] = folder
        ours = seconds(lambda: Workshop(lambda: torch, tree.root, lambda _: None).overlays(file))
        os.environ["TORCHDBG_CACHE"] = str(kept)
        return ours, seconds(lambda: subprocess.run(bare, check=True))


def until_stop(python: str, script: Path, location: str) -> float:
    started = time.perf_counter()
    with running(TORCHDBG, "attach", "--python", python, "-b", location, str(script)) as debugger:
        debugger.send("continue")
        debugger.expect("Breakpoint 1, ")
        return time.perf_counter() - started


def cached(python: str, script: Path, function: str, line: str) -> tuple[float, float]:
    added = until_stop(python, script, line) - until_stop(python, script, function)
    return added, float(subprocess.check_output([python, "-c", IMPORT]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch 2.6.0")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch = TorchInstall.of(Interpreter.choose(options.python))

    print("| Measure | torchdbg | Baseline | Ratio (range) | Goal |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        script.write_text(SCRIPT)
        for name, function, line in FILES:
            title = Path(name).name
            again = partial(cached, options.python, script, function, f"{name}:{line}")
            rounds = measure(again, options.rounds)
            report(f"Cached overlay of {title}, beside `import torch`", "s", 1, rounds)
            rounds = [first(torch, name) for _ in range(options.rounds)]
            report(f"First overlay of {title}, beside its bare compile", "s", 1.3, rounds)


if __name__ == "__main__":
    main()
