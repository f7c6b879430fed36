from pathlib import Path

import pytest

from dap_client import Editor


@pytest.fixture
def editors(no_process_left):
    made = []

    def make(**options):
        made.append(Editor(**options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def editor(editors):
    return editors()


@pytest.fixture
def launch(editor):
    """Launches this text as main.py."""

    def start(python, text, **configuration):
        Path("main.py").write_text(text)
        editor.begin("launch", program="main.py", python=python, **configuration)
        return editor

    return start
