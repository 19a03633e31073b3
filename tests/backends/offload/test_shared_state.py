"""Several entry points on an accelerator share their state, and are saved and exported together."""

import pickle

import pytest

import tinsmith
from tests.cases.test_entry_points import CALLS, EXAMPLES, Memory, compiled, in_pytorch
from tests.support.eager import assert_same
from tests.support.tools import require_module, require_program
from tinsmith.toolchain import process


def test_an_ethos_u_gives_the_hosts_bits_and_exports_one_program(tmp_path):
    require_module("tosa_tools", "ethosu")
    require_program("arm-none-eabi-gcc")
    host = compiled("host", "int8")
    host.save(tmp_path / "m.tin")
    program = tinsmith.load(tmp_path / "m.tin", "ethos-u55-128", verify=False)
    host.reset()
    assert_same([program[n](x) for n, x in CALLS], [host[n](x) for n, x in CALLS], 0)
    for name in EXAMPLES:
        assert "ethos-u55-128" in [part.target for part in program[name].report.partitions]
        assert program[name].report.arena_bytes == program.report.arena_bytes
    folder = tmp_path / "net"
    program.export(folder, "net", separate_state=True, weights_section=".npu_weights")
    header = (folder / "net.h").read_text()
    assert all(f"int net_{name}_run(void *arena, void *state);" in header for name in EXAMPLES)
    assert len(list(folder.glob("net_recall_region*.tosa"))) == 1
    flags = ["-mcpu=cortex-m55", "-mfloat-abi=hard", "-Wall", "-Werror", "-DNET_SELF_TEST"]
    process.run(["arm-none-eabi-gcc", *flags, "-c", *folder.glob("*.c")], folder=folder)
    with pytest.raises(tinsmith.BudgetError):
        data = {name: [x] for name, (x,) in EXAMPLES.items()}
        settings = {"entry_points": EXAMPLES, "max_ram_bytes": 100}
        tinsmith.compile(Memory(), None, "ethos-u55-128", "int8", data, **settings)


def test_separate_regions_keep_the_state_through_a_save_and_a_pickle(tmp_path):
    compiled("pto").save(tmp_path / "m.tin")
    program = tinsmith.load(tmp_path / "m.tin")
    results = [program[name](x) for name, x in CALLS[:2]]
    program = pickle.loads(pickle.dumps(program))
    assert_same(results + [program[name](x) for name, x in CALLS[2:]], in_pytorch())
    program.export(tmp_path / "net", "net")
    assert "net_remember_region0" in (tmp_path / "net/README.md").read_text()
