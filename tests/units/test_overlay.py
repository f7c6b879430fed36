"""The overlay's guards, on a small library that is loaded and patched in a fresh process."""

import subprocess
import sys

import pytest

from harness import line_of
from torchdbg.errors import TorchdbgError
from torchdbg.overlay.compiler import Compiler
from torchdbg.overlay.model import OverlayRefused
from torchdbg.symbols.binary import Binary
from toy_library import Toy, second_results

pytestmark = pytest.mark.usefixtures("toy_cache")


@pytest.fixture(scope="module")
def toy(tmp_path_factory, old_torch):
    return Toy(tmp_path_factory.mktemp("toy"), old_torch)


@pytest.fixture(scope="module")
def gold_toy(tmp_path_factory, old_torch):
    """Linked like the 2.13 wheel, and with no PLT like conda's build."""
    return Toy(tmp_path_factory.mktemp("gold"), old_torch, "-fuse-ld=gold", "-fno-plt")


def redirected(overlay):
    index = Binary(overlay.host).index
    return {index.at(each.entry).name for each in overlay.redirects}


@pytest.mark.parametrize(
    ("library", "optimised"), [("toy", False), ("gold_toy", False), ("toy", True)]
)
def test_overlay_runs_on_the_wheels_own_state(request, library, optimised):
    toy = request.getfixturevalue(library)
    before, after = toy.run(toy.overlay(optimised=optimised))
    assert (before["is_optimised"], before["use_hidden"], before["registered"]) == (1, 42, 3)
    assert after == second_results(before, is_optimised=int(optimised))


def test_functions_are_listed_with_their_lines(toy):
    overlay = toy.overlay()
    (once,) = [each for each in overlay.functions if each.name == "once"]
    first = line_of(toy.source, "API long once")
    assert (once.first_line, once.last_line) == (first, first + 3)
    assert once.address == Binary(overlay.library).address_of("once")


@pytest.mark.parametrize("library", ["toy", "gold_toy"])
def test_a_function_whose_callers_count_on_its_registers_is_left_alone(request, library):
    overlay = request.getfixturevalue(library).overlay()
    assert Binary(overlay.host).address_of("_ZL4leafl")
    assert "_ZL4leafl" not in redirected(overlay)
    assert "_ZL9calls_outv" in redirected(overlay)


def test_a_wrapper_that_has_inlined_the_kernel_is_redirected(toy):
    assert any(name.startswith("_Z7wrapper") for name in redirected(toy.overlay()))


def test_a_guard_without_its_variable_is_not_shared(toy, tmp_path):
    host = toy.without_symbols(tmp_path, "_ZZ4onceE5first")
    before, after = toy.run(toy.overlay(host=host))
    # It is made again. With the library's guard, it would stay zero.
    assert after["once"] == before["registered"] + 1


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        ("_ZN12_GLOBAL__N_18greetingE", "greeting is set at start-up, and libtoy.so has no copy"),
        ("__tls_guard", "its thread-locals are made together"),
    ],
)
def test_state_that_the_library_has_no_name_for_is_refused(toy, tmp_path, capsys, lost, reason):
    host = toy.without_symbols(tmp_path, lost)
    for _ in range(2):
        with pytest.raises(OverlayRefused, match=reason):
            toy.overlay(host=host)
    assert capsys.readouterr().out.count("compiling") == 1


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("long counter;", "int counter;", "takes 8 bytes in libtoy.so and 4"),
        ("API long spend", "API long renamed", "not the toy: toy.cpp defines renamed"),
        ("API long count()", "\n\n\nAPI long count()", "not the toy: .* line numbers"),
    ],
)
def test_another_version_of_the_file_is_refused(toy, old, new, reason):
    with pytest.raises(TorchdbgError, match=reason):
        toy.overlay((old, new))


def test_a_numbered_lambda_is_left_alone_if_the_compilers_count_differently(old_torch, tmp_path):
    second = (
        '  keep("lambda"',
        '  keep("first", [] { return std::atol("9") + 2; });\n  keep("lambda"',
    )
    toy = Toy(tmp_path, old_torch, changes=[second])
    other_gcc = 12 if Compiler.find().major >= 13 else 13
    (lost,) = redirected(toy.overlay()) - redirected(toy.overlay(gcc=other_gcc))
    assert "UlvE0_" in lost


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            '#include "dnnl/dnnl_version.h"\nextern "C" long dnnl_run();\n'
            "API long other() { return dnnl_run() + 1; }",
            "it calls oneDNN, whose headers here are of 9.1 while the wheel has 3.5",
        ),
        (
            '#include "dnnl/dnnl_version.h"\n'
            'API long other() { return std::atol("__pybind11_internals_v" STATE) + 1; }',
            "it uses pybind11, whose headers here are of another release",
        ),
    ],
    ids=["oneDNN", "pybind11"],
)
def test_headers_of_another_release_are_refused(old_torch, tmp_path, code, reason):
    (tmp_path / "dnnl").mkdir()
    header = tmp_path / "dnnl/dnnl_version.h"
    header.write_text('#define STATE "5"\n')
    toy = Toy(
        tmp_path, old_torch, changes=[("static Registration", f"{code}\nstatic Registration")]
    )
    header.write_text(
        '#define STATE "11"\n#define DNNL_VERSION_MAJOR 9\n#define DNNL_VERSION_MINOR 1\n'
    )
    with pytest.raises(OverlayRefused, match=reason):
        toy.overlay()


def test_a_missing_name_fails_the_load_and_not_a_later_call(old_torch, tmp_path):
    code = 'extern "C" long absent();\nAPI long other() { return absent() + 1; }\n'
    toy = Toy(tmp_path, old_torch, changes=[("static Registration", code + "static Registration")])
    # ctypes would ask for RTLD_NOW itself.
    program = "import ctypes, sys; dlopen = ctypes.CDLL(None).dlopen\n"
    program += "print([bool(dlopen(path.encode(), 1)) for path in sys.argv[1:]])"
    command = [sys.executable, "-c", program, toy.path, toy.overlay().library]
    assert subprocess.check_output(command, text=True) == "[True, False]\n"
