"""Exported C with its state in a buffer of its own, and its memory in named sections."""

import numpy as np
import pytest
import torch
from elftools.elf.elffile import ELFFile

import tinsmith
from tests.support.c_programs import SANITIZERS, STRICT, shell
from tests.support.stateful import frames, running_total

TWO_MODELS = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "big.h"
#include "small.h"

static void *buffer(size_t size) {
    void *memory;
    if (posix_memalign(&memory, 64, size)) exit(1);
    return memset(memory, 0xff, size);
}

int main(void) {
    void *arena = buffer(BIG_ARENA_BYTES), *big = buffer(BIG_STATE_BYTES);
    void *streams[] = {buffer(SMALL_STATE_BYTES), buffer(SMALL_STATE_BYTES)};
    big_pool *pool = big_pool_create();
    if (big_self_test(arena, big) || small_self_test(arena, streams[0])) return 2;
    small_init(streams[1]);
    while (fread(big_forward_input_0(arena), BIG_FORWARD_INPUT_0_BYTES, 1, stdin)) {
        if (big_forward_run_parallel(arena, big, big_pool_for, pool)) return 3;
        fwrite(big_forward_output_0(arena), 4, 8, stdout);
        for (int i = 0; i < 2; ++i) {
            memset(arena, 0xff, BIG_ARENA_BYTES);
            if (!fread(small_forward_input_0(arena), 4, 8, stdin)) return 4;
            if (small_forward_run(arena, streams[i])) return 5;
            fwrite(small_forward_output_0(arena), 4, 8, stdout);
        }
    }
    big_pool_destroy(pool);
    free(arena), free(big), free(streams[0]), free(streams[1]);
}
"""


def test_two_models_and_two_streams_share_one_arena(tmp_path):
    big, small = running_total(), running_total("portable", "float32", 1, 8)
    big.export(tmp_path, "big", separate_state=True)
    small.export(tmp_path, "small", separate_state=True)
    (tmp_path / "main.c").write_text(TWO_MODELS)
    sources = [path.name for path in tmp_path.glob("*.[cS]")]
    flags = ["-DBIG_SELF_TEST", "-DSMALL_SELF_TEST", "-D_POSIX_C_SOURCE=200809L", "-pthread"]
    shell(["cc", *STRICT, *SANITIZERS, *flags, *sources, "-lm"], tmp_path)
    streams = [(big, frames(3)), (small, frames(3, 8)), (small, frames(6, 8)[3:])]
    fed = b"".join(inputs[step].tobytes() for step in range(3) for _, inputs in streams)
    found = np.frombuffer(shell(["./a.out"], tmp_path, fed), np.float32).reshape(3, 3, 8)
    for index, (program, inputs) in enumerate(streams):
        program.reset()
        expected = [program.reference(x)[0, :8] for x in inputs]
        np.testing.assert_allclose(found[:, index], expected, atol=1e-4)


IN_SECTIONS = """
#include "net.h"
int main(void) { return net_self_test(net_arena); }
"""


@pytest.mark.parametrize("width", [8, 520])
def test_weights_and_arena_lie_in_their_sections(width, tmp_path):
    program = running_total() if width == 520 else running_total("portable", "float32", 1, 8)
    program.export(tmp_path, "net", weights_section=".external", arena_section=".fast_ram")
    (tmp_path / "main.c").write_text(IN_SECTIONS)
    sources = [path.name for path in tmp_path.glob("*.[cS]")]
    shell(["cc", *STRICT, "-DNET_SELF_TEST", "-pthread", *sources, "-lm"], tmp_path)
    shell(["./a.out"], tmp_path)
    with (tmp_path / "a.out").open("rb") as file:
        sizes = {section.name: section["sh_size"] for section in ELFFile(file).iter_sections()}
    report = program.report
    assert (sizes[".external"], sizes[".fast_ram"]) == (report.weight_bytes, report.arena_bytes)


@pytest.mark.parametrize("section", ['.a"b', ".a b", "", ".a\n", 3, ".fast"])
def test_a_section_needs_a_plain_name_of_its_own(section, tmp_path):
    program = tinsmith.compile(torch.nn.ReLU().eval(), (torch.ones(2),), "portable")
    with pytest.raises(tinsmith.InputError, match="section"):
        program.export(tmp_path, weights_section=section, arena_section=".fast")
    assert not list(tmp_path.iterdir())
