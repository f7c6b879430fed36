"""Edits of launch.json lose nothing."""

import copy
import json
import os
import re
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchdbg.errors import TorchdbgError
from torchdbg.process import ptrace
from torchdbg.workspace import elevation, jsonc, launch_file
from torchdbg.workspace.document import Document
from torchdbg.workspace.merge import merge

GAPS = ["", "", " ", "\t", "\n", "\r\n  ", "\xa0", ' /* ], "a" */ ', "// }, \\ \n", "/*\n*/"]
texts = st.text('a/*"\\,]é\n', max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(1.5e-7) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def spelled(value, random):
    def padded(text):
        return random.choice(GAPS) + text + random.choice(GAPS)

    if isinstance(value, dict):
        items = [f"{spelled(k, random)}:{spelled(v, random)}" for k, v in value.items()]
    elif isinstance(value, list):
        items = [spelled(each, random) for each in value]
    else:
        return padded(json.dumps(value, ensure_ascii=random.random() < 0.5))
    inside = ",".join(items) + padded("," * (bool(items) and random.random() < 0.5))
    return padded(inside.join("{}" if isinstance(value, dict) else "[]"))


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(each in rest for each in part)


def comments(text):
    found = re.findall(rf'"(?:[^"\\]|\\.)*"|({jsonc.COMMENT})', text)
    return list(filter(None, found))


@settings(max_examples=150)
@given(st.lists(values, max_size=3), values, st.integers(0, 3), st.randoms(use_true_random=False))
def test_any_edit_of_any_text_changes_only_that(listed, new, index, random):
    expected = {"first": 1, "list": listed, "last": 2}
    text = spelled(expected, random)
    document, index = Document(text), min(index, len(listed))
    assert document.root.value == expected
    document.insert(("list",), index, new)
    document.add_key((), "new", new)
    expected |= {"list": [*listed[:index], new, *listed[index:]], "new": new}
    assert json.dumps(document.root.value) == json.dumps(expected)
    assert is_subsequence(text, document.text)
    document.replace(("first",), new)
    document.remove_key((), "new")
    assert document.root.value == {"first": new, "list": expected["list"], "last": 2}
    assert comments(document.text) == comments(text)


@settings(max_examples=300)
@given(st.text('{}[],:"\\/*1e-.tu \n', max_size=12))
def test_any_text_is_read_as_json_does_or_refused(text):
    try:
        found = jsonc.parse(text)
    except jsonc.Malformed:
        with pytest.raises(ValueError):
            json.loads(text)
    else:
        if found and not re.search(r"/|,\s*[]}]", text):
            assert found.value == json.loads(text)


def ours(python="/old", **more):
    commands = [{"text": "first"}, {"text": f"source {python}"}]
    return [{"name": "one", "python": python, **more}, {"name": "two", "setup": commands}]


def merged(path, new, earlier=(), reset=False):
    with launch_file.edited(path) as document:
        return merge(document, new, list(earlier), reset)


THEIRS = """\
// Mine, café
{
\t"version": "0.2.0",
\t"configurations": [
\t\t{"name": "http://x/*y*/", "args": ["a",],}, // keep
\t\t// {"name": "one"},
\t],
\t"compounds": [],
}"""
WITH_OURS = THEIRS.replace("\t],", '\t\t{\n\t\t\t"name": "one"\n\t\t},\n\t],')


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_files_style_is_followed(tmp_path, newline, encoding):
    path = tmp_path / "launch.json"
    path.write_bytes(THEIRS.replace("\n", newline).encode(encoding))
    merged(path, [{"name": "one"}])
    assert path.read_bytes() == WITH_OURS.replace("\n", newline).encode(encoding)
    before = path.stat()
    merged(path, [{"name": "one"}])
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(
    "text", ["", "\ufeff", "// later", "{}", '{"inputs":[]}', '{"configurations":[/**/]}']
)
def test_files_with_no_configurations(tmp_path, text):
    path = tmp_path / "launch.json"
    path.write_text(text)
    merged(path, ours())
    assert launch_file.read(path).root.value["configurations"] == ours()
    assert is_subsequence(text, path.read_text())


def test_a_link_and_a_mode_stay(tmp_path):
    real, link = tmp_path / "shared.json", tmp_path / "launch.json"
    real.write_text(THEIRS)
    real.chmod(0o640)
    link.symlink_to("shared.json")
    merged(link, [{"name": "one"}])
    assert (os.readlink(link), real.read_text()) == ("shared.json", WITH_OURS)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(os.listdir(tmp_path)) == ["launch.json", "shared.json"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "launch.json"
    path.write_text(THEIRS)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TorchdbgError, match="No space left"):
        merged(path, ours())
    assert (os.listdir(tmp_path), path.read_text()) == (["launch.json"], THEIRS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{\r\n"a": 1\r\n"b": 2}', "line 3, column 1: expected a comma or }"),
        ('{\n"a": "C:\\users"}', "line 2, column 1?[0-9]: this is no escape"),
        ("{\n\n'a': 1}", "line 3, column 1: expected a name in double quotes"),
        ('{"a": True}', "expected a value, but found `True}`"),
        ('{"a": "b\n}', "line 1, column 7: this string has no end"),
        ("{\n/* open }", "line 2, column 1: this comment has no end"),
        ("{\n<<<<<<< HEAD\n}", "line 2, column 1"),
        ('{"a": [1,,]}', "expected a value"),
        ('{"a": [\n', "line 2, column 1: expected a value, but the file ends"),
        ("{}\n}", "line 2, column 1: expected the end"),
        ("\n[]", "line 2, column 1: expected an object"),
        ('{\n"configurations": {}}', "line 2, column 19: .* must be an array"),
        ("[" * 5000, "nested too deeply"),
    ],
    ids=range(13),
)
def test_a_broken_file_is_left_alone(tmp_path, text, expected):
    path = tmp_path / "launch.json"
    path.write_bytes(text.encode())
    with pytest.raises(TorchdbgError, match=expected):
        merged(path, ours())
    assert path.read_bytes() == text.encode()


