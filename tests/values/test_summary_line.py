"""The printers' line, which is made without numpy, against the prompt's."""

import pytest

from torchdbg.printers import summary
from torchdbg.render.values import ValueRenderer


def test_it_is_the_prompts(torch_target):
    tensors = [
        f"make({dtype!r}, {shape}, {strides}, 3, True, True, 1)"
        for dtype in torch_target.eval("DENSE")
        for shape, strides in (([4, 1, 5], [1, 9, 4]), ([3, 2, 7], [1000, 0, 100]), ([9], [3]))
    ]
    tensors += [
        "torch.tensor([1.0, float('nan'), -float('inf'), 3.0])",
        "torch.full([3], float('nan'))",
        "torch.full([3], 1.7e308, dtype=torch.float64)",
        "torch.tensor(0.1)",
        "torch.tensor([True])",
        "torch.ones(0, 3)",
        "torch.ones(1).expand(5, 5)",
        "torch._efficientzerotensor(4)",
        "torch.eye(3).to_sparse()",
        "torch.ones(2, device='meta')",
        "shrunk()",
    ]
    for expression in tensors:
        tensor = torch_target.tensor(expression)
        (expected,) = ValueRenderer(torch_target.read).nested(tensor)
        assert summary.line(torch_target.read, tensor) == expected, expression


def test_few_values_come_in_their_order(torch_target):
    tensor = torch_target.tensor("torch.tensor([[0.1, 2], [-3, float('inf')]]).T")
    assert summary.line(torch_target.read, tensor, True).endswith("  [[0.1, -3.0], [2.0, inf]]")


@pytest.mark.parametrize("view", ["", ".T", "[::3, ::2]", "[:2].expand(10**6, 2, 4096)"])
def test_work_is_bounded(torch_target, view):
    tensor = torch_target.tensor(f"torch.arange(2**22, dtype=torch.int32).view(-1, 4096){view}")
    before = torch_target.bytes_read
    words = summary.line(torch_target.read, tensor).split()
    assert torch_target.bytes_read - before <= 2 * 4 * summary.MOST_SCANNED
    count = int(words[words.index("first") + 1])
    largest = torch_target.eval(
        f"int(kept[:1 + {count} // kept[0].numel()].flatten()[:{count}].max())"
    )
    assert words[words.index("max") + 1] == str(largest)
