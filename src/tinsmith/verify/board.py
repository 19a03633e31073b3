"""Finds the first layer that a board got wrong, from the log of its self-test.

The interpreter runs the stored input through the graph that the export was made from, and each
layer's digest is compared with the board's. Integers must be identical. Floats, and whatever is
computed from them, need only be near, since compilers round differently.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tinsmith.backends.c.layer_log import (
    ExportsC,
    LoggedTensor,
    digest,
    log_identity,
    logged_tensors,
    sketched_values,
)
from tinsmith.backends.interface import Executable
from tinsmith.data.board_log import BoardRun
from tinsmith.errors import InputError
from tinsmith.ir import Array, Graph, Interpreter, Node, Op, Value
from tinsmith.ir.probes import is_placeholder, probe
from tinsmith.ir.runs import computed_values, encoded, has_codes
from tinsmith.ops.nested import Nested
from tinsmith.tin.model import Model
from tinsmith.verify.findings import Check, Fault, Stage, Verification
from tinsmith.verify.judge import has_16_bit_floats
from tinsmith.verify.locate import Culprit
from tinsmith.verify.source import accepts, interpreted

_FLOAT32_TOLERANCE, _COARSE_TOLERANCE = 2.0**-10, 2.0**-5
"""A sketch may be off by this share of its tensor's norm. Halves and codes get the coarse one."""


def self_test_inputs(model: Model) -> list[Array]:
    """Returns the inputs that an export's self-test stores, as the graph holds them.

    They are the example, unless that is a placeholder: on zeros, a broken build may well pass.
    """
    graph = model.graph
    example = encoded(graph, model.example)
    if not is_placeholder(model.example):
        return example
    # Made up from the codes, a quantized input covers its whole range.
    candidates = (probe(example, 0, cautious) for cautious in (False, True))
    reference = functools.partial(interpreted, graph)
    return next((x for x in candidates if accepts(reference, [x], allows_nan=False)), example)


def verify_board(
    models: Sequence[Model], executables: Sequence[Executable], run: BoardRun
) -> Verification:
    """Judges a board's run of the self-test of these entry points."""
    plans = [each.exported_plan for each in executables if isinstance(each, ExportsC)]
    if not plans:
        raise InputError(f"An export for {models[0].recipe.target} has no self-test to log.")
    samples = list(map(self_test_inputs, models))
    if run.identity != log_identity(plans, samples):
        raise InputError(
            "This log comes from another export: its layers, weights or stored input differ.\n"
            "  Give the .tin that was exported, and the same --target, or export it again."
        )
    tensors = logged_tensors(plans)
    verdicts: dict[int, bool] = {}
    for entry, (plan, sample) in enumerate(zip(plans, samples, strict=True)):
        own = {x.value: n for n, x in enumerate(tensors) if x.entry == entry and n in run.digests}
        verdicts |= _compare(plan.graph, sample, own, run)
    fault = _fault(run, tensors, verdicts)
    last = len(tensors) - 1 if run.status == 0 else max(run.digests, default=-1)
    lost = sum(number not in run.digests for number in range(last + 1))
    notes = [f"The log lacks {lost} of the layers' lines, or they are damaged."] if lost else []
    checks = (Check(f"the self-test ({len(verdicts)} results of layers)", None, fault),)
    return Verification("the board's log", checks, tuple(notes))


def _compare(
    graph: Graph, sample: Sequence[Array], numbers: dict[Value, int], run: BoardRun
) -> dict[int, bool]:
    """Says for each of these tensors, by its number in the log, whether the board got it right."""
    inexact: set[Value] = set()
    for node in graph.nodes:
        if _touches_floats(node) or not inexact.isdisjoint(node.inputs):
            inexact.update(node.outputs)
    is_coarse = has_codes(graph) or has_16_bit_floats(graph)
    tolerance = _COARSE_TOLERANCE if is_coarse else _FLOAT32_TOLERANCE
    matches = {}

    def observe(value: Value, array: Array) -> None:
        if (number := numbers.get(value)) is not None:
            allowed = tolerance if value in inexact else None
            matches[number] = _matches(value, array, run.digests[number], allowed)

    Interpreter(graph).run(sample, observe)
    return matches


def _touches_floats(node: Node[Op]) -> bool:
    if isinstance(node.op, Nested):
        return any(value.dtype.is_float for value in computed_values(node.op.body))
    return any(value.dtype.is_float for value in (*node.inputs, *node.outputs))


def _matches(value: Value, array: Array, words: tuple[int, int], tolerance: float | None) -> bool:
    expected = digest(array)
    if value.dtype.is_float:
        given = np.array(words, np.uint32).view(np.float32)
        allowed = (tolerance or 0) * np.linalg.norm(np.nan_to_num(sketched_values(array)))
        return bool(np.allclose(given, expected, 0, allowed, equal_nan=True))
    if tolerance is None or value.type.quantization is None:
        return words[0] == expected[0]
    distance = abs((words[1] - expected[1] + 2**31) % 2**32 - 2**31)
    norm = np.linalg.norm(array.astype(np.float64) - value.type.zero_point)
    return bool(distance <= tolerance * norm + math.sqrt(array.size))


def _fault(
    run: BoardRun, tensors: Sequence[LoggedTensor], matches: dict[int, bool]
) -> Fault | None:
    def culprit(number: int) -> Culprit:
        return Culprit(tensors[number].layer.origin, tensors[number].layer.ops)

    wrong = sorted(number for number, is_right in matches.items() if not is_right)
    layer = culprit(wrong[0]) if wrong else None
    if not run.has_right_weights:
        detail = "the weights on the board are not the exported ones: flash or link them again"
        return Fault(Stage.BOARD, detail, layer)
    # A float in the middle may be all rounding, so it counts only if the results are off too.
    ends = {tensor.entry: number for number, tensor in enumerate(tensors)}.values()
    if wrong and (run.status != 0 or any(end in wrong for end in ends)):
        detail = f"layer {tensors[wrong[0]].after - 1} is the first whose result differs"
        if wrong[0] and wrong[0] - 1 not in matches:
            detail += ", unless it is one before it whose line was lost"
        return Fault(Stage.BOARD, detail, layer)
    if run.status == 0:
        return None
    if run.status is not None and not matches and tensors:
        detail = (
            "the self-test failed, and logged no layer: define NAME_SELF_TEST_LOG for NAME.c too"
        )
        return Fault(Stage.BOARD, detail)
    following = max(matches, default=-1) + 1
    layer = culprit(following) if following < len(tensors) else None
    if run.status is None:
        return Fault(Stage.BOARD, "the log stops before the self-test ends, as at a crash", layer)
    if run.status < 0:
        return Fault(Stage.BOARD, "the run returned an error", layer)
    return Fault(Stage.BOARD, "the outputs are wrong, though no layer's digest is far off")
