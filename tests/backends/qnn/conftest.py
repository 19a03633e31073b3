import platform
import sys

import pytest

from tests.support.tools import require_module


@pytest.fixture(scope="session")
def simulator():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("Qualcomm's simulator runs on x86-64 Linux only")
    require_module("onnx", "onnxruntime", "onnxruntime_qnn")
