import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tinsmith.errors import InputError, ToolchainError
from tinsmith.toolchain import cache


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TINSMITH_CACHE", str(tmp_path))


def holding(content):
    return lambda folder: (folder / "product").write_bytes(content)


def product(key, content):
    return (cache.entry(key, holding(content)) / "product").read_bytes()


def test_an_entry_is_built_once_for_each_key():
    assert product(["ab", "c"], b"first") == product(["ab", "c"], b"second") == b"first"
    assert product(["a", "bc"], b"third") == b"third"


def test_an_interrupted_build_leaves_nothing(tmp_path):
    def interrupted(folder):
        holding(b"half")(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry(["key"], interrupted)
    assert not list(tmp_path.rglob("product"))


@pytest.mark.parametrize("damaged", [b"wh", b"whale"])
def test_a_damaged_entry_is_built_again(damaged):
    (cache.entry(["key"], holding(b"whole")) / "product").write_bytes(damaged)
    assert product(["key"], b"whole") == b"whole"


def test_builders_at_the_same_time_agree_on_one_product():
    barrier = threading.Barrier(4, timeout=60)

    def race(number):
        def build(folder):
            barrier.wait()
            holding(bytes([number]))(folder)

        return (cache.entry(["key"], build) / "product").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(race, range(4)))) == 1


def test_the_least_recently_used_entries_go_first(monkeypatch):
    monkeypatch.setenv("TINSMITH_CACHE_MB", "1")
    large = holding(bytes(400_000))
    used, unused = cache.entry(["used"], large), cache.entry(["unused"], large)
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    cache.entry(["used"], large)
    new = cache.entry(["new"], large)
    assert (used.exists(), unused.exists(), new.exists()) == (True, False, True)


def test_bad_settings_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("TINSMITH_CACHE_MB", "lots")
    with pytest.raises(InputError, match="TINSMITH_CACHE_MB"):
        product(["key"], b"")
    monkeypatch.delenv("TINSMITH_CACHE_MB")
    (tmp_path / "file").touch()
    monkeypatch.setenv("TINSMITH_CACHE", str(tmp_path / "file"))
    with pytest.raises(ToolchainError, match="Set TINSMITH_CACHE"):
        product(["key"], b"")
