import random

import onnx
import pytest
from onnx import TensorProto

import tinsmith
from tests.support.onnx_models import noise, parsed, saved
from tinsmith.frontends.dispatch import import_entry_points
from tinsmith.frontends.onnx.reader import parts_of
from tinsmith.frontends.onnx.rule import RULES
from tinsmith.ir import Interpreter
from tinsmith.passes.simplify import simplify

ADDITION = "g (float[3] x) => (float[3] y) { y = Add(x, w) }"
VARIED = """g (float[1, 2, 6, 6] x) => (float[1, ?] y)
    <int64[2] rows = {1, -1}, float s = {0.1}, int8 z = {1}, float[4] up = {1, 1, 2, 2},
     int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, int64 turns = {2}, int64[1] k = {3}> {
    q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  p = Pad<mode = "reflect">(d, pads)
    c = Conv<strides = [2, 2], pads = [1, 1, 1, 1], group = 1>(p, w)  r = Resize(c, "", up)
    m = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(r)  t = Transpose<perm = [0, 2, 3, 1]>(m)
    n = LayerNormalization<axis = -1>(t, gain)  a = Mish(n)  f = Reshape(a, rows)
    l = Loop(turns, "", f) <body = b (int64 i, bool go, float[1, ?] v) => (bool on, float[1, ?] u) {
        on = Identity(go)  u = Softmax(v)
    }>
    y, places = TopK(l, k)
}"""


def refused(model, folder, message, kind=tinsmith.InputError):
    path = saved(model, folder)
    with pytest.raises(kind, match=f"(?s){message}") as caught:
        tinsmith.compile(path)
    assert str(path) in str(caught.value)


def test_one_refusal_lists_every_unsupported_operator_with_its_node(tmp_path):
    text = """g (float[3] x, bool c) => (float[3] y) {
        [first] a = acme.Warp(x)  [fine] b = Relu(a)  [second] d = RandomNormalLike(b)
        [odd] e = Relu<leak = 1>(x)
        y = If(c) <
            then_branch = t () => (float[3] r) { [inner] r = acme.Fold(d, e) },
            else_branch = f () => (float[3] s) { [again] s = acme.Warp(x) }>
    }"""
    with pytest.raises(tinsmith.UnsupportedError) as caught:
        tinsmith.compile(saved(parsed(text, domains=["acme"]), tmp_path))
    for part in (
        "acme.Warp is not supported.\n  in first: Warp",
        "in again: Warp",
        "deterministic.\n  in second: RandomNormalLike",
        "attribute leak.\n  in odd: Relu",
        "acme.Fold is not supported.\n  in inner: Fold",
    ):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (string[3] x) => (string[3] y) { y = Identity(x) }", "string is not.*the input x"),
        ("g (float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x) }", "the output y"),
        ("g (float[3] x) => (int64[1, ?] y) { y = NonZero(x) }", "depends on the data"),
    ],
)
def test_ports_that_are_no_plain_tensors_are_refused(text, message, tmp_path):
    refused(parsed(text), tmp_path, message, tinsmith.UnsupportedError)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(h)  h = Neg(y)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", "two nodes give y"),
        ("[lost] y = Add(x, nowhere)", "nothing gives the tensor nowhere.*in lost: Add"),
        ("y = Softmax<axis = 0.5>(x)", "axis has the wrong type"),
        ("n = Constant<value_ints = [99999999, 999999, 3]>()  y = Expand(x, n)", "too large"),
    ],
)
def test_a_malformed_graph_is_refused(body, message, tmp_path):
    refused(parsed(f"g (float[3] x) => (float[3] y) {{ {body} }}"), tmp_path, message)


def test_a_newer_version_is_refused(tmp_path):
    refused(parsed(ADDITION, opset=99, w=noise(3)), tmp_path, "newer version.*opset 99")
    model = parsed(ADDITION, w=noise(3))
    model.ir_version = 99
    refused(model, tmp_path, "newer version.*IR version 99")


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    path = saved(parsed(ADDITION, w=noise(3)), tmp_path)
    with path.open("r+b") as file:
        file.truncate(2**31)
    with pytest.raises(tinsmith.InputError, match=r"model\.onnx is too large"):
        tinsmith.compile(path)


