"""Checks an operator against TOSA 1.0's integer and float profiles, with int16, at level 8K."""

from tinsmith.backends.tosa.model import TosaOperator, TosaType, expect

MOST_AXES = 6
MOST_JOINED = 64
_LONGEST_WINDOW = 8192

_BOOL = frozenset({TosaType.BOOL})
_INT32 = frozenset({TosaType.INT32})
_CODES = frozenset({TosaType.INT8, TosaType.INT16})
_FLOATS = frozenset({TosaType.FP16, TosaType.FP32})
_INTEGERS = _CODES | _INT32
_NUMBERS = _INTEGERS | _FLOATS

_FAMILIES = {
    "CAST CONCAT IDENTITY PAD RESHAPE REVERSE SELECT SLICE TILE TRANSPOSE": _NUMBERS | _BOOL,
    "GATHER NEGATE REDUCE_MAX REDUCE_MIN SCATTER": _NUMBERS,
    "ARGMAX AVG_POOL2D CLAMP MATMUL MAX_POOL2D RESIZE": _CODES | _FLOATS,
    "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D": _CODES | _FLOATS,
    "ABS ADD EQUAL GREATER GREATER_EQUAL MAXIMUM MINIMUM MUL SUB": _INT32 | _FLOATS,
    # The sum of halves is a half at every step, so it is left to lowering through float32.
    "REDUCE_SUM": _INT32 | {TosaType.FP32},
    "CEIL COS ERF EXP FLOOR LOG RECIPROCAL REDUCE_PRODUCT RSQRT SIGMOID SIN TANH": _FLOATS,
    "BITWISE_AND BITWISE_NOT BITWISE_OR BITWISE_XOR": _INTEGERS,
    "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT": _INTEGERS,
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGICAL_XOR REDUCE_ALL REDUCE_ANY": _BOOL,
    "CLZ INTDIV": _INT32,
    "RESCALE": _INTEGERS | {TosaType.INT48},
    "TABLE": _CODES,
}
_ELEMENTS = {name: elements for names, elements in _FAMILIES.items() for name in names.split()}


def check(operator: TosaOperator) -> None:
    """Raises `NotTakenError` unless TOSA defines the operator on these tensors."""
    name, element = operator.name, operator.tensors[0].element
    expect(element in _ELEMENTS[name], f"TOSA has no {name} on {element}")
    expect(name != "CAST" or operator.result.element is not TosaType.INT48, "TOSA has no int64")
    for tensor in (*operator.tensors, operator.result):
        expect(tensor.size > 0, "TOSA has no empty tensors")
        expect(len(tensor.shape) <= MOST_AXES, f"TOSA's tensors have at most {MOST_AXES} axes")
    for attribute in {"kernel", "stride", "pad"} & operator.attributes.keys():
        fits = max(operator.numbers(attribute)) <= _LONGEST_WINDOW
        expect(fits, f"TOSA limits a window's {attribute} to {_LONGEST_WINDOW}")
