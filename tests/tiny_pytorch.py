"""A project of a few lines that is laid out, and built, as PyTorch is."""

import subprocess
from pathlib import Path

RNN = "aten/src/ATen/native/RNN.cpp"
HELPER = "aten/src/ATen/native/Helper.cpp"

_FILES = {
    "version.txt": "2.6.0a0\n",
    ".gitignore": "build/\n*.egg-info/\n__pycache__/\ntorch/lib/\ntorch/version.py\n",
    ".gitmodules": '[submodule "part"]\n\tpath = third_party/part\n\turl = ../part\n',
    "third_party/part/part.h": "#define PART 3\n",
    "requirements.txt": "# Nothing more.\n",
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.18 FATAL_ERROR)
project(Torch CXX)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-fdiagnostics-color=always)
if(CMAKE_COMPILER_IS_GNUCXX AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 9.3)
  message(FATAL_ERROR "too old")
endif()
# USE_QNNPACK is gone.
foreach(name USE_FBGEMM USE_MKLDNN USE_CUDA USE_DISTRIBUTED)
  set(${name} "$ENV{${name}}" CACHE STRING "")
endforeach()
add_library(torch_cpu SHARED aten/src/ATen/native/RNN.cpp aten/src/ATen/native/Helper.cpp)
target_include_directories(torch_cpu PRIVATE third_party/part)
set_source_files_properties(aten/src/ATen/native/Helper.cpp
  PROPERTIES COMPILE_DEFINITIONS FBGEMM=${USE_FBGEMM})
file(WRITE ${CMAKE_BINARY_DIR}/version.py "__version__ = '2.6.0a0'")
install(TARGETS torch_cpu DESTINATION torch/lib)
install(FILES ${CMAKE_BINARY_DIR}/version.py DESTINATION torch)
""",
    RNN: """\
#include <tuple>
int helper(int size);
namespace at::native {
std::tuple<int, int> lstm(int size,
                          int layers) {
  // Not a line to stop at.
  int gates = helper(size);
  return {gates, layers};
}
}
extern "C" int run(int size) { return std::get<0>(at::native::lstm(size, 1)); }
""",
    HELPER: """\
#include "part.h"
int helper(int size) {
  return size * PART + FBGEMM;
}
""",
    "torch/__init__.py": """\
import ctypes, os
(_file,) = filter(os.path.exists, {each + "/lib/libtorch_cpu.so" for each in __path__})
_C = ctypes.CDLL(_file)
from . import nn
def ones(*sizes): return sizes[-1]
""",
    "torch/nn.py": "import torch\ndef LSTM(*sizes): return torch._C.run\n",
}
_SETUP = """\
import os, subprocess, sys
from setuptools import setup
python_min_version = (3, 9, 0)
if {"develop", "editable_wheel"} & set(sys.argv):
    if not os.path.exists("build/CMakeCache.txt") or not os.path.exists("build/build.ninja"):
        kind = "Debug" if os.environ["DEBUG"] == "1" else "Release"
        given = {k: v for k, v in os.environ.items() if k.startswith(("USE_", "CMAKE_"))}
        given |= dict(CMAKE_BUILD_TYPE=kind, CMAKE_INSTALL_PREFIX=".")
        given["Python_EXECUTABLE"] = sys.executable
        subprocess.check_call(["cmake", "-B", "build", *(f"-D{k}={v}" for k, v in given.items())])
    subprocess.check_call(["ninja", "-C", "build", "install", "-j", os.environ["MAX_JOBS"]])
setup(name="torch", version="2.6.0a0", packages=["torch"])
"""
_PROJECT = '[project]\nname = "torch"\nversion = "2.6.0a0"\nrequires-python = ">=3.10"\n'
_BACKEND = '[build-system]\nrequires = [{}]\nbuild-backend = "{}"\n'
SYSTEMS = {
    "develop": {
        "setup.py": _SETUP,
        "pyproject.toml": _BACKEND.format('"setuptools"', "setuptools.build_meta:__legacy__"),
    },
    "pip": {
        "setup.py": _SETUP,
        "pyproject.toml": _BACKEND.format('"setuptools>=77"', "setuptools.build_meta") + _PROJECT,
    },
    "scikit": {
        "pyproject.toml": _BACKEND.format('"scikit-build-core"', "scikit_build_core.build")
        + _PROJECT
    },
}


def git(folder, *words):
    settings = ("user.name=test", "user.email=test@localhost", "protocol.file.allow=always")
    command = ["git", *(word for each in settings for word in ("-c", each)), *words]
    return subprocess.check_output(command, cwd=folder, text=True)


def make(folder, system="develop"):
    root = Path(folder).absolute()
    for name, text in (_FILES | SYSTEMS[system]).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for each in (root / "third_party/part", root):
        git(each, "init", "-q")
        git(each, "-c", "advice.addEmbeddedRepo=false", "add", ".")
        git(each, "commit", "-qm", "Everything")
    return root


def change(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
