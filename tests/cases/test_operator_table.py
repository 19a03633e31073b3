import pytest

from docs import operators
from tests.support.tools import require_module


@pytest.mark.usefixtures("qnn_simulator")
def test_the_page_is_current():
    require_module("tosa_tools", "ethosu")
    assert operators.PAGE.read_text() == operators.page(), "run python -m docs.operators"
