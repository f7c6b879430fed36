import re

import pytest

from torchdbg.errors import TorchdbgError
from torchdbg.values.model import Items, Record, Text, Unavailable
from values.target import as_repr

AS_EVAL = """
nothing; yes; zero; small; negative; big; real; nan; number; ascii_text; latin; wide; emoji; data
pair; items; empty; numbers; table; SETTING; Base; int; len; Point; mapping
first.a; first.c; first.inherited; reordered.a; reordered.c; reordered.inherited; opened.b
replaced.z; thinned.b; crowded.n0; crowded.n99; slotted.full.b; tagged.tag; name.tag; error.code
point.x; point.y[0]; point[-1]; space.depth; moment.tm_year; lazy.stored; Plain.inherited
math.pi; first.__class__; first.__class__.__name__
items[-1][0]; items[1:3]; items[::-1]; pair[1][0]; pair[:1]; latin[-1]; emoji[::-1]; data[1]
table['a']; table[2.0]; table[3, 'x']; table[None]; table[Base]; large['key39999']; medium[199]
ordered['a']; counts['seen']; tagged[1:]; SETTING['rate'] * 4; many[small]; items[yes]
len(items); len(large); len(wide); len(numbers); len(long_text); len((1, 2)); len(backwards)
small + 1; -small // 2; small / 2; small % 4; 2**small; ~small; small << 70; big * real; number**2
latin + '!'; 'ab' * small; pair + (1,); level + 1; huge // 10**4999; [small, (real,)]
0 < small <= 7; 0 < small < 7; latin == 'café'; name == 'näme'; pair == (1, ('a', None))
nan == nan; nan in (nan,); first == first; first != opened; first == None; items == [1, 2]
nothing is None; first is not None; yes is True; small is True; slotted.full is first
'a' in table; 'gone' in table; 2 not in numbers; 'fé' in latin; 2.5 in items; small in (6, 7)
first in [opened, first]; zero or latin; empty and undefined; not first; small if zero else real
"""
NEEDS_PYTHON = """
first.computed; opened.computed; first.method(); lazy.other; lazy[0]; lazy == 1; len(lazy)
not lazy; 1 in [lazy]; sly.inherited; backwards[1]; never == 1; not never; counts['new']
sum(items); [n for n in items]; first + 1; latin.upper(); f'{small}'; len(*items); small is 7
"""
ERRORS = {
    "undefined": "name 'undefined' is not defined",
    "shadowed + 'x'": "shadowed is not assigned yet",
    "first.z": "'Plain' object has no attribute 'z'",
    "thinned.a": "no attribute 'a'",
    "replaced.a": "no attribute 'a'",
    "slotted.empty": "no attribute 'empty'",
    "items[4]": "out of range",
    "items['a']": "must be integers",
    "table['gone']": "no such key: 'gone'",
    "first[0]": "not subscriptable",
    "len(small)": "has no len",
    "small / zero": "division by zero",
    "small < latin": "not supported",
    "9**9**9": "too large",
    "latin * 10**12": "too large",
    "cycle == cycle": "nested too deeply",
    "small +": "not a Python expression",
    "x = 1": "not a Python expression",
}


def split(text):
    return re.split("; |\n", text.strip())


@pytest.fixture(scope="module")
def thread(python_target):
    return python_target.park("variables")


def test_expressions_give_what_eval_gives(thread):
    ours = {expression: as_repr(thread.evaluate(expression)) for expression in split(AS_EVAL)}
    assert ours == {expression: thread.real(expression) for expression in ours}


def test_conditions_are_as_true_as_eval_says(thread):
    for expression in [*split(AS_EVAL), "first", "ordered", "point", "level", "math"]:
        ours = thread.interpreter.test(thread.frame, expression)
        assert repr(ours) == thread.real(f"bool(({expression}))"), expression


@pytest.mark.parametrize("expression", split(NEEDS_PYTHON))
def test_code_is_never_guessed_at(thread, expression):
    with pytest.raises(TorchdbgError, match="needs a Python stop"):
        thread.evaluate(expression)


@pytest.mark.parametrize(("expression", "message"), ERRORS.items())
def test_mistakes_are_explained(thread, expression, message):
    with pytest.raises(TorchdbgError, match=message):
        thread.evaluate(expression)


def test_descriptions(thread):
    expected = {
        "first": f"<Plain object at {int(thread.real('id(first)')):#x}>",
        "name": "Name('näme')",
        "level": "Level(3)",
        "point": "Point((3, [4]))",
        "ordered": "OrderedDict({'b': 2, 'c': 3, 'a': 1})",
        "math": "<module 'math'>",
        "Base.method": "<function Base.method>",
        "bound": "<bound method Base.method>",
        "first.method": "<bound method Base.method>",
    }
    assert {name: as_repr(thread.evaluate(name)) for name in expected} == expected


def test_long_values_are_cut_short_and_say_so(thread):
    assert thread.evaluate("long_text") == Text(f"{'x' * 1000!r}... (1000000 characters)")
    assert thread.evaluate("huge") == Text(f"1{'0' * 999}... (5001 digits)")
    assert thread.evaluate("many") == Items("[]", tuple(Text(str(n)) for n in range(100)), 1000)
    fields = tuple((f"'key{n}'", Text(str(n))) for n in range(100))
    assert thread.evaluate("large") == Record("", fields, 40_000)
    assert thread.evaluate("cycle").items[0].items[0].items[0] == Items("[]", (), 1)
    assert repr(thread.evaluate("wide_tree")).count("Text") <= 2000


def test_names(thread):
    interpreter, frame = thread.interpreter, thread.frame
    assert {"small", "shadowed", "SETTING"} < set(interpreter.names(frame))
    defined = [interpreter.defines(frame, name) for name in ("small", "SETTING", "len", "what")]
    assert defined == [True, True, False, False]
    assert thread.evaluate("shadowed") == Unavailable("not assigned yet")


def test_torch_is_not_asked_for_without_a_tensor(thread):
    interpreter = thread.target.interpreter(tensors=lambda: pytest.fail("asked for torch"))
    variables = interpreter.locals(thread.frame)
    reasons = {value.reason for _, value in variables if isinstance(value, Unavailable)}
    assert reasons == {"not assigned yet"}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (
            "closure",
            {
                "argument": "1",
                "plain": "2",
                "cell": "[1]",
                "free": "'from outside'",
                "deleted": None,
                "late": None,
            },
        ),
        ("module", {"x": "1", "_y": "[2]"}),
    ],
)
def test_locals(python_target, function, expected):
    thread = python_target.park(function)
    variables = thread.interpreter.locals(thread.frame)
    unbound = Unavailable("not assigned yet")
    assert len(variables) == len(expected)
    assert {n: None if v == unbound else as_repr(v) for n, v in variables} == expected


def test_class_bodies_and_comprehensions_have_their_own_scopes(python_target):
    assert python_target.park("class_body").evaluate("field") == Text("12")
    assert python_target.park("comprehension").evaluate("item") == Text("'inner'")
