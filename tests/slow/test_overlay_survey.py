"""Every file directly in native/ and native/cpu/, all loaded at once, under PyTorch's own samples.

The figures go to build/overlay-survey.md.
"""

import json
import subprocess
from pathlib import Path

import pytest

import overlaying
from harness import ROOT
from torchdbg.overlay.model import OverlayRefused

SAMPLES = Path(__file__).parent / "programs" / "op_samples.py"
REPORT = ROOT / "build" / "overlay-survey.md"


def run_samples(python, *arguments, **environment):
    done = subprocess.run(
        [python, SAMPLES, *arguments],
        env=overlaying.patcher_environment() | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"in {done.stdout.split()[-1:]}:\n{done.stderr[-4000:]}"


def write_report(native, loaded, refused, found, verdicts):
    def short(path):
        return Path(path).relative_to(native)

    files, entered = len(loaded) + len(refused), len(found["entered"])
    idle = sorted(str(short(each)) for each in loaded if str(each) not in found["entered"])
    lines = [
        "| Measure | Figure |\n|---|---|",
        f"| Files loaded | {len(loaded)} of {files} ({len(loaded) / files:.0%}) |",
        f"| Loaded files entered | {entered} ({entered / len(loaded):.0%}) |",
        f"| Entries of op_db with CPU samples | {found['entries']} of {found['cpu_entries']} |",
        f"| Samples | {found['samples']}, of which {found['raised']} raise on the plain wheel |",
        f"| Samples beyond tolerance of the wheel | {len(verdicts)} |",
        f"| ... and of its unfused kernels too | {sum(map(bool, verdicts.values()))} |",
        "\nRefused:\n",
        *(f"- {short(file)}: {reason}" for file, reason in refused.items()),
        f"\nNot entered: {', '.join(idle)}\n",
        *(
            f"- {text}\n  Without multiply-add: {each or 'agrees'}"
            for text, each in verdicts.items()
        ),
    ]
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text("\n".join(lines) + "\n")
    print(REPORT.read_text())


@pytest.mark.timeout(4 * 3600)
def test_survey(old_torch, source, tmp_path):
    native = source.resolve() / "aten/src/ATen/native"
    files = sorted([*native.glob("*.cpp"), *native.glob("cpu/*.cpp")])
    assert len(files) == 193
    workshop = overlaying.workshop(old_torch)
    loaded, refused = {}, {}
    for file in files:
        try:
            loaded[file] = workshop.overlays(file)
        except OverlayRefused as refusal:
            refused[file] = refusal.reason

    job = overlaying.write_job(tmp_path / "job.json", sum(loaded.values(), ()))
    run_samples(old_torch, "record", tmp_path)
    run_samples(old_torch, "compare", tmp_path, job)
    found = json.loads((tmp_path / "found.json").read_text())
    # -O0 does not fuse multiply-add, which the user is told, and a few samples magnify that. They
    # must then agree with the wheel's own kernels for CPUs that cannot fuse.
    run_samples(old_torch, "judge", tmp_path, ATEN_CPU_CAPABILITY="default")
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())
    write_report(native, loaded, refused, found, verdicts)

    assert not any(verdicts.values())
    assert len(verdicts) < 0.002 * found["samples"]
    assert found["entries"] == found["cpu_entries"]
    assert found["raised"] < 0.02 * found["samples"]
    assert len(loaded) >= 0.9 * len(files)
    assert len(found["entered"]) >= 0.6 * len(loaded)
    # A compiler's complaint is no reason: it means that we got something wrong.
    assert not [each for each in refused.values() if "does not compile" in each]
