import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import basic_indices

from torchdbg.dap import tensor_view
from torchdbg.dap.tensor_map import INF, MINUS_INF, NAN
from torchdbg.errors import TorchdbgError
from values.test_arrays import Source

pytestmark = pytest.mark.filterwarnings("error")


def view(array, of=lambda base: base, changes=None, **arguments):
    source = Source(array, of)
    body = tensor_view.view(source.read, replace(source.tensor, **changes or {}), arguments)
    return json.loads(json.dumps(body, allow_nan=False))


def indices(axis):
    return [axis["start"] + axis["step"] * place for place in range(axis["count"])]


def written(part):
    if isinstance(part, slice):
        return f"{part.start}:{part.stop}:{part.step}"
    return "..." if part is Ellipsis else str(part)


CUBE = np.arange(3 * 4 * 5 * 6).reshape(3, 4, 5, 6)


@given(basic_indices(CUBE.shape, allow_newaxis=True))
def test_any_slice_selects_what_numpy_does_and_keeps_the_tensors_own_indices(subscript):
    parts = subscript if isinstance(subscript, tuple) else (subscript,)
    body = view(CUBE, slice=", ".join(map(written, parts)), at=[1, 2, 3, 4])
    expected = np.ravel(CUBE[subscript])
    assert body.get("empty", False) == (expected.size == 0)
    if expected.size:
        assert np.array_equal(CUBE[np.ix_(*map(indices, body["slice"]))].ravel(), expected)
        table = body["table"]
        assert table["texts"] == body["map"]["texts"]
        for row, texts in zip(indices(table["rows"]), table["texts"], strict=True):
            for column, text in zip(indices(table["columns"]), texts, strict=True):
                drawn = {body["rows"]: row, body["columns"]: column}
                index = tuple(drawn.get(dim, at) for dim, at in enumerate(body["at"]))
                assert text == str(CUBE[index])


@pytest.mark.parametrize(
    ("shape", "text", "drawn"),
    [
        ((), "", [None, None]),
        ((5,), "", [None, 0]),
        ((1, 32, 16), "", [1, 2]),
        ((2, 1, 32), "", [0, 2]),
        ((64, 3, 1, 1), "", [0, 1]),
        ((4, 5, 6), "[:, 2]", [0, 2]),
        ((4, 5, 6), "1, 2, 3,", [None, None]),
    ],
)
def test_the_last_two_dimensions_of_any_length_are_drawn(shape, text, drawn):
    body = view(np.ones(shape), slice=text)
    assert [body["rows"], body["columns"]] == drawn
    assert body["table"]["texts"][0][0] == "1.0"


def test_the_position_chooses_the_plane_and_the_page_and_is_kept_in_bounds():
    array = np.arange(3 * 100 * 200).reshape(3, 100, 200)
    body = view(array, at=[7, 70, 199])
    assert body["at"] == [2, 70, 199]
    assert body["table"]["texts"] == array[2, 64:, 192:].astype(str).tolist()
    assert body["map"]["texts"] == array[2].astype(str).tolist()
    assert view(array, at=[1, 1])["at"] == [0, 0, 0]
    assert view(array, sections=["table"]).keys().isdisjoint({"map", "survey"})


def test_nan_and_inf_are_marked_and_left_out_of_the_scale():
    body = view(np.array([-1, np.nan, np.inf, -np.inf, 0, 2], np.float32))
    assert body["table"]["texts"] == [["-1.0", "nan", "inf", "-inf", "0.0", "2.0"]]
    assert body["map"]["marks"] == [[0, NAN, INF, MINUS_INF, 0, 0]]
    assert body["map"]["shades"] == [[64, -1, -1, -1, 128, 255]]
    assert (body["map"]["range"], body["map"]["diverging"]) == (["-1.0", "2.0"], True)
    assert body["survey"] == {"nans": 1, "infs": 2, "first": [1], "scanned": 6, "total": 6}
    assert view(np.array(np.nan))["survey"]["first"] == []
    assert view(np.full(300, np.nan))["map"]["range"] is None


@pytest.mark.parametrize(
    ("dtype", "values", "shades"),
    [
        ("bool", [False, True], [0, 255]),
        ("int8", [-128, 0], [0, 255]),
        ("int64", [2**63 - 3, 2**63 - 2, 2**63 - 1], [0, 128, 255]),
        ("int64", [-(2**63), 2**63 - 1], [0, 255]),
        ("uint64", [0, 2**64 - 1], [0, 255]),
        ("float16", [-0.5, -0.25], [0, 255]),
        ("float64", [-1.7e308, 0.0, 1.7e308], [0, 128, 255]),
        ("float64", [0.0, 5e-324], [0, 255]),
        ("float32", [0.0, 0.0], [0, 0]),
        ("float32", [0.1, 0.1], [255, 255]),
    ],
)
def test_values_are_exact_and_shades_tell_them_apart(dtype, values, shades):
    array = np.array(values, dtype)
    for body in view(array), view(array.repeat(256)):
        assert body["map"]["texts"][0][0] == str(values[0])
        assert body["map"]["texts"][0][-1] == str(values[-1])
        assert body["map"]["shades"][0][0] == shades[0]
        assert body["map"]["shades"][0][-1] == shades[-1]
    assert view(array)["map"]["shades"] == [shades]


