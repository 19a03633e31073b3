"""Refuses the valid TOSA that an Ethos-U does not run.

The limits are those of Vela's report, less those that Vela works around by splitting an operator.
Where Vela compiles what its report excludes, the report wins, except for the 16-bit table.
"""

from tinsmith.backends.tosa.model import TosaOperator, TosaType, expect
from tinsmith.targets.arm import EthosFamily

CONVOLUTIONS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
LONGEST_STRIDE = 3
_LONGEST_AXIS = 1 << 16

# The U65 has the operators of the U55.
_NOT_ON_U55 = frozenset(
    """ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_NOT BITWISE_OR BITWISE_XOR CONV3D EQUAL GATHER
    GREATER GREATER_EQUAL INTDIV SCATTER SELECT""".split()  # noqa: SIM905
)


def check(operator: TosaOperator, family: EthosFamily) -> None:
    """Raises `NotTakenError` if the NPU does not run the operator."""
    if operator.name in CONVOLUTIONS:
        is_constant = all(tensor.data is not None for tensor in operator.tensors[1:])
        expect(is_constant, "an Ethos-U's weights are constants")
    if family is not EthosFamily.U85:
        lack = _lack_of_u55(operator)
        expect(lack is None, f"an Ethos-{family.name} has no {lack}, though an Ethos-U85 has")


def _lack_of_u55(operator: TosaOperator) -> str | None:
    """Names the feature that the operator needs and a U55 lacks, if there is one."""
    name, x, result = operator.name, operator.tensors[0], operator.result
    match name:
        case _ if TosaType.BOOL in (x.element, result.element):
            return "bool"
        case _ if name in _NOT_ON_U55:
            return name
        case "CONV2D" | "DEPTHWISE_CONV2D" | "MAX_POOL2D":
            if max(operator.numbers("stride")) > LONGEST_STRIDE:
                return f"stride above {LONGEST_STRIDE}"
        case "TRANSPOSE_CONV2D":
            height, width = operator.numbers("stride")
            is_row = x.shape[1] == result.shape[1] == 1
            strides = ((1, 1), (2, 2), (1, 2 if is_row else 1))
            if (height, width) not in strides or x.element is TosaType.INT16:
                return "transposed convolution but of int8, with a stride of 1 or 2"
        case "RESIZE":
            factors = {new // old for new, old in zip(result.shape[1:3], x.shape[1:3], strict=True)}
            if not factors <= {2, 4, 8} or x.shape[0] > 1 or x.shape[1:3] == (1, 1):
                return "enlargement but of one image, by 2, 4 or 8"
        case "ARGMAX":
            fits = len(x.shape) == 2 and x.shape[1] <= 127 and x.shape[0] <= _LONGEST_AXIS
            if x.element is not TosaType.INT8 or not fits:
                return "argmax but over a last axis of at most 127 int8 values"
        case "REVERSE":
            is_spatial = len(x.shape) - operator.numbers("axis")[0] in (2, 3)
            if x.element is TosaType.INT32 or not is_spatial:
                return "reversal but of the height or width of codes"
        case "MATMUL" if x.element is TosaType.INT16:
            return "product of two int16 activations"
        case "REDUCE_MAX" | "REDUCE_MIN" | "CAST" if x.element is TosaType.INT32:
            return f"{name} of int32"
        case "LOGICAL_LEFT_SHIFT" if x.element is not TosaType.INT32:
            return f"shift of {x.element}"
    return None
