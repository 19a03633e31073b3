"""`wasm32` under Node, and its export as a web developer uses it, in Node and in a browser."""

import functools
import json
import os
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tests.backends.c.test_simulated import CLASSIFIER, counter
from tests.kernels.test_expressions import FLOATS, given, within_rounding
from tests.kernels.test_simd import FLOAT16, FLOAT32, INT8, INT16, Layers
from tests.report.test_page import CHROMIUM
from tests.support.boards import assert_same_bits, built, each_of, random_inputs, require_tools
from tests.support.c_programs import STRICT, Cases, write
from tests.support.random_graphs import CODES, layer, tensor, traced, window
from tests.support.stateful import ONES, frames, running_total
from tests.support.tools import require_program
from tinsmith.backends.c import compile_graph
from tinsmith.errors import InputError, ToolchainError
from tinsmith.ir import DType, Quantization, constant
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear, MatMul
from tinsmith.ops.elementwise import Cast, UnaryFunction
from tinsmith.ops.quantized.primitives import Quantize, Table
from tinsmith.targets.cpu import RISCV64_V, WASM32
from tinsmith.toolchain import process, wasm

PRELUDE = """
import { load } from "./net.js";
const model = await load();
const list = (data) => Array.from(data, Number);
const failure = (call) => { try { call(); } catch (error) { return `${error}`; } };
"""


def in_node(folder, expression, **given):
    script = f"{PRELUDE}const given = {json.dumps(given)};console.log(JSON.stringify({expression}))"
    (folder / "use.js").write_text(script)
    return json.loads(process.run(["node", folder / "use.js"]).stdout)


def test_layers_match_the_interpreter():
    cases = Layers()
    for kind in (FLOAT32, INT8):
        for op, shape, outputs in (
            (Conv(window(2, 3, dilation=2, padding=1)), (2, 4, 5, 7), 17),
            (Conv(window(3, 3, stride=2, padding=1), 22), (1, 5, 9, 22), 22),
        ):
            x = cases.tensor(kind, *shape)
            cases.finish((op, x), layer(cases.b, op, x, outputs))
    for kind in (FLOAT16, INT16):
        cases.finish(kind, layer(cases.b, Linear(), cases.tensor(kind, 5, 9), 6))
    left, right = cases.tensor(INT8, 1, 5, 7), cases.tensor(INT8, 1, 7, 6)
    cases.expect("matmul", cases.b.add(MatMul(), left, right))
    cases.check(WASM32)


@each_of(WASM32, RISCV64_V)
def test_rows_that_are_written_from_vector_types_are_exact(target):
    cases = Cases()
    edges = [0.49999997, 2.0**23 - 0.5, 65519.99, 65520, 2.0**-14, 2.0**-25, 3 * 2.0**-25]
    x = given(cases, np.float32([*FLOATS, *np.arange(-5, 6) / 2, *edges, *np.negative(edges)]))

    def same_bits(expected, found):
        return np.array_equal(expected, found, True) and np.array_equal(
            np.signbit(expected[expected == 0]), np.signbit(found[found == 0])
        )

    for name in ("floor", "ceil", "trunc", "round", "sqrt"):
        cases.expect(name, c.unary(cases.b, UnaryFunction(name), x), same=same_bits)
    cases.expect("to float16", cases.b.add(Cast(DType.FLOAT16), x), same=same_bits)
    halves = given(cases, np.arange(2**16, dtype=np.uint16).view(np.float16))
    cases.expect("from float16", cases.b.add(Cast(DType.FLOAT32), halves), same=same_bits)
    cases.expect("quantize", cases.b.add(Quantize(DType.INT8, Quantization((1.0,))), x))
    angles = given(cases, np.geomspace(1, 9e4, 64, dtype=np.float32))
    cases.expect("sin", c.unary(cases.b, UnaryFunction.SIN, angles), same=within_rounding)
    every = given(cases, np.arange(-128, 128).astype(np.int8), CODES)
    table = constant(cases.random.permutation(256).astype(np.int8))
    cases.expect("table", cases.b.add(Table(), every, table))
    with np.errstate(all="ignore"):
        cases.check(target)


