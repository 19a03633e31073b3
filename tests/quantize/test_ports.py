"""Inputs and outputs: scales for each channel, folded normalization, and a camera's bytes."""

import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.quantized import has_floats, quantized, random_samples, worst_sqnr_db
from tests.support.random_graphs import kinds, layer, tensor, traced, weights, window
from tests.support.tools import require_module, require_program
from tinsmith.ir import DType, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.movement import Pad
from tinsmith.quantize.samples import run
from tinsmith.verify.comparison import sqnr_db

MEAN, SPREAD = np.float32([[98000, -12, 0.004]]), np.float32([[600, 5, 0.001]])


def readings(count, seed):
    noise = np.random.default_rng(seed).uniform(-2, 2, (count, 1, 3)).astype(np.float32)
    return MEAN + SPREAD * noise


def normalized_inside(b, x):
    return layer(b, Linear(), c.div(b, c.sub(b, x, constant(MEAN)), constant(SPREAD)), 8)


def normalized_in_the_weights(b, x):
    weight = weights(8, 3).data / SPREAD
    return b.add(Linear(), x, constant(weight), constant(-weight @ MEAN[0]))


def from_two_inputs(b, x, y):
    return normalized_inside(b, c.concat(b, [x, y], 1))


@pytest.mark.parametrize("network", [normalized_inside, normalized_in_the_weights, from_two_inputs])
def test_sensors_in_raw_units_get_a_scale_each(network):
    cuts = [1] if network is from_two_inputs else []
    seen, unseen = ([tuple(np.split(x, cuts, 1)) for x in readings(100, seed)] for seed in (0, 1))
    graph = traced(network, *(tensor(*x.shape) for x in seen[0]))
    result = quantized(graph, samples=seen)
    assert [layer.precision for layer in result.layers] == ["int8"]
    assert not has_floats(result.graph)
    assert worst_sqnr_db(graph, result, unseen) > 35


def boxes_and_scores(b, x):
    y = c.unary(b, UnaryFunction.SIGMOID, layer(b, Linear(), x, 7))
    parts = [c.mul(b, c.narrow(b, y, 1, 0, 4), 500.0), c.narrow(b, y, 1, 4, 3)]
    return c.move_axis(b, c.concat(b, parts, 1), 1, 0)


def units_in_the_weights(b, x):
    units = np.float32([[300]] * 4 + [[0.05]] * 3)
    y = b.add(Linear(), x, constant(weights(7, 8).data * units), constant(0 * units[:, 0]))
    return c.move_axis(b, y, 1, 0)


@pytest.mark.parametrize("network", [boxes_and_scores, units_in_the_weights])
def test_each_part_of_an_output_keeps_its_bits(network):
    graph = traced(network, tensor(20, 8))
    result, (sample,) = quantized(graph), random_samples(graph, 1, seed=1)
    (expected,), (actual,) = run(graph, sample), run(result.graph, sample)
    assert result.graph.outputs[0].dtype is DType.INT8
    assert min(sqnr_db(expected[part], actual[part]) for part in (slice(4), slice(4, 7))) > 30


def test_ports_that_lose_nothing_keep_one_scale():
    """One input channel is small and hardly matters, and one class never occurs."""

    def network(b, x):
        logits = b.add(Linear(), x, weights(4, 3), constant([0, 0, 0, -12], x.dtype))
        return c.unary(b, UnaryFunction.SIGMOID, logits)

    graph = traced(network, tensor(20, 3))
    samples = [(x * np.float32([1, 1, 0.01]),) for (x,) in random_samples(graph)]
    result = quantized(graph, samples=samples).graph
    assert [port.type.quantization.axis for port in (*result.inputs, *result.outputs)] == [None] * 2


def test_logits_keep_one_scale_though_some_lie_near_zero():
    graph = traced(lambda b, x: layer(b, Linear(), c.mul(b, x, 0.01), 200), tensor(1, 8))
    assert quantized(graph).graph.outputs[0].type.quantization.axis is None


