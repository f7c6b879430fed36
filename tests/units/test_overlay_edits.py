"""Overlays of edited files: each edit takes effect, or is refused, or is said to stay old."""

import os
import subprocess

import pytest

import overlaying
from harness import line_of
from overlaying import edit
from torchdbg.errors import TorchdbgError
from torchdbg.overlay.members import changed_classes
from toy_library import Toy, second_results

MOVED_LINES = ("#include <string>\n", "#include <string>\n#include <iostream>\n\n\n")
BUDGET = ("budget = 1000", "budget = 5")
REGISTRATION = '  keep("lambda"'


@pytest.fixture(scope="module")
def toy(tmp_path_factory, old_torch):
    return Toy(tmp_path_factory.mktemp("toy"), old_torch)


@pytest.mark.usefixtures("toy_cache")
class TestOnTheToy:
    def test_edits_take_effect_and_state_stays(self, toy):
        helper = "static long step = 10;\n"
        helper += "long fresh() { static std::string s(3, 'x'); return s.size(); }"
        overlay = toy.overlay(
            MOVED_LINES,
            (
                "API long count() { return",
                f"{helper}\nAPI long count() {{ return step++ + fresh() + (",
            ),
            ('counter += std::atol("1")', 'counter += std::atol("1"))'),
            ('"three"', '"eleven"'),
            ('atol("7")', 'atol("70")'),
            ('atol("20")', 'atol("200")'),
            ('atol("5") + 1', 'atol("5") - 1'),
            edited=True,
        )
        assert overlay.is_edited
        assert overlay.notes == ()
        before, after = toy.run(overlay)
        assert after == second_results(
            before, count=15, name_size=6, call_wrapped=71, call_lambda=201, use_calls_out=4
        )

    @pytest.mark.parametrize(
        ("old", "new", "reason"),
        [
            ('keep("wrapped"', 'keep("renamed"', "line {0} has changed, but it ran once"),
            (REGISTRATION, '  keep("new", count);\n' + REGISTRATION, "ran once at start-up"),
            ("= make_greeting();", '= make_greeting() + "!";', "line {0} has changed, but it ran"),
            ("long counter;", "long counter, more = std::rand();", "line {0} has changed, but it"),
            ("static Registration registration(", "// (", "ran once at start-up"),
            ("struct Registration {", "struct Registration { int n;", "members of Registration"),
            ("long counter;", "int counter;", "counter takes 8 bytes in libtoy.so and 4"),
            (*BUDGET, "the initial value of budget has changed"),
            ("per_thread = 100", "per_thread = 7", "the initial value of per_thread has changed"),
            ("return first;", "return frist;", r"toy.cpp:{0}:\d+: error: 'frist' was not declared"),
            ("<cstdlib>", "<cstdlip>", "cstdlip, which .*toy.cpp:{0} includes"),
        ],
    )
    def test_refusals(self, toy, old, new, reason):
        line = toy.text[: toy.text.index(old)].count("\n") + 1
        with pytest.raises(TorchdbgError, match=reason.format(line)):
            toy.overlay((old, new), edited=True)

    def test_what_stays_old_is_named(self, toy, tmp_path):
        overlay = toy.overlay(
            ('"hello "', '"goodbye "'),
            ("first = registrations()", "first = registrations() * 100"),
            ("API long spend", "API long renamed"),
            edited=True,
        )
        statics, start_up, unused, removed = overlay.notes
        assert statics.endswith("keep their values, if they have been made already: once::first")
        line = line_of(toy.source, "goodbye")
        assert start_up.endswith(f"what they set up then stays: make_greeting (line {line})")
        assert "leads to the new code of renamed" in unused
        assert removed.endswith("what you removed: spend")

    def test_a_function_that_cannot_be_redirected_is_named(self, toy, tmp_path):
        host = toy.without_symbols(tmp_path, "_Z7wrapperIXadL_Z14wrapped_kernelvEEElv")
        overlay = toy.overlay(('atol("7")', 'atol("70")'), edited=True, host=host)
        (note,) = overlay.notes
        assert "still run the old code of wrapped_kernel" in note
        before, after = toy.run(overlay)
        assert after["call_wrapped"] == before["call_wrapped"]

    def test_with_nothing_to_compare_with(self, toy, tmp_path):
        # A new library, for which no unedited file has been seen.
        options = {"edited": True, "known": False, "host": toy.without_symbols(tmp_path)}
        for change in (BUDGET, ("per_thread = 100", "per_thread = 7")):
            with pytest.raises(TorchdbgError, match="the initial value of"):
                toy.overlay(change, **options)
        # This takes the name of the lambda that the library has registered.
        first = '  keep("first", [] { return std::atol("9") + 2; });\n'
        overlay = toy.overlay((REGISTRATION, first + REGISTRATION), **options)
        assert "its registrations and start-up initialisers stay as they were" in overlay.notes[-1]
        before, after = toy.run(overlay)
        assert after == second_results(before)

        toy.overlay(host=options["host"])
        with pytest.raises(TorchdbgError, match="ran once at start-up"):
            toy.overlay((REGISTRATION, first + REGISTRATION), **options)


