"""Runs in gdb's own Python, which has only the standard library."""
