"""torchvision's ImageFolder over JPEG files that it makes. Its arguments name the faults."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.transforms import v2

for number in range(120):
    path = Path(f"photos/{number // 60}/{number:03}.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(number).integers(0, 255, (60 + number, 90, 3), np.uint8)
    is_grey = number == 109 and "grey" in sys.argv
    Image.fromarray(pixels).convert("L" if is_grey else "RGB").save(path)
    if number == 114 and "truncated" in sys.argv:
        path.write_bytes(path.read_bytes()[:6000])

if "v2" in sys.argv:
    steps = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(32), v2.ToDtype(torch.float64)])
else:
    steps = transforms.Compose(
        [
            transforms.Resize(40),  # decodes
            transforms.RandomCrop(32),
            transforms.ToTensor(),
            transforms.Normalize([0.5, 0.5, 0.5], [0.2, 0.2, 0.2]),  # wants three channels
        ]
    )
# torchvision's own loader makes every image RGB.
options = {} if "stock" in sys.argv else {"loader": Image.open}
folder = datasets.ImageFolder("photos", steps, **options)
batches = iter(DataLoader(folder, batch_size=4, num_workers=2))
for _ in range(30):
    with contextlib.suppress(*[RuntimeError] * ("truncated" in sys.argv)):
        next(batches)
