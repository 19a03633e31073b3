"""Exported C, as a user builds it."""

import pytest

from tests.support.c_programs import SIMD_AND_PLAIN, STRICT, Cases, shell, write
from tests.support.random_graphs import CODES, layer, tensor, traced, weights, window
from tests.support.tools import require_program
from tinsmith import targets
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.executable import CExecutable
from tinsmith.backends.c.source import sources
from tinsmith.ir import Builder, DType, Origin, TensorType
from tinsmith.ops import compose as c
from tinsmith.ops.contraction import Conv, Linear
from tinsmith.ops.elementwise import UnaryFunction
from tinsmith.ops.normalization import Attention, LayerNorm
from tinsmith.ops.quantized.primitives import Table
from tinsmith.targets import cpu, host

HOST = targets.find("host")


def _one_of_each_nest():
    cases = Cases()
    b = cases.b
    for kind in (TensorType(DType.FLOAT32, ()), TensorType(DType.INT8, (), CODES)):
        x = layer(b, Conv(window(2, 2)), cases.input(kind.with_shape((1, 9, 9, 3))), 64)
        x = layer(b, Conv(window(3, 3, padding=1)), x, 32)
        x = layer(b, Linear(), layer(b, Conv(window(3, 3, padding=1), 32), x, 32), 13)
        if kind.quantization:
            cases.expect("", b.add(Table(), x, weights(256, dtype=DType.INT8)))
            continue
        x = b.add(LayerNorm(1e-5), b.add(Attention(1.0), x, x, x), weights(13), weights(13))
        cases.expect("", c.cast(b, c.unary(b, UnaryFunction.LOG, x), DType.FLOAT16))
    return cases.graph


@SIMD_AND_PLAIN
@pytest.mark.parametrize("family", ["gcc", "clang"])
def test_an_export_builds_with_no_flags_and_no_warnings(target, family, tmp_path):
    compiler, triple = [family], f"{target.architecture.value}-linux-gnu"
    if not host.can_build(target):
        compiler = [f"{triple}-gcc"] if family == "gcc" else [family, f"--target={triple}"]
        require_program(f"{triple}-gcc")
    require_program(compiler[0])
    write(CExecutable(plan_graph(_one_of_each_nest(), target, 2)).export("net"), tmp_path)
    shell(
        [*compiler, "-O2", *STRICT, "-c", *(path.name for path in tmp_path.glob("*.c"))], tmp_path
    )
    assert (tmp_path / "net.o").exists()


def test_two_models_link_into_one_program(tmp_path):
    """The second's weights are large enough to go through `.incbin`."""
    graphs = {}
    for name, size in (("small", 4), ("large", 600)):
        graphs[name] = traced(lambda b, x: layer(b, Linear(), x, x.shape[-1]), tensor(1, size))
        write(CExecutable(plan_graph(graphs[name], HOST)).export(name), tmp_path)
    calls = "".join(
        f"""
        static _Alignas({name.upper()}_ARENA_ALIGN) char {name}[{name.upper()}_ARENA_BYTES];
        {name}_init({name});
        {name}_input_0({name})[1] = 1;
        if ({name}_run({name})) return 1;
        printf("%.9g\\n", {name}_output_0({name})[2]);"""
        for name in graphs
    )
    includes = '#include "small.h"\n#include "large.h"\n#include <stdio.h>\n'
    (tmp_path / "main.c").write_text(f"{includes}int main(void) {{{calls}\n}}\n")
    files = [path.name for path in tmp_path.glob("*.[cS]")]
    shell(["cc", "-O2", *STRICT, *files, "-Wl,--fatal-warnings", "-lm", "-o", "both"], tmp_path)
    parameters = [[value.data for value in graph.constants] for graph in graphs.values()]
    expected = [weight[2, 1] + bias[2] for weight, bias in parameters]
    assert "large_weights.S" in files
    assert list(map(float, shell(["./both"], tmp_path).split())) == pytest.approx(expected)


def test_a_users_text_stays_in_its_comment(tmp_path):
    hostile = "a*/ #error x /* ??/\n\\\né{{"
    b, x = Builder(Origin(hostile, f"/home/someone/{hostile}.py", 1, hostile)), tensor(3)
    files = sources(plan_graph(b.finish([x], [c.mul(b, x, x)]), cpu.PORTABLE), "net")
    write(files, tmp_path)
    shell(["cc", *STRICT, "-c", "net.c"], tmp_path)
    assert b"someone" not in files["net.c"]


def test_equal_kernels_and_equal_weights_are_emitted_once():
    def model(b, x):
        for _ in range(5):
            x = layer(b, Linear(), x, 32)
        return x

    plan = plan_graph(traced(model, tensor(4, 32)), HOST)
    assert sources(plan, "net")["net.c"].count(b"KERNEL void") == 1
    assert plan.weights.size == 4 * (32 * 32 + 32)
