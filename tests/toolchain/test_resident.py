import functools
import os
import time

import pytest

import tinsmith
from tinsmith.toolchain.resident import Resident


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_one_child_serves_until_it_crashes_and_the_last_ends_with_its_owner():
    resident = Resident("the library")
    first = resident.call(os.getpid)
    assert resident.call(os.getpid) == first != os.getpid()
    with pytest.raises(tinsmith.ToolchainError, match="the library crashed"):
        resident.call(os.abort)
    second = resident.call(os.getpid)
    assert second != first
    del resident
    assert not is_running(second)


def test_a_hang_is_an_error():
    with pytest.raises(tinsmith.ToolchainError, match="did not finish"):
        Resident("the library", seconds=0.2).call(functools.partial(time.sleep, 600))
