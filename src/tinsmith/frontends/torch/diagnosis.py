"""Restates a failure of `torch.export` as its cause in the user's terms, with what to do about it.

PyTorch's own message names whatever internal step gave up. The cause is found from what the model
holds, and from the functions that were running.
"""

import re
import traceback

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from tinsmith.errors import UnsupportedError
from tinsmith.frontends.refusals import explain
from tinsmith.frontends.torch import refusals
from tinsmith.frontends.torch.origin import origin_of_failure
from tinsmith.ir import Origin


def summary(error: BaseException) -> str:
    """Returns an exception's class and the first line of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def is_data_dependent(error: BaseException) -> bool:
    return "DataDependent" in type(error).__name__


def why_not_exported(error: Exception, model: nn.Module) -> UnsupportedError:
    origin = origin_of_failure(error, model)
    for path, module in model.named_modules():
        is_running = f"{origin.module}.".startswith(f"{path}.")
        if (cause := _untraceable(module)) and (is_running or not is_data_dependent(error)):
            return UnsupportedError(explain(cause, origin if is_running else Origin(path)))
    return UnsupportedError(explain(_cause(error), origin))


def _untraceable(module: nn.Module) -> str | None:
    """Returns why a module of this kind cannot be exported, if it is of such a kind."""
    if isinstance(module, torch.jit.ScriptModule):
        return (
            "a module is TorchScript, from torch.jit.script or trace, which cannot be exported.\n"
            "Use the Python module that it was made from."
        )
    package = type(module).__module__
    if package.startswith("torch.ao.quantization.fake_quantize"):
        return refusals.FAKE_QUANTIZED
    return refusals.EAGER_QUANTIZED if re.match(r"torch\.ao\.nn\..*quantized", package) else None


def _cause(error: Exception) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    held = (value for frame in frames for value in frame.f_locals.values())
    is_packing = any(re.search("pack(ed)?_(padded_)?seq", f.f_code.co_name) for f in frames)
    if is_packing or any(type(value) is PackedSequence for value in held):
        return refusals.PACKED_SEQUENCE
    if "Constraints violated" in str(error):
        details = str(error).partition("\n")[2].partition("\n\nThe error above")[0]
        return (
            "the model does not hold for every size that dynamic_shapes allows. PyTorch says:\n"
            + "\n".join(line.strip()[:400] for line in details.splitlines()[:12] if line.strip())
        )
    if is_data_dependent(error):
        return str(refusals.data_dependent_branch())
    if "PendingUnbacked" in type(error).__name__:
        return (
            "a mask is used beside another index, and torch.export cannot follow that.\n"
            "Give its indices in its place, as in x[mask.nonzero()[:, 0], columns]."
        )
    if found := re.search(r"Found <class '[\w.]*?(\w*Cache)'> in output", str(error)):
        return (
            f"the model returns a {found[1]}, and a compiled model returns only tensors.\n"
            "Pass use_cache=False, or keep a StaticCache in a module around the model."
        )
    return (
        f"torch.export cannot capture the model ({summary(error)})\n"
        "Take and return only tensors, in tuples, lists or dicts, and keep state in buffers."
    )
