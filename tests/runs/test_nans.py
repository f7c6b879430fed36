"""`run --nan`."""

import os
import shlex
import shutil

import pytest

import environments
import harness
import running

slow = pytest.mark.slow
IN_PYTHON = {"TORCHDBG_NAN_CHECK": "python"}

# For each scenario: the operator, the phase, the step, and the values of the inputs.
FAULTS = {
    "constant_batch": ("div", "forward", 2, [0, 0]),
    "own_distance": ("div", "backward", 0, [1 / 16, 0]),
    "log_of_zero": ("log", "forward", 1, [0]),
    "masked_row": ("softmax", "forward", 2, None),
    "half_overflow": ("linear", "forward", 2, None),
    "in_place": ("div_", "forward", 0, [13, 0]),
    "large_in_place": ("sqrt_", "forward", None, None),
    "out_argument": ("exp", "forward", None, [800]),
    "boxed": ("div", "forward", None, [3, 0]),
    "complex_numbers": ("div", "forward", None, [0, 0]),
    "foreach_adam": ("addcdiv_", "update", 0, None),
    "fused_adam": ("_fused_adam_", "update", 0, None),
    "empty_mean": ("mean", "forward", 2, None),
    "acos_at_one": ("rsqrt", "backward", 2, [0]),
    "guarded_log": ("div", "backward", 0, [0, 0]),
    "custom_function": ("rsqrt", "backward", 0, [0]),
    "checkpointed": ("pow", "backward", 0, [0, -0.5]),
    "pole_under_scaler": ("div", "backward", 0, [65536, 0]),
    "overflow_without_scaler": ("mm", "backward", 0, None),
    "scale_runs_out": ("to", "backward", 1, [5e8]),
    "diverging": ("square", "forward", 4, None),
    "python_number": ("mul", "forward", None, None),
    "after_a_harmless_one": ("sqrt", "forward", None, [-1]),
    "from_numpy": ("lift_fresh", "data", 2, None),
    "unwritten": ("empty", "forward", 0, None),
    "masked_target": ("cross_entropy_loss", "forward", 0, None),
    "in_a_thread": ("rsqrt", "forward", None, [0]),
    "predictions": ("std", "forward", None, None),
    "two_optimizers": ("div", "forward", 3, None),
    "by_hand": ("sqrt", "forward", 2, [-1]),
    "under_vmap": ("log", "forward", None, [0]),
    "sparse_gradient": ("div", "backward", 0, [1, 0]),
    "update_through_data": ("div", "update", 0, [0, 0]),
    "overflow_beside_a_mask": ("scaled_dot_product_attention", "forward", 0, None),
    "beside_a_harmless_inf": ("exp", "forward", 0, [100]),
    "best_class": ("div", "forward", None, [0, 0]),
    "inherited_step": ("sqrt", "forward", 2, [-0.5]),
    "in_a_worker": ("div", "data", 2, [0, 0]),
}


