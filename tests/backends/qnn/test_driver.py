"""The exported C driver, linked with the real ONNX Runtime and run on Qualcomm's simulator.

Set TINSMITH_TEST_ORT_INCLUDE to the folder of ONNX Runtime's own header to compile against that.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import jinja2
import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tinsmith.toolchain import process

pytestmark = pytest.mark.usefixtures("qnn_simulator")

INCLUDE = os.environ.get("TINSMITH_TEST_ORT_INCLUDE", Path(__file__).parent / "stand_in")
MAIN = jinja2.Template("""
#include <stdio.h>
#include "net.h"
int main(int count, char **words) {
    net_model *model = net_create(), *other = net_create();
    if (count != 4 || !net_open(other, "absent", words[2], words[3])) return 1;
    if (!*net_error(other)) return 1;
    if (net_open(model, words[1], words[2], words[3])) return fputs(net_error(model), stderr), 2;
    net_destroy(other);
    FILE *inputs = fopen("inputs.bin", "rb"), *outputs = fopen("outputs.bin", "wb");
{% for entry in calls %}
{% if entry == "reset" %}
    net_init(model);
{% else %}
    if (!fread(net_{{ entry }}_input_0(model), NET_{{ entry | upper }}_INPUT_0_BYTES, 1, inputs))
        return 3;
    if (net_{{ entry }}_run(model) != 0) return fputs(net_error(model), stderr), 4;
    fwrite(net_{{ entry }}_output_0(model), NET_{{ entry | upper }}_OUTPUT_0_BYTES, 1, outputs);
{% endif %}
{% endfor %}
    *net_note_input_0(model) = 20;
    const int status = net_note_run(model);
    net_destroy(model);
    return fclose(outputs) || status != NET_ERROR_INDEX_OUT_OF_RANGE;
}
""")


class Notebook(nn.Module):
    """`note` needs the CPU before the NPU and between two of its regions. `ask` reads the state."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.mix, self.sort = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Tanh()
        self.head = nn.Linear(8, 8)
        self.register_buffer("page", torch.ones(3, 8) / 4)
        self.eval().requires_grad_(False)

    def note(self, ids):
        before = self.page
        self.page = self.head(self.sort(self.mix(self.embed(ids)) + before))
        return before

    def ask(self, x):
        return self.mix(x * self.page)


def package(module):
    return Path(importlib.util.find_spec(module).origin).parent


def built_and_run(folder, calls, inputs):
    (runtime,) = package("onnxruntime").glob("capi/libonnxruntime.so.*")
    (folder / "libonnxruntime.so.1").symlink_to(runtime)
    (folder / "main.c").write_text(MAIN.render(calls=calls))
    (folder / "inputs.bin").write_bytes(b"".join(x.tobytes() for x in inputs))
    flags = [
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-I.",
        f"-I{INCLUDE}",
        f"-Wl,-rpath,{folder}",
    ]
    process.run(["cc", *flags, *folder.glob("*.[cS]"), runtime, "-lm"], folder=folder)
    qnn = package("onnxruntime_qnn")
    libraries = qnn / "libonnxruntime_providers_qnn.so", qnn / "libQnnHtp.so"
    environment = {"ORT_DISABLE_TELEMETRY": "1"}
    process.run([folder / "a.out", folder, *libraries], folder=folder, environment=environment)
    return (folder / "outputs.bin").read_bytes()


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_the_driver_runs_every_region_of_every_entry_point(precision, tmp_path):
    data = {"note": torch.randint(20, (32, 3)), "ask": torch.randn(32, 3, 8)}
    program = tinsmith.compile(
        Notebook(),
        target="qnn-sm8650",
        precision=precision,
        calibration={name: list(x) for name, x in data.items()} if precision == "int8" else None,
        entry_points={name: (x[0],) for name, x in data.items()},
        cpu_modules=["sort"],
        verify=False,
    )
    program.export(tmp_path, name="net")
    plan = json.loads((tmp_path / "net_plan.json").read_text())
    targets = [region["target"] for region in plan["entry_points"]["note"]["regions"]]
    assert targets.count("qnn-sm8650") == 2

    def stored(array, entry, side):
        tensor = plan["tensors"][plan["entry_points"][entry][side][0]]
        if "scale" in tensor:
            array = np.clip(
                np.rint(array / np.float32(tensor["scale"])) + tensor["zero_point"], -128, 127
            )
        return array.astype(tensor["dtype"])

    calls, inputs, expected = ["note", "note", "reset", "ask"], [], []
    for index, entry in enumerate(calls):
        if entry == "reset":
            program.reset()
            continue
        x = data[entry][index].numpy()
        inputs.append(stored(x, entry, "inputs"))
        last = program[entry](x)
        expected.append(stored(last, entry, "outputs").tobytes())
    assert built_and_run(tmp_path, calls, inputs) == b"".join(expected)

    if precision == "int8":
        return
    import onnx

    assert {onnx.load(path).ir_version for path in tmp_path.glob("*.onnx")} == {10}
    (tmp_path / "main.c").unlink()
    shared = ["cc", "-shared", "-fPIC", *tmp_path.glob("*.[cS]"), "-lm", "-o", "libnet.so"]
    process.run(shared, folder=tmp_path)
    np.save(tmp_path / "x.npy", x)
    subprocess.run(
        [sys.executable, "net_run.py", "x.npy", "--entry", "ask"], cwd=tmp_path, check=True
    )
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npz")["arr_0"], last)
