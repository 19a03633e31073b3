"""The target `linx`. Its C++ runs on stand-in headers that enforce the dialect's rules."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.support.tile_cases import DecoderBlock, assert_matches_pytorch
from tests.support.tools import require_program
from tinsmith import tile
from tinsmith.backends.pto import linx
from tinsmith.files import write_folder
from tinsmith.tile.definition import launch
from tinsmith.tile.harness import make_inputs
from tinsmith.tile.library import KERNELS

HEADERS = Path(__file__).parent / "linx"
REFUSED = {"gather": "gathers rows", "top_k": "rounds to int32"}
RMS_NORM_SHAPES = [(13, 300), (1, 7), (3, 9001)]


@tile.kernel(capacity=(16, 32))
def composed(rows, columns):
    """It has everything that the dialect lacks, and that is composed of what it has."""
    a, b = (tile.input(name, "float32", rows, columns) for name in "ab")
    tests = tile.output("tests", "float16", 4, rows, columns)
    codes = tile.output("codes", "int8", rows, columns)
    y = tile.output("y", "float32", 2, rows, columns)
    for r in rows:
        for c in columns:
            x, z, one = a[r, c], b[r, c], tile.full(1, "float16", r, c)
            for index, mask in enumerate((x < z, x <= z, x == z, x != z)):
                tests[index, r, c] = tile.where(mask, one, 0)
            codes[r, c] = x.to("int8")
            y[0, r, c] = abs(-x)
            at = tile.full(tile.positions(c), "int32", r, c)
            grid = (at + at.row_min() * 2).to("float32") + tile.full(r.start + 1, "float32", r, 1)
            y[1, r, c] = tile.maximum(grid / grid.column_min(), (grid * grid).row_min().sqrt())


def shape_for(kernel):
    return (19, 45, 37)[: len(kernel.axes)]


@pytest.fixture(scope="module")
def rms_norms():
    models = [
        nn.RMSNorm(n, eps=1e-6).half().eval().requires_grad_(False) for _, n in RMS_NORM_SHAPES
    ]
    programs = {}
    for model, shape in zip(models, RMS_NORM_SHAPES, strict=True):
        model.weight.copy_(torch.linspace(0.5, 1.5, shape[1]))
        x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        program = tinsmith.compile(model, (x.half(),), "linx", "float16", strict=True)
        programs[shape] = model, x, program
    return programs


@pytest.fixture(scope="module")
def block():
    model, x = (
        DecoderBlock().eval(),
        torch.randn(1, 9, 64, generator=torch.Generator().manual_seed(0)),
    )
    return model, x, tinsmith.compile(model, (x,), "linx", strict=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory, rms_norms, block):
    """Builds every driver into one program, which takes the driver's name."""
    require_program("c++")
    folder, files = tmp_path_factory.mktemp("linx"), {}
    for name, kernel in (KERNELS | {"composed": composed}).items():
        if name not in REFUSED:
            tiles = (8, 20, 16)[: len(kernel.axes)]
            files |= linx.emit_kernel(name, kernel, shape_for(kernel), tiles)
    exports = {f"norm{shape[1]}": program for shape, (*_, program) in rms_norms.items()}
    for name, program in (exports | {"block": block[2]}).items():
        program.export(exported := tmp_path_factory.mktemp(name), name=name)
        files |= {path.name: path.read_bytes() for path in exported.iterdir()}
    names = [Path(file).stem for file in files if file.endswith(".cpp")]
    main = [f'#define main {name}_main\n#include "{name}.cpp"\n#undef main' for name in names]
    main += ["int main(int, char **argv) {"]
    main += [f'if (argv[1] == std::string("{n}")) {n}_main(2, argv + 1);' for n in names]
    files = {
        name: text.replace(b"int main(", b"void main(") if name.endswith(".cpp") else text
        for name, text in files.items()
    }
    write_folder(folder, files | {"all.cpp": "\n".join([*main, "}"]).encode()})
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-fno-exceptions", f"-I{HEADERS}"]
    subprocess.run(["c++", *flags, "all.cpp", "-o", "all"], cwd=folder, check=True)

    def run(name, inputs, outputs, tiling=()):
        (folder / "input.bin").write_bytes(b"".join(x.tobytes() for x in inputs))
        np.array(tiling * 2, np.int64).tofile(folder / "tiling_info.bin")
        subprocess.run([folder / "all", name, folder], check=True)
        with (folder / "output.bin").open("rb") as file:
            return [np.fromfile(file, y.dtype, y.size).reshape(y.shape) for y in outputs]

    return run


