import asyncio
import contextlib
import os
import signal


def looping(items):
    for item in items:
        with contextlib.nullcontext():
            squares = [item * item for _ in items]
        if isinstance(
            item,
            int,
        ):
            last = squares
    return last


def recursing():
    return recursing()


def ring(*_):
    raise TimeoutError


async def slow_five():
    five = 5
    await asyncio.sleep(0)
    return five


looping([1, 2])
with contextlib.suppress(RecursionError):
    recursing()
after = "recursion"
signal.signal(signal.SIGUSR1, ring)
with contextlib.suppress(TimeoutError):
    rung = "soon"
after = "a handler"
asyncio.run(slow_five())
os.closerange(3, 1024)
with open(os.devnull) as reused:
    after = "closing"
print("the end")
