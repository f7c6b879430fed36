"""An image with NaN in it, and text that is markup."""

import torch
from torch.utils.data import DataLoader, Dataset

CAPTION = "</td><script>document.title='run'</script><img src=x onerror=alert(1)>"


def read(path, caption):
    stripes = torch.linspace(0, 1, 48).expand(3, 32, 48).clone()
    stripes[:, :8, :8] = -1 if "/5" in path else 0
    return {"image": stripes, "<i>text</i>": caption}


def brighten(sample):
    return {**sample, "image": sample["image"].sqrt()}


class Captions(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, i):
        return brighten(read(f"/photos/<u>&amp;/{i if i < 6 else 0}.png", CAPTION))


for _ in DataLoader(Captions(), batch_size=4, num_workers=1):
    pass
