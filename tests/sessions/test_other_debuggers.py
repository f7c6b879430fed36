"""`attach --wait` and the printers, under cppdbg's commands and under plain gdb."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import cppdbg
from harness import EXAMPLE, PROGRAMS, family, line_of, run, session, wait_until_gone

WAITING = "torchdbg: attach to C++ (--wait)"
LAUNCH = Path(".vscode/launch.json")
INPUT = "float32 [1, 32, 16] cpu  min 0.003541 max 0.9996 mean 0.5161  nan 0 inf 0"


def waiting(*arguments, **options):
    script = session("--wait", *arguments, **options)
    return script, script.expect("It starts when")[1]


def settings():
    return cppdbg.configuration(Path.cwd(), WAITING)


def test_the_generated_configuration_hits_a_line_and_prints_tensors(old_torch, source):
    Path("torch's source").symlink_to(source)
    run("vscode", "--no-install", "--python", old_torch, "--source", "torch's source")
    before = LAUNCH.read_bytes()
    script, said = waiting("--python", old_torch, "-b", "RNN.cpp:1462", EXAMPLE)
    assert f"pid {settings()['processId']} " in said
    assert "libtorch_cpu" not in Path(f"/proc/{settings()['processId']}/maps").read_text()
    file = Path.cwd() / "torch's source/aten/src/ATen/native/RNN.cpp"

    with cppdbg.Engine(settings()) as engine:
        engine.attach()
        engine.break_at(file, 1462)
        # Its trap lies where the jump into the overlay would go.
        engine.command("-break-insert -f at::native::lstm")
        stop = engine.run()
        while stop.get("bkptno") != "1":
            assert stop.get("bkptno") == "2", stop
            stop = engine.run()
        assert (stop["frame"]["fullname"], stop["frame"]["line"]) == (str(file.resolve()), "1462")
        assert "Py_BytesMain" in engine.says("backtrace")

        engine.command("set may-call-functions off")
        assert engine.prints("_input") == INPUT
        whole = engine.variable("_input")
        assert (whole["value"], whole["has_more"]) == (INPUT, "1")
        (batch,) = engine.children(whole).values()
        assert batch["value"] == INPUT.replace("[1, ", "[")
        row = engine.children(batch)["[31]"]
        numbers = [float(each["value"]) for each in engine.children(row).values()]
        assert len(numbers) == 16
        assert f"[16] cpu  min {min(numbers):.4g} max {max(numbers):.4g}" in row["value"]
        last = engine.prints('$slice(_input, 0, "-1, 15")').rpartition("value ")[2]
        assert float(last) == pytest.approx(numbers[-1])

        weights = engine.variable("_params")
        assert weights["value"] == "c10::ArrayRef of length 8"
        groups = engine.children(engine.children(weights)["[0]"])
        assert list(groups) == ["[0:100]", "[100:128]"]
        assert list(engine.children(groups["[100:128]"]))[::27] == ["[100]", "[127]"]
        assert engine.prints("hx").count("float32 [2, 1, 32]") == 2
        for name in ("input", "params", "results"):
            assert engine.variable(name)["value"] == "<not initialised yet>"
        assert "not a valid tensor" in engine.prints("*(at::Tensor *) &num_layers")
        assert engine.run()["reason"] == "exited-normally"

    result = script.finish()
    assert (result.status, result.text.splitlines()[-1]) == (0, "torch and NumPy agree")
    assert LAUNCH.read_bytes() == before


def test_a_debugger_that_leaves_at_once_does_not_start_the_script(new_torch):
    Path("main.py").write_text("import os\nos.getppid()\n")
    run("vscode", "--no-install", "--python", new_torch)
    script, _ = waiting("--python", new_torch, "main.py")
    with cppdbg.Engine(settings()) as engine:
        engine.attach()
        engine.command("info threads")
    with cppdbg.Engine(settings()) as engine:
        engine.attach()
        engine.command("-break-insert -f getppid")
        assert engine.run()["reason"] == "breakpoint-hit"
    assert script.finish().status == 0


def test_it_can_be_ended_while_a_debugger_holds_the_script(new_torch):
    run("vscode", "--no-install", "--python", new_torch)
    script, _ = waiting("--python", new_torch, EXAMPLE)
    with cppdbg.Engine(settings()) as engine:
        engine.attach()
        script.process.send_signal(signal.SIGINT)
        assert script.process.wait() == 128 + signal.SIGINT
    assert "agree" not in script.finish().text


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_no_pid_is_left_behind(new_torch, ending, tmp_path_factory):
    Path("deep/er").mkdir(parents=True)
    (main := Path("deep/er/main.py").absolute()).touch()
    run("vscode", "--no-install", "--python", new_torch)
    before = LAUNCH.read_bytes()
    # One finds the workspace from its working folder, and one from its script.
    first, _ = waiting("--python", new_torch, "-m", "this", cwd="deep")
    second, said = waiting("--python", new_torch, main, cwd=tmp_path_factory.mktemp("elsewhere"))
    for script in (first, second):
        assert f"pid {settings()['processId']} " in said
        children = family(script.pid)
        getattr(script.process, ending)()
        script.finish()
        assert not wait_until_gone(children)
    assert LAUNCH.read_bytes() == before


def test_a_broken_launch_file_and_the_users_own_cpp(new_torch):
    LAUNCH.parent.mkdir()
    LAUNCH.write_text(broken := f'{{"configurations": [\n{{"name": "{WAITING}"\n]}}')
    script, said = waiting("--python", new_torch, EXAMPLE)
    assert "launch.json, line 3" in said
    script.process.terminate()
    script.finish()
    assert LAUNCH.read_text() == broken

    own = f"{PROGRAMS / 'twice.cpp'}:{line_of(PROGRAMS / 'twice.cpp', 'return result')}"
    refused = run("attach", "--python", new_torch, "--wait", "-b", own, EXAMPLE)
    assert (refused.status, "Build it with `-O0 -g`" in refused.text) == (2, True)


@pytest.mark.slow
def test_plain_gdb_with_torch_imported_early_or_late(old_torch, source):
    load = run("printers").text.strip()
    Path("early").mkdir()
    Path("early/sitecustomize.py").write_text("import torch\n")
    for more in ({}, {"PYTHONPATH": "early"}):
        words = "--python", old_torch, "-b", "RNN.cpp:1462", EXAMPLE
        script, said = waiting(*words, env=os.environ | more)
        pid = said.partition("gdb -p ")[2].split()[0]
        commands = [load, load, "set breakpoint pending on", "break RNN.cpp:1462", "c", "p _input"]
        gdb = run("-nx", "-batch", "-p", pid, *(f"-ex={c}" for c in commands), program=["gdb"])
        assert f"$1 = {INPUT}\n" in gdb.text
        assert script.finish().status == 0


@pytest.mark.slow
@pytest.mark.parametrize("torch", ["old_torch", "new_torch"])
def test_containers_in_a_library_of_the_users(torch, request):
    python, file = request.getfixturevalue(torch), PROGRAMS / "containers.cpp"
    (package,) = python.parent.parent.glob("lib/*/site-packages/torch")
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch == 'new_torch')}"
    flags = ["-std=c++20", "-g", "-shared", "-fPIC", abi, f"-I{package}/include"]
    libraries = [f"-L{package}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(["g++", *flags, file, *libraries, "-o", "containers.so"], check=True)
    Path("main.py").write_text("import ctypes, torch\nctypes.CDLL('./containers.so').run()\n")
    run("vscode", "--no-install", "--python", python)
    script, _ = waiting("--python", python, "main.py")
    ones = "float32 [40] cpu  min 1 max 1 mean 1  nan 0 inf 0"

    with cppdbg.Engine(settings()) as engine:
        engine.attach()
        engine.break_at(file, line_of(file, "// stop"))
        engine.run()
        engine.run()  # By now the stack holds the first call's variables.
        for name in ("tensor", "base", "maybe", "owned", "boxed"):
            assert engine.prints(name) == engine.variable(name)["value"] == ones, name
        for name in ("vector", "small", "list", "array", "tuple", "pair", "holder"):
            assert ones in engine.prints(name), name
        if "libstdc++" in engine.says("info pretty-printer"):  # conda's gdb has none.
            assert ones in engine.prints("map")
        for name in ("vector", "small", "list", "array", "tuple", "pair"):
            assert engine.children(engine.variable(name))["[0]"]["value"] == ones, name
        assert engine.prints("nothing") == "nullopt"
        assert engine.prints("undefined") == "undefined tensor"
        assert engine.prints("sizes") == "[40]"
        assert engine.prints("scalar") == "2.5"
        for name in ("later", "later_ones", "later_reference"):
            assert "not initialised yet" in engine.variable(name)["value"], name

        huge = engine.variable("huge")
        assert huge["value"].endswith("(of the first 65536 elements only)")
        assert len(engine.children(huge)) == 100
        assert engine.run()["reason"] == "exited-normally"
    assert script.finish().status == 0
