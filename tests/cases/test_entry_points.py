"""Several entry points share their weights, their state and one arena."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import tinsmith
from tests.support.eager import assert_same
from tests.support.programs import pictures
from tests.support.tools import require
from tinsmith.backends.c.native import NativeExecutable
from tinsmith.toolchain import process
from tinsmith.verify.comparison import sqnr_db


class Memory(nn.Module):
    """`remember` writes what `recall` only reads, and `forward` touches no state."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.Linear(64, 64)
        self.register_buffer("summary", randn(1, 64) / 8)
        self.register_buffer("recalls", torch.tensor(0))
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.encoder(x).relu()

    def remember(self, rows):
        self.summary = self(rows).mean(0, keepdim=True)
        return self.summary

    def recall(self, query):
        self.recalls += 1
        return self.encoder(query + self.summary), self.recalls.clone()


EXAMPLES = {"remember": (randn(5, 64),), "recall": (randn(1, 64),), "forward": (randn(2, 64),)}
CALLS = [(name, randn(EXAMPLES[name][0].shape)) for name in ("recall", *EXAMPLES, "recall")]


@functools.cache
def compiled(target="host", precision="float32"):
    data = {name: randn(24, *x.shape) for name, (x,) in EXAMPLES.items()}
    calibration = data if precision == "int8" else None
    return tinsmith.compile(Memory(), None, target, precision, calibration, entry_points=EXAMPLES)


def in_pytorch():
    model = Memory()
    return [copy.deepcopy(getattr(model, name)(x)) for name, x in CALLS]


def test_entry_points_share_their_state_by_name_by_shape_and_after_a_save(tmp_path):
    compiled().save(tmp_path / "m.tin")
    for program in (compiled(), tinsmith.load(tmp_path / "m.tin")):
        assert program.entry_points == tuple(EXAMPLES)
        program.reset()
        assert_same([program[name](x) for name, x in CALLS], in_pytorch())
        assert_same([program.reference(x) for _, x in CALLS], in_pytorch())
        program["forward"].reset()
        assert program.profile(CALLS[0][1]).seconds > 0
        assert program.verify(Memory())
        assert program["recall"].verify(Memory(), randn(3, 64))
        assert_same([program(x) for _, x in CALLS], in_pytorch())


@pytest.mark.parametrize("precision", ["float32", "float16", "dynamic-int8", "int8"])
def test_weights_are_held_once_at_each_precision(precision, tmp_path):
    program = compiled("host", precision)
    one_copy = 64 * 64 * {"float32": 4, "float16": 2}.get(precision, 1)
    assert one_copy <= program.report.weight_bytes < 2 * one_copy
    program.save(tmp_path / "m.tin")
    assert (tmp_path / "m.tin").stat().st_size < 2 * one_copy + 9000
    program.reset()
    (*_, (ours, count)), (*_, (theirs, _)) = [program(x) for _, x in CALLS], in_pytorch()
    assert count == 3
    assert sqnr_db(theirs.numpy(), ours.numpy()) > 25


def test_a_microcontroller_gives_the_hosts_bits_and_keeps_its_state_in_int8(tmp_path):
    compiled("host", "int8").save(tmp_path / "m.tin")
    program = tinsmith.load(tmp_path / "m.tin", "cortex-m4")
    require("QEMU" in program.report.checked_on, "the Cortex-M simulator")
    assert_same([program(x) for _, x in CALLS], [program.reference(x) for _, x in CALLS], 0)
    program.export(tmp_path / "net", "net")
    assert "float" not in (tmp_path / "net/net.c").read_text()


def test_the_report_covers_all_entry_points_and_each():
    whole, recall = compiled().report, compiled()["recall"].report
    assert [tensor.name for tensor in whole.inputs] == [
        "remember.rows",
        "recall.query",
        "forward.x",
    ]
    assert [tensor.name for tensor in recall.inputs] == ["query"]
    assert recall.arena_bytes == whole.arena_bytes
    assert recall.stack_bytes <= whole.stack_bytes
    assert recall.sqnr_db >= whole.sqnr_db > 100
    assert "remember, recall, forward" in str(compiled())


