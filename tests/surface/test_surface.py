"""A program that was written against a release keeps working."""

from pathlib import Path

from tests.support.boards import require_tools
from tests.support.tools import require_module
from tests.surface.facts import surface
from tinsmith.targets.cpu import CORTEX_M4

RELEASED = set(Path(__file__).with_name("released.txt").read_text().splitlines())


def test_all_that_was_released_is_still_there():
    require_module("ethosu", "tosa_tools")
    require_tools(CORTEX_M4)
    assert sorted(RELEASED - surface()) == []
