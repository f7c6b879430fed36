"""A breakpoint on the operator of each of PyTorch's own samples."""

import json
import re
from pathlib import Path

import pytest

from harness import session

PROGRAM = Path(__file__).parent / "programs" / "op_calls.py"
# For these, the dispatch mode does not see what really runs. docs/operators.md says why.
MODE_IS_WRONG = re.compile(
    r"istft|linalg\.(eigvals$|matrix_rank)|nn\.functional\.(linear_cross_entropy\.chunked"
    r"|instance_norm|(feature_)?alpha_dropout|cosine_embedding_loss)"
)


def shapes_in(listing):
    """From `info args`, the shapes of each argument that has tensors."""
    arguments = re.findall(r"^(\w+) = (.*(?:\n[ \]].*)*)", listing, re.M)
    found = {name: re.findall(r"\w (\[[\d, ]*\]) cpu", text) for name, text in arguments}
    return {name: list(map(json.loads, each)) for name, each in found.items() if each}


@pytest.mark.timeout(3600)
def test_operator_breakpoints_are_hit_with_the_right_shapes(new_torch, no_process_left):
    debugger = session("--python", new_torch, PROGRAM)
    right, wrong = [], {}
    while entry := json.loads(re.search(r"^ENTRY (.*)", debugger.ask("continue"), re.M)[1]):
        name, operator, expected = entry
        debugger.ask(f"tbreak {operator}")
        if "Stopped by breakpoint()" in debugger.ask("continue"):
            wrong[name] = f"{operator} was not hit"
            debugger.ask("delete")
            continue
        shapes = shapes_in(debugger.ask("info args"))
        # A Python number reaches a dispatch mode as it is, and the dispatcher as a tensor.
        shapes = {key: each for key, each in shapes.items() if key in expected or each != [[]]}
        if shapes == expected:
            right.append(name)
        else:
            wrong[name] = f"{operator} had {shapes}, not {expected}"
        assert "Stopped by breakpoint()" in debugger.ask("continue")
    debugger.send("continue")
    assert debugger.finish().status == 0
    total = len(right) + len(wrong)
    print(f"SURVEY {len(right)} of {total} entries", json.dumps(wrong, indent=1))
    assert total > 600
    assert len(right) >= 0.95 * total
    assert not [name for name in wrong if not MODE_IS_WRONG.match(name)]