@pytest.mark.parametrize("mean", [[0, 0, 0], [0.5, 0.5, 0.5], [0.6, 0.4, 0.2]])
@pytest.mark.parametrize(("padding", "letterbox"), [(0, 0), (1, 0), (1, 2)])
def test_a_cameras_bytes_fold_into_the_first_layer(mean, padding, letterbox):
    def network(b, frame):
        x = c.div(b, c.cast(b, frame, DType.FLOAT32), 255.0)
        x = b.add(Pad(((0, 0), (letterbox, 0), (0, 0), (0, 0)), 114 / 255), x)
        x = c.div(
            b, c.sub(b, x, constant([[[mean]]], x.dtype)), constant([[[[0.2, 0.3, 0.25]]]], x.dtype)
        )
        return layer(b, Conv(window(3, 3, padding=padding)), x, 4)

    graph = traced(network, tensor(1, 6, 5, 3, dtype=DType.UINT8))
    frames = [(x,) for x in np.random.default_rng(0).integers(0, 256, (32, 1, 6, 5, 3), np.uint8)]
    result = quantized(graph, samples=frames[:16])
    assert result.graph.inputs[0].type == graph.inputs[0].type
    assert not has_floats(result.graph)
    counts = kinds(result.graph)
    assert (counts["Rescale"], counts["Table"], counts["QuantizedAdd"]) == (1, 0, 0)
    assert worst_sqnr_db(graph, result, frames[16:]) > 35


class Camera(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, 2, 1)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))

    def forward(self, frame):
        return self.conv((frame.permute(0, 3, 1, 2).float() / 255 - self.mean) / 0.22)


@pytest.mark.parametrize("target", ["cortex-m4", "ethos-u55-128"])
def test_a_camera_is_one_integer_region(target):
    """`compile` itself checks that the target gives the interpreter's bits."""
    require_program("arm-none-eabi-gcc", "qemu-system-arm")
    require_module("ethosu")
    frames = [(torch.randint(256, (1, 8, 12, 3), dtype=torch.uint8),) for _ in range(8)]
    report = tinsmith.compile(Camera().eval(), frames[0], target, "int8", frames).report
    assert [partition.target for partition in report.partitions] == [target]
    assert report.checked_on
    assert report.sqnr_db > 35


class Sensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, x):
        normal = (x - torch.from_numpy(MEAN)) / torch.from_numpy(SPREAD)
        return self.layer(normal) * torch.tensor([900, 0.01])


FIRMWARE = """
#include <math.h>
#include <stdio.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
static const float scales[] = NET_INPUT_0_SCALES, offsets[] = NET_INPUT_0_OFFSETS;
static const float output_scales[] = NET_OUTPUT_0_SCALES, reading[] = {98500.f, -15.f, 0.0052f};
int main(void) {
    net_init(arena);
    for (int i = 0; i < 3; i++) {
        int k = i / NET_INPUT_0_SCALE_STRIDE % NET_INPUT_0_SCALE_COUNT;
        float steps = rintf((reading[i] - offsets[k]) / scales[k]);
        net_input_0(arena)[i] = (int8_t)(steps + NET_INPUT_0_ZERO_POINT);
    }
    net_run(arena);
    for (int i = 0; i < 2; i++)
        printf("%.9g ", (net_output_0(arena)[i] - NET_OUTPUT_0_ZERO_POINT) * output_scales[i]);
}
"""


def test_firmware_can_encode_from_the_header_alone(tmp_path):
    torch.manual_seed(0)
    model, data = Sensors().eval(), [(torch.from_numpy(x),) for x in readings(64, 0)]
    tinsmith.compile(model, data[0], "portable", "int8", data).save(tmp_path / "net.tin")
    program = tinsmith.load(tmp_path / "net.tin")
    program.export(folder := tmp_path / "net", "net")
    (tmp_path / "main.c").write_text(FIRMWARE)
    sources = [tmp_path / "main.c", folder / "net.c", folder / "net_weights.c"]
    subprocess.run(["cc", "-I", folder, *sources, "-lm", "-o", tmp_path / "main"], check=True)
    printed = np.float32(subprocess.check_output([tmp_path / "main"]).split())
    assert program.verify(model, inputs=data).passed
    reading = torch.tensor([[98500, -15, 0.0052]])
    np.testing.assert_array_equal(printed, program(reading)[0])
    assert (np.abs(printed - model(reading)[0].detach().numpy()) < [30, 3e-4]).all()
