"""Runs the commands of docs/tutorial.md, and finds each line that it shows in their output."""

import re
import shlex

import pytest

from harness import PROMPT, ROOT, run


def sessions():
    """Each shell command, with its prompt commands. Each command has the lines shown after it."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    found = []
    for line in "".join(blocks).splitlines():
        if line.startswith("$ "):
            found.append([(line[2:], [])])
        elif line.startswith(PROMPT):
            found[-1].append((line.removeprefix(PROMPT), []))
        elif line != "...":
            found[-1][-1][1].append(line)
    return found


def check(shown, printed):
    pattern = "(?s:.*?)".join(".*".join(map(re.escape, line.split("..."))) for line in shown)
    assert re.search(pattern, printed), "\n".join([*shown, "is not in", printed])


@pytest.mark.timeout(600)  # It may have three files to compile.
def test_the_tutorial_is_true(old_torch, source):
    found = sessions()
    assert [len(each) > 1 for each in found] == [False, False, True]
    for (command, shown), *prompted in found:
        _, name, *words = shlex.split(command)
        typed = "".join(f"{text}\n" for text, _ in prompted)
        result = run(name, "--python", old_torch, *words, stdin=typed, cwd=ROOT)
        assert (result.status, "error:" in result.text) == (0, False)
        check(shown, result.text)
        for (_, lines), reply in zip(prompted, result.text.split(PROMPT)[1:], strict=False):
            check(lines, reply)
        assert result.text.count(PROMPT) >= len(prompted)