def run(program, *arguments, python, **variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return running.run(f"nans/{program}", *arguments, python=python, launcher=["--nan"])


def by_scenario(outcome):
    """Each finding, by the mark on its first line."""
    assert outcome.status == 0, outcome
    marks = {outcome.line(name): name for name in FAULTS}
    found = {marks.get(each["locations"][0]["line"]): each for each in outcome.report["findings"]}
    assert len(found) == len(outcome.kinds)
    return found


@pytest.fixture(
    params=[environments.NEW_TORCH, pytest.param(environments.OLD_TORCH_NEW_PYTHON, marks=slow)]
)
def python(request):
    return environments.python(request.param)


def test_each_fault_is_found_where_it_is(python):
    outcome = run("faults.py", python=python)
    found = by_scenario(outcome)
    assert found.keys() == FAULTS.keys()
    for name, (operator, phase, step, values) in FAULTS.items():
        each = found[name]
        facts = each["operator"].partition(".")[0], each["phase"], each["step"]
        assert facts == (f"aten::{operator}", phase, step), name
        assert values in (None, [given["value"] for given in each["inputs"]]), name
        assert f"faults.py:{outcome.line(name)}" in each["summary"], name
        assert each["kind"] == "nan" and each["advice"] and each["command"], name

    def has_line(name, mark):
        return outcome.line(mark) in [each["line"] for each in found[name]["locations"]]

    first = found["constant_batch"]
    assert "in module 1 (Whiten) made NaN in step 2" in first["summary"]
    assert "0 / 0" in first["summary"] and first["reached"] == ["loss", "gradient", "parameter"]
    assert first["kernel"]["function"] == "at::native::div_true_kernel"
    assert found["own_distance"]["node"] == "SqrtBackward0" and has_line("own_distance", "squares")
    assert found["masked_row"]["module"] == "blocks.0" and has_line("masked_row", "the mask")
    assert "whole row" in found["masked_row"]["summary"]
    assert found["half_overflow"]["module"] == "0" and "65504" in found["half_overflow"]["advice"]
    assert found["half_overflow"]["inputs"][0]["range"] == [100, 100]
    assert found["large_in_place"]["element"] == [599_999]
    assert found["large_in_place"]["inputs"][0]["missing"] == "overwritten"
    assert has_line("custom_function", "applies Root")
    assert "torch.where" in found["guarded_log"]["advice"]
    assert (found["from_numpy"]["cause"], found["from_numpy"]["element"]) == ("outside", [1, 0])
    assert (found["in_a_worker"]["process"], found["in_a_worker"]["index"]) == ("worker 0", 5)


def test_look_alikes_have_no_finding(python):
    outcome = run("healthy.py", python=python)
    assert (outcome.status, outcome.kinds) == (0, []), outcome
    (note,) = outcome.report["notes"]
    assert "as a loss scaler does" in note


def test_watching_changes_nothing(python):
    def results(text):
        return [line for line in text.splitlines() if line.startswith("=")]

    plain = results(harness.run(running.PROGRAMS / "nans/same.py", program=[python]).text)
    outcome = run("same.py", python=python)
    assert len(plain) == 6 and results(outcome.text) == plain
    assert outcome.kinds == []


def test_the_scan_agrees_with_torch_on_any_view(python):
    outcome = run("views.py", python=python)
    assert outcome.status == 0, outcome
    assert 300 < int(outcome.text.partition(" views had")[0].split()[-1]) < 1200


def test_the_rank_that_made_it_is_named(new_torch, tmp_path):
    outcome = run("ranks.py", tmp_path / "store", python=new_torch)
    assert outcome.kinds == ["nan"] and outcome.names("the fault")
    assert (outcome.first["process"], outcome.first["step"]) == ("rank 1", 1)


def test_it_explains_an_error_only_if_that_is_about_it(new_torch):
    outcome = run("complaint.py", "related", python=new_torch)
    assert outcome.kinds == ["nan", "exception"] and outcome.names("the fault")
    assert run("complaint.py", "unrelated", python=new_torch).kinds == ["exception"]


@slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_code_gets_a_command_that_finds_the_line(new_torch, backend, tmp_path):
    cache = str(tmp_path / "torchinductor_cache")
    outcome = run("compiled.py", backend, python=new_torch, TORCHINDUCTOR_CACHE_DIR=cache)
    assert outcome.kinds == ["nan"] and outcome.first["step"] == 2
    assert outcome.first["locations"][0]["file"] == str(outcome.script)
    assert outcome.first["command"].startswith("TORCHDYNAMO_DISABLE=1 torchdbg run --nan")
    assert run("compiled.py", backend, python=new_torch, TORCHDYNAMO_DISABLE="1").names("the fault")


def test_the_check_in_python_finds_the_same_lines(python):
    # It does not follow a batch back into its worker.
    names = [each for each in FAULTS if each != "in_a_worker"]
    outcome = run("faults.py", *names, python=python, **IN_PYTHON)
    steps = {name: each["step"] for name, each in by_scenario(outcome).items()}
    assert steps == {name: FAULTS[name][2] for name in names}
    assert "used its check in Python" in outcome.report["notes"][0]


@slow
def test_the_check_in_python_passes_the_look_alikes(python):
    outcome = run("healthy.py", python=python, **IN_PYTHON)
    assert (outcome.status, outcome.kinds) == (0, []), outcome


def test_it_falls_back_if_the_library_cannot_be_loaded(new_torch, tmp_path):
    broken = shutil.copy(__file__, tmp_path / "libtorchdbg_watcher.so")
    start = (
        "import os, pathlib, torchdbg.operators.wire as wire, torchdbg.cli.main as cli\n"
        "wire.LIBRARY = pathlib.Path(os.environ['BROKEN'])\n"
        "cli.main()"
    )
    words = running.words("nans/complaint.py", "related", python=new_torch, launcher=["--nan"])
    program = harness.TORCHDBG.with_name("python"), "-c", start
    done = harness.run(*words, program=program, env=os.environ | {"BROKEN": str(broken)})
    assert running.outcome(done, "nans/complaint.py").names("the fault")
    assert "in Python" in done.text and "the native one failed" in done.text


def test_the_findings_command_stops_at_that_very_call(python):
    outcome = run("stops.py", python=python)
    assert outcome.names("the fault")
    _, attach, *words = shlex.split(outcome.first["command"])
    assert words[0] == "--nan-at"
    commands = ["-x", "p other", "-x", "p step", "-x", "continue", "-x", "#"]
    done = harness.run(attach, "--batch", *words[:4], *commands, *words[4:])
    stop, rest = done.replies("continue")
    assert (
        f"stops.py:{outcome.line('the fault')}" in stop and "Stopped for inf in aten::div" in stop
    )
    assert done["p other"].endswith("[1., 0.]") and done["p step"].startswith("2")
    assert "Stopped" not in rest and done.status == 0


def test_attach_stops_once_for_each_line_and_then_at_the_harm(new_torch):
    script = running.PROGRAMS / "nans/stops.py"
    done = harness.batch(new_torch, script, *["continue"] * 4, extra=["--nan"])
    guard, early, harm, rest = done.replies("continue")
    assert "log(0)" in guard and "1 / 0" in early
    assert "2 / 0. It reached the loss" in harm and "Stopped" not in rest


@slow
def test_the_findings_command_stops_in_the_rank(new_torch, tmp_path):
    command = run("ranks.py", tmp_path / "first", python=new_torch).first["command"]
    _, attach, *words, _ = shlex.split(command)
    done = harness.run(attach, "--batch", *words, tmp_path / "second")
    assert "[rank 1] Stopped for inf in aten::div.Tensor inside SqrtBackward0" in done.text


def test_a_wrong_choice_of_check_is_refused(new_torch, monkeypatch):
    monkeypatch.setenv("TORCHDBG_NAN_CHECK", "gpu")
    done = harness.run(*running.words("nans/same.py", python=new_torch, launcher=["--nan"]))
    assert done.status == 2 and "set it to native or python" in done.text
    done = harness.run("attach", "--nan", "--wait", "script.py")
    assert done.status == 2 and "drop --wait" in done.text
