"""One or more uses of each TFLite operator that has no state, with the types that LiteRT has.

`CASES` maps a label to the types, and to a function that adds the use to a `Net`.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as s

CASES = {}
FLOAT = ("float32",)
INT8 = (*FLOAT, "int8")
BYTES = (*INT8, "uint8")
SIGNED = (*INT8, "int16")
ALL = (*BYTES, "int16")
SAME, VALID = s.Padding.SAME, s.Padding.VALID
RELU, RELU_1, RELU6 = 1, 2, 3


def case(name, types, *operands, options=None, out="float32"):
    """A tuple is the shape of a random input, and a function makes its operand from the net."""

    def add(n):
        inputs = [n.x(*x) if isinstance(x, tuple) else x(n) if callable(x) else x for x in operands]
        results = n.op(name, *inputs, options=options, out=out)
        return results if isinstance(results, list) else [results]

    CASES[f"{name}/{sum(label.startswith(f'{name}/') for label in CASES)}"] = types, add


def weight(*shape, shift=0.0):
    return lambda n: (n.normal(*shape) + np.float32(shift)) / 3


def positive(*shape):
    return lambda n: n.input(np.abs(n.normal(*shape)) + np.float32(0.5))


def given(values, dtype=np.int32):
    return lambda n: n.input(np.array(values, dtype))


def truths(*shape):
    return lambda n: n.input(n.normal(*shape) > 0)


for name in ("CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE"):
    case(name, FLOAT, (3, 7))
for name in ("ABS", "EXP"):
    case(name, SIGNED, (3, 17))
for name in ("LOGISTIC", "RELU", "TANH"):
    case(name, ALL, (3, 17))
for name in ("HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1", "L2_NORMALIZATION", "LOG_SOFTMAX"):
    case(name, BYTES, (3, 17), options=s.L2NormOptionsT() if name.startswith("L2") else None)
case("RELU6", BYTES, lambda n: n.input(n.normal(3, 17) * 19))
case("ELU", INT8, (3, 17))
case("GELU", BYTES, (3, 17), options=s.GeluOptionsT(False))
case("GELU", INT8, (3, 17), options=s.GeluOptionsT(True))
case("LEAKY_RELU", ALL, (3, 17), options=s.LeakyReluOptionsT(0.3))
case("PRELU", BYTES, (1, 3, 4, 5), weight(1, 1, 5))
case("LOG", INT8, positive(20))
case("SQRT", FLOAT, positive(20))
case("RSQRT", INT8, positive(20))
case("SOFTMAX", ALL, (3, 10), options=s.SoftmaxOptionsT(1.0))
case("SOFTMAX", INT8, (2, 3, 10), options=s.SoftmaxOptionsT(0.6))
case("LOGICAL_NOT", FLOAT, truths(9), out="bool")
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(name, FLOAT, truths(3, 9), truths(9), out="bool")

case("ADD", ALL, (2, 3, 8), (2, 3, 8), options=s.AddOptionsT(RELU, False))
case("ADD", ALL, (2, 3, 8), weight(8, shift=1), options=s.AddOptionsT(0, False))
case("SUB", ALL, weight(3, 1), (2, 3, 8), options=s.SubOptionsT(RELU_1, False))
case("MUL", ALL, (2, 3, 8), (2, 1, 8), options=s.MulOptionsT(RELU6))
case("MUL", SIGNED, (2, 3, 8), -0.4, options=s.MulOptionsT())
case("MUL", SIGNED, (2, 3, 8), weight(8), options=s.MulOptionsT())
case("DIV", (*FLOAT, "uint8"), (3, 8), positive(3, 8), options=s.DivOptionsT())
case("ADD_N", FLOAT, (3, 8), (3, 8), (3, 8))
case("SQUARED_DIFFERENCE", INT8, (3, 8), (3, 1))
case("POW", FLOAT, positive(3, 8), (8,))
case("ATAN2", FLOAT, (9,), (9,))
for name in ("MAXIMUM", "MINIMUM"):
    case(name, ALL, (3, 8), (8,))
    case(name, INT8, (3, 8), 0.3)
for name in ("FLOOR_DIV", "FLOOR_MOD"):
    case(name, FLOAT, (3, 8), (8,))
for name in ("ADD", "BITWISE_XOR", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MUL"):
    case(name, FLOAT, given([7, -7, 7, -7, 0]), given([2, 2, -2, -2, 5]), out="int32")
for name in ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"):
    case(name, BYTES, given([-1, 0, 0.5, 1], "f"), given([[-1], [0.5], [1]], "f"), out="bool")
case("SELECT", INT8, truths(3), (3, 4), (3, 4))
case("SELECT_V2", SIGNED, truths(4), (3, 4), (3, 1))
case("CAST", FLOAT, given([-2.7, 0.4, 3.5], "f"), out="int32")
case("CAST", FLOAT, given([-2, 0, 300]), out="bool")
case("CAST", FLOAT, given([-2, 0, 100], np.int8))

case(
    "CONV_2D",
    ALL,
    (1, 8, 7, 3),
    weight(5, 3, 2, 3),
    weight(5),
    options=s.Conv2DOptionsT(SAME, 1, 2, RELU6),
)
case(
    "CONV_2D",
    ALL,
    (2, 9, 9, 4),
    weight(8, 3, 3, 4, shift=2),
    weight(8),
    options=s.Conv2DOptionsT(VALID, 1, 1, 0, 2, 3),
)
case(
    "CONV_2D",
    INT8,
    (1, 5, 5, 6),
    weight(4, 3, 3, 3),
    weight(4),
    options=s.Conv2DOptionsT(SAME, 2, 2),
)
for multiplier, shift in ((1, -2), (3, 0)):
    weights = weight(1, 3, 3, 4 * multiplier, shift=shift), weight(4 * multiplier)
    options = s.DepthwiseConv2DOptionsT(SAME, 2, 1, multiplier, RELU, 1, 2)
    case("DEPTHWISE_CONV_2D", ALL, (1, 7, 8, 4), *weights, options=options)
for padding, shape in ((SAME, [1, 8, 7, 3]), (VALID, [1, 9, 11, 3])):
    options = s.TransposeConvOptionsT(padding, 2, 2, RELU)
    case("TRANSPOSE_CONV", ALL, shape, weight(3, 3, 4, 2), (1, 4, 4, 2), weight(3), options=options)
case(
    "FULLY_CONNECTED",
    ALL,
    (2, 2, 6),
    weight(9, 12, shift=1),
    weight(9),
    options=s.FullyConnectedOptionsT(RELU),
)
case(
    "FULLY_CONNECTED",
    SIGNED,
    (2, 3, 12),
    weight(9, 12),
    None,
    options=s.FullyConnectedOptionsT(0, 0, True),
)
case("FULLY_CONNECTED", FLOAT, (3, 12), (9, 12), None, options=s.FullyConnectedOptionsT())
case("BATCH_MATMUL", SIGNED, (2, 1, 5, 4), (3, 6, 5), options=s.BatchMatMulOptionsT(True, True))
case("BATCH_MATMUL", INT8, (2, 4, 5), weight(2, 5, 6, shift=1), options=s.BatchMatMulOptionsT())
case("BATCH_MATMUL", INT8, (2, 4, 5), weight(5, 6), options=s.BatchMatMulOptionsT())

for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
    types = FLOAT if name.startswith("L2") else ALL
    case(name, types, (1, 7, 6, 4), options=s.Pool2DOptionsT(SAME, 2, 2, 3, 3))
    case(name, types, (2, 7, 6, 3), options=s.Pool2DOptionsT(VALID, 1, 3, 2, 3, RELU))
for flags in ((False, False), (True, False), (False, True)):
    options = s.ResizeBilinearOptionsT(*flags)
    case("RESIZE_BILINEAR", BYTES, (1, 4, 7, 2), [9, 5], options=options)
    options = s.ResizeNearestNeighborOptionsT(*flags)
    case("RESIZE_NEAREST_NEIGHBOR", ALL, (1, 4, 7, 2), [7, 5], options=options)

for name in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM", "REDUCE_PROD"):
    types = FLOAT if name.endswith("PROD") else SIGNED
    case(name, types, (2, 3, 4, 8), [1, 2], options=s.ReducerOptionsT(True))
    case(name, types, (5, 3, 4), [-1, 2], options=s.ReducerOptionsT(False))
case("MEAN", FLOAT, given([[1, 2], [-3, -4]]), 1, options=s.ReducerOptionsT(), out="int32")
for name in ("REDUCE_ALL", "REDUCE_ANY"):
    case(name, FLOAT, truths(9, 2), 1, options=s.ReducerOptionsT(), out="bool")
case("CUMSUM", FLOAT, (3, 5), -1, options=s.CumsumOptionsT(True, True))
case("CUMSUM", FLOAT, (3, 5), 0, options=s.CumsumOptionsT())
case("ARG_MAX", BYTES, (3, 9), -1, options=s.ArgMaxOptionsT(s.TensorType.INT32), out="int32")
case("ARG_MIN", BYTES, (9, 3), 0, options=s.ArgMinOptionsT(s.TensorType.INT64), out="int64")
case("TOPK_V2", INT8, (2, 9), 3, out=["float32", "int32"])

case("SHAPE", INT8, (2, 3), options=s.ShapeOptionsT(s.TensorType.INT32), out="int32")
case("RANK", FLOAT, (2, 3), out="int32")
case("BROADCAST_ARGS", FLOAT, given([4, 1, 3]), [5, 1], out="int32")
case("RANGE", FLOAT, 9, 2, -3, out="int32")
case("RESHAPE", ALL, (2, 3, 4), [4, -1])
case("RESHAPE", FLOAT, (2, 3, 4), options=s.ReshapeOptionsT([-1, 2]))
case("SQUEEZE", INT8, (1, 3, 1, 2), options=s.SqueezeOptionsT([-2]))
case("SQUEEZE", INT8, (1, 3, 1, 2), options=s.SqueezeOptionsT())
case("EXPAND_DIMS", INT8, (3, 2), -1)
case("BROADCAST_TO", INT8, (3, 1), [2, 3, 4])
case("TILE", INT8, (3, 2), [2, 3])
case("FILL", INT8, [2, 3], given(0.7, "f"))
case("ONE_HOT", FLOAT, given([1, -1, 3]), 4, 2.0, -1.0, options=s.OneHotOptionsT(0))

case("CONCATENATION", ALL, (2, 3), weight(2, 2), (2, 1), options=s.ConcatenationOptionsT(-1))
case("PACK", ALL, (2, 3), (2, 3), options=s.PackOptionsT(2, -1))
case("UNPACK", ALL, (3, 2, 4), options=s.UnpackOptionsT(2, -2), out=["float32"] * 2)
case("SPLIT", ALL, -1, (3, 6), options=s.SplitOptionsT(3), out=["float32"] * 3)
case("SPLIT_V", INT8, (7, 2), [2, -1, 1], 0, options=s.SplitVOptionsT(3), out=["float32"] * 3)
case("TRANSPOSE", ALL, (2, 3, 4), [2, 0, 1])
case("REVERSE_V2", INT8, (2, 3, 4), [1])
case("PAD", ALL, (1, 3, 4, 2), [[0, 0], [1, 2], [0, 3], [1, 0]])
case("PADV2", INT8, (3, 4), [[1, 2], [0, 3]], -0.6)
case("PADV2", INT8, (3, 4), [[1, 2], [0, 3]], given(0.6, "f"))
for mode in (s.MirrorPadMode.REFLECT, s.MirrorPadMode.SYMMETRIC):
    case("MIRROR_PAD", INT8, (3, 4), [[1, 2], [0, 3]], options=s.MirrorPadOptionsT(mode))
case("DEPTH_TO_SPACE", BYTES, (2, 2, 3, 8), options=s.DepthToSpaceOptionsT(2))
case("SPACE_TO_DEPTH", BYTES, (2, 4, 6, 3), options=s.SpaceToDepthOptionsT(2))
case("SPACE_TO_BATCH_ND", BYTES, (2, 5, 4, 2), [2, 3], [[1, 0], [0, 2]])
case("SPACE_TO_BATCH_ND", FLOAT, (1, 5, 2), [2], [[1, 2]])
case("BATCH_TO_SPACE_ND", BYTES, (12, 3, 2, 2), [2, 3], [[1, 0], [0, 2]])
case("BATCH_TO_SPACE_ND", FLOAT, (4, 3, 2), [2], [[0, 1]])

case("SLICE", ALL, (4, 5), [1, 2], [2, -1])
case("SLICE", INT8, (4, 5), given([1, 2]), [2, 3])
for bounds, masks in (
    (([1, -1, 0], [3, 0, 9], [1, -2, 2]), {}),
    (([1, 2, -1], [0, 0, 0], [1, -1, 1]), {"beginMask": 2, "endMask": 3, "shrinkAxisMask": 4}),
    (([0, 0, 1], [0, 0, 3], [1, 1, 1]), {"newAxisMask": 1, "ellipsisMask": 2}),
    (([1, 2, 0], [2, 2, 5], [1, 1, 2]), {"offset": True}),
):
    case("STRIDED_SLICE", SIGNED, (4, 5, 6), *bounds, options=s.StridedSliceOptionsT(**masks))
case("DYNAMIC_UPDATE_SLICE", INT8, (4, 3, 5), (2, 3, 2), given([9, 1, 1]))
case("GATHER", ALL, (3, 5, 2), given([[4, 0], [1, 1]]), options=s.GatherOptionsT(-2))
case("GATHER", INT8, (2, 3, 5, 2), given([[4, 0], [1, 2]]), options=s.GatherOptionsT(2, 1))
case("GATHER", INT8, weight(6, 4), given([5, 0], np.int64), options=s.GatherOptionsT())
case("GATHER_ND", INT8, (3, 5, 2), given([[2, 4], [0, 1]]))
case("EMBEDDING_LOOKUP", INT8, given([5, 0, 2]), weight(6, 4))
