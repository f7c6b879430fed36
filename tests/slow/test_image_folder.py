"""--data on a real torchvision pipeline."""

import pytest

import data_runs
import environments


def run(*words):
    return data_runs.run(environments.python(environments.TORCHVISION), "image_folder.py", *words)


def test_a_grey_and_a_truncated_image():
    outcome = run("grey", "truncated")
    assert (outcome.status, outcome.kinds) == (1, ["sample-exception"] * 2), outcome
    truncated, grey = outcome.report["findings"]
    assert (truncated["index"], truncated["transform"]) == (114, "Resize")
    assert outcome.names("decodes")
    assert "photos/1/114.jpg" in truncated["summary"]
    assert "image file is truncated" in truncated["summary"]
    assert (grey["index"], grey["transform"]) == (109, "Normalize")
    assert grey["locations"][0]["line"] == outcome.line("wants three channels")
    assert "photos/1/109.jpg" in grey["summary"]
    assert "which gave Image L 90x169" in grey["summary"]
    made = {row[0].strip(): row[3] for row in data_runs.table(grey, "The steps")}
    assert (made["RandomCrop"], made["ToTensor"]) == ("Image L 32x32", "float32 [1, 32, 32]")


def test_a_grey_image_that_breaks_collation():
    outcome = run("grey", "v2")
    assert outcome.kinds == ["collation"], outcome
    assert (outcome.first["index"], outcome.first["transform"]) == (109, "open")
    assert "float64 [1, 32, 32], where the others have float64 [3, 32, 32]" in outcome.text


def test_the_stock_loader_mends_grey_and_fails_on_truncated():
    outcome = run("grey", "truncated", "stock")
    assert outcome.kinds == ["sample-exception"], outcome
    assert (outcome.first["index"], outcome.first["transform"]) == (114, "default_loader")
    assert "photos/1/114.jpg" in outcome.first["summary"]


@pytest.mark.parametrize("words", [(), ("v2", "stock")])
def test_unbroken(words):
    outcome = run(*words)
    assert (outcome.status, outcome.kinds, outcome.report["notes"]) == (0, [], []), outcome
    assert "120 samples" in outcome.text
