"""Driving `torchdbg run --data`."""

import harness
import running

PROGRAMS = harness.ROOT / "tests" / "data" / "programs"


def run(python, program, *arguments, options=("--data",), folder=None):
    """`program` is in PROGRAMS, unless it is a whole path."""
    script, report = PROGRAMS / program, f"{folder or '.'}/report.json"
    words = running.words(script, *arguments, python=python, launcher=options, report=report)
    return running.outcome(harness.run(*words), script, report)


def about(outcome, dataset):
    """The outcome, with only the findings on this class of dataset."""
    found = [each for each in outcome.report["findings"] if each.get("dataset") == dataset]
    return running.Outcome(outcome.status, str(found), {"findings": found}, outcome.script)


def table(finding, title):
    return next(each for each in finding["exhibits"] if each["title"].startswith(title))["rows"]
