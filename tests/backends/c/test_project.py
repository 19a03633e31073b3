"""An export builds as it stands, and its self-test can tell right from wrong."""

import re
import shlex

from tests.support.boards import built, each_of, random_inputs
from tests.support.random_graphs import CODES, layer, tensor, traced, window
from tinsmith.files import write_folder
from tinsmith.ir import DType
from tinsmith.ops.contraction import Conv
from tinsmith.targets import cpu
from tinsmith.toolchain import process, simulators


def separable(b, x):
    x = layer(b, Conv(window(3, 3, padding=1)), x, 8)
    return layer(b, Conv(window(3, 3), 8), x, 8)


INTEGER = traced(separable, tensor(1, 5, 5, 3, dtype=DType.INT8, quantization=CODES))


def exported(graph, target):
    return dict(built(graph, target).export("net", random_inputs(graph)))


@each_of(*cpu.MICROCONTROLLERS)
def test_the_readmes_command_builds_without_a_warning(target, tmp_path):
    files = exported(INTEGER, target)
    write_folder(tmp_path, files)
    command = shlex.split(re.search(r"^    (\S*gcc .*)", files["README.md"].decode(), re.M)[1])
    strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "net_self_test.c"]
    for optimization in ("-O2", "-O0"):
        process.run([*command, *strict, optimization], folder=tmp_path)
    assert (tmp_path / "net.o").exists()


def test_the_self_test_runs_on_a_board_and_notices_wrong_weights():
    files = exported(INTEGER, cpu.CORTEX_M55)
    files["net_self_test.c"] = b"#define NET_SELF_TEST\n" + files["net_self_test.c"]
    del files["zephyr/module.yml"]

    def wrong_outputs():
        image = simulators.build(files, cpu.CORTEX_M55, "net_init", "net_self_test")
        return simulators.run(image, 4096, []).status

    assert wrong_outputs() == 0
    files["net_weights.c"] = re.sub(rb"= \{\s*\d+", b"= {77", files["net_weights.c"])
    assert wrong_outputs() == 1
