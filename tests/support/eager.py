"""Compares what Tinsmith makes of a module with eager PyTorch."""

import copy

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from tinsmith.frontends.torch import import_model, to_array, to_tensor
from tinsmith.ir import Interpreter


class Function(nn.Module):
    """A function as a module in eval mode. Keywords become its submodules or its buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        self.has_members = bool(members)
        for name, member in members.items():
            if isinstance(member, torch.Tensor):
                self.register_buffer(name, member)
            else:
                self.add_module(name, member)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs) if self.has_members else self.function(*inputs)


class Together(nn.Module):
    """Many `(module, inputs)` cases as one model, since an export or a build is the main cost."""

    def __init__(self, cases):
        super().__init__()
        self.cases = nn.ModuleList(module for module, _ in cases)
        self.inputs = (tuple(tuple(inputs) for _, inputs in cases),)

    def forward(self, inputs):
        return [case(*own) for case, own in zip(self.cases, inputs, strict=True)]


def interpreted(model, inputs, kwargs=None):
    """The imported graph on the interpreter, with no pass applied, called like the module."""
    imported = import_model(model, inputs, kwargs)
    signature, interpreter = imported.signature, Interpreter(imported.graph)

    def call(*args, **kwargs):
        arrays = [to_array(leaf) for leaf in signature.flatten(args, kwargs)]
        outputs = signature.from_graph(interpreter.run(signature.to_graph(arrays)), arrays)
        return signature.unflatten([to_tensor(np.asarray(array)) for array in outputs])

    return call


def assert_same(actual, expected, tolerance=1e-5):
    """The same structure, shapes and dtypes; the same integers, and floats that are close."""
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    pairs = zip(pytree.tree_leaves_with_path(actual), pytree.tree_leaves(expected), strict=True)
    for (path, ours), theirs in pairs:
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        limit = max(tolerance, 4e-3) if theirs.dtype is torch.float16 else tolerance
        limit *= theirs.is_floating_point()
        place = pytree.keystr(path)
        torch.testing.assert_close(
            ours, theirs, rtol=limit, atol=limit, equal_nan=True, msg=f"{place}: {{}}".format
        )


def assert_matches(model, inputs, build=interpreted, calls=1, tolerance=1e-5):
    """`build(model, inputs)` gives what a copy of the model gives, call after call."""
    eager = copy.deepcopy(model)
    program = build(model, inputs)
    for _ in range(calls):
        with torch.no_grad():
            assert_same(program(*inputs), eager(*inputs), tolerance)
