import platform
import sys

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
