from torch.utils.data import DataLoader

batches = list(
    DataLoader(range(4), num_workers=1, multiprocessing_context="spawn")
)  # runs unguarded
