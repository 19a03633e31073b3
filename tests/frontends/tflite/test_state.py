"""Recurrent layers, resource variables and control flow, over consecutive calls and a reset."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

import tinsmith
from tests.support.tflite_files import LiteRt, Net, distance
from tinsmith.program.program import model_of

TANH = s.ActivationFunctionType.TANH


def worst_distance(net, tmp_path, calls=6, reference=None, **options):
    """Runs shuffles of the example, and then checks that a reset starts all over again."""
    program = tinsmith.compile(net.save(tmp_path / "net.tflite"), tuple(net.example), **options)
    runtime = LiteRt((reference or net).model)
    steps = [
        [net.random.permutation(x.ravel()).reshape(x.shape) for x in net.example]
        for _ in range(calls)
    ]
    expected = np.stack([runtime(*inputs)[0] for inputs in steps])
    given = np.stack([program(*inputs) for inputs in steps])
    assert not np.array_equal(program(*steps[0]), given[0])
    program.reset()
    assert np.array_equal(program(*steps[0]), given[0])
    return distance(expected, given)


def lstm(kind, time_major=False, clip=0.0, cell_scale=2.0**-11, activation=TANH):
    n, width, depth = Net(), 8, 5
    shape = (3, 2) if time_major else (2, 3)
    is_integer = kind == "integer"

    def weights(columns):
        if kind == "float":
            return [n.normal(width, columns) / 2 for _ in range(4)]
        return [n.constant(n.codes(width, columns), 0.004 + gate / 1000) for gate in range(4)]

    if is_integer:
        x, hidden = n.input(n.codes(*shape, depth), 0.012, 3), ("int8", 0.007, -9)
        biases = [n.constant(n.codes(width) * np.int32(50), 0.012 * 0.005) for _ in range(4)]
    else:
        x, hidden, biases = n.x(*shape, depth), (), [n.normal(width) for _ in range(4)]
    memory = ("int16", cell_scale) if is_integer else ()
    states = [n.tensor([2, width], *type_, isVariable=True) for type_ in (hidden, memory)]
    operands = (x, *weights(depth), *weights(width), *[None] * 3, *biases, None, None, *states)
    options = s.UnidirectionalSequenceLSTMOptionsT(activation, clip, 0, time_major, True)
    out = n.tensor([*shape, width], *hidden)
    n.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, *[None] * 4, options=options, out=out)
    if is_integer:
        n.graph.operators[0].intermediates = [
            *(n.tensor([0]) for _ in range(4)),
            n.tensor([0], *hidden),
        ]
    return n.gives(out)


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({"kind": "float", "time_major": True}, 1e-5),
        ({"kind": "float", "clip": 0.6, "activation": s.ActivationFunctionType.RELU6}, 1e-5),
        ({"kind": "hybrid"}, 2e-3),
        ({"kind": "integer", "clip": 1.0}, 0.6),
    ],
)
def test_lstm(settings, allowed, tmp_path):
    assert worst_distance(lstm(**settings), tmp_path, verify=False) < allowed


def test_an_integer_lstm_stays_integer_and_is_checked_where_litert_is_wrong(tmp_path):
    net = lstm("integer", cell_scale=2.0**-16)
    coarser = lstm("integer", cell_scale=2.0**-15, clip=0.5)
    assert worst_distance(net, tmp_path, reference=coarser, verify=False) < 3
    report = tinsmith.compile(tmp_path / "net.tflite").report
    assert report.distance_codes < 3
    assert any("LiteRT is wrong" in note for note in report.notes)
    assert {layer.precision for layer in report.layers} == {"int8", "a16w8"}


@pytest.mark.parametrize("is_integer", [False, True])
def test_svdf(is_integer, tmp_path):
    n, (batch, depth, units, rank, memory) = Net(), (2, 6, 5, 2, 4)
    filters = units * rank
    if is_integer:
        x, feature = (
            n.input(n.codes(batch, depth), 0.01, -5),
            n.constant(n.codes(filters, depth), 0.008),
        )
        time = n.constant(n.codes(filters, memory, dtype=np.int16), 2e-5)
        bias = n.constant(n.codes(units) * np.int32(2**20), 2e-5 * 2e-4)
        kinds = ("int16", 2e-4), ("int8", 0.04, 6)
    else:
        x, feature, time = n.x(batch, depth), n.normal(filters, depth), n.normal(filters, memory)
        bias, kinds = n.normal(units), ((), ())
    state = n.tensor([batch, filters * memory], *kinds[0], isVariable=True)
    out = n.tensor([batch, units], *kinds[1])
    n.gives(n.op("SVDF", x, feature, time, bias, state, options=s.SVDFOptionsT(rank, 1), out=out))
    assert worst_distance(n, tmp_path, verify=False) < (0.3 if is_integer else 1e-5)
    if is_integer:
        layers = tinsmith.compile(tmp_path / "net.tflite", verify=False).report.layers
        assert {layer.precision for layer in layers} == {"int8", "a16w8"}


def handle(n, name):
    return n.op("VAR_HANDLE", options=s.VarHandleOptionsT("", name), out="resource")


def with_variables(**first_values):
    """Returns a net that starts with `CALL_ONCE`. Each value is the arguments of a constant."""
    main = Net()
    start = Net(main.model)
    for name, value in first_values.items():
        start.op("ASSIGN_VARIABLE", handle(start, name), start.constant(*value), out=[])
    main.op("CALL_ONCE", options=s.CallOnceOptionsT(start.index), out=[])
    return main


def test_a_streaming_model_keeps_its_codes_between_calls(tmp_path):
    """It is a wake-word model's ring buffer, which does not start at zero."""
    codes = ("int8", 0.03, -20)
    n = with_variables(ring=(np.arange(-60, 60, 5, dtype=np.int8).reshape(3, 8), *codes[1:]))
    ring, x = handle(n, "ring"), n.input(n.codes(1, 8), *codes[1:])
    old = n.op("READ_VARIABLE", ring, out=n.tensor([3, 8], *codes))
    options = s.ConcatenationOptionsT(0)
    window = n.op("CONCATENATION", old, x, options=options, out=n.tensor([4, 8], *codes))
    kept = n.op("SLICE", window, [1, 0], [3, 8], out=n.tensor([3, 8], *codes))
    n.op("ASSIGN_VARIABLE", ring, kept, out=[])
    weight, out = n.constant(n.codes(6, 32), 0.004), n.tensor([1, 6], "int8", 0.1)
    n.gives(
        n.op("FULLY_CONNECTED", window, weight, None, options=s.FullyConnectedOptionsT(), out=out)
    )
    assert worst_distance(n, tmp_path) < 0.3
    graph = model_of(tinsmith.compile(tmp_path / "net.tflite", verify=False)).graph
    assert not any(value.dtype.is_float for node in graph.nodes for value in node.outputs)


