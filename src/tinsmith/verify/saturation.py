"""Finds where inputs leave the ranges that a model was calibrated for.

The quantized graph runs on the interpreter, which counts the codes at the ends of their range.
"""

from collections.abc import Sequence

import numpy as np

from tinsmith.ir import Array, Interpreter, TensorType, Value
from tinsmith.ir.runs import Steps, encoded
from tinsmith.ops.quantized.primitives import Quantize, Rescale
from tinsmith.tin.model import Model
from tinsmith.verify.findings import Saturation

_NOTICED_SHARE = 0.01
"""Calibration clips a few outliers on purpose."""
_MOST_LAYERS = 3


def saturation(model: Model, steps: Steps) -> tuple[Saturation, ...]:
    """Returns the inputs that saturate, and then the first few layers that do."""
    found = []
    for index, value in enumerate(model.graph.inputs):
        if value.type.quantization and model.signature.inputs[index].dtype.is_float:
            shares = [_outside(value.type, inputs[index]) for inputs in steps]
            found += _noticed(f"the input {model.signature.inputs[index].name}", shares)
    # A layer that ends in ReLU6 rests at its limit by design, as the example then shows.
    usual = _at_limits(model, [model.example])
    layers = [
        entry
        for value, shares in _at_limits(model, steps).items()
        if value.producer
        for entry in _noticed(str(value.producer.origin), np.array(shares) - 2 * usual[value][0])
    ]
    return (*found, *layers[:_MOST_LAYERS])


def _outside(type_: TensorType, real: Array) -> float:
    """Returns the share of the real values that lie beyond what the type's codes cover."""
    least, greatest = type_.dtype.limits
    low, high = (type_.decode(np.array(code)) for code in (least - 1, greatest + 1))
    return np.count_nonzero((real <= low) | (real >= high)) / max(real.size, 1)


def _at_limits(model: Model, steps: Steps) -> dict[Value, list[float]]:
    """Returns, for each rescaled value and each step, the share of its codes at a limit."""
    shares: dict[Value, list[float]] = {}

    def observe(value: Value, codes: Array) -> None:
        made_by = value.producer and value.producer.op
        if value.type.quantization and isinstance(made_by, Rescale | Quantize):
            limits = [code for code in value.dtype.limits if code != value.type.zero_point]
            share = np.count_nonzero(np.isin(codes, limits)) / max(codes.size, 1)
            shares.setdefault(value, []).append(share)

    interpreter = Interpreter(model.graph)
    for inputs in steps:
        interpreter.run(encoded(model.graph, inputs), observe)
    return shares


def _noticed(place: str, shares: Sequence[float] | Array) -> list[Saturation]:
    """Describes the saturation at `place`, unless it is negligible in every sample."""
    count = sum(bool(share > _NOTICED_SHARE) for share in shares)
    return [Saturation(place, float(max(shares)), int(np.argmax(shares)), count)] if count else []
