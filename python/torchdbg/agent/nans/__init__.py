"""The target's side of `run --nan`. The check itself is csrc/nan, or else `fallback`."""
