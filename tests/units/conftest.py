import pytest

import overlaying


@pytest.fixture(scope="session")
def _toy_cache(tmp_path_factory, old_torch):
    return overlaying.empty_cache(old_torch, tmp_path_factory.mktemp("toys"))


@pytest.fixture
def toy_cache(monkeypatch, _toy_cache):
    """Overlays of files in temporary folders would only clutter the cache that is kept."""
    monkeypatch.setenv("TORCHDBG_CACHE", str(_toy_cache))
