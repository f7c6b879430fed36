"""Ways to be in the middle of a Python stack."""

import asyncio
import ctypes
import sys

from __main__ import pause

libc = ctypes.CDLL(None)
stack_pointers = []


def generators():
    def inner():
        yield pause()

    def outer():
        yield from inner()

    for _ in (item for item in outer()):
        pass


def coroutines():
    async def inner():
        pause()

    async def outer():
        await inner()

    asyncio.run(outer())


def through_c():
    class Hooks:
        def __init__(self):
            self.value  # noqa: B018

        @property
        def value(self):
            return sorted(
                [1],
                key=lambda _: [pause() for _ in "x"],
            )

    Hooks()


def warmed_up():
    """Hot code is specialised, and some specialisations push frames of their own."""

    class Thing:
        def __init__(self, count):
            if count == 500:
                pause()

    for count in range(501):
        Thing(count)


def handling():
    try:
        raise ValueError
    except ValueError:
        try:
            pass
        finally:
            pause()


def foreign_names():
    source = "def größe():\n    pause()\ndef 関数():\n    größe()\n関数()"
    exec(compile(source, "/tmp/dé jà/🔥 \udcff.py", "exec"), {"pause": pause})


def far_lines():
    """Jumps of many lines, both ways, and long lines use the table's rarer forms."""
    gap = "\n" * 5000
    source = f"def f(x):{gap}    return x({' ' * 300}{gap}        [{'x, ' * 400}])\n"
    exec(source + f"{gap}f(lambda _: pause())", {"pause": pause})


def deep():
    def down(count):
        return down(count - 1) if count else pause()

    sys.setrecursionlimit(20_000)
    down(10_000)


def measured(count=4):
    """Each level is a new call of the evaluator, and notes its own stack pointer."""
    context = (ctypes.c_size_t * 256)()
    libc.getcontext(context)
    stack_pointers.insert(0, context[20])  # uc_mcontext.gregs[REG_RSP]
    return list(map(measured, [count - 1])) if count else pause()


def stack_bounds(ident):
    attributes, low, size = (ctypes.c_size_t * 16)(), ctypes.c_size_t(), ctypes.c_size_t()
    assert libc.pthread_getattr_np(ctypes.c_size_t(ident), attributes) == 0
    libc.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(size))
    return low.value, low.value + size.value


def line_tables():
    """Real tables, each with the line that Python gives for every instruction."""
    codes = [
        value.__code__
        for value in [*vars(asyncio.BaseEventLoop).values(), *globals().values()]
        if hasattr(value, "__code__")
    ]
    return [
        [
            code.co_linetable.hex(),
            code.co_firstlineno,
            [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)],
        ]
        for code in codes
    ]
