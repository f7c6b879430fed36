from hypothesis import given
from hypothesis import strategies as st

from torchdbg.gdb.debugger import NativeFrame
from torchdbg.stack.frames import Frame
from torchdbg.stack.merge import merge
from torchdbg.values.cpython.frames import PyFrame


def build(runs):
    """One native frame for each number, running that many Python frames. And their true order."""
    natives, pythons, order = [], [], []
    for level, count in enumerate([*runs, 0]):
        sp = 0x1000 + level * 0x100
        for _ in range(count):
            pythons.append(PyFrame(f"py{len(pythons)}", "a.py", 1, 1, sp + 0x20))
            order.append(pythons[-1].function)
        native = NativeFrame(level, 1, sp, None, None, None, False)
        natives.append(Frame(f"c{level}", is_python=False, native=native))
        order.append(f"c{level}")
    return natives, pythons, order


@given(st.lists(st.integers(0, 3), max_size=12))
def test_frames_come_out_in_true_order(runs):
    natives, pythons, order = build(runs)
    stack = merge(natives, pythons, [])
    assert ([each.function for each in stack.frames], stack.problems) == (order, ())


def test_a_cut_native_stack_keeps_the_python_frames_and_says_so():
    natives, pythons, _ = build([0, 1, 0, 2])
    stack = merge(natives[:3], pythons, [])
    assert [each.function for each in stack.frames] == ["c0", "py0", "c1", "c2", "py1", "py2"]
    assert stack.problems == ("the last 2 Python frames may have C++ between them",)
