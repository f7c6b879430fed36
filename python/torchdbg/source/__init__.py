"""Finding, fetching and checking the PyTorch source that matches a wheel."""
