"""The watcher's verdicts on random conditions, against Python's own."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import PROGRAMS, Piped
from torchdbg import machine
from torchdbg.errors import TorchdbgError
from torchdbg.operators import wire
from torchdbg.operators.conditions import Compiler, read_expression
from torchdbg.operators.orders import BreakOrder, Orders
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.values.torch_layout import TorchLayout

DTYPES = ("float32", "int64", "bfloat16")
small = st.integers(-3, 4)
shapes = st.lists(st.integers(0, 3), max_size=7)
words = st.text("ab.", max_size=3)


def joined(template, *parts):
    return st.tuples(*parts).map(lambda each: template.format(*each))


integers = st.recursive(
    st.one_of(
        small.map(str),
        st.sampled_from(["n", "x.ndim", "x.dim()", "x.numel()", "len(ns)", "len(x.shape)"]),
        joined("{}[{}]", st.sampled_from(["x.shape", "shape", "ns", "y.shape"]), small),
        joined("x.size({})", small),
    ),
    lambda inner: joined("({} {} {})", inner, st.sampled_from(["+", "-", "*", "//", "%"]), inner),
    max_leaves=3,
)
numbers = integers | st.sampled_from(["r", "0.5", "-2.0"])
sequences = st.sampled_from(["x.shape", "ns", "x.size()"]) | shapes.map(lambda s: str(tuple(s)))
orders = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
equality = st.sampled_from(["==", "!="])
conditions = st.recursive(
    st.one_of(
        joined("{} {} {}", numbers, orders, numbers),
        joined("{} {} {} {} {}", numbers, orders, numbers, orders, numbers),
        joined("{} {} {}", sequences, equality, sequences),
        joined("{} {} {}", integers, st.sampled_from(["in", "not in"]), sequences),
        joined("x.dtype {} torch.{}", equality, st.sampled_from(DTYPES)),
        joined("s.{}({!r})", st.sampled_from(["startswith", "endswith"]), words),
        joined("{!r} {} s", words, st.sampled_from(["in", "not in", "==", "!="])),
        st.sampled_from(["y is None", "y is not None", "n", "s", "ns", "r", "x.is_cpu"]),
    ),
    lambda inner: (
        joined("not ({})", inner)
        | joined("({}) {} ({})", inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=4,
)


class Judge:
    def __init__(self, python):
        torch = TorchInstall.of(Interpreter.choose(str(python)))
        self.layout = TorchLayout.from_json(torch.probe("torch"))
        self.target = Piped(python, PROGRAMS / "judge_conditions.py")
        job = {
            "library": str(wire.LIBRARY),
            "setup": wire.setup_text(wire.probe_all(torch), None, 0),
            "arena": wire.Control.ARENA,
            "threads": wire.Control.THREADS,
            "jump": machine.jump(0)[:-8].hex(),
        }
        self.target.send(json.dumps(job))
        self.arena = int(self.target.expect(r"^\d+$")[0][0]) + wire.Control.ARENA

    def __call__(self, condition, *arguments):
        """True, False, or None for a verdict that is left to the debugger."""
        node = Compiler(self.layout, ["x", "y", "n", "r", "ns", "s"]).test(
            read_expression(condition, self.layout)
        )
        orders = Orders((BreakOrder(1, "test::op", None, node),)).encode(self.arena)
        self.target.send(json.dumps([orders.hex(), *arguments]))
        return {"[1]": True, "[]": False, "[-1]": None}[self.target.expect(r"^\[.*")[0][0]]


@pytest.fixture(scope="module")
def judge(new_torch):
    made = Judge(new_torch)
    yield made
    assert made.target.finish().status == 0


def stand_in(shape, dtype):
    count = 1
    for size in shape:
        count *= size
    return SimpleNamespace(
        shape=tuple(shape),
        ndim=len(shape),
        dtype=dtype,
        is_cpu=True,
        dim=lambda: len(shape),
        numel=lambda: count,
        size=lambda dim=None: tuple(shape) if dim is None else shape[dim],
    )


@settings(max_examples=600)
@given(conditions, shapes, st.sampled_from(DTYPES), st.none() | shapes, small, shapes, words)
def test_the_watcher_agrees_with_python(judge, condition, shape, dtype, other, n, ns, s):
    verdict = judge(condition, shape, dtype, other, n, n / 2, ns, s)
    names = {"x": stand_in(shape, dtype), "y": None if other is None else stand_in(other, "")}
    names |= {"shape": tuple(shape), "n": n, "r": n / 2, "ns": tuple(ns), "s": s}
    try:
        expected = bool(
            eval(condition, names | {"torch": SimpleNamespace(**{d: d for d in DTYPES})})
        )
    except (IndexError, AttributeError, ZeroDivisionError):
        return
    # It leaves only division by a negative number to the debugger.
    assert verdict == expected or (verdict is None and ("//" in condition or "%" in condition))


@pytest.mark.parametrize(
    ("condition", "verdict"),
    [
        ("x.shape[2] == 0", False),
        ("x.shape[2] != 0", False),
        ("y.shape == (2,) or n == 1", True),
        ("x.sizes() == [2, 3] && !(x.dtype() == 'float16') && x.device == 'cpu'", True),
        ("dtype in (torch.float, torch.half) and shape == torch.Size([2, 3])", True),
        ("epoch == 3", None),
        ("epoch == 3 and n == 2", False),
        ("epoch == 3 or n == 1", True),
        ("x.requires_grad", None),
        (f"n * {1 << 62} * 4 == 0", None),
    ],
)
def test_what_is_missing_or_unknown(judge, condition, verdict):
    assert judge(condition, [2, 3], "float32", None, 1, 0.5, [], "") is verdict


@given(st.text("x.[]()'\"!&|= 1,-nothap", max_size=20))
def test_any_text_compiles_or_is_refused(judge, text):
    try:
        tree = read_expression(text, judge.layout)
    except TorchdbgError as error:
        assert "not a Python expression" in str(error)
    else:
        node = Compiler(judge.layout, ["x"]).test(tree)
        assert len(Orders((BreakOrder(1, "a", None, node),)).encode(0)) % 8 == 0
