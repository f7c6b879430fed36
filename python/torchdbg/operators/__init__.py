"""Operators: their names and kernels, and both ends of the exchange with csrc/watcher."""
