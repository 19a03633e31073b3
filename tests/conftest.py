import pytest


@pytest.fixture(autouse=True, scope="session")
def private_build_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
