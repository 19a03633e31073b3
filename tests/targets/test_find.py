import pytest

from tinsmith import targets
from tinsmith.errors import InputError
from tinsmith.targets import cpu, host


def test_every_target_is_found_by_its_own_name():
    assert [targets.find(target.name) for target in targets.ALL] == list(targets.ALL)


@pytest.mark.parametrize(
    ("name", "hint"), [("Cortex_M4", "Did you mean cortex-m4"), (None, "riscv32"), ([], "host")]
)
def test_an_unknown_name_gets_a_hint(name, hint):
    with pytest.raises(InputError, match=hint):
        targets.find(name)


@pytest.mark.parametrize(
    ("machine", "features", "expected"),
    [
        ("x86_64", "sse2 avx2", cpu.PORTABLE),
        ("x86_64", "avx2 fma f16c avx512f avx512bw avx512dq avx512vl", cpu.X86_AVX2),
        ("x86_64", "avx2 fma f16c avx512f avx512bw avx512dq avx512vl avx512_vnni", cpu.X86_AVX512),
        ("aarch64", "asimd", cpu.AARCH64),
        ("aarch64", "asimd asimddp", cpu.AARCH64),
        ("riscv64", "asimddp", cpu.PORTABLE),
    ],
)
def test_host_is_the_best_that_the_cpu_has(monkeypatch, machine, features, expected):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(host, "_has", lambda feature: feature.linux in features.split())
    assert targets.find("host") is expected
