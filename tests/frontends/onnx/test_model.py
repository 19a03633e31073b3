"""An ONNX file through the public interface, from compiling to exporting."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tinsmith
from tests.support.onnx_models import assert_close, in_onnx_runtime, noise, parsed, saved

TEXT = """g (float[N, 3, 8, 8] image, float[N, 4] shift)
    => (float[N, 4] scores, float[N, 4, 6, 6] map) {
    ["/body/conv"] h = Conv(image, w)  ["/body/relu"] map = Relu(h)
    ["/head/pool"] pooled = GlobalAveragePool(map)  flat = Flatten(pooled)
    ["/head/add"] scores = Add(flat, shift)
}"""
INPUTS = noise(2, 3, 8, 8), noise(2, 4)
CALIBRATION = [(noise(2, 3, 8, 8, seed=seed), noise(2, 4, seed=seed)) for seed in range(8)]


def model(seed=0):
    return parsed(TEXT, w=noise(4, 3, 3, 3, seed=seed))


@pytest.fixture
def path(tmp_path):
    return saved(model(), tmp_path)


def test_a_program_takes_and_gives_arrays_in_the_files_order(path, tmp_path):
    program = tinsmith.compile(path, {"shift": INPUTS[1], "image": INPUTS[0]})
    program.save(tmp_path / "model.tin")
    for run in (program, tinsmith.load(tmp_path / "model.tin")):
        for pair in zip(run(*CALIBRATION[3]), in_onnx_runtime(path, CALIBRATION[3]), strict=True):
            assert_close(*pair)
    assert "dimension 0 of image is fixed at the example's 2" in str(program.report)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (None, r"image is float32 \[N, 3, 8, 8\], and an example must fix"),
        ((noise(2, 3, 8, 9), INPUTS[1]), r"but the example is float32 \[2, 3, 8, 9\]"),
        ((INPUTS[0].astype(float), INPUTS[1]), "but the example is float64"),
        (INPUTS[:1], "inputs are image, shift"),
    ],
)
def test_an_example_that_does_not_fit_is_explained(path, example, message):
    with pytest.raises(tinsmith.InputError, match=message):
        tinsmith.compile(path, example)


def test_layers_and_their_groups_go_by_the_files_names(path):
    program = tinsmith.compile(
        path,
        INPUTS,
        precision="int8",
        calibration=CALIBRATION,
        module_precision={"/head": "float32"},
    )
    precisions = {layer.origin.module: layer.precision for layer in program.report.layers}
    assert (precisions["/body/conv"], precisions["/head/pool"]) == ("int8", "float32")
    assert program.report.sqnr_db > 30


def test_verify_names_the_layer_that_has_changed(path, tmp_path):
    program = tinsmith.compile(path, INPUTS)
    assert program.verify(against=path).passed
    found = program.verify(against=saved(model(seed=1), tmp_path, "other.onnx"))
    assert not found.passed and "/body/conv" in str(found)


def test_tiny_probabilities_are_judged_by_what_onnx_runtime_can_compute(tmp_path):
    text = "g (float[64] x) => (float[64] y) { z = Add(x, bias)  y = Sigmoid(z) }"
    program = tinsmith.compile(saved(parsed(text, bias=np.float32(-15)), tmp_path))
    expected = 1 / (1 + np.exp(15 - noise(64).astype(float)))
    np.testing.assert_allclose(program(noise(64)), expected, rtol=1e-5)
    assert not program.verify(against=saved(parsed(text, bias=np.float32(-12)), tmp_path)).passed


def test_the_commands_never_import_torch(path, tmp_path):
    np.savez(tmp_path / "example.npz", image=INPUTS[0], shift=INPUTS[1])
    script = """
import sys, typer.main
from tinsmith import cli
for line in (
    "compile model.onnx --example-inputs example.npz -o model.tin",
    "verify model.tin --against model.onnx",
    "export model.tin -o firmware",
):
    assert not typer.main.get_command(cli.app).main(line.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "firmware" / "model.c").exists()


def test_external_data_is_found_from_any_folder_and_through_a_cache_of_links(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in (blobs, snapshot):
        folder.mkdir()
    onnx.save(model(), blobs / "a", save_as_external_data=True, location="w.bin", size_threshold=0)
    expected = in_onnx_runtime(model(), INPUTS)[0]
    assert_close(tinsmith.compile(blobs / "a", INPUTS)(*INPUTS)[0], expected)
    (snapshot / "model.onnx").symlink_to(blobs / "a")
    (snapshot / "w.bin").symlink_to((blobs / "w.bin").rename(blobs / "b"))
    assert_close(tinsmith.compile(snapshot / "model.onnx", INPUTS)(*INPUTS)[0], expected)


def test_nodes_may_be_out_of_order_or_unused_and_weights_may_be_listed_as_inputs(tmp_path):
    text = """g (float[3] x, float[3] w) => (float[3] y) {
        y = Mul(h, w)  unused = RandomUniformLike(x)  h = Neg(x)
    }"""
    program = tinsmith.compile(saved(parsed(text, w=noise(3)), tmp_path))
    assert_close(program(np.ones(3, np.float32)), -noise(3))


def test_names_from_the_file_stay_text(tmp_path):
    nasty = 'a*/\n#error "x" <script>alert(1)</script> ??/\\'
    built = parsed("g (float[3] x) => (float[3] y) { y = Relu(x) }")
    node = built.graph.node[0]
    node.name = node.input[0] = built.graph.input[0].name = nasty
    node.output[0] = built.graph.output[0].name = nasty * 20
    program = tinsmith.compile(saved(built, tmp_path), target="portable")
    program.export(tmp_path / "c")
    sources = (tmp_path / "c").glob("*.c")
    subprocess.run(["cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", *sources], check=True)
    page = program.report._repr_html_()
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page
