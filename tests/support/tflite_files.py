"""Builds `.tflite` files with the schema's object interface, and runs them in LiteRT.

A test describes a float network. `converted` then does what TensorFlow's converter would: it runs
the network to find each tensor's shape and range, and quantizes it by TFLite's rules.
"""

import copy

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

TYPES = {
    np.dtype(name.lower()): getattr(schema.TensorType, name)
    for name in ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
}
FLOAT = schema.TensorType.FLOAT32

# The places of the activation, the weight and the bias, and the weight's axis of output channels.
WEIGHTED = {
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
FIXED_RANGES = {
    "SOFTMAX": (0, 1),
    "LOGISTIC": (0, 1),
    "TANH": (-1, 1),
    "L2_NORMALIZATION": (-1, 1),
    "LOG_SOFTMAX": (-255 / 16, 1 / 16),
}
ONE_SCALE = (
    "AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE"
    " DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP EXPAND_DIMS FILL GATHER GATHER_ND MAXIMUM MAX_POOL_2D"
    " MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_BILINEAR"
    " RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH"
    " SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK"
)
NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


class Net:
    """One subgraph. A tensor is its index, and an array or a list stands for a new constant."""

    def __init__(self, model=None):
        self.model = model or schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.index = len(self.model.subgraphs)
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)
        self.random = np.random.default_rng(self.index)
        self.example = []

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, data=None, **fields):
        fields = {"name": f"t{self.index}_{len(self.graph.tensors)}", **fields}
        kind = schema.TensorType.RESOURCE if dtype == "resource" else TYPES[np.dtype(dtype)]
        self.graph.tensors.append(tensor := schema.TensorT(list(shape), kind, **fields))
        if scale is not None:
            set_scales(tensor, scale, zero)
        if data is not None:
            set_data(self.model, tensor, data)
        return np.int32(len(self.graph.tensors) - 1)

    def constant(self, data, scale=None, zero=0):
        if not isinstance(data, np.ndarray):
            data = np.array(data)
            data = data.astype({"i": np.int32, "f": np.float32}.get(data.dtype.kind, data.dtype))
        return self.tensor(data.shape, data.dtype, scale, zero, data)

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def codes(self, *shape, dtype=np.int8):
        largest = np.iinfo(dtype).max
        return self.random.integers(-largest, largest, shape, dtype, endpoint=True)

    def input(self, example, scale=None, zero=0, **fields):
        self.example.append(example)
        self.graph.inputs.append(self.tensor(example.shape, example.dtype, scale, zero, **fields))
        return self.graph.inputs[-1]

    def x(self, *shape):
        return self.input(self.normal(*shape))

    def op(self, name, *inputs, options=None, out="float32", version=1):
        """`out` is the result's dtype or its tensor, or a list of those for several results."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        version += name == "BROADCAST_TO"  # It has no version 1.
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
        operands = [
            -1 if x is None else x if isinstance(x, np.int32) else self.constant(x) for x in inputs
        ]
        results = [
            x if isinstance(x, np.int32) else self.tensor(dtype=x)
            for x in (out if isinstance(out, list) else [out])
        ]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, operands, results)
        if isinstance(options, bytes):
            operator.customOptions = list(options)
        elif options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.graph.operators.append(operator)
        return results if isinstance(out, list) else results[0]

    def gives(self, *outputs):
        self.graph.outputs += outputs
        return self

    def save(self, path):
        path.write_bytes(packed(self.model))
        return path


def set_scales(tensor, scales, zero=0, axis=0):
    scales = np.atleast_1d(np.asarray(scales, np.float32))
    zeros = np.full(len(scales), zero, np.int64)
    tensor.quantization = schema.QuantizationParametersT(None, None, scales, zeros)
    tensor.quantization.quantizedDimension = axis


def set_data(model, tensor, data):
    tensor.buffer, tensor.type = len(model.buffers), TYPES[data.dtype]
    model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))


def packed(model):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class LiteRt:
    """LiteRT's reference kernels, in this process. A call gives a list of the outputs."""

    def __init__(self, model):
        self.interpreter = Interpreter(
            model_content=packed(model),
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        self.graph = model.subgraphs[0]
        self.interpreter.allocate_tensors()

    def __call__(self, *inputs):
        for index, array in zip(self.graph.inputs, inputs, strict=True):
            self.interpreter.set_tensor(int(index), array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(int(index)) for index in self.graph.outputs]


def converted(net, dtype):
    """Returns the network with every shape declared, and its floats as `dtype`."""
    runtime, net = LiteRt(net.model), copy.deepcopy(net)
    runtime(*net.example)
    tensors, ranges = net.graph.tensors, {}
    arrays = {}
    for index, tensor in enumerate(tensors):
        tensor.shape = runtime.interpreter._get_tensor_details(index, 0)["shape"].tolist()
        if tensor.type == FLOAT and dtype != "float32":
            arrays[index] = runtime.interpreter.get_tensor(index)
            ranges[index] = [arrays[index].min(initial=0), arrays[index].max(initial=0)]
    calls = [
        (NAMES[net.model.operatorCodes[call.opcodeIndex].builtinCode], call)
        for call in net.graph.operators
    ]
    for name, call in calls * 2:
        if name in ONE_SCALE.split():
            group = [ranges[index] for index in (*call.inputs, *call.outputs) if index in ranges]
            for span in group:
                span[:] = min(low for low, _ in group), max(high for _, high in group)
    fixed = {call.outputs[0]: FIXED_RANGES[name] for name, call in calls if name in FIXED_RANGES}
    for index, span in ranges.items():
        _quantize(tensors[index], *fixed.get(index, span), np.dtype(dtype), index in fixed)
        if tensors[index].buffer:
            set_data(net.model, tensors[index], _encoded(tensors[index], arrays[index], dtype))
    for name, call in calls if ranges else ():
        if name in WEIGHTED and tensors[call.inputs[1]].buffer:
            _quantize_layer(net, [*call.inputs, -1], WEIGHTED[name], arrays, dtype)
    net.example = [
        _encoded(tensors[index], x, dtype) if index in ranges else x
        for index, x in zip(net.graph.inputs, net.example, strict=True)
    ]
    return net


def _quantize(tensor, low, high, dtype, is_fixed):
    tensor.type = TYPES[dtype]
    if dtype == np.int16:
        set_scales(tensor, (max(-low, high) or 1) / (32767 + is_fixed))
    else:
        scale = (high - low or 1) / (255 + is_fixed)
        set_scales(tensor, scale, round(-low / scale) + np.iinfo(dtype).min)


def _encoded(tensor, real, dtype):
    limits, quantization = np.iinfo(dtype), tensor.quantization
    codes = np.rint(real / quantization.scale[0]) + quantization.zeroPoint[0]
    return np.asarray(codes.clip(limits.min, limits.max), dtype)


def _quantize_layer(net, inputs, places, arrays, dtype):
    """uint8 weights keep their one scale and zero point. Others get a scale for each channel."""
    tensors, (x, weight, bias), axis = net.graph.tensors, (inputs[i] for i in places[:3]), places[3]
    if dtype != "uint8":
        real = arrays[weight]
        others = tuple(other for other in range(real.ndim) if other != axis)
        scales = np.abs(real).max(others, keepdims=True) / 127
        set_scales(tensors[weight], scales.ravel(), axis=axis)
        set_data(net.model, tensors[weight], np.rint(real / scales).astype(np.int8))
    if bias >= 0:
        scales = tensors[weight].quantization.scale * tensors[x].quantization.scale
        set_scales(tensors[bias], scales)
        wide = np.int64 if dtype == "int16" else np.int32
        set_data(net.model, tensors[bias], np.rint(arrays[bias] / scales).astype(wide))


def distance(expected, actual):
    """Returns the RMS of the difference, which for codes is in codes."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return float(np.sqrt(np.mean(np.square(expected.astype(np.float64) - actual))))


def small_cnn():
    """A residual network with a depthwise layer, whose layers have names."""
    n = Net()
    same = {"strideW": 1, "strideH": 1, "fusedActivationFunction": 1}

    def layer(name, operator, *inputs, options=None):
        return n.op(operator, *inputs, options=options, out=n.tensor(name=name))

    x = n.input(n.normal(1, 8, 8, 3), name="image")
    conv, depthwise = schema.Conv2DOptionsT(**same), schema.DepthwiseConv2DOptionsT(**same)
    depthwise.depthMultiplier = 1
    x = layer(
        "stem/Relu;stem/Conv", "CONV_2D", x, n.normal(8, 3, 3, 3) / 5, n.normal(8), options=conv
    )
    y = layer(
        "mix", "DEPTHWISE_CONV_2D", x, n.normal(1, 3, 3, 8) / 3, n.normal(8), options=depthwise
    )
    x = layer("sum", "ADD", x, y, options=schema.AddOptionsT(potScaleInt16=False))
    x = layer("pool", "MAX_POOL_2D", x, options=schema.Pool2DOptionsT(1, 2, 2, 2, 2))
    return n.gives(layer("logits", "FULLY_CONNECTED", x, n.normal(12, 128) / 11, n.normal(12)))