@pytest.mark.parametrize("name", [name for name in KERNELS if name not in REFUSED])
def test_each_kernel_of_the_library_matches_pytorch_on_ragged_tiles(run, name):
    settled = launch(KERNELS[name], shape_for(KERNELS[name]))
    inputs = make_inputs(settled, scale=1.0)
    outputs = [np.empty(y.shape, y.dtype.numpy) for y in settled.outputs]
    assert_matches_pytorch(name, inputs, run(name, inputs, outputs, settled.shape))


def test_composed_instructions_give_the_bits_of_the_ones_that_they_replace(run):
    edges = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, -2.5, 2.7, 127.5, 200, -1e9, 1e-40]
    inputs = np.random.default_rng(0).choice(np.float32(edges), (2, *shape_for(composed)))
    wanted = composed.simulate(*inputs, tile=(8, 20)).outputs
    for got, want in zip(run("composed", inputs, wanted, inputs.shape[1:]), wanted, strict=True):
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("shape", RMS_NORM_SHAPES)
def test_rms_norm_in_float16_is_one_region_and_right_at_any_scale(run, rms_norms, shape, tmp_path):
    model, x, program = rms_norms[shape]
    assert [part.target for part in program.report.partitions] == ["linx"]
    for rms in 0.1, 1, 100:
        scaled = (x * rms).half()
        (emitted,) = run(f"norm{shape[1]}_region0", [scaled.numpy()], [scaled.numpy()])
        for got in torch.from_numpy(emitted), program(scaled):
            torch.testing.assert_close(got, model(scaled), atol=1e-3, rtol=2e-3)
    program.export(tmp_path, name="norm")
    assert "TRSQRT(" in (tmp_path / "norm_region0.hpp").read_text()
    text = "".join(path.read_text() for path in tmp_path.glob("*.?pp"))
    assert not re.search("TASSIGN|_flag|barrier", text)


def test_the_export_of_a_decoder_block_matches_pytorch(run, block):
    model, x, _ = block
    (got,) = run("block_region0", [x.numpy()], [x.numpy()])
    np.testing.assert_allclose(got, model(x).detach(), 1e-5, 1e-5)


def test_the_driver_refuses_another_shape(run, capfd):
    x = np.zeros((45, 19), np.float16)
    with pytest.raises(subprocess.CalledProcessError):
        run("softmax", [x], [x], x.shape)
    assert "emitted for the shape 19x45" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "shape", "tiles"),
    [("rms_norm", (64, 512), "4x512"), ("matmul", (256, 256, 256), "32x64x64")],
)
def test_the_tile_is_the_cheapest_that_fits(name, shape, tiles):
    assert f"in tiles of {tiles}." in linx.emit_kernel("k", KERNELS[name], shape)["k.hpp"].decode()


@tile.kernel(capacity=(8, 4096))
def unfit(rows, columns, *, how):
    x, y = tile.input("x", "float32", rows, columns), tile.output("y", "float32", rows, columns)
    for r in rows:
        if how == "whole":
            y[r, columns.whole] = x[r, columns.whole]
        elif how == "triangle":
            for c in columns.over(r.start + r.count):
                y[r, c] = x[r, c]
        else:
            y[r, 0] = sum([x[r, column] for column in range(65)])


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        *((KERNELS[name], reason) for name, reason in REFUSED.items()),
        (unfit.configure(how="whole"), "no tile of 1x3000 float32"),
        (unfit.configure(how="triangle"), "depend on a loop's position"),
        (unfit.configure(how="crowded"), "up to 64 tiles"),
    ],
)
def test_what_the_dialect_lacks_is_refused_at_its_line(kernel, reason):
    with pytest.raises(tile.KernelError, match=rf"{reason}.*\n  in \w+\.py:\d+"):
        linx.emit_kernel("k", kernel, (20, 3000))


def test_an_embedding_is_left_to_the_cpu_with_the_reason():
    model, ids = nn.Sequential(nn.Embedding(9, 8), nn.GELU()).eval(), torch.tensor([[3, 8, 0]])
    program = tinsmith.compile(model, (ids,), "linx")
    assert [part.target for part in program.report.partitions] == ["portable", "linx"]
    assert "linx has no" in str(program.report.partitions[0].reason)
    torch.testing.assert_close(program(ids), model(ids))