def test_a_profile_has_a_time_instructions_by_layer_and_a_stack_within_its_bound():
    executable, inputs = built(CLASSIFIER, WASM32), random_inputs(CLASSIFIER)
    assert_same_bits(executable, CLASSIFIER, inputs)
    measured = executable.measure(inputs)
    products = 30 * 16 * 27
    assert products / 8 * 2 < measured.layers[0].instructions < 4 * products
    assert measured.seconds > 0
    # The C library's sine keeps arrays on the stack for a large angle.
    sine = built(traced(lambda b, x: c.unary(b, UnaryFunction.SIN, x), tensor(4)), WASM32)
    used = sine.measure([np.full(4, 1e30, np.float32)]).stack_bytes
    assert 256 < used <= sine.footprint.stack_bytes


def test_a_failure_names_its_layer_and_keeps_the_state():
    executable = built(counter(), WASM32)
    assert executable.run([np.int64([1])])[0] == 15
    with pytest.raises(InputError, match="out of range\n  in table"):
        executable.run([np.int64([2])])
    assert executable.run([np.int64([0])])[0] == 16


def test_without_tools_an_export_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolchainError, match="install clang-22 lld-22 wasi-libc"):
        compile_graph(CLASSIFIER, WASM32).export("net")


def test_the_c_builds_with_cmake_and_passes_its_self_test(tmp_path):
    require_program("cmake")
    write(built(CLASSIFIER, WASM32).export("net", random_inputs(CLASSIFIER)), tmp_path)
    flags = " ".join(flag for flag in (*wasm.COMPILER[1:], *STRICT) if flag != "-msimd128")
    settings = ["-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"]
    settings += ["-DCMAKE_C_COMPILER=clang-22", f"-DCMAKE_C_FLAGS={flags}", "-DNET_SELF_TEST=ON"]
    link = [*wasm.COMPILER, "build/libnet.a", *wasm.LINK_FLAGS, "-Wl,--export=net_self_test"]
    script = """WebAssembly.instantiate(require("fs").readFileSync("a.out")).then(({ instance }) =>
        console.log(instance.exports.net_self_test(instance.exports.memory.grow(1) * 65536)))"""
    for command in (["cmake", "-B", "build", *settings], ["cmake", "--build", "build"], link):
        process.run(command, folder=tmp_path)
    assert process.run(["node", "-e", script], folder=tmp_path).stdout == "0\n"


@pytest.mark.parametrize("separate_state", [False, True])
def test_javascript_quantizes_and_keeps_state_across_entry_points(separate_state, tmp_path):
    require_tools(WASM32)
    running_total("wasm32", "int8", 1, 8).export(tmp_path, "net", separate_state=separate_state)
    host, (first, second) = running_total("portable", "int8", 1, 8), frames(2, 8)
    expected = [host["forward"](first), host["forward"](9 * second), host["total"](ONES)]
    calls = """(() => {
        const step = (x) => list(model.run("forward", { x }).output.data);
        const one = step(given.first), saved = model.saveState();
        const two = step(new Float32Array(given.second));
        const total = list(model.run("total", { scale: [1, 1, 1, 1] }).output.data);
        model.restoreState(saved);
        const again = step(given.second);
        model.reset();
        const refused = failure(() => step(Array(8).fill(NaN)));
        return [one, two, total, again, step(given.first), refused, failure(() => model.run({}))];
    })()"""
    *found, nan, unnamed = in_node(
        tmp_path, calls, first=first[0].tolist(), second=(9 * second[0]).tolist()
    )
    assert found == [expected[index][0].tolist() for index in (0, 1, 2, 1, 0)]
    assert nan == "RangeError: input x: element 0 is NaN, and no integer code stands for that"
    assert unnamed == "TypeError: the first argument names an entry point: forward, total"


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.arange(30.0).reshape(10, 3))

    def forward(self, ids, gain):
        rows = nn.functional.embedding(ids, self.table) * gain[..., None]
        return {"rows": rows, '*/ "half"': gain * 2, "is_large": ids > 4}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    require_tools(WASM32)
    example = (torch.ones(2, 4, dtype=torch.int64), torch.ones(2, 4, dtype=torch.float16))
    length = {1: torch.export.Dim("length", min=2, max=6)}
    program = tinsmith.compile(
        Tagger().eval(), example, "wasm32", dynamic_shapes=(length, length), verify=False
    )
    program.export(folder := tmp_path_factory.mktemp("web"), "net")
    return folder


