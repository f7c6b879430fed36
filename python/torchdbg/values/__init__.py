"""Tensors and Python objects, read from a process's memory."""
