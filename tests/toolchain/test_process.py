import functools
import math
import os
import signal
import sys
import time

import pytest

from tinsmith import targets
from tinsmith.errors import InputError, ToolchainError
from tinsmith.toolchain import process, tools, worker


def test_a_failure_quotes_the_start_and_the_end_of_the_output():
    script = "import sys; sys.exit('\\n'.join(map(str, range(1000))))"
    with pytest.raises(
        ToolchainError, match=r"(?s)Counter failed with status 1.\n  0\n.*999$"
    ) as e:
        process.run([sys.executable, "-c", script], label="Counter")
    assert len(str(e.value)) < 300


def test_a_missing_program_is_named():
    with pytest.raises(ToolchainError, match="no-such-tool could not start"):
        process.run(["no-such-tool"])


def test_the_time_limit_ends_a_programs_children_too(tmp_path):
    with pytest.raises(ToolchainError, match=r"did not finish in 0\.2 seconds"):
        process.run(["sh", "-c", "(sleep 1; touch survived) & wait"], seconds=0.2, folder=tmp_path)
    time.sleep(1.2)
    assert not (tmp_path / "survived").exists()


def test_an_interrupt_ends_the_programs_of_other_threads(tmp_path):
    def interrupt(number, frame):
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGUSR1, interrupt)
    script = f"sleep 0.3; kill -USR1 {os.getpid()}; sleep 20; touch survived"
    with pytest.raises(KeyboardInterrupt):
        process.run_all([["sh", "-c", script], ["touch", "started"]], 1, 60, tmp_path)
    signal.signal(signal.SIGUSR1, earlier)
    assert not list(tmp_path.iterdir())


def test_a_worker_gives_results_and_our_errors():
    assert worker.call(os.getpid, label="Worker") != os.getpid()
    with pytest.raises(InputError, match="no target"):
        worker.call(functools.partial(targets.find, "abacus"), label="Worker")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (functools.partial(math.sqrt, -1), "(?s)Worker failed.*ValueError"),
        (functools.partial(os._exit, 0), "Worker failed"),
    ],
)
def test_a_worker_that_gives_nothing_is_a_toolchain_error(function, message):
    with pytest.raises(ToolchainError, match=message):
        worker.call(function, label="Worker")


def test_cc_chooses_the_compiler(monkeypatch):
    monkeypatch.setenv("CC", "sh -e")
    assert tools.native_compiler()[1:] == ("-e",)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ToolchainError, match="CC is 'no-such-compiler'"):
        tools.native_compiler()


def test_without_a_compiler_zig_serves_or_is_recommended(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "ziglang")
    assert tools.native_compiler()[-2:] == ("ziglang", "cc")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ToolchainError, match=r"tinsmith\[zig\]"):
        tools.native_compiler()
