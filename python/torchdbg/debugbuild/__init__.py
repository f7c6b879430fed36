"""Making a DEBUG=1 build of PyTorch."""
