import json

import numpy as np
import pytest

from tinsmith.cli import main
from tinsmith.tile.library import KERNELS

OWN = """
from tinsmith import tile

@tile.kernel(capacity=(8, 64), reference=lambda x: x * 2)
def double(rows, columns, *, factor=2):
    x, y = tile.input("x", "float16", rows, columns), tile.output("y", "float16", rows, columns)
    for r in rows:
        for c in columns:
            y[r, c] = x[r, c] * factor
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives the exit status, and what was printed."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        monkeypatch.setattr("sys.argv", ["tinsmith", "tile", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return command


def test_check_reports_the_errors(run):
    status, text = run("check rms_norm --shape 16x512 --tile 1x512")
    assert status == 0
    assert all(word in text for word in ("absolute", "relative", "ULP", "MSE", "worst element"))
    report = json.loads(run("check rms_norm --shape 3x9 --tile -1x0 --scale 2 --json")[1])
    assert report["passed"] and [trial["tile"] for trial in report["trials"]] == [[16, 1024]]


def test_a_users_kernel_is_checked_in_the_same_way(run, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    assert run("check own.py:double")[0] == 0
    status, text = run("check own.py:double --option factor=2.01")
    assert status == 1 and "FAILED" in text
    (tmp_path / "own.py").write_text(OWN.replace("* factor", "* fcator"))
    assert "in own.py:9: y[r, c] = x[r, c] * fcator" in run("check own.py:double")[1]


def test_data_and_compare_judge_a_devices_output(run, tmp_path):
    assert run("data rms_norm --shape 13x300 --tile 2x0 --scale 0.1 -o case")[0] == 0
    case = tmp_path / "case"
    assert np.fromfile(case / "tiling_info.bin", np.int64).tolist() == [13, 300, 2, 0]
    x = np.fromfile(case / "input.bin", np.float16).reshape(13, 300).astype(np.float32)
    y = (x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)).astype(np.float16)
    y.tofile(case / "output.bin")
    assert run("compare rms_norm case")[0] == 0

    y[5, 7] += 0.01
    y.tofile(tmp_path / "wrong.bin")
    status, text = run("compare rms_norm case --output wrong.bin")
    assert status == 1 and "y[5, 7]" in text

    y[1:].tofile(case / "output.bin")
    assert "has 7200 bytes, and should have 7800" in run("compare rms_norm case")[1]


def test_list_and_emit_cover_the_registry(run, tmp_path):
    assert [entry["name"] for entry in json.loads(run("list --json")[1])] == list(KERNELS)
    assert run("emit --all -o built")[0] == 0
    assert {path.stem for path in (tmp_path / "built").glob("*.cpp")} == set(KERNELS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check", "name one kernel, or give --all"),
        ("check rmsnorm", "no kernel 'rmsnorm' in the library"),
        ("check absent.py:double", "there is no file absent.py"),
        ("check rms_norm --shape 16,512", "joined by x"),
        ("check rms_norm --shape 16x512x2", "rows x columns"),
        ("check rms_norm --shape 16x0", "not positive"),
        ("check rms_norm --shape 99999x99999", "from 1 to 2147483647 elements"),
        ("check rms_norm --shape 16x512 --tile 17x512", "beyond the capacity"),
        ("check rms_norm --scale nan", "positive and finite"),
        ("check rms_norm --scale 1e5", "overflows float16"),
        ("check rms_norm --option eps=1", "its options are dtype, epsilon, weighted"),
        ("check rms_norm --option dtype=bfloat", "bfloat"),
        ("check rms_norm --option dtype=float64", "and not float64"),
        ("data rms_norm --shape 4x8 --tile 2x20000", "beyond the capacity"),
        ("compare rms_norm", "cannot read tiling_info.bin"),
    ],
)
def test_bad_input_gets_a_clear_error_and_writes_nothing(run, tmp_path, line, message):
    status, text = run(line)
    assert status == 1 and message in text
    assert not list(tmp_path.iterdir())