@pytest.mark.parametrize(("last", "message"), [("Neg", "500,000 nodes"), ("f.F0", "nest more")])
def test_functions_that_explode_or_recurse_are_refused_before_inlining(last, message, tmp_path):
    header = '<domain: "f", opset_import: ["": 18, "f": 1]>'
    calls = [f"f.F{index}" for index in range(1, 30)] + [last]
    functions = (
        f"{header} F{i} (a) => (c) {{ b = {f}(a) c = {f}(b) }}" for i, f in enumerate(calls)
    )
    text = "g (float[3] x) => (float[3] y) { y = f.F0(x) }" + "\n".join(functions)
    refused(parsed(text, domains=["f"]), tmp_path, message)


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [
        ("../outside.bin", 0, "outside the model's own folder"),
        ("{folder}/outside.bin", 0, "outside the model's own folder"),
        ("link.bin", 0, "outside the model's own folder"),
        ("linked/outside.bin", 0, "outside the model's own folder"),
        ("absent.bin", 0, "absent.bin, is missing"),
        ("inside.bin", 4, "cut off"),
        ("inside.bin", -4, "cut off"),
        ("inside.bin", "four", "cannot be read"),
    ],
)
@pytest.mark.parametrize("name", ["w", "unused"])
def test_external_data_comes_only_from_the_models_folder(location, offset, message, name, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for file in (tmp_path / "outside.bin", folder / "inside.bin"):
        file.write_bytes(noise(3).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "linked").symlink_to(tmp_path)
    model = parsed(ADDITION, w=noise(3), unused=noise(3))
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    entries = {"location": location.format(folder=tmp_path), "offset": offset, "length": 12}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    refused(model, folder, message)


def test_a_file_that_crashes_onnx_runtime_leaves_this_process_alive(tmp_path):
    """An empty axis in a transposed convolution is a segmentation fault in ONNX Runtime 1.32."""
    text = "g (float[1, 1, 0, 4, 5] x) => (float[1, 2, 2, 6, 7] y) { y = ConvTranspose(x, w) }"
    path = saved(parsed(text, w=noise(1, 2, 3, 3, 3)), tmp_path)
    imported = import_entry_points(path, {"forward": (None, None)})["forward"]
    try:
        assert not imported.oracle.run(imported.example)[0].any()
    except tinsmith.InputError as error:
        assert str(path) in str(error)


def cut_off(content, draw):
    return content[: draw.randrange(len(content))]


def with_changed_bytes(content, draw):
    changed = bytearray(content)
    for _ in range(draw.randint(1, 3)):
        changed[draw.randrange(len(changed))] ^= 1 << draw.randrange(8)
    return bytes(changed)


def with_a_changed_field(content, draw):
    """Damage that still parses: an odd number, a missing operand or another operator."""
    model = onnx.ModelProto.FromString(content)
    number = draw.choice([0, 1, -1, -7, 3, 17, 2**31, 2**40, 2**63 - 1, -(2**63)])
    part = draw.choice(
        [p for p in parts_of(model) if hasattr(p, "name") or hasattr(p, "dim_value")]
    )
    lists = [getattr(part, name, []) for name in ("ints", "dims", "int64_data", "float_data")]
    if numbers := next(filter(None, lists), None):
        numbers[draw.randrange(len(numbers))] = number
    elif isinstance(part, onnx.NodeProto) and draw.random() < 0.5:
        part.op_type = draw.choice(sorted(RULES))
    elif isinstance(part, onnx.NodeProto):
        part.input[draw.randrange(len(part.input))] = draw.choice(["", "x", "w", "rows", "s", "z"])
    for name in ("i", "dim_value"):
        if hasattr(part, name):
            setattr(part, name, number)
    return model.SerializeToString()


def run_or_refuse(path):
    """Returns whether the file ran. Anything but that or an error of ours fails the test."""
    try:
        imported = import_entry_points(path, {"forward": (None, None)})["forward"]
    except tinsmith.Error as error:
        assert str(path) in str(error)
        return False
    try:
        Interpreter(simplify(imported.graph)).run(imported.example)
    except tinsmith.InputError:
        return False
    return True


def mutants(mutate, seeds, path):
    content = parsed(VARIED, w=noise(3, 2, 3, 3), gain=noise(3)).SerializeToString()
    path.write_bytes(content)
    assert run_or_refuse(path)
    for seed in seeds:
        path.write_bytes(mutate(content, random.Random(seed)))
        yield seed


@pytest.mark.parametrize("mutate", [cut_off, with_changed_bytes, with_a_changed_field])
def test_seeded_damage_gives_an_error_that_names_the_file(mutate, tmp_path):
    path = tmp_path / "model.onnx"
    ran = [run_or_refuse(path) for _ in mutants(mutate, range(80), path)]
    assert sum(ran) < (1 if mutate is cut_off else 60)
