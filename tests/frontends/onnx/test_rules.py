"""Seeded draws of the operators with many settings, which ONNX's node tests cover only thinly."""

import random

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.support.onnx_models import (
    assert_close,
    assert_matches_onnx_runtime,
    interpreted,
    noise,
    saved,
    simplified,
)
from tinsmith.ops.pooling import Resize


def one_node(folder, operator, x, *constants, outputs=1, opset=19, domain="", **attributes):
    names = ["" if array is None else f"c{index}" for index, array in enumerate(constants)]
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *names], results, domain=domain, **attributes)],
        "graph",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(np.asarray(a), n)
            for n, a in zip(names, constants, strict=True)
            if n
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return saved(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder)


def check(folder, operator, x, *constants, **settings):
    assert_matches_onnx_runtime(one_node(folder, operator, x, *constants, **settings), [x])


def window(draw, rank):
    size = [draw.randint(2, 3) for _ in range(rank)]
    settings = {"kernel_shape": size, "strides": [draw.randint(1, n) for n in size]}
    if draw.random() < 0.4:
        return settings | {"auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER"])}
    dilations = [draw.randint(1, 2) for _ in size]
    return settings | {"pads": [draw.randrange(n) for n in size * 2], "dilations": dilations}


def image(draw, rank, channels=4):
    return noise(2, channels, *(draw.randint(5, 8) for _ in range(rank)))


@pytest.mark.parametrize("seed", range(12))
def test_convolutions(seed, tmp_path):
    draw, rank = random.Random(seed), 1 + seed % 3
    x, settings, groups = image(draw, rank), window(draw, rank), draw.choice([1, 2, 4])
    weight = noise(4, 4 // groups, *settings["kernel_shape"])
    check(tmp_path, "Conv", x, weight, noise(4), group=groups, **settings)
    if "pads" in settings:
        settings["output_padding"] = [draw.randrange(n) for n in settings["strides"]]
    check(tmp_path, "ConvTranspose", x, weight, group=groups, **settings)


@pytest.mark.parametrize("seed", range(18))
def test_pools(seed, tmp_path):
    draw, rank = random.Random(seed), 1 + seed % 3
    x, settings = image(draw, rank), window(draw, rank)
    settings["ceil_mode"] = draw.randrange(2) if "pads" in settings else 0
    check(tmp_path, "MaxPool", x, outputs=2, storage_order=seed % 2, **settings)
    check(tmp_path, "LpPool", x, p=draw.randint(1, 3), **settings)
    check(tmp_path, "AveragePool", x, **settings)
    settings.pop("dilations", None)
    check(tmp_path, "AveragePool", x, count_include_pad=1, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "placing",
    ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"],
)
def test_resizes(mode, placing, tmp_path):
    draw = random.Random(mode + placing)
    for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
        x = image(draw, 2)
        settings = {
            "mode": mode,
            "coordinate_transformation_mode": placing,
            "nearest_mode": rounding,
        }
        sizes = [2, 4, draw.randint(2, 17), draw.randint(2, 17)]
        check(tmp_path, "Resize", x, None, None, sizes, **settings)
        factors = [2, 3] if placing == "align_corners" else [0.6, 1.5, 2, 2.3]
        check(tmp_path, "Resize", x, None, np.float32([1, 1, *draw.sample(factors, 2)]), **settings)


@pytest.mark.parametrize("scales", [[1, 1, 2, 2], [1, 2, 2, 1]])
@pytest.mark.parametrize(
    ("mode", "placing"),
    [
        ("nearest", "asymmetric"),
        ("nearest", "half_pixel"),
        ("linear", "half_pixel"),
        ("linear", "align_corners"),
    ],
)
def test_the_usual_resizes_stay_whole_in_either_layout(scales, mode, placing, tmp_path):
    x, settings = noise(1, 5, 6, 7), {"mode": mode, "coordinate_transformation_mode": placing}
    path = one_node(tmp_path, "Resize", x, None, np.float32(scales), **settings)
    assert any(isinstance(node.op, Resize) for node in simplified(path, [x]).nodes)
    assert_matches_onnx_runtime(path, [x])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.int32([4, 2, 1])])
