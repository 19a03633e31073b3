import platform
import random
import sys
from collections import defaultdict

import pytest

from tests.support.tools import require_module


@pytest.fixture(autouse=True, scope="session")
def private_build_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def qnn_simulator():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("Qualcomm's simulator runs on x86-64 Linux only")
    require_module("onnx", "onnxruntime", "onnxruntime_qnn")


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="run every case of the sampled tests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Keeps a seeded sample of the cases of each test that is marked `sampled(count)`."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not config.getoption("whole"):
            cases[item.nodeid.partition("[")[0]].append(item)
    dropped = set()
    for name, own in cases.items():
        (count,) = own[0].get_closest_marker("sampled").args
        dropped.update(set(own) - set(random.Random(name).sample(own, min(count, len(own)))))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]
