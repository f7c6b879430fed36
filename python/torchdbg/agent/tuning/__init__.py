"""`torchdbg tune` in the target: timing the script's steps, and then trying its loader."""
