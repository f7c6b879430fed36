"""What a false condition adds to each `x * y`: on the operator, and in plain gdb on its function.

One process runs the loop with no debugger and under each in turn, two modules deep.
"""

import argparse
import signal
from functools import partial

from attach_and_step import Program, measure, ours, plain, report, running

TARGET = """
import ctypes, sys, time, torch
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Admits both under Yama.
class Loop(torch.nn.Module):
    def forward(self, x, count):
        started = time.perf_counter()
        for _ in range(count):
            x * x
        return (time.perf_counter() - started) / count
class Outer(torch.nn.Module):
    def forward(self, *arguments):
        return self.inner(*arguments)
model = Outer()
model.inner = Loop()
print("ready", flush=True)
for line in sys.stdin:
    print(min(model(torch.ones(4, 4), int(line)) for _ in range(5)) * 1e6, flush=True)
"""
CONDITIONS = {
    "shape and dtype": "shape[0] == 7 or dtype == torch.float16",
    "module path": "module.startswith('decoder')",
}
IN_GDB = "break at::native::structured_mul_out::impl if $rsi == 0"
OUR_CALLS, GDB_CALLS = 20_000, 200


def microseconds(target: Program, calls: int) -> float:
    assert target.process.stdout
    target.send(str(calls))
    return float(target.process.stdout.readline())


def added(target: Program, command: list[str], breakpoint: str, calls: int) -> float:
    alone = microseconds(target, OUR_CALLS)
    with running(*command) as debugger:
        debugger.send(breakpoint)
        debugger.expect("Breakpoint 1 at")
        debugger.send("continue")
        debugged = microseconds(target, calls)
        debugger.process.send_signal(signal.SIGINT)
        debugger.expect("Interrupted|SIGINT")
    return debugged - alone


def one_round(target: Program, condition: str) -> tuple[float, float]:
    pid = target.process.pid
    mine = added(target, ours(pid), f"break aten::mul if {condition}", OUR_CALLS)
    return mine, added(target, plain(pid), IN_GDB, GDB_CALLS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with torch")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # A background job ignores SIGINT, and so would the debuggers that it has to interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    print("| Measure | torchdbg | plain gdb | Ratio (range) | Goal |\n|---|---|---|---|---|")
    with running(options.python, "-c", TARGET) as target:
        target.expect("ready")
        for name, condition in CONDITIONS.items():
            rounds = measure(partial(one_round, target, condition), options.rounds)
            report(f"A false condition on {name}", "µs", 0.02, rounds)


if __name__ == "__main__":
    main()
