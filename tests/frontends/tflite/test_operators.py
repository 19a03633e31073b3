"""Each operator gives what LiteRT's reference kernel gives, in every type that the kernel has."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import tinsmith
from tests.support.tflite_cases import CASES
from tests.support.tflite_files import LiteRt, Net, converted, distance
from tinsmith.frontends.tflite import RULES, import_entry_points
from tinsmith.ir import Interpreter
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision

# The built-in operators of `MicroMutableOpResolver`, at tflite-micro 90b983c2.
TFLITE_MICRO = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
    BROADCAST_ARGS BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL
    EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER
    GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM
    MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX
    REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT
    SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
    SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""
TESTED_ELSEWHERE = """
    ASSIGN_VARIABLE CALL_ONCE DEQUANTIZE IF QUANTIZE READ_VARIABLE SVDF TFLite_Detection_PostProcess
    UNIDIRECTIONAL_SEQUENCE_LSTM VAR_HANDLE WHILE
"""
WITHOUT_INTEGER_FORM = ("Binary(div)", "Compare", "LogSoftmax")


def test_every_operator_of_tflite_micro_has_a_rule_and_every_rule_a_case():
    assert set(TFLITE_MICRO.split()) <= set(RULES)
    assert set(RULES) == {label.partition("/")[0] for label in CASES} | {*TESTED_ELSEWHERE.split()}


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_operators_match_litert(dtype, tmp_path):
    """All the cases are one file. Only uint8 needs kernels that no other test runs, so it runs as
    C, and the others on the interpreter."""
    net, labels = Net(), []
    for label, (types, add) in CASES.items():
        if dtype in types:
            net.gives(*(results := add(net)))
            labels += [label] * len(results)
    net = converted(net, dtype)
    path = net.save(tmp_path / "all.tflite")
    if dtype == "uint8":
        program = tinsmith.compile(path, verify=False)
        outputs, layers = program(*net.example), program.report.layers
    else:
        imported = import_entry_points(path, {"forward": (None, None)})["forward"]
        final = quantize(simplify(imported.graph), Precision.FLOAT32)
        outputs, layers = Interpreter(final.graph).run(net.example), final.layers
    expected = LiteRt(net.model)(*net.example)
    wrong = {}
    for label, right, given in zip(labels, expected, outputs, strict=True):
        # LiteRT's 16-bit functions are tables with few entries.
        codes = 3 if dtype == "int16" else 0.7
        allowed = 1e-5 if right.dtype.kind == "f" else codes if right.dtype == dtype else 0
        if right.shape != given.shape or not distance(right, given) <= allowed:
            wrong[label] = right.shape == given.shape and distance(right, given)
    assert not wrong
    if dtype != "float32":
        in_float = {layer.ops[0] for layer in layers if layer.precision == "float32"}
        assert in_float <= set(WITHOUT_INTEGER_FORM)


def outputs_of(net, tmp_path):
    program = tinsmith.compile(net.save(tmp_path / "net.tflite"), verify=False)
    return program(*net.example), LiteRt(net.model)(*net.example)


def test_changes_of_scale_and_of_type(tmp_path):
    n = Net()
    real, signed = n.input(n.normal(64) * 3), n.input(n.codes(64), 0.05, -7)

    def to(dtype, scale, zero=0):
        return n.tensor([64], dtype, scale, zero)

    unsigned = n.op("QUANTIZE", signed, out=to("uint8", 0.031, 140))
    half = n.op("DEQUANTIZE", n.normal(64).astype(np.float16), out=n.tensor([64]))
    n.gives(
        n.op("QUANTIZE", real, out=to("int16", 1e-4)),
        n.op("QUANTIZE", real, out=to("uint8", 0.02, 3)),
        n.op("QUANTIZE", unsigned, out=to("int8", 0.043, 5)),
        n.op("QUANTIZE", signed, out=to("int16", 0.0013)),
        n.op("DEQUANTIZE", signed),
        n.op("ADD", real, half, options=s.AddOptionsT()),
        # These pass the codes on as they are, whatever the scales say.
        n.op("RESHAPE", signed, [64], out=to("int8", 0.3, 20)),
        n.op("CAST", signed, out="int32"),
    )
    for index, (given, right) in enumerate(zip(*outputs_of(n, tmp_path), strict=True)):
        assert distance(right, given) <= (0.7 if index < 4 else 1e-6), index


def test_4_bit_weights(tmp_path):
    n = Net()
    codes = n.random.integers(-7, 8, (6, 10)).astype(np.int8)
    nibbles = codes.ravel().view(np.uint8) & 15
    weight = n.tensor(codes.shape, "int8", 0.1, data=nibbles[::2] | nibbles[1::2] << 4)
    n.graph.tensors[weight].type = s.TensorType.INT4
    x, out = n.input(n.codes(3, 10), 0.02, 4), n.tensor([3, 6], "int8", 0.06)
    n.gives(n.op("FULLY_CONNECTED", x, weight, None, options=s.FullyConnectedOptionsT(), out=out))
    given, (right,) = outputs_of(n, tmp_path)
    assert distance(right, given) <= 0.5 < right.std()


def test_a_quantized_sum_of_several(tmp_path):
    """Only TFLite Micro has this kernel, so the reference is the sum itself."""
    n = Net()
    n.gives(
        n.op(
            "ADD_N", *(n.input(n.codes(50), 0.1) for _ in range(4)), out=n.tensor([50], "int8", 0.3)
        )
    )
    program = tinsmith.compile(n.save(tmp_path / "net.tflite"), verify=False)
    exact = np.clip(np.sum(n.example, 0) / 3, -128, 127)
    assert np.abs(program(*n.example) - exact).max() < 0.6
    assert {layer.precision for layer in program.report.layers} <= {"int8", "a16w8"}