MAIN = """
#include <string.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];
static float recall(void) {
    memset(net_recall_input_0(arena), 0, NET_RECALL_INPUT_0_BYTES);
    return net_recall_run(arena) ? 0 : net_recall_output_0(arena)[0];
}
int main(void) {
    if (net_self_test(arena)) return 1;
    const float first = recall();
    memset(net_remember_input_0(arena), 0, NET_REMEMBER_INPUT_0_BYTES);
    if (net_remember_run(arena) || recall() == first || *net_recall_output_1(arena) != 2) return 2;
    net_init(arena);
    return recall() == first && *net_recall_output_1(arena) == 1 ? 0 : 3;
}
"""


def test_the_export_has_functions_for_each_entry_point_and_one_init(tmp_path):
    compiled().export(tmp_path, "net")
    (tmp_path / "main.c").write_text(MAIN)
    strict = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-DNET_SELF_TEST"]
    process.run(["cc", *strict, *tmp_path.glob("*.c"), "-lm"], folder=tmp_path)
    assert process.run([tmp_path / "a.out"], check=False).status == 0
    assert "net_remember_run(arena)" in (tmp_path / "README.md").read_text()


def test_one_export_with_dynamic_dimensions_gives_three_sizes():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 64, 3)).eval()
    side = torch.export.Dim.DYNAMIC
    exported = torch.export.export(model, (pictures(1),), dynamic_shapes=({2: side, 3: side},))
    images = {f"size{n}": F.interpolate(pictures(9), n) for n in (6, 8, 11)}
    examples = {name: batch[:1] for name, batch in images.items()}
    program = tinsmith.compile(
        exported, precision="int8", calibration=images, entry_points=examples
    )
    assert program.report.weight_bytes < 2 * model[2].weight.numel()
    assert "dynamic dimension 2 of input is fixed at the example's 11" in " ".join(
        program.report.notes
    )
    for x in examples.values():
        assert sqnr_db(model(x).detach().numpy(), program(x).numpy()) > 25


class Running(nn.Module):
    total = None

    def forward(self, x):
        self.total = x if self.total is None else self.total + x
        return self.total

    def clear(self):
        self.total = None


def test_an_entry_point_may_clear_the_state_that_another_creates():
    x = randn(3)
    program = tinsmith.compile(Running().eval(), entry_points={"forward": x, "clear": ()})
    assert_same([program(x), program(x), program["clear"](), program(x)], [x, 2 * x, None, x])


def test_a_name_may_be_a_submodule():
    model, x = Memory(), randn(2, 64)
    program = tinsmith.compile(model, entry_points={"encoder": x, "whole": {"x": x}})
    assert_same(program["encoder"](x), model.encoder(x))
    assert_same(program(x=x), model(x))
    assert "whole: the model has no method whole, so this calls forward" in program.report.notes
    with pytest.raises(tinsmith.InputError, match="fit the entry points encoder, whole"):
        program(x)


def test_a_state_that_is_not_handed_over_is_noticed(monkeypatch):
    monkeypatch.setattr(NativeExecutable, "sibling", lambda _, plan: NativeExecutable(plan))
    with pytest.raises(tinsmith.MismatchError, match=r"recall\.output\.0 is wrong after the oth"):
        tinsmith.compile(Memory(), entry_points=EXAMPLES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry_points": {}}, "maps each name"),
        ({"example_kwargs": 3}, "example_kwargs maps names"),
        ({"cpu_modules": [nn.ReLU()]}, "cpu_modules holds paths"),
        ({"target_options": 3}, "target_options maps names"),
        ({"entry_points": {"a b": ()}}, "cannot name an entry point"),
        ({"entry_points": {"a": (), "A": ()}}, "more than case"),
        ({"example_inputs": (randn(64),)}, "either example inputs or entry_points"),
        ({"entry_points": {"forward": randn(64), "recall": ()}}, "in the entry point recall"),
        ({"precision": "int8", "calibration": [randn(5, 64)]}, "calibration=.'remember': "),
        ({"precision": "int8", "calibration": dict.fromkeys(EXAMPLES, randn(3))}, "of remember"),
    ],
)
def test_wrong_requests_are_named(options, message):
    with pytest.raises(tinsmith.Error, match=message):
        tinsmith.compile(Memory(), **{"entry_points": EXAMPLES, **options})


def test_wrong_calls_are_named():
    with pytest.raises(tinsmith.InputError, match="There is: remember, recall, forward"):
        compiled()["decode"]
    with pytest.raises(tinsmith.InputError, match=r"recall: input query: expected .* \(1, 64\)"):
        compiled()(randn(7, 64))
    with pytest.raises(tinsmith.InputError, match="needs one of the entry points"):
        compiled().profile()
