"""A board's log names the layer that the board got wrong. The board is a Cortex-M4 under QEMU."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import tinsmith
from tests.support.programs import classifier, pictures
from tests.support.tools import require_program
from tinsmith.toolchain import process

FIRMWARE = Path(__file__).parents[2] / "examples" / "firmware"
MAIN = """
#include <stdio.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
static void print(const char *line) { fputs(line, stdout); }
int main(void) {
#ifdef NET_STATE_BYTES
    static _Alignas(NET_ARENA_ALIGN) unsigned char state[NET_STATE_BYTES];
    net_self_test_log(arena, state, print);
#else
    net_self_test_log(arena, print);
#endif
    return 0;
}
"""
FLAGS = ["-O1", "-Wall", "-Wextra", "-Werror", "-DNET_SELF_TEST_LOG", "-I."]


def run_export(folder, on_board):
    (folder / "main.c").write_text(MAIN)
    sources = sorted(path.name for path in folder.glob("*.c"))
    if not on_board:
        process.run(["cc", *FLAGS, "-fsanitize=undefined", *sources, "-lm"], folder=folder)
        return process.run([str(folder / "a.out")]).stdout
    require_program("arm-none-eabi-gcc", "qemu-system-arm")
    board = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
    link = ["--specs=rdimon.specs", "-nostartfiles", "-Wl,--gc-sections", f"-T{FIRMWARE}/board.ld"]
    sources.append(str(FIRMWARE / "start_up.c"))
    process.run(["arm-none-eabi-gcc", *board, *FLAGS, *link, *sources, "-lm"], folder=folder)
    qemu = "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting"
    return process.run([*qemu.split(), "-kernel", "a.out"], folder=folder).stdout


def saved(folder, printed):
    """Writes a log as a terminal does: with a banner, noise, timestamps, colours and CR LF."""
    lines = ["Booting v1.2 \xff\x00", *printed.splitlines(), "idle"]
    stamped = (f"[12:00:{i % 60:02}.250] \x1b[0m{line}\r\n" for i, line in enumerate(lines))
    (folder / "screenlog.0").write_bytes("".join(stamped).encode("latin-1"))
    return folder / "screenlog.0"


def skip_layer(folder, module):
    """Plants a fault: the function of this module's layer does nothing."""
    code = (folder / "net.c").read_text()
    code, count = re.subn(
        rf"(void net_layer_\w*\d+_{module}\(void \*arena\) {{)", r"\1 return;", code
    )
    assert count
    (folder / "net.c").write_text(code)


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    zeros = torch.zeros(1, 3, 8, 8)
    program = tinsmith.compile(classifier(), (zeros,), "cortex-m4", "int8", pictures(8))
    program.export(folder, "net")
    return program, run_export(folder, on_board=True)


def test_a_sound_board_passes_though_its_log_is_damaged(firmware, tmp_path):
    program, printed = firmware
    assert program.verify(outputs=saved(tmp_path, printed))
    assert program.verify(classifier(), outputs=saved(tmp_path, printed[:120] + "\n" + printed))
    result = program.verify(
        outputs=saved(tmp_path, printed.replace("layer 00000001 ", "layer 0000001 "))
    )
    assert result
    assert "lacks 1 of" in str(result)


def test_a_planted_fault_is_named(firmware, tmp_path):
    program, _ = firmware
    skip_layer(program.export(tmp_path, "net"), "mix")
    fault = program.verify(outputs=saved(tmp_path, run_export(tmp_path, on_board=True))).fault
    assert fault.layer.origin.module == "mix"


def test_a_log_that_stops_names_the_layer_that_was_running(firmware, tmp_path):
    program, printed = firmware
    fault = program.verify(outputs=saved(tmp_path, "\n".join(printed.splitlines()[:-2]))).fault
    assert ("crash" in fault.detail, fault.layer.origin.module) == (True, "head")


def test_logs_that_cannot_be_judged_are_refused(firmware, tmp_path):
    program, printed = firmware
    other = tinsmith.compile(classifier(), (pictures(1),), "portable", verify=False)
    with pytest.raises(tinsmith.InputError, match="another export"):
        other.verify(outputs=saved(tmp_path, printed))
    with pytest.raises(tinsmith.InputError, match="first line"):
        program.verify(outputs=saved(tmp_path, printed[60:]))


def test_a_log_is_judged_by_the_chains_of_the_threads_that_it_was_exported_for(tmp_path):
    """Only threads gain from a chain around a tensor of this size."""
    block = nn.Sequential(nn.Conv2d(2, 8, 1), nn.Conv2d(8, 2, 1))
    example = torch.randn(1, 2, 60, 60).contiguous(memory_format=torch.channels_last)
    threaded = tinsmith.compile(block, (example,), "portable", threads=2, verify=False)
    threaded.save(tmp_path / "block.tin")
    alone = tinsmith.load(tmp_path / "block.tin", verify=False)
    assert (len(threaded.report.steps), len(alone.report.steps)) == (1, 2)
    printed = run_export(threaded.export(tmp_path / "c", "net"), on_board=False)
    assert alone.verify(outputs=saved(tmp_path, printed))


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.left, self.right, self.head = nn.Linear(6, 5), nn.Linear(6, 3), nn.Linear(8, 4)
        self.register_buffer("total", torch.ones(2, 8))

    def forward(self, x):
        self.total += torch.cat([self.left(x).tanh(), self.right(x).softmax(1)], 1)
        return self.head(self.total).topk(2)

    def peek(self, x):
        return self.right(x) + self.total[:, :3]


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_floats_state_and_entry_points_are_logged_too(precision, tmp_path):
    calls = {"peek": torch.randn(2, 6), "forward": torch.randn(2, 6)}
    program = tinsmith.compile(Tracker().eval(), None, "portable", precision, entry_points=calls)
    program.export(tmp_path, "net", separate_state=True)
    assert program.verify(outputs=saved(tmp_path, run_export(tmp_path, on_board=False)))
    skip_layer(tmp_path, "left")
    fault = program.verify(outputs=saved(tmp_path, run_export(tmp_path, on_board=False))).fault
    assert "self.left(x)" in fault.layer.origin.code
    weights = tmp_path / "net_weights.c"
    weights.write_text(re.sub(r",\d+,", ",77,", weights.read_text(), count=1))
    result = program.verify(outputs=saved(tmp_path, run_export(tmp_path, on_board=False)))
    assert "weights on the board" in result.fault.detail