def test_bfloat16():
    bits = np.array([0x3FC0, 0x7FC0, 0xFF80], np.uint16)
    body = view(bits, changes={"dtype": "bfloat16"})
    assert body["table"]["texts"] == [["1.5", "nan", "-inf"]]
    assert body["map"]["marks"] == [[0, NAN, MINUS_INF]]


def test_complex_numbers_are_shaded_by_one_part_and_marked_by_both():
    array = np.array([3 + 4j, -1j, complex(1, np.nan), complex(1, np.inf)], np.complex64)
    assert view(array)["table"]["texts"] == [["3+4j", "-0-1j", "1+nanj", "1+infj"]]
    ranges = {"magnitude": ["1.0", "5.0"], "real": ["-0.0", "3.0"], "imaginary": ["-1.0", "4.0"]}
    for part, expected in ranges.items():
        heat = view(array, part=part)["map"]
        assert (heat["range"], heat["marks"]) == (expected, [[0, 0, NAN, INF]])
    assert view(np.array([1, 3e38 + 3e38j], np.complex64))["map"]["shades"] == [[0, 255]]


@pytest.mark.parametrize(
    "of",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1, 1::2],
        lambda a: a.reshape(1, -1),
        lambda a: a.reshape(-1, 1),
    ],
)
def test_a_reduced_map_hides_no_nan_inf_or_outlier(of):
    base = np.ones((1501, 1003), np.float32)
    base[1500, 1001], base[700, 1], base[700, 3], base[20, 501] = np.nan, np.inf, -np.inf, -9
    array, body = of(base), view(base, of)
    heat = body["map"]
    height, width = heat["block"]
    assert height * width > 1
    marks = np.zeros((-(-array.shape[0] // height), -(-array.shape[1] // width)), int)
    for mark, found in (NAN, array != array), (INF, array == np.inf), (MINUS_INF, array == -np.inf):
        ((row, column),) = np.argwhere(found)
        marks[row // height, column // width] |= mark
    assert heat["marks"] == marks.tolist()
    ((row, column),) = np.argwhere(array == -9)
    assert heat["texts"][row // height][column // width] == "-9.0"
    assert body["survey"]["first"] == np.argwhere(~np.isfinite(array))[0].tolist()


def test_too_large_a_plane_is_paged_and_the_answer_says_how_much_it_covers(monkeypatch):
    monkeypatch.setattr(tensor_view, "_MOST_ELEMENTS", 1000)
    array = np.zeros((50, 100))
    array[45, 3] = np.nan
    body = view(array)
    assert body["map"]["rows"] == {"start": 0, "step": 1, "count": 10}
    assert body["survey"] == {"nans": 0, "infs": 0, "first": None, "scanned": 1000, "total": 5000}
    heat = view(array, at=[45, 0])["map"]
    assert (heat["rows"]["start"], heat["marks"][5][3]) == (40, NAN)


def test_tensors_with_nothing_to_show_say_so():
    assert view(np.zeros((3, 0)))["empty"]
    assert view(np.zeros(3), slice="2:1")["empty"]
    body = view(np.zeros(3), changes={"unreadable": "its data is on cuda:0", "device": "cuda:0"})
    assert body == {
        "dtype": "float64",
        "shape": [3],
        "device": "cuda:0",
        "unreadable": "its data is on cuda:0",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"slice": "0, 0, 0"}, "too many indices"),
        ({"slice": ":, -4"}, "index -4 is out of bounds for dimension 1 with size 3"),
        ({"slice": "..., ..."}, "only one"),
        ({"slice": "::0"}, "cannot be zero"),
        ({"slice": "i"}, "'i' is not an index"),
        ({"slice": "0,,"}, "'' is not an index"),
        ({"slice": "1:2:3:4"}, "not an index"),
        ({"slice": "9" * 5000}, "not an index"),
        ({"slice": 0}, "`slice` must be"),
        ({"at": [0.5, 1]}, "`at` must be"),
        ({"part": ["real"]}, "`part` must be"),
        ({"sections": "map"}, "`sections` must be"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(TorchdbgError, match=message):
        view(np.zeros((2, 3)), **arguments)


def test_importing_it_leaves_numpy_alone():
    code = "import sys, torchdbg.dap.tensor_view; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
