"""Finds the module and the line of the user's source that a node or a failure comes from."""

import linecache
import re
import sysconfig
import traceback
from pathlib import Path

import torch
from torch import fx, nn

from tinsmith.ir import Origin

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n    +(.*))?')
_INSTALLED_TORCH = re.compile(r"-packages[/\\]torch(ao)?[/\\]")
_PACKAGES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_users(file: str) -> bool:
    """Returns whether a file is outside Python, PyTorch and Tinsmith, and is not generated."""
    if file.startswith(_STANDARD_LIBRARY) and "-packages" not in file:
        return False
    # A saved program holds the paths of the machine that exported it.
    installed = _INSTALLED_TORCH.search(file)
    return not (
        installed or file.startswith((*_PACKAGES, "<eval_with_key>", "<frozen", "<string>"))
    )


def origin_of(node: fx.Node) -> Origin:
    """Returns a node's innermost module, and its innermost source line outside PyTorch."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    module = paths[-1] if paths and not paths[-1].startswith("_empty_nn_module") else ""
    for file, line, code in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
        if is_users(file):
            return Origin(module, Path(file).name, int(line), code.strip())
    return Origin(module)


def origin_of_failure(error: BaseException, model: nn.Module) -> Origin:
    """Returns the innermost module and user's line in an exception's traceback."""
    paths = {id(module): path for path, module in model.named_modules()}
    module, file, line = "", "", 0
    for frame, number in traceback.walk_tb(error.__traceback__):
        module = paths.get(id(frame.f_locals.get("self")), module)
        if is_users(frame.f_code.co_filename):
            file, line = frame.f_code.co_filename, number
    return Origin(module, Path(file).name, line, linecache.getline(file, line).strip())
