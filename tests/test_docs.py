"""The examples in the docs run, their links lead somewhere, and the reference misses nothing.

A page's blocks run in order, in one folder and one namespace, which start as `workplace` has them.
Of a shell block, only the `tinsmith` commands run. After `<!-- not run -->` a block is only parsed.
"""

import inspect
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
import typer.main
from torch import nn

import tinsmith
from tests.support.programs import classifier, pictures
from tests.support.tools import require_module
from tinsmith import cli, targets

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r"(<!-- not run -->\s*)?^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMANDS = typer.main.get_command(cli.app)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def first_files(tmp_path_factory):
    require_module("ai_edge_litert", "onnx", "onnxruntime")
    from tests.support.onnx_models import exported
    from tests.support.tflite_files import converted, small_cnn

    folder = tmp_path_factory.mktemp("docs")
    torch.export.save(torch.export.export(classifier(), (pictures(1),)), folder / "model.pt2")
    exported(classifier(), (pictures(1),), folder / "model.onnx")
    converted(small_cnn(), "int8").save(folder / "model.tflite")
    np.save(folder / "samples.npy", pictures(16).numpy())
    return folder


@pytest.fixture
def workplace(first_files, tmp_path, monkeypatch):
    shutil.copytree(first_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return {
        **{"torch": torch, "nn": nn, "np": np, "tinsmith": tinsmith, "__name__": __name__},
        **{"model": classifier(), "example_inputs": (pictures(1),)},
        "calibration": [(picture[None],) for picture in pictures(16)],
    }


def commands_in(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] == ["tinsmith"]]


def parse(arguments):
    command = COMMANDS
    while hasattr(command, "commands") and arguments[0] in command.commands:
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if not {"--help", "--version"} & set(arguments):
        assert not hasattr(command, "commands"), f"there is no command {arguments[0]}"
        command.make_context("tinsmith", arguments)


@each_page
def test_examples_run(page, workplace):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        is_skipped, language, body = block[1], block[2], textwrap.dedent(block[3])
        if language == "python":
            code = compile("\n" * text.count("\n", 0, block.start(3)) + body, page, "exec")
            if not is_skipped:
                exec(code, workplace)
        for arguments in commands_in(body) if language == "sh" else ():
            if is_skipped:
                parse(arguments)
            else:
                assert not COMMANDS.main(arguments, standalone_mode=False), arguments


def test_the_first_c_program_builds_and_runs(tmp_path):
    blocks = BLOCK.findall((ROOT / "docs/getting-started.md").read_text())
    (source,) = (body for _, language, body in blocks if language == "c")
    program = tinsmith.compile(classifier(), (pictures(1),), "portable", "int8", pictures(16))
    program.export(tmp_path, name="net")
    (tmp_path / "main.c").write_text(source)
    subprocess.run(["cc", "-Wall", "-Werror", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    scores = program(0 * pictures(1))[0]
    assert subprocess.run(tmp_path / "a.out", check=False).returncode == (scores[0] < scores[1])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        found = page.parent / path if path else page
        assert found.exists(), link
        assert not anchor or anchor in anchors(found), link


def test_the_reference_has_every_argument_and_option():
    names = {*tinsmith.__all__, *inspect.signature(tinsmith.compile).parameters}
    names |= {name for name in vars(tinsmith.Program) if not name.startswith("_")}
    for name, command in COMMANDS.commands.items():
        names |= {name, *((p.secondary_opts or p.opts)[0] for p in command.params)}
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/reference.md").read_text()))
    assert names - words == set()


def test_every_family_of_targets_is_described():
    page = (ROOT / "docs/targets.md").read_text()
    families = {re.sub(r"^(ethos|qnn)-.*", r"\1-*", target.name) for target in targets.ALL}
    assert {family for family in families if f"`{family}`" not in page} == set()
