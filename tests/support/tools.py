"""What a test needs from the machine. In CI a missing tool fails; elsewhere it skips the test."""

import importlib.util
import os
import shutil

import pytest


def require(present, what):
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI must install it")
    pytest.skip(f"{what} is missing")


def require_program(*names):
    for name in names:
        require(shutil.which(name), name)


def require_module(*names):
    for name in names:
        require(importlib.util.find_spec(name), f"the Python module {name}")
