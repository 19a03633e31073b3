"""All that follows the import works for a `.tflite` as it does for PyTorch."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import tinsmith
from tests.support.tflite_files import (
    LiteRt,
    Net,
    converted,
    distance,
    set_data,
    set_scales,
    small_cnn,
)
from tests.support.tools import require_module, require_program
from tinsmith.frontends.tflite import RULES
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Weighted
from tinsmith.program.program import model_of
from tinsmith.report import page


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    net = converted(small_cnn(), "int8")
    return net, net.save(tmp_path_factory.mktemp("tflite") / "cnn.tflite")


def test_an_int8_file_takes_and_gives_its_own_codes(cnn, tmp_path):
    net, path = cnn
    program = tinsmith.compile(path, calibration=[net.example[0]])
    report, tensors = program.report, net.graph.tensors
    measured = distance(LiteRt(net.model)(*net.example)[0], program(*net.example))
    assert report.distance_codes == pytest.approx(measured, abs=1e-3)
    assert measured < 1
    assert (report.precision, report.warning) == ("int8", None)
    assert "codes RMS" in str(report)
    assert [layer.origin.module for layer in report.layers] == ["stem/Relu", "mix", "sum", "logits"]

    stem = next(n for n in model_of(program).graph.nodes if isinstance(n.op, Weighted))
    own = tensors[net.graph.operators[0].inputs[1]]
    assert stem.inputs[1].data.tobytes() == net.model.buffers[own.buffer].data.tobytes()
    np.testing.assert_allclose(
        stem.inputs[1].type.quantization.scales, own.quantization.scale, 1e-6
    )

    header = (program.export(tmp_path, "net") / "net.h").read_text()
    for port, index in (("INPUT", net.graph.inputs[0]), ("OUTPUT", net.graph.outputs[0])):
        assert f"{port}_0_ZERO_POINT ({tensors[index].quantization.zeroPoint[0]})" in header
    with pytest.raises(tinsmith.InputError, match="takes codes"):
        tinsmith.compile(path, net.example[0].astype(np.float32))


@pytest.mark.parametrize("target", ["cortex-m4", "tosa"])
def test_other_targets_give_the_same_codes(cnn, target):
    require_module("tosa_tools") if target == "tosa" else require_program("qemu-system-arm")
    net, path = cnn
    program = tinsmith.compile(path, target=target, verify=False, strict=target == "tosa")
    assert np.array_equal(program(*net.example), tinsmith.compile(path, verify=False)(*net.example))


def test_the_command_line_compiles_and_verifies_without_torch(cnn, tmp_path):
    net, path = cnn
    np.save(tmp_path / "codes.npy", net.example[0])
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from tinsmith.cli import main\n"
        "for line in sys.argv[1:]:\n"
        "    sys.argv = ['tinsmith', *line.split()]\n"
        "    try: main()\n"
        "    except SystemExit as end: assert not end.code"
    )
    commands = (
        f"compile {path} -o net.tin --example-inputs codes.npy",
        "export net.tin -o firmware",
        f"verify net.tin --against {path} --inputs codes.npy --json",
    )
    run = subprocess.run(
        [sys.executable, "-c", script, *commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout[run.stdout.index("\n{") :])["passed"]


def test_images_become_the_codes_of_an_int8_input(cnn, tmp_path):
    require_module("PIL")
    from PIL import Image

    net, path = cnn
    Image.fromarray((net.example[0][0] + np.int16(128)).astype(np.uint8)).save(tmp_path / "a.png")
    program = tinsmith.compile(path, calibration=tinsmith.ImageFolder(tmp_path), verify=False)
    assert np.array_equal(model_of(program).example[0], net.example[0])


def test_verify_notices_another_file(cnn, tmp_path):
    net, path = cnn
    other = copy.deepcopy(net)
    weight = other.graph.tensors[other.graph.operators[1].inputs[1]]
    set_data(other.model, weight, other.codes(*weight.shape))
    result = tinsmith.compile(path).verify(other.save(tmp_path / "other.tflite"))
    assert not result.passed
    assert "mix" in str(result)


def test_a_wrong_rule_is_found_at_its_layer(cnn, monkeypatch):
    monkeypatch.setitem(RULES, "ADD", lambda b, op, x, y: c.add(b, x, c.mul(b, y, 0.8)))
    with pytest.raises(tinsmith.MismatchError, match=r"(?s)codes RMS.*in sum: ADD"):
        tinsmith.compile(cnn[1])


def test_a_float_file_is_calibrated_and_its_batch_is_the_examples(tmp_path):
    net = converted(small_cnn(), "float32")
    for tensor in net.graph.tensors:
        tensor.shapeSignature = None if tensor.buffer else [-1, *tensor.shape[1:]]
    path, images = net.save(tmp_path / "net.tflite"), net.normal(24, 8, 8, 3)
    program = tinsmith.compile(path, images[:3], precision="int8", calibration=images)
    assert program(images[:3]).shape == (3, 12)
    assert program.report.sqnr_db > 25
    assert program.report.distance_codes is None
    with pytest.raises(tinsmith.InputError, match=r"shape \(any, 8, 8, 3\)"):
        tinsmith.compile(path, images[:, :7])


def test_dynamic_range_weights_stay_bytes_or_take_another_precision(tmp_path):
    n = Net()
    x = n.x(1, 5, 5, 16)
    for size in (3, 1):
        weight = n.constant(n.codes(16, size, size, 16), 1e-3)
        set_scales(n.graph.tensors[weight], np.linspace(1e-3, 2e-3, 16))
        x = n.op("CONV_2D", x, weight, n.normal(16), options=s.Conv2DOptionsT(0, 1, 1, 1))
    weight, options = n.constant(n.codes(64, 400), 1e-3), s.FullyConnectedOptionsT()
    path = n.gives(n.op("FULLY_CONNECTED", x, weight, None, options=options)).save(tmp_path / "net")
    report = tinsmith.compile(path).report
    assert report.sqnr_db > 30
    assert report.weight_bytes < 2 * 64 * 400
    data = n.normal(16, 5, 5, 16)
    report = tinsmith.compile(path, precision="int8", calibration=data).report
    assert {layer.precision for layer in report.layers} == {"int8"}


def test_names_from_the_file_stay_text(cnn, tmp_path):
    require_program("gcc")
    net = copy.deepcopy(cnn[0])
    for index, tensor in enumerate(net.graph.tensors):
        text = f'*/ #error {index}\n#error "<script>alert(1)</script> ??/ {{{{7*7}}}} \\'
        tensor.name = text.encode() + b"\xff\x00\x1b[31m" * (index % 2)
    program = tinsmith.compile(net.save(tmp_path / "net.tflite"), verify=False)
    sources = program.export(tmp_path / "out").glob("*.c")
    subprocess.run(["gcc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", *sources], check=True)
    assert "<script>alert" not in page.document("net", program.report, None)
    assert "\x1b" not in str(program.report)
