"""Saved files open in every later release, and give the results that they gave then."""

import dataclasses
import importlib
import json
import pkgutil
import zipfile

import jsonschema
import numpy as np
import pytest

import tinsmith
from tests.tin.fixture_models import CALLS, FIXTURES, arrays_in
from tinsmith import ops
from tinsmith.ir import Op
from tinsmith.quantize.precision import Precision
from tinsmith.tin import schema
from tinsmith.tin.migrations import VERSION, migrated
from tinsmith.tin.names import OPERATORS, RECORDS

FILES = sorted(FIXTURES.glob("version*/*.tin"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")

NEVER_SAVED = {
    "Convolution": "It is the base of Conv and ConvTranspose.",
    "ControlFlow": "It is the base of If, WhileLoop and ScanLoop.",
    "Custom": "It runs a tile kernel, which is code.",
    "Nested": "It is the base of Fused and Region.",
    "Fused": "A back end makes it, after the graph is saved.",
    "Region": "Partitioning makes it, after the graph is saved.",
}


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def operators_in(data):
    """Subgraphs are searched too."""
    if isinstance(data, dict):
        yield from [data["op"]] if "op" in data else []
        data = list(data.values())
    for item in data if isinstance(data, list) else ():
        yield from operators_in(item)


def assert_recorded_results(path, program, run):
    tolerance = {"float32": 2e-5, "float16": 4e-3, "dynamic-int8": 2e-2, "dynamic-int4": 2e-2}
    tolerance["bfloat16"] = 4e-3
    has_floats = "Dequantize" in operators_in(manifest_of(path))
    allowed = tolerance.get(program.report.precision, 2e-6 if has_floats else 0)
    with np.load(path.with_suffix(".npz")) as recorded:
        for call in range(CALLS):
            for entry in program.entry_points:
                outputs = arrays_in(run(program[entry], recorded[f"{call}.{entry}.input"]))
                assert f"{call}.{entry}.{len(outputs)}" not in recorded
                for index, actual in enumerate(outputs):
                    expected = recorded[f"{call}.{entry}.{index}"]
                    assert actual.dtype == expected.dtype
                    bound = allowed if expected.dtype.kind == "f" else 0
                    np.testing.assert_allclose(actual, expected, rtol=bound, atol=bound)


@each_file
def test_a_saved_file_gives_its_recorded_results(path, tmp_path):
    program = tinsmith.load(path, "host")
    assert_recorded_results(path, program, tinsmith.Program.__call__)
    program.save(tmp_path / "again.tin")
    again = tinsmith.load(tmp_path / "again.tin")
    assert again.report == program.report
    assert_recorded_results(path, again, tinsmith.Program.reference)


@each_file
def test_a_migrated_manifest_fits_the_schema(path):
    validator = jsonschema.Draft202012Validator(json.loads(schema.PATH.read_text()))
    manifest = migrated(manifest_of(path), path.name)
    validator.validate(manifest)
    manifest["entry_points"][0]["graph"]["nodes"][0]["attributes"]["unknown"] = 1
    assert not validator.is_valid(manifest)


def test_the_checked_in_schema_is_current():
    assert schema.PATH.read_text() == schema.schema_text(), "run python -m tinsmith.tin.schema"


def test_every_operator_has_a_name_and_a_fixture():
    for module in pkgutil.walk_packages(ops.__path__, "tinsmith.ops."):
        importlib.import_module(module.name)

    def descendants(kind):
        return {kind}.union(*map(descendants, kind.__subclasses__()))

    defined = {
        kind
        for kind in descendants(Op)
        if dataclasses.is_dataclass(kind) and kind.__module__.startswith("tinsmith.ops.")
    }
    unnamed = {kind.__name__ for kind in defined - {f.python_class for f in OPERATORS.values()}}
    assert {name for name in unnamed if name[0] != "_"} == set(NEVER_SAVED)
    saved = {name for path in FILES for name in operators_in(manifest_of(path))}
    assert saved == set(OPERATORS), "add a model to fixture_models.py"
    assert not set(OPERATORS) & set(RECORDS)


def test_every_precision_and_released_version_has_a_fixture():
    manifests = list(map(manifest_of, FILES))
    assert {m["recipe"]["precision"] for m in manifests} == {p.value for p in Precision}
    assert {m["version"] for m in manifests} >= set(range(1, VERSION))
