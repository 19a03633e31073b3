import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.programs import classifier, pictures
from tinsmith import cli

COMMANDS = ["compile", "run", "verify", "inspect", "profile", "export", "sweep", "targets", "demo"]
COMMANDS += ["generate"]


@pytest.fixture
def tinsmith(capsys, monkeypatch, workplace):
    """Runs a command line in this process, and gives what it printed, or its error."""

    def run(*arguments, status=0):
        monkeypatch.chdir(workplace)
        monkeypatch.setattr(sys, "argv", ["tinsmith", *arguments])
        monkeypatch.setattr(signal, "signal", lambda number, handler: None)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        assert (stop.value.code or 0) == status, printed.err
        return printed.out + printed.err if status else printed.out

    return run


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "mes modèles"
    folder.mkdir()
    torch.export.save(torch.export.export(classifier(), (pictures(2),)), folder / "le réseau.pt2")
    np.save(folder / "data.npy", pictures(5).numpy())
    (folder / "models.py").write_text(
        "from tests.support.programs import pictures, with_a_bad_layer\n"
        "def bad(): return with_a_bad_layer(), (pictures(1),)\n"
        "def bare(): return with_a_bad_layer()\n"
        "def broken(): return 1 / 0\n"
        "def exits(): raise SystemExit(2)\n"
        "def two():\n"
        "    print('loading weights')\n"
        "    return with_a_bad_layer().body.gate, {'single': (pictures(1),)}\n"
    )
    return folder


@pytest.fixture
def saved(tinsmith, workplace):
    if not (workplace / "le réseau.tin").exists():
        assert "Saved le réseau.tin" in tinsmith("compile", "le réseau.pt2")
    return "le réseau.tin"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(tinsmith, command):
    assert f"    tinsmith {command} " in tinsmith(command, "--help")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tinsmith", "--help"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "jinja2"}


@pytest.mark.parametrize("reference", [(), ("--reference",)])
def test_run_gives_a_row_for_each_row(tinsmith, saved, workplace, reference):
    tinsmith("run", saved, "--inputs", "data.npy", "-o", "scores.npy", *reference)
    expected = classifier()(pictures(5))
    np.testing.assert_allclose(np.load(workplace / "scores.npy"), expected, atol=1e-5)


def test_run_takes_a_folder_of_images(tinsmith, saved, workplace):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    (workplace / "photos").mkdir()
    Image.fromarray(pixels).save(workplace / "photos" / "A.PNG")
    printed = tinsmith("run", saved, "-i", "photos", "--mean", "0.5", "--std", ".2,.2,.2", "--json")
    (output,) = json.loads(printed).values()
    x = (torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255 - 0.5) / 0.2
    np.testing.assert_allclose(output["values"], classifier()(x), atol=1e-5)


def test_reports_come_as_json(tinsmith, saved, workplace):
    report = json.loads(tinsmith("inspect", saved, "--json", "--html", "page.html"))
    assert report["sqnr_db"] > 100
    assert f"{report['arena_bytes']:,}" in (workplace / "page.html").read_text()
    assert json.loads(tinsmith("profile", saved, "--json"))["seconds"] > 0
    verdict = tinsmith("verify", saved, "--against", "le réseau.pt2", "-i", "data.npy", "--json")
    assert json.loads(verdict)["passed"]
    assert {"name": "host", "runs": True}.items() <= json.loads(tinsmith("targets", "--json"))[
        0
    ].items()


def test_text_reports_name_the_layers(tinsmith, saved, workplace):
    assert "head" in tinsmith("profile", saved)
    assert "= Conv(" in tinsmith("inspect", saved, "--graph", "--layers")
    tinsmith("export", saved, "-o", "le dossier", "--name", "net")
    assert "NET_ARENA_BYTES" in (workplace / "le dossier" / "net.h").read_text()


@pytest.mark.filterwarnings("ignore:The SQNR")
def test_one_command_names_a_bad_layer(tinsmith):
    compiled = tinsmith(
        "compile", "models.py:bad", "--precision", "int8", "--calibration", "data.npy"
    )
    assert "Saved models.tin" in compiled
    printed = tinsmith("verify", "models.tin", "--against", "models.py:bad", status=1)
    assert re.search(r"losing most in last .*\n.* input spans .* to 30\d.* from shout ", printed)
    assert "Quantization is at fault" in printed


def test_entry_points_are_named_and_what_the_model_prints_is_kept_aside(tinsmith):
    entries = "--entry", "single", "--entry", "five=data.npy"
    report = json.loads(tinsmith("compile", "models.py:two", *entries, "-o", "two.tin", "--json"))
    assert [tensor["shape"][0] for tensor in report["inputs"]] == [1, 5]
    assert "single, five" in tinsmith("run", "two.tin", status=1)
    assert "float32[5, 3, 8, 8]" in tinsmith("run", "two.tin", "--entry", "five")


def test_the_demo_reads_digits_in_both_precisions(tinsmith, workplace):
    rows = json.loads(tinsmith("demo", "--json"))["results"]
    assert [row["accuracy"] > 0.95 for row in rows] == [True] * 3
    assert (workplace / "tinsmith-demo" / "int8" / "digits.c").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compile", "absent.pt2"), "No such file"),
        (("compile", "models.py"), "models.py:NAME"),
        (("compile", "models.py:absent"), "no function 'absent'"),
        (("compile", "models.py:bare"), "Return (module, example_inputs)"),
        (("compile", "models.py:broken"), "at line 4"),
        (("compile", "models.py:exits"), "exits as it is imported"),
        (("compile", "le réseau.pt2", "--entry", "step"), "--entry step=FILE"),
        (("compile", "le réseau.pt2", "--calibration", "a", "--calibration", "b"), "twice"),
        (("compile", "models.py:bad", "-o", "models.py"), "would be overwritten"),
        (("compile", "le réseau.pt2", "--target-option", "fast"), "NAME=VALUE"),
        (("run", "le réseau.tin", "-o", "out.csv"), "use .npz"),
        (("run", "le réseau.tin", "-i", ".", "--mean", "0.5"), "--std"),
        (("run", "le réseau.tin", "-i", ".", "--mean", "half", "--std", "1"), "takes numbers"),
        (("inspect", "data.npy"), "is NumPy data"),
        (("sweep", "--only", "nothing"), "The steps are conv"),
    ],
)
@pytest.mark.usefixtures("saved")
def test_a_mistake_gets_a_message(tinsmith, arguments, message):
    printed = tinsmith(*arguments, status=1)
    assert printed.startswith("InputError: ")
    assert message in printed
