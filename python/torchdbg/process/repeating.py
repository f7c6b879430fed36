"""The seed of a script that we start, for `run` and `attach`."""

import os
import secrets

from torchdbg.process.records import Records

SEEDS = 2**32


def add_seed(records: Records, asked: int | None) -> int:
    """With None, the seed is as random as the system's would be, but known."""
    seed = secrets.randbelow(SEEDS) if asked is None else asked
    records.environment["TORCHDBG_IS_FIRST"] = "1"
    is_free = os.environ.get("PYTHONHASHSEED", "random") in ("", "random")
    if is_free:
        records.environment["PYTHONHASHSEED"] = str(seed)
    hides = is_free and asked is None
    records.add_part("seeding", seed=seed, seed_is_asked=asked is not None, hides_hash_seed=hides)
    return seed
