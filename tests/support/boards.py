"""Compiles graphs for simulated targets, and checks them against the interpreter."""

import numpy as np
import pytest

from tests.support.random_graphs import random_array
from tests.support.tools import require
from tinsmith.backends.c import compile_graph
from tinsmith.ir import Interpreter
from tinsmith.toolchain import simulators


def each_of(*targets):
    return pytest.mark.parametrize("target", targets, ids=lambda target: target.name)


def require_tools(target):
    for tool in simulators.tools_for(target):
        require(tool.is_present, tool.name)


def built(graph, target, **options):
    require_tools(target)
    return compile_graph(graph, target, **options)


def random_inputs(graph, seed=0):
    generator = np.random.default_rng(seed)
    return [random_array(generator, value.type) for value in graph.inputs]


def assert_same_bits(executable, graph, inputs, names=None):
    results = zip(executable.run(inputs), Interpreter(graph).run(inputs), strict=True)
    wrong = [index for index, pair in enumerate(results) if not np.array_equal(*pair)]
    assert not [names[index] if names else index for index in wrong]
