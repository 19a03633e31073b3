import contextlib
import dataclasses
import json
import math
import random
import typing
import zipfile
from enum import Enum
from pathlib import Path

import numpy as np
import pytest

import tinsmith
from tests.support.programs import compiled_classifier, pictures
from tinsmith.backends.c import plan_graph
from tinsmith.backends.c.source import sources
from tinsmith.ir import Interpreter, to_text
from tinsmith.ir.runs import encoded
from tinsmith.ops.control.operators import ControlFlow
from tinsmith.ops.movement import Pad
from tinsmith.program.program import model_of
from tinsmith.targets.cpu import PORTABLE
from tinsmith.tin import archive
from tinsmith.tin.codec import decode, encode
from tinsmith.tin.migrations import VERSION
from tinsmith.tin.names import OPERATORS

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("tin") / "original.tin"
    compiled_classifier("int8").save(path)
    return path


def rewritten(source, path, change):
    with zipfile.ZipFile(source) as old:
        members = {name: old.read(name) for name in old.namelist()}
    document = json.loads(members["model.json"])
    change(document, members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name, content in {**members, "model.json": json.dumps(document)}.items():
            new.writestr(name, content)
    return path


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_loaded_program_is_the_saved_one(tmp_path, precision):
    program = compiled_classifier(precision)
    program.save(tmp_path / "a.tin")
    loaded = tinsmith.load(tmp_path / "a.tin")
    assert loaded.report == program.report
    assert to_text(model_of(loaded).graph) == to_text(model_of(program).graph)
    assert loaded(pictures(1, seed=3)).equal(program(pictures(1, seed=3)))
    loaded.save(tmp_path / "b.tin")
    assert (tmp_path / "b.tin").read_bytes() == (tmp_path / "a.tin").read_bytes()


def made_up(kind):
    options = typing.get_args(kind)
    if typing.get_origin(kind) is tuple:
        return tuple(made_up(option) for option in options if option is not ...)
    if options:
        return made_up(options[0])
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(*(made_up(hints[field.name]) for field in dataclasses.fields(kind)))
    return next(iter(kind)) if issubclass(kind, Enum) else kind(1)


def through_json(value):
    text = json.dumps(encode(value, type(value)), allow_nan=False)
    return decode(json.loads(text), type(value), "it")


# A body is a graph, which cannot be made up. The saved files in fixtures/ hold those operators.
@pytest.mark.parametrize(
    "name",
    [n for n, form in OPERATORS.items() if not issubclass(form.python_class, ControlFlow)],
)
def test_every_operator_can_be_saved(name):
    op = made_up(OPERATORS[name].python_class)
    assert through_json(op) == op


@pytest.mark.parametrize("value", [1, 1.0, -0.0, -(2**63), 0.1, math.inf, -math.inf, math.nan])
def test_numbers_keep_their_kind(value):
    assert repr(through_json(Pad((), value)).value) == repr(value)


def graph_of(document):
    return document["entry_points"][0]["graph"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, m: d.update(version=VERSION + 1, more=1), "newer Tinsmith"),
        (lambda d, m: d.update(version=True), "no format version"),
        (lambda d, m: d.update(entry_points=[]), "no entry point"),
        (lambda d, m: m.pop("tensors.safetensors"), "no tensors.safetensors"),
        (lambda d, m: m.update({"tensors.safetensors": bytes(65 << 20)}), "the limit is"),
        (lambda d, m: graph_of(d)["nodes"][0].update(op="Region"), "does not know"),
        (lambda d, m: graph_of(d)["nodes"][0].update(inputs=[-1]), "leads nowhere"),
        (lambda d, m: graph_of(d)["inputs"][0].update(shape=[1 << 40, 0]), "2 GiB"),
        (lambda d, m: graph_of(d)["inputs"][0].update(dtype="int8_t; abort()"), "is no DType"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(original, tmp_path, change, message):
    with pytest.raises(tinsmith.InputError, match=message):
        tinsmith.load(rewritten(original, tmp_path / "bad.tin", change))


def test_names_from_a_file_stay_text(original, tmp_path):
    hostile = "*/ #error \\\n#error \x1b[2J??/"

    def rename(document, members):
        for origin in graph_of(document)["origins"]:
            origin.update(module=hostile, file=hostile, code=hostile)

    program = tinsmith.load(rewritten(original, tmp_path / "odd.tin", rename))
    assert program(pictures(1)).equal(compiled_classifier("int8")(pictures(1)))
    assert "\x1b" not in str(program.report)


def test_damaged_bytes_are_refused_or_harmless(original, tmp_path):
    content, source, path = original.read_bytes(), random.Random(0), tmp_path / "damaged.tin"
    refused = 0
    for _ in range(300):
        damaged, place = bytearray(content), source.randrange(len(content))
        if source.random() < 0.2:
            del damaged[place:]
        else:
            damaged[source.choice([place, -1 - place % 150])] ^= source.randint(1, 255)
        path.write_bytes(damaged)
        try:
            archive.write(path, archive.read(path))
            assert path.read_bytes() == content
        except tinsmith.InputError:
            refused += 1
    assert refused > 200


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 12)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutate(document, source):
    holder, key = source.choice(list(places(document)))
    numbers = (0, -1, 1, 2, 7, 63, 1 << 31, 1 << 62, 1 << 70, 0.5, math.nan)
    others = (None, True, "", "x;", [], {}, [[1]], *OPERATORS)
    if source.random() < 0.1:
        del holder[key]
    else:
        is_number = isinstance(holder[key], int | float) and source.random() < 0.8
        holder[key] = source.choice(numbers if is_number else others)


def test_a_mutated_manifest_is_refused_or_is_a_sound_model(original, tmp_path):
    source, accepted = random.Random(0), 0
    for _ in range(400):
        path = rewritten(original, tmp_path / "m.tin", lambda document, _: mutate(document, source))
        with contextlib.suppress(tinsmith.Error):
            (model,) = archive.read(path)
            outputs = Interpreter(model.graph).run(encoded(model.graph, model.example))
            model.signature.unflatten(model.signature.from_graph(outputs))
            assert sources(plan_graph(model.graph, PORTABLE), "m", model.signature)
            accepted += 1
    assert 0 < accepted < 200


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_early_file_of_version_1_still_opens(precision):
    with np.load(FIXTURES / "version1.npz") as recorded:
        x, expected = recorded["x"], recorded[precision]
    actual = tinsmith.load(FIXTURES / f"version1-{precision}.tin")(x)
    np.testing.assert_allclose(actual, expected, atol=1e-5 if precision == "float32" else 0)
