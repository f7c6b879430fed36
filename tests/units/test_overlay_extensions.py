"""Overlays for users' extensions, built by torch's own tools."""

import os
import shutil
import subprocess

import pytest

import overlaying
from harness import PROGRAMS, line_of
from overlaying import edit
from torchdbg.errors import TorchdbgError

pytestmark = pytest.mark.usefixtures("toy_cache")

LOAD = """
from torch.utils.cpp_extension import load
flags = ["-O2", "-DFACTOR=3"]
load("toy_extension", ["toy_extension.cpp"], extra_cflags=flags, build_directory="out")
"""
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
setup(
    script_args=["build_ext", "--inplace"],
    ext_modules=[CppExtension("toy_extension", ["toy_extension.cpp"], extra_compile_args=["-g"])],
    cmdclass={"build_ext": BuildExtension},
)
"""


class Project:
    def __init__(self, python, folder, script, factor="FACTOR"):
        self.python, self.folder, self.source = python, folder, folder / "toy_extension.cpp"
        (folder / "out").mkdir()
        for file in PROGRAMS.glob("toy_extension.*"):
            shutil.copy(file, folder)
        edit(self.source, "FACTOR", factor)
        environment = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
        subprocess.run([python, "-c", script], cwd=folder, env=environment, check=True)
        (self.library,) = [*folder.glob("out/*.so"), *folder.glob("*.so")]
        self.said = []

    @property
    def workshop(self):
        return overlaying.workshop(self.python, report=self.said.append)

    def overlays(self, **options):
        return self.workshop.overlays(self.source, host=self.library, **options)

    def second_result(self, overlays):
        setup = f"import sys, torch; sys.path.append({str(self.library.parent)!r})\n"
        setup += "import toy_extension"
        call = "toy_extension.scale(10)"
        before, after = overlaying.before_and_after(self.python, setup, call, overlays, self.folder)
        assert before == [31, 1, 1, 1]
        return after


def test_an_extension_from_load(old_torch, tmp_path):
    project = Project(old_torch, tmp_path, LOAD)
    assert project.workshop.extension_sources(project.library) == [project.source]
    overlays = project.overlays()
    assert line_of(project.source, "const long scaled") in overlays[0].lines
    assert project.second_result(overlays) == [31, 2, 2, 1]

    edit(project.source, "* FACTOR", "* FACTOR * 100")
    with pytest.raises(TorchdbgError, match=r"it is newer.*`reload toy_extension.cpp`"):
        project.overlays()
    overlays = project.overlays(edited=True)
    assert overlays[0].notes == ()
    assert project.second_result(overlays) == [3001, 2, 2, 1]

    edit(project.source, '{"scale",', '{"renamed",')
    with pytest.raises(TorchdbgError, match="the initial value of methods has changed"):
        project.overlays(edited=True)
    edit(tmp_path / "toy_extension.h", "= 1", "= 2")
    with pytest.raises(TorchdbgError, match=r"the header .*toy_extension.h is newer"):
        project.overlays(edited=True)

    ninja = tmp_path / "out/build.ninja"
    edit(ninja, "-O2", "-O2 -fplugin=x.so")
    with pytest.raises(TorchdbgError, match=r"build.ninja is of a later build"):
        project.overlays(edited=True)
    os.utime(ninja, (0, 0))
    with pytest.raises(TorchdbgError, match=r"it was built with -fplugin=x.so"):
        project.overlays(edited=True)
    ninja.unlink()
    assert project.workshop.extension_sources(project.library) == []
    with pytest.raises(TorchdbgError, match=r"the flags that built toy_extension.so are not known"):
        project.overlays()


@pytest.mark.slow
def test_an_extension_from_setuptools(new_torch, tmp_path):
    project = Project(new_torch, tmp_path, SETUP, factor="3")
    assert project.workshop.extension_sources(project.library) == [project.source]
    assert project.second_result(project.overlays()) == [31, 2, 2, 1]

    # Now only its debug info tells of the build.
    (ninja,) = tmp_path.glob("build/temp*/build.ninja")
    ninja.unlink()
    assert project.workshop.extension_sources(project.library) == [project.source]
    assert project.second_result(project.overlays()) == [31, 2, 2, 1]
    edit(project.source, "long calls;", "#ifdef FAST\n#endif\nlong calls;")
    with pytest.raises(TorchdbgError, match=r"depends on FAST, whose value in .* is not known"):
        project.overlays(edited=True)
    assert project.workshop.extension_sources(tmp_path / "missing.so") == []