@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        ("LSTM", {}),
        ("LSTM", {"peepholes": True, "clip": 0.8}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        (
            "GRU",
            {
                "activations": ["HardSigmoid", "Tanh"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_recurrent_layers(operator, settings, lengths, direction, tmp_path):
    ways, rows = 1 + (direction == "bidirectional"), 5 * {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    settings = {k: v * ways if isinstance(v, list) else v for k, v in settings.items()}
    states = [noise(ways, 3, 5, seed=seed) for seed in range(1 + (operator == "LSTM"))]
    peepholes = [noise(ways, 15)] if settings.pop("peepholes", False) else []
    weights = noise(ways, rows, 2), noise(ways, rows, 5) / 2, noise(ways, 2 * rows)
    settings |= {"hidden_size": 5, "direction": direction, "outputs": 1 + len(states)}
    check(tmp_path, operator, noise(4, 3, 2), *weights, lengths, *states, *peepholes, **settings)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,jk", [(2, 3, 4), (4, 5)]),
        ("...i,...i->...", [(2, 1, 4), (1, 3, 4)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 3), (1, 4)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(equation, shapes, tmp_path):
    arrays = [noise(*shape) for shape in shapes]
    path = one_node(tmp_path, "Einsum", *arrays, equation=equation)
    assert_close(interpreted(path, arrays[:1])[0], np.einsum(equation, *arrays))


def test_slices_clamp_their_ends(tmp_path):
    draw, ends = random.Random(0), [-(2**63), -9, -5, -1, 0, 2, 5, 9, 2**62]
    for _ in range(40):
        start, end, step = draw.choice(ends), draw.choice(ends), draw.choice([-3, -1, 1, 2])
        check(tmp_path, "Slice", noise(2, 5), [start], [end], [-1], [step])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding(mode, tmp_path):
    check(tmp_path, "Pad", noise(3, 4, 5), [0, 2, -1, 1, 0, 3], np.float32(1.5), mode=mode)


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_changed_its_axes_in_opset_13(operator, opset, tmp_path):
    check(tmp_path, operator, noise(2, 3, 4), opset=opset)
    check(tmp_path, operator, noise(2, 3, 4), axis=1, opset=opset)


def test_attributes_that_later_became_inputs(tmp_path):
    x = noise(1, 3, 4, 4)
    check(tmp_path, "Squeeze", x, axes=[0], opset=11)
    check(tmp_path, "Split", x, split=[1, 3], axis=-1, outputs=2, opset=11)
    check(tmp_path, "ReduceSum", x, axes=[1, -1], keepdims=0, opset=11)
    check(tmp_path, "Clip", x, min=-0.5, max=0.5, opset=9)
    check(tmp_path, "Pad", x, pads=[0, 0, 1, 2] * 2, value=2.0, opset=9)
    check(tmp_path, "Slice", x, starts=[1], ends=[3], axes=[2], opset=9)
    check(tmp_path, "Upsample", x, np.float32([1, 1, 2, 3]), mode="linear", opset=9)
    check(tmp_path, "Resize", x, np.float32([1, 1, 0.6, 2]), opset=10)


@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_attention_with_shared_heads_a_cache_and_a_mask(softcap, tmp_path):
    k, v, past = noise(1, 2, 3, 8), noise(1, 2, 3, 8, seed=1), noise(1, 2, 4, 8)
    settings = {"is_causal": 1, "softcap": softcap, "outputs": 3, "opset": 23}
    check(tmp_path, "Attention", noise(1, 4, 3, 8), k, v, noise(3, 7), past, -past, **settings)


def test_onnx_runtimes_fused_operators(tmp_path):
    x, random_, own = noise(2, 3, 40), np.random.default_rng(0), {"domain": "com.microsoft"}
    check(tmp_path, "BiasGelu", x, noise(40), **own)
    check(tmp_path, "FastGelu", x, **own)
    check(tmp_path, "QuickGelu", x, **own)
    check(tmp_path, "SkipLayerNormalization", x, x * x, *noise(3, 40), **own)
    packed, zeros = (random_.integers(256, size=s, dtype=np.uint8) for s in [(5, 3, 8), (5, 2)])
    for given in (None, zeros):
        check(
            tmp_path, "MatMulNBits", x, packed, noise(5, 3), given, K=40, N=5, block_size=16, **own
        )
    weight = random_.integers(-128, 128, (40, 5), np.int8)
    check(tmp_path, "DynamicQuantizeMatMul", x, weight, np.abs(noise(5)), None, noise(5), **own)