def test_only_what_is_still_ours_follows_a_change(tmp_path):
    path, earlier = tmp_path / "launch.json", ours(cwd="a", gone=1, dropped=1, mine=1)
    merged(path, earlier)
    with launch_file.edited(path) as document:
        document.replace(("configurations", 0, "cwd"), "theirs")
        document.remove_key(("configurations", 0), "dropped")
        document.add_key(("configurations", 0), "env", {})
        document.insert(("configurations", 1, "setup"), 0, {"text": "theirs"})
    path.write_text(path.read_text().replace('"/old",', '"/old", // why'))
    new = ours("/new", cwd="b", dropped=1, mine=1, fresh=1)
    outcome = merged(path, new, earlier)
    one, two = launch_file.read(path).root.value["configurations"]
    assert one == {
        "name": "one",
        "python": "/new",
        "cwd": "theirs",
        "mine": 1,
        "env": {},
        "fresh": 1,
    }
    assert [each["text"] for each in two["setup"]] == ["theirs", "first", "source /new"]
    assert '"/new", // why' in path.read_text()
    assert outcome.updated == ["one", "two"]
    assert outcome.kept == {"one": ["cwd", "dropped"], "two": ["setup"]}
    assert merged(path, new, new).updated == []
    merged(path, new, reset=True)
    assert launch_file.read(path).root.value["configurations"] == new


def test_entries_from_another_machine_are_the_users(tmp_path):
    path = tmp_path / "launch.json"
    theirs = copy.deepcopy(ours()[1:])
    merged(path, [{"name": "theirs"}, *theirs])
    outcome = merged(path, ours("/new"))
    listed = launch_file.read(path).root.value["configurations"]
    assert listed == [{"name": "theirs"}, ours("/new")[0], *theirs]
    assert outcome.kept == {"two": ["setup"]}


@pytest.mark.parametrize(
    ("scope", "user", "warns"),
    [
        ("1", 1000, True),
        ("2", 1000, True),
        ("0", 1000, False),
        (None, 1000, False),
        ("1", 0, False),
    ],
)
def test_when_cppdbg_asks_for_sudo(tmp_path, monkeypatch, scope, user, warns):
    (tmp_path / "sys/kernel/yama").mkdir(parents=True)
    if scope:
        (tmp_path / "sys/kernel/yama/ptrace_scope").write_text(f"{scope}\n")
    monkeypatch.setattr(ptrace, "PROC", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    warning = elevation.warning() or ""
    assert ("sudo" in warning and '"torchdbg: launch"' in warning) == warns
