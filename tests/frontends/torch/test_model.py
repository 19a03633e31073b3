import collections
import dataclasses
import types

import numpy as np
import pytest
import torch
from torch import nn, randn, tensor

from tests.support.eager import Function, assert_matches, assert_same, interpreted
from tinsmith import InputError
from tinsmith.frontends.torch import decompose, import_model
from tinsmith.ir import Interpreter

Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Boxes:
    corners: torch.Tensor
    label: str


torch.export.register_dataclass(Boxes)


class Nested(nn.Module):
    def forward(self, pair, boxes, gain=1, mask=None, *, extras):
        total = (pair.low + boxes.corners - extras["shifts"][1]) * gain
        if mask is not None:
            total = total * mask
        ordered = collections.OrderedDict(best=total.topk(1), none=None)
        return Pair(total, pair.high), [Boxes(-total, boxes.label), 3], ordered


class Counter(nn.Module):
    def __init__(self, held_elsewhere=False):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.register_buffer("total", torch.ones(2))
        self.calls = 0
        self.holder = types.SimpleNamespace(total=self.total) if held_elsewhere else None

    def forward(self, x):
        self.calls += 1
        (self.holder or self).total.add_(x)
        return self.linear(self.total).relu()


def nested_call():
    args = Pair(randn(3), randn(1)), Boxes(randn(3), "cat"), 2
    return args, {"extras": {"shifts": [randn(2), randn(3)]}, "mask": randn(3)}


def test_nested_inputs_keywords_and_output_classes():
    program = interpreted(Nested(), *nested_call())
    args, kwargs = nested_call()
    expected = Nested()(*args, **kwargs)
    assert_same(program(*args, **kwargs), expected)
    assert_same(program(*args, kwargs["mask"], extras=kwargs["extras"]), expected)
    assert type(program(*args, **kwargs)[0]) is Pair


def test_a_call_that_differs_from_the_example_says_how():
    (pair, boxes, gain), kwargs = nested_call()
    program = interpreted(Nested(), (pair, boxes, gain), kwargs)
    wrong = {
        r"pair.low: expected float32 of shape \(3,\), but got float32 of shape \(4,\)": (
            (Pair(randn(4), pair.high), boxes, gain)
        ),
        "but got int64": (Pair(pair.low.long(), pair.high), boxes, gain),
        "gain: expected 2, as in the example, but got 3": (pair, boxes, 3),
        "expected a sequence of 2, but got a tuple of 1": (pair[:1], boxes, gain),
        "expected a tensor or an array, but got list": (Pair([1.0], pair.high), boxes, gain),
        "expected an object with the fields": (pair, None, gain),
        "expected 5 inputs .* but got 2 by position": (pair, boxes),
    }
    for message, args in wrong.items():
        with pytest.raises(InputError, match=message):
            program(*args, **kwargs)


def test_one_tensor_given_twice_is_still_two_inputs():
    x, y = randn(3), randn(3)
    assert_same(interpreted(Function(torch.sub), (x, x))(x, y), x - y)


def test_an_input_that_the_model_changes_is_written_back():
    example = tensor([-1.0, 2.0])
    program = interpreted(Function(lambda _, x: x.relu_() + 1), (randn(1), example))
    assert example.tolist() == [-1, 2]
    assert program(randn(1), example).tolist() == [1, 3]
    assert example.tolist() == [0, 2]


def test_a_channels_last_example_is_channels_last_in_the_graph():
    x = randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    imported = import_model(nn.Conv2d(3, 2, 1), (x,))
    assert [v.shape for v in (*imported.graph.inputs, *imported.graph.outputs)] == [
        (1, 4, 5, 3),
        (1, 4, 5, 2),
    ]
    assert imported.example[0].flags.c_contiguous


def test_weights_are_views_and_tied_ones_are_one_constant():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    graph = import_model(model, (tensor([1]),)).graph
    (weight,) = (value for value in graph.constants if value.shape == (5, 3))
    assert np.shares_memory(weight.data, model[0].weight.detach().numpy())


@pytest.mark.parametrize("form", ["module", "program", "decomposed", "file"])
def test_the_oracle_keeps_its_own_state(form, tmp_path):
    module, x = Counter(held_elsewhere=form in ("module", "program")), randn(2)
    model = module if form == "module" else torch.export.export(module, (x,))
    if form == "decomposed":
        model = model.run_decompositions()
    if form == "file":
        torch.export.save(model, model := tmp_path / "counter.pt2")
    calls = module.calls
    imported = import_model(model, (x,) if form == "module" else None)
    for _ in range(2):
        interpreter = Interpreter(imported.graph)
        for _ in range(3):
            expected = imported.oracle.run(imported.example)
            np.testing.assert_allclose(interpreter.run(imported.example), expected, atol=1e-5)
        imported.oracle.reset()
    assert (module.total.tolist(), module.calls) == ([1, 1], calls)


def test_the_oracle_gives_each_layers_value_with_its_origin():
    imported = import_model(Counter(), (randn(2),))
    ours = {}
    Interpreter(imported.graph).run(imported.example, ours.__setitem__)
    layers = imported.oracle.layers(imported.example)
    for value, theirs in layers:
        np.testing.assert_allclose(ours[value], theirs, atol=1e-5)
    origins = [value.producer.origin for value, _ in layers]
    assert [origin.module for origin in origins] == ["", "linear", ""]
    assert (origins[1].file, origins[1].code) == (
        "test_model.py",
        "return self.linear(self.total).relu()",
    )


def test_the_oracle_gives_what_each_eager_module_returns():
    module, x = Counter(), randn(2)
    imported = import_model(module, (x,))
    (inner, before), (outer, after) = imported.oracle.modules(imported.example)
    assert (inner, outer) == ("linear", "")
    assert_same((tensor(before), tensor(after)), (y := module.linear(x + 1), y.relu()))
    assert not module.linear._forward_hooks


def test_dynamic_dimensions_are_fixed_at_the_example_and_noted(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 2))
    dynamic = ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(model, (randn(4, 2, 3),), dynamic_shapes=dynamic)
    torch.export.save(exported, tmp_path / "model.pt2")
    imported = import_model(tmp_path / "model.pt2")
    assert imported.signature.notes == ("dynamic dimension 0 of input is fixed at the example's 4",)
    assert imported.graph.nodes[-1].origin.module == "1"
    x = randn(7, 2, 3)
    assert_same(interpreted(exported, (x,))(x), model(x))
    with pytest.raises(InputError):
        import_model(exported, (randn(4, 5, 3),))


def test_an_operator_that_is_registered_late_is_decomposed():
    x = torch.randn(2, 3)
    decompose._decompositions()
    with torch.library._scoped_library("late", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
        assert_matches(Function(lambda x: torch.ops.late.twice(x)).eval(), (x,))
