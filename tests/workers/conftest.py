import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test has an empty cache, whose name also marks the processes that it starts."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("APE_CACHE_DIR", str(folder))
    return folder
