"""A bad file gets an error that names it, and never a traceback, a crash or a hang.

Set `TINSMITH_TEST_MUTATIONS` to try more mutations than CI does.
"""

import copy
import os
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import tinsmith
from tests.support.tflite_cases import CASES
from tests.support.tflite_files import Net, converted, packed, small_cnn
from tinsmith.frontends.tflite import import_entry_points, importer
from tinsmith.ir import Interpreter
from tinsmith.passes.simplify import simplify
from tinsmith.quantize.pipeline import quantize
from tinsmith.quantize.precision import Precision

MUTATIONS = int(os.environ.get("TINSMITH_TEST_MUTATIONS", 150))
ODD_WORDS = np.array([0, 1, 2, 3, 7, 255, 2**16, 2**24, 2**31 - 1, -1, -2, -(2**31)], "<i4")


@pytest.fixture(scope="module")
def cnn():
    return converted(small_cnn(), "int8")


def is_refused(path):
    """Takes a file as far as the interpreter. Only an index from the data may fail that late."""
    try:
        imported = import_entry_points(path, {"forward": (None, None)})["forward"]
    except (tinsmith.InputError, tinsmith.UnsupportedError) as error:
        assert str(path) in str(error)
        return True
    try:
        final = quantize(simplify(imported.graph), Precision.FLOAT32).graph
        Interpreter(final).run(imported.example)
    except tinsmith.InputError as error:
        assert re.search("out of range|division by zero", str(error))
    return False


def test_a_file_that_is_cut_off_is_refused(cnn, tmp_path):
    content, path = packed(cnn.model), tmp_path / "cut.tflite"
    for length in range(8, len(content) - 4, 23):
        path.write_bytes(content[:length])
        assert is_refused(path), length


@pytest.mark.filterwarnings("error")
def test_seeded_mutations(cnn, tmp_path):
    """Half are of a network, and half of a file with one operator."""
    path, refused = tmp_path / "mutant.tflite", 0
    cases = list(CASES.values())
    for seed in range(MUTATIONS):
        random, net = np.random.default_rng(seed), cnn
        if seed % 2:
            types, add = cases[random.integers(len(cases))]
            net = Net()
            net = converted(net.gives(*add(net)), str(random.choice(types)))
        content = np.frombuffer(packed(net.model), np.uint8).copy()
        for place in random.integers(8, len(content), random.integers(1, 4)):
            if random.random() < 0.5:
                content[place] ^= 1 << random.integers(8)
            else:
                content[place & ~3 :][:4].view("<i4")[:] = random.choice(ODD_WORDS)
        path.write_bytes(content.tobytes())
        try:
            refused += is_refused(path)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    assert MUTATIONS / 4 < refused < MUTATIONS


def _set(target, **fields):
    vars(target).update(fields)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m, t: _set(m, version=4), "a newer version of TFLite"),
        (lambda m, t: _set(m.operatorCodes[0], version=40), "version 40, which is from a newer"),
        (lambda m, t: _set(m.operatorCodes[0], builtinCode=999), "operator 999 .* newer version"),
        (lambda m, t: _set(t[0], type=99), "type number 99, from a newer"),
        (lambda m, t: _set(t[0], shape=[2**20, 2**20, 8, 3]), "too large"),
        (lambda m, t: _set(t[0], shape=[1, 2**10, 2**10, 3]), "stem/Relu.*has the shape"),
        (lambda m, t: _set(t[0].quantization, scale=[np.nan]), "image has a scale"),
        (lambda m, t: _set(m.buffers[-1], data=[1, 2]), "has 2 of its 48 bytes"),
        (lambda m, t: m.subgraphs[0].operators.reverse(), "read before anything writes it"),
        (lambda m, t: _set(t[2], sparsity=s.SparsityParametersT()), "Sparse"),
        (lambda m, t: _set(m, metadata=[s.MetadataT("COMPRESSION_METADATA")]), "compressed"),
    ],
)
def test_the_error_says_what_is_wrong(cnn, damage, message, tmp_path):
    net = copy.deepcopy(cnn)
    damage(net.model, net.graph.tensors)
    with pytest.raises(tinsmith.Error, match=rf"(?s)bad\.tflite.*{message}"):
        tinsmith.compile(net.save(tmp_path / "bad.tflite"))


def test_a_file_over_2_gib_is_refused_unread(cnn, tmp_path):
    path = cnn.save(tmp_path / "huge.tflite")
    os.truncate(path, 2**31)
    with pytest.raises(tinsmith.InputError, match=r"huge\.tflite is too large"):
        tinsmith.compile(path)


def test_one_refusal_lists_every_unsupported_operator(tmp_path):
    n = Net()
    branch = Net(n.model)
    branch.gives(branch.op("SignalRfft", branch.x(4), out=branch.tensor([4], name="spectrum")))
    x = n.op("MATRIX_DIAG", n.x(4), out=n.tensor([4], name="first"))
    x = n.op("MATRIX_DIAG", n.op("RELU", x), out=n.tensor([4], name="second"))
    x = n.op("IF", n.input(np.array(True)), x, options=s.IfOptionsT(1, 1))
    x = n.op("RESHAPE", x, n.input(np.array([2, 2], "i")), out=n.tensor([2, 2], name="square"))
    n.gives(n.op("ethos-u", x, out=n.tensor([4], name="rest")))
    with pytest.raises(tinsmith.UnsupportedError) as refusal:
        tinsmith.compile(n.save(tmp_path / "net.tflite"))
    expected = "MATRIX_DIAG.*first.*second.*SignalRfft.*spectrum.*from the data.*square.*Vela.*rest"
    assert re.search(f"(?s){expected}", str(refusal.value))


def test_endless_loops_and_recursion_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "MOST_NODES", 500)
    n = Net()
    test, body = Net(n.model), Net(n.model)
    test.x(2)
    test.gives(test.constant(True))
    body.gives(body.op("TANH", body.input(body.normal(2), shapeSignature=[-1])))
    n.gives(n.op("WHILE", n.x(2), options=s.WhileOptionsT(1, 2)))
    with pytest.raises(tinsmith.InputError, match=r"loop\.tflite.*never ends"):
        tinsmith.compile(n.save(tmp_path / "loop.tflite"))
    n = Net()
    n.gives(n.op("IF", True, n.x(2), options=s.IfOptionsT(0, 0)))
    with pytest.raises(tinsmith.InputError, match=r"itself\.tflite.*nest"):
        tinsmith.compile(n.save(tmp_path / "itself.tflite"))


def test_a_file_that_aborts_litert_is_an_error(tmp_path):
    """LiteRT asserts that the result of a sum is not a million times finer than its operands."""
    n = Net()
    x = n.input(n.codes(8), 1.0)
    n.gives(n.op("ADD", x, x, options=s.AddOptionsT(), out=n.tensor([8], "int8", 1e-7)))
    with pytest.raises(tinsmith.InputError, match=r"(?s)net\.tflite cannot be checked.*LiteRT"):
        tinsmith.compile(n.save(tmp_path / "net.tflite"))