def test_a_branch_and_a_loop_assign_variables_and_a_frozen_one_is_a_constant(tmp_path):
    n = with_variables(total=(np.ones(3, np.float32),), gain=(np.full(3, 0.5, np.float32),))

    def nested(*shapes):
        inner = Net(n.model)
        return inner, [inner.input(np.zeros(shape, dtype)) for shape, dtype in shapes]

    def read(net, name):
        return net.op("READ_VARIABLE", handle(net, name), out=net.tensor([3]))

    def accumulate(net, name, x):
        total = net.op(name, read(net, "total"), x, out=net.tensor([3]))
        net.op("ASSIGN_VARIABLE", handle(net, "total"), total, out=[])
        return total

    then, (x,) = nested((3, "f"))
    then.gives(accumulate(then, "ADD", x))
    otherwise, (x,) = nested((3, "f"))
    otherwise.gives(otherwise.op("NEG", x, out=otherwise.tensor([3])))
    test, (count, _) = nested(((), "i"), (3, "f"))
    test.gives(test.op("GREATER", count, 0, out="bool"))
    body, (count, x) = nested(((), "i"), (3, "f"))
    accumulate(body, "SUB", x)
    body.gives(
        body.op("SUB", count, 1, out="int32"),
        body.op("MUL", x, read(body, "gain"), out=body.tensor([3])),
    )

    x, counts = n.input(np.array([1, -2, 0.5], "f")), n.input(np.array([3, 0, 2], "i"))
    is_positive = n.op("GREATER", n.op("GATHER", x, 0), 0.0, out="bool")
    y = n.op(
        "IF", is_positive, x, options=s.IfOptionsT(then.index, otherwise.index), out=n.tensor([3])
    )
    options, outs = s.WhileOptionsT(test.index, body.index), ["int32", n.tensor([3])]
    _, y = n.op("WHILE", n.op("GATHER", counts, 0, out="int32"), y, options=options, out=outs)
    n.gives(n.op("ADD", y, read(n, "total")))
    assert worst_distance(n, tmp_path, calls=8) < 1e-6
    graph = model_of(tinsmith.compile(tmp_path / "net.tflite", verify=False)).graph
    assert [state.name for state in graph.states] == ["total"]


def test_a_counted_loop_may_change_its_shapes(tmp_path):
    """The converter writes each step of a Keras GRU into its result with slices of such sizes."""
    n = Net()
    test, body = Net(n.model), Net(n.model)
    (count, _), (turn, rows) = (
        (inner.input(np.zeros((), "i")), inner.input(np.zeros(2, "f"), shapeSignature=[-1]))
        for inner in (test, body)
    )
    test.gives(test.op("LESS", count, 3, out="bool"))
    longer = body.op(
        "CONCATENATION", rows, body.op("TANH", rows), options=s.ConcatenationOptionsT()
    )
    body.gives(body.op("ADD", turn, 1, out="int32"), longer)
    options = s.WhileOptionsT(test.index, body.index)
    n.gives(n.op("WHILE", 0, n.x(2), options=options, out=["int32", "float32"])[1])
    program = tinsmith.compile(n.save(tmp_path / "net.tflite"), verify=False)
    assert distance(LiteRt(n.model)(*n.example)[0], program(*n.example)) < 1e-6


def test_signatures_are_entry_points_that_share_variables(tmp_path):
    n = with_variables(total=(np.zeros(2, np.float32),))
    peek = Net(n.model)
    for net, name in ((n, "ADD"), (peek, "MUL")):
        total = net.op("READ_VARIABLE", handle(net, "total"), out=net.tensor([2]))
        net.gives(net.op(name, total, net.x(2), out=net.tensor([2])))
    n.op("ASSIGN_VARIABLE", handle(n, "total"), n.graph.outputs[0], out=[])
    peek.op("CALL_ONCE", options=s.CallOnceOptionsT(1), out=[])
    peek.graph.operators.insert(0, peek.graph.operators.pop())
    n.model.signatureDefs = [
        s.SignatureDefT([s.TensorMapT("x", g.inputs[0])], [s.TensorMapT("y", g.outputs[0])], *key)
        for g, key in ((n.graph, ("add", 0)), (peek.graph, ("scale", peek.index)))
    ]
    path, x = n.save(tmp_path / "net.tflite"), np.array([2, 3], np.float32)
    program = tinsmith.compile(path, entry_points={"add": None, "scale": None})
    program["add"](x)
    assert program["scale"](x).tolist() == [4, 9]
