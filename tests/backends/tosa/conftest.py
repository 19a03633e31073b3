import pytest

from tests.support.tools import require_module


@pytest.fixture(autouse=True, scope="session")
def _arm_extra():
    require_module("tosa_tools", "ethosu")
