"""A wheel of Tinsmith, installed away from the checkout, works for each family of targets."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from tests.support.tools import require_module, require_program

ROOT = Path(__file__).parent.parent
SCRIPT = """
import sys, torch, tinsmith
from pathlib import Path

assert Path(tinsmith.__file__).is_relative_to(Path("site").resolve()), tinsmith.__file__
torch.manual_seed(0)
model, data = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).eval(), torch.randn(16, 8)
model = torch.export.export(model, (data[:1],))
for target in sys.argv[1:]:
    precision, calibration = ("float16", None) if target == "pto" else ("int8", data)
    program = tinsmith.compile(model, None, target, precision, calibration, threads=2)
    program.export(target, "net", wheel=target == "host")
    program.save(f"{target}.tin")
assert "<" in program._repr_html_()
"""
EXPECTED = {
    "host": "net-*.whl",
    "cortex-m4": "net.c",
    "tosa": "*.tosa",
    "vgf": "*.vgf",
    "ethos-u55-128": "*_commands.bin",
    "pto": "*.hpp",
    **({"qnn-sm8650": "*_qnn.bin"} if platform.machine() == "x86_64" else {}),
}


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in paths}


def test_an_installed_wheel_compiles_and_exports_for_each_family(tmp_path):
    require_module("hatchling", "tosa_tools", "ethosu", "model_converter", "onnxruntime_qnn")
    require_program("arm-none-eabi-gcc", "qemu-system-arm")
    python, site = sys.executable, tmp_path / "site"
    subprocess.run(
        [python, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    install = ["install", "-q", "--no-deps", "--no-index", "--no-compile", "--target", site]
    subprocess.run([python, "-m", "pip", *install, *tmp_path.glob("*.whl")], check=True)
    assert files_under(site / "tinsmith") == files_under(ROOT / "src/tinsmith")

    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "check": True}
    subprocess.run([python, "-c", SCRIPT, *EXPECTED], **elsewhere)
    for target, pattern in EXPECTED.items():
        assert list((tmp_path / target).glob(pattern)), target
    subprocess.run([site / "bin/tinsmith", "export", "host.tin", "-o", "again"], **elsewhere)
    assert (tmp_path / "again/model.c").exists()
