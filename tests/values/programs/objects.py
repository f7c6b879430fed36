"""Frames whose variables hold every kind of object."""
# ruff: noqa: F841

import collections
import enum
import math
import time
import types

from __main__ import pause

SETTING = {"rate": 0.5}
shadowed = "global"
Point = collections.namedtuple("Point", "x y")


class Base:
    inherited = "from the base"

    def method(self): ...


class Plain(Base):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    @property
    def computed(self):
        return 1


class Slotted:
    __slots__ = ("empty", "full")


class Tagged(tuple):
    pass


class Name(str):
    pass


class Level(enum.IntEnum):
    HIGH = 3


class Lazy:
    stored = 5

    def __getattr__(self, name):
        return 1

    def __getitem__(self, key):
        return 1

    def __eq__(self, other):
        return True

    def __len__(self):
        return 0


class Sly(Base):
    def __getattribute__(self, name):
        return 1


class Backwards(list):
    def __getitem__(self, position):
        return super().__getitem__(-position)


class Never(int):
    def __eq__(self, other):
        return False

    def __bool__(self):
        return False


def variables():
    nothing, yes, zero, small, negative = None, True, 0, 7, -(2**31)
    big, huge = -(3**200), 10**5000
    real, nan, number = 0.1, math.nan, 1 - 2.5j
    ascii_text, latin, wide, emoji = "it's\n", "café", "€ \ud83d\udd25", "🔥\udc80"
    data, long_text, name, level = b"\0\xff", "x" * 10**6, Name("näme"), Level.HIGH
    pair, items, empty, numbers = (1, ("a", None)), [1, 2.5, "three", [4]], [], {1, 2, 3}
    numbers.discard(2)
    table = {"a": 1, "gone": 0, 2: "two", (3, "x"): [3], None: nan, Base: "class"}
    del table["gone"]
    large, many = {f"key{n}": n for n in range(40_000)}, list(range(1000))
    medium = {n: -n for n in range(200)}
    ordered = collections.OrderedDict(a=1, b=2, c=3)
    ordered.move_to_end("a")
    counts = collections.defaultdict(int, seen=2)
    cycle = []
    cycle.append(cycle)
    wide_tree = [[many] * 100] * 100

    first, reordered = Plain(a=1, b=2, c=3), Plain(c="c", a="a", inherited="own")
    opened, replaced, thinned = Plain(b=5, a=4), Plain(a=0), Plain(a=1, b=2)
    mapping = vars(opened)
    mapping["computed"] = "hidden by the property"
    replaced.__dict__ = {"z": 26}
    del thinned.a
    crowded = Plain(**{f"n{n}": n for n in range(100)})
    slotted, tagged, point = Slotted(), Tagged((1, 2, 3)), Point(3, [4])
    slotted.full, tagged.tag, name.tag = first, "tuple", "str"
    space, moment, error = types.SimpleNamespace(depth=2), time.gmtime(0), ValueError()
    error.code = 4
    lazy, sly, backwards, never, bound = Lazy(), Sly(), Backwards([1, 2, 3]), Never(1), first.method
    pause()
    shadowed = "local"


def closure():
    free = "from outside"

    def inner(argument, plain):
        cell = [argument]
        deleted = 1
        del deleted
        pause()
        late = 0
        return lambda: (argument, cell, free, late)

    inner(1, 2)


def module():
    source = "import os\ndef f(): ...\nclass C: ...\nx = 1\n_y = [2]\npause()"
    exec(source, {"pause": pause})


def class_body():
    class Body:
        field = 12
        pause()


def comprehension():
    exec("item = 'outer'\n[pause() for item in ['inner']]", {"pause": pause})
