from pathlib import Path

import pytest


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _clean(no_process_left):
    """Every test here starts real processes."""
