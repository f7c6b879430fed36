"""torchdbg.data in a process with torch. Its argument is the folder that torchdbg is in."""

import json
import site
import sys
from pathlib import Path

site.addsitedir(sys.argv[1])

import pytest
import torch
from faults import Audio, Flat, Jittered, Nested, Reseeded, Spent, seed_by_number
from torch.utils.data import DataLoader, TensorDataset

from torchdbg import data


def only(result):
    (finding,) = result.findings
    return finding


def no_alpha(call, output):
    assert call.name != "decode" or output.shape[2] == 3, "it has an alpha channel"


def main():
    methods = dict(vars(DataLoader))
    healthy = data.check(TensorDataset(torch.ones(20, 3)))
    assert healthy.findings == []
    assert "2 epochs, 6 batches, 40 samples" in repr(healthy), healthy
    assert "1 batch, 8 samples" in repr(data.check(Jittered(), epochs=1, batches=1))

    result = data.check(Audio())
    assert (only(result).kind, only(result).facts["index"]) == ("sample-exception", 6)
    assert only(result).summary in repr(result)
    assert result._repr_html_().startswith("<iframe")
    result.save("saved.json")
    assert json.loads(Path("saved.json").read_text())["findings"][0]["transform"] == "Project"
    assert only(data.check(Spent())).kind == "empty-epoch"

    loader = DataLoader(Reseeded(), 4, num_workers=2, worker_init_fn=seed_by_number)
    assert "faults.py" in only(data.check(loader)).summary
    assert loader.worker_init_fn is seed_by_number
    loader = DataLoader(Jittered(), 4, num_workers=2, persistent_workers=True)
    assert only(data.check(loader)).kind == "copied-generator"
    assert not torch.multiprocessing.active_children()

    heard = []
    data.check(
        Flat(),
        epochs=1,
        before=lambda call: heard.append((call.index, "in", call.name, call.inputs[0].dtype)),
        after=lambda call, output: heard.append((call.index, "out", call.name, output.dtype)),
    )
    assert heard[:3] == [
        (0, "in", "Compose", torch.float32),
        (0, "in", "standardize", torch.float64),
        (0, "out", "standardize", torch.float32),
    ]
    assert len(heard) == 16 * 8

    loader = DataLoader(Nested(), 4, num_workers=1, multiprocessing_context=sys.argv[2])
    finding = only(data.check(loader, epochs=1, after=no_alpha))
    assert (finding.facts["index"], finding.facts["transform"]) == (13, "decode"), finding
    assert "it has an alpha channel" in finding.summary

    with pytest.raises(TypeError, match="a DataLoader or a dataset, not int"):
        data.check(3)
    with pytest.raises(ValueError, match=r"\.json or \.html"):
        result.save("report.txt")
    with pytest.raises(ZeroDivisionError):
        data.check(DataLoader(Flat(), sampler=(1 // i for i in (1, 0))))
    assert {k: v for k, v in vars(DataLoader).items() if k in methods} == methods
    assert sys.gettrace() is None
    print("all checked")


if __name__ == "__main__":
    main()
