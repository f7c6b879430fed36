import pytest


@pytest.fixture(autouse=True)
def _clean(no_process_left):
    """Every test here starts real processes."""
