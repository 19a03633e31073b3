import sys
from pathlib import Path

from tests.support.tools import require_program
from tinsmith.toolchain import process


def test_the_example_goes_from_training_to_running_firmware(tmp_path):
    require_program("make", "arm-none-eabi-gcc", "qemu-system-arm")
    example = Path(__file__).parents[2] / "examples" / "firmware"
    command = ["make", f"BUILD={tmp_path}", f"PYTHON={sys.executable}"]
    printed = process.run(command, folder=example).stdout
    assert "The self-test passed." in printed
    for shape in ("square", "triangle", "noise"):
        assert f"Given {shape}, the model says {shape}." in printed