CLASS = b"""
template <class T> struct Node final : Base<T> {
 public:
  Node() : size{1} { int local; }
  std::function<void(int)> hook;
  int size{0};  // As in a comment;
 private:
  T limit = make(3);
  static int count;
};
"""


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        (b"int size", b"long size", True),
        (b"std::function<void(int)> hook;", b"", True),
        (b"T limit", b"T more, limit", True),
        (b"Base<T>", b"Other<T>", True),
        (b"int local;", b"long local, more;", False),
        (b"make(3)", b"make(4)", False),
        (b"static int count;", b"int f() const; void g() { int x; } static long count;", False),
        (b"a comment;", b"long x;", False),
    ],
)
def test_which_edits_change_a_layout(old, new, is_changed):
    assert changed_classes(CLASS, CLASS.replace(old, new)) == ["Node"] * is_changed


FILE = "c10/core/DeviceType.cpp"


@pytest.fixture
def copy(source, tmp_path):
    return overlaying.working_copy(source, tmp_path)


@pytest.mark.slow
def test_a_working_copy_is_edited_again_and_again(old_torch, copy, tmp_path):
    said = []
    workshop, file = overlaying.workshop(old_torch, copy, said.append), copy / FILE
    edit(file, '"meta"', '"first"')
    # No line has moved, so only the comparison can tell.
    workshop.overlays(file)
    assert f"{FILE} differs from that of torch 2.6.0" in said[-1]
    (first,) = workshop.overlays(file, edited=True)
    assert workshop.overlays(file, edited=True)[0] is first

    edit(file, '"first"', '"second"')
    edit(file, "namespace c10 {", "\n" * 5 + "namespace c10 {")
    with pytest.raises(TorchdbgError, match=f"line numbers.*`reload {FILE}` runs the edit"):
        overlaying.workshop(old_torch, copy).overlays(file)
    (second,) = workshop.overlays(file, edited=True)
    assert (second.library, second.source_digest) != (first.library, first.source_digest)
    assert first.library.exists()
    setup, device = "import torch; device = torch.device('meta')", "str(device)"
    results = overlaying.before_and_after(old_torch, setup, device, [second], tmp_path)
    assert results == ("meta", "second")

    edit(copy / "c10/util/Exception.h", "#include <cstdint>", "#include <cstdint>\n// edited")
    with pytest.raises(TorchdbgError, match=r"header cannot be reloaded.*c10/util/Exception.h"):
        workshop.overlays(file, edited=True)


@pytest.mark.parametrize("evidence", ["fetched tree", "git", "times"])
def test_an_edited_header_that_the_wheel_lacks(old_torch, copy, monkeypatch, tmp_path, evidence):
    file = copy / "c10/mobile/CPUCachingAllocator.cpp"
    header = file.with_suffix(".h")

    def commit():
        git = ["git", "-C", copy, "-c", "user.name=x", "-c", "user.email=x"]
        for words in (["init"], ["add", file, header], ["commit", "-m", "x"]):
            subprocess.run([*git, *words], check=True, capture_output=True)
        return git

    if evidence != "fetched tree":
        monkeypatch.setenv("TORCHDBG_CACHE", str(overlaying.empty_cache(old_torch, tmp_path)))
    if evidence == "git":
        subprocess.run([*commit(), "tag", "v2.6.0"], check=True)
    workshop = overlaying.workshop(old_torch, copy)
    if evidence == "git":
        edit(file, "return ptr;", "return static_cast<char*>(ptr) + 0;")
        commit()
        assert workshop.overlays(file, edited=True)[0].notes == ()
    edit(header, "#pragma once", "#pragma once\n#define EDITED")
    if evidence != "times":
        os.utime(header, (0, 0))
    with pytest.raises(TorchdbgError, match=f"header cannot be reloaded.*{header} was edited"):
        workshop.overlays(file, edited=True)