IDS, GAIN = [[1, 9, 0], [5, 4, 2]], [[0.1, -3e-6, 4e4], [1, 2.0009765625, -0.0]]


def test_javascript_takes_and_gives_real_sizes_by_name(tagger):
    call = """Object.entries(model.run({ ids: given.ids.flat(), gain: { data: given.gain.flat(),
        shape: [2, 3] } })).map(([name, { data, shape }]) =>
        [name, shape, Array.from(data, String)])"""
    expected = Tagger()(torch.tensor(IDS), torch.tensor(GAIN).half())
    found = in_node(tagger, call, ids=IDS, gain=GAIN)
    assert [(name, shape, list(map(float, data))) for name, shape, data in found] == [
        (name, list(y.shape), y.double().flatten().tolist()) for name, y in expected.items()
    ]


def test_javascript_names_the_cause_of_each_error(tagger):
    four = "[1, 2, 3, 4]"
    mistakes = {
        four: "TypeError: expected the inputs { ids, gain }, but got an array",
        f"{{ ids: {four} }}": "TypeError: expected the inputs { ids, gain }, but got { ids }",
        f"{{ ids: 1, gain: {four} }}": "TypeError: input ids: expected an array",
        f"{{ ids: [1, 2, 3], gain: {four} }}": "expected a multiple of 2 elements, but got 3",
        f"{{ ids: [1, 2], gain: {four} }}": "axis 1 has 1, and must be from 2 to 6",
        f"{{ ids: [1, 2, 3, 4, 5, 6], gain: {four} }}": "length is 2 here, but 3 in ids",
        f"{{ ids: {{ data: {four}, shape: [4] }}, gain: {four} }}": "the shape [2, length]",
        f"{{ ids: [1, 2, 3, 4.5], gain: {four} }}": "element 3 is 4.5, which int64 cannot hold",
        f"{{ ids: [[1, 2], [3, 4]], gain: {four} }}": "element 0 is an array: use flat",
        f"{{ ids: [1, 2, 3, 10], gain: {four} }}": "RangeError: net failed: an index is out of",
    }
    calls = ", ".join(f"failure(() => model.run({inputs}))" for inputs in mistakes)
    for found, expected in zip(in_node(tagger, f"[{calls}]"), mistakes.values(), strict=True):
        assert expected in found


def test_the_module_runs_in_a_browser(tagger, tmp_path):
    require_program("chromium")
    script = f"""{PRELUDE}
        const {{ rows }} = model.run({{ ids: [1, 9, 0, 5], gain: [1, 2, 3, 4] }});
        const missing = await load("missing.wasm").catch((error) => error.message.slice(-10));
        document.title = `${{list(rows.data)}} ${{missing}}`;"""
    (tagger / "index.html").write_text(f'<script type="module">{script}</script>')
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tagger)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [*CHROMIUM.split(), f"--user-data-dir={tmp_path}", "--no-proxy-server"]
        command += ["--virtual-time-budget=60000", *["--no-sandbox"] * (os.geteuid() == 0)]
        page = f"http://127.0.0.1:{server.server_port}/"
        dump = subprocess.run([*command, page], check=True, capture_output=True, timeout=180)
        server.shutdown()
    assert b"<title>3,4,5,54,56,58,0,3,6,60,64,68 status 404</title>" in dump.stdout
