import math
import re
from pathlib import Path

import environments
import running

PROGRAM = Path(__file__).parent / "programs" / "distilgpt2.py"


def train(variant):
    python = environments.python(environments.TRANSFORMERS)
    model = python.parent.parent / "distilgpt2"
    outcome = running.run(PROGRAM, model, variant, python=python, launcher=["--nan"])
    assert outcome.status == 0, outcome
    losses = re.findall(r"^loss (\S+)", outcome.text, re.MULTILINE)
    return outcome, [math.isfinite(float(each)) for each in losses]


def test_a_planted_overflow_is_found():
    outcome, are_finite = train("broken")
    assert are_finite == [True, False]
    assert outcome.kinds == ["nan"] and outcome.names("the fault")
    found = outcome.first
    assert (found["operator"], found["step"], found["phase"]) == ("aten::exp", 1, "forward")
    assert (found["module"], found["module_type"]) == ("transformer.h.3.mlp.act", "Softplus")
    assert found["inputs"][0]["value"] > 88


def test_unbroken_it_has_no_finding():
    outcome, are_finite = train("whole")
    assert are_finite == [True, True]
    assert outcome.kinds == [] and outcome.report["notes"] == []
