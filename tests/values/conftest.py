import os

import pytest

import environments
from values.target import Target

EXTRA_PYTHONS = list(filter(None, os.environ.get("TORCHDBG_TEST_PYTHONS", "").split(os.pathsep)))


@pytest.fixture(
    scope="package",
    params=[environments.OLD_TORCH, environments.OLD_TORCH_NEW_PYTHON, *EXTRA_PYTHONS],
)
def python_target(request):
    """Each version of CPython, without torch."""
    is_path = request.param in EXTRA_PYTHONS
    python = request.param if is_path else environments.python(request.param)
    with Target(python, "stacks", "objects") as target:
        yield target


@pytest.fixture(scope="package", params=[environments.OLD_TORCH_NEW_PYTHON, environments.NEW_TORCH])
def torch_target(request):
    """Each version of torch."""
    with Target(environments.python(request.param), "tensors") as target:
        yield target
