"""Source lines for an optimised wheel: one file compiled at -O0 and put in its place."""
