import copy
import types
from collections import deque

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn, tensor

import tinsmith
from tests.support.eager import Together, assert_same, interpreted
from tinsmith.frontends.torch import import_model


class Stateful(nn.Module):
    """Runs `step(self, *inputs)`. Its buffers are not persistent, so no state dict holds them."""

    def __init__(self, step, layer=None, **buffers):
        super().__init__()
        self.step, self.layer = step, layer
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, *inputs):
        return self.step(self, *inputs)


def count(s, x):
    s.calls += 1
    return x * s.calls, s.calls.clone()


def swap(s, x):
    old = s.front.clone()
    s.front.copy_(s.back)
    s.back.copy_(old + x)
    return old


def reassign(s, x):
    s.mean = 0.75 * s.mean + 0.25 * x
    return s.mean.clone()


def stream(s, x):
    window = torch.cat([s.tail, x], 2)
    s.tail.copy_(window[:, :, -2:])
    return s.layer(window)


def remember(s, x):
    y, (hidden, memory) = s.layer(x, (s.hidden, s.memory))
    s.hidden[:], s.memory[:] = hidden, memory
    return y


def attend(s, x):
    s.keys.index_copy_(2, s.place, x + s.keys.mean())
    seen = torch.arange(6) <= s.place
    s.place.add_(1)
    return F.scaled_dot_product_attention(x, s.keys, s.keys, seen[None])


def ring(s, x):
    s.rows[s.calls % 2] = x
    s.rows[:, 0] *= 2
    s.calls.add_(1)
    return s.rows.sum(0)


def test_state_follows_pytorch_from_its_registered_values_and_resets():
    torch.manual_seed(0)
    model = Together(
        [
            (Stateful(count, calls=tensor(5)), (randn(3),)),
            (Stateful(swap, front=randn(3), back=randn(3)), (randn(3),)),
            (Stateful(reassign, mean=randn(3)), (randn(3),)),
            (Stateful(stream, nn.Conv1d(2, 3, 3), tail=randn(1, 2, 2)), (randn(1, 2, 4),)),
            (
                Stateful(remember, nn.LSTM(2, 3), hidden=randn(1, 3), memory=randn(1, 3)),
                (randn(2, 2),),
            ),
            (Stateful(attend, keys=randn(1, 2, 6, 4), place=tensor([1])), (randn(1, 2, 1, 4),)),
            (Stateful(ring, rows=randn(2, 3), calls=tensor([0])), (randn(3),)),
        ]
    ).eval()
    fresh = copy.deepcopy(model)
    program = tinsmith.compile(model, model.inputs)
    assert_same(dict(model.named_buffers()), dict(fresh.named_buffers()), 0)
    with torch.no_grad():
        expected = [fresh(*model.inputs) for _ in range(3)]
    for call in (program, program.reference, program):
        assert_same([call(*model.inputs) for _ in range(3)], expected, 1e-4)
        program.reset()


class Plain(nn.Module):
    """Runs `step(self, x)`. Its state is in plain attributes."""

    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, x):
        return self.step(self, x)


def recur(s, x):
    y, s.memory = s.layer(x[None], s.memory)
    return y


def delay(s, x):
    oldest = s.line[0]
    s.line.append(x)
    return oldest


def accumulate(s, x):
    s.total = s.total + x
    return s.total


def fill(s, x):
    if s.cache.rows is None:
        s.cache.rows = torch.zeros(4, 3)
    s.cache.rows.index_copy_(0, s.cache.length, x[None])
    s.cache.length += 1
    return s.cache.rows.sum(0)


def only_caches(s, x):
    if s.ramp is None:
        s.ramp = torch.arange(3.0)
    s.calls, s.last = s.calls + 1, x
    return x + s.ramp


def test_state_in_plain_attributes_and_objects_is_found():
    torch.manual_seed(0)
    modules = [
        Plain(recur, layer=nn.LSTM(3, 2), memory=None),
        Plain(recur, layer=nn.GRU(3, 2), memory=randn(1, 2)),
        Plain(delay, line=deque([randn(3), randn(3)], maxlen=2)),
        Plain(accumulate, total=2),
        Plain(accumulate, total=randn(1)),
        Plain(fill, cache=types.SimpleNamespace(rows=None, length=tensor([0]))),
        Plain(only_caches, ramp=None, calls=0, last=None),
    ]
    model = Together([(module, (randn(3),)) for module in modules]).eval()
    fresh = copy.deepcopy(model)
    program = tinsmith.compile(model, model.inputs)
    assert "Python numbers that a call changes are fixed: cases.6.calls" in program.report.notes
    assert not list(model.buffers())
    steps = [tuple((randn(3),) for _ in modules) for _ in range(4)]
    with torch.no_grad():
        expected = [fresh(step) for step in steps]
        assert_same([program(step) for step in steps], expected)
        assert_same([model(step) for step in steps], expected, 0)


def grow(s, x):
    s.past = torch.cat([s.past, x])
    return s.past.sum()


def count_in_python(s, x):
    s.calls += 1
    return x * s.calls


def start_from_the_input(s, x):
    s.mean = x if s.mean is None else (s.mean + x) / 2
    return s.mean


def keep_all(s, x):
    s.seen.append(x)
    return torch.stack(s.seen).mean(0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Plain(grow, past=randn(0)), r"past goes from float32 of shape \(3,\) to .* \(6,\)"),
        (Plain(count_in_python, calls=0), "what earlier ones left in calls,"),
        (Plain(start_from_the_input, mean=None), "what earlier ones left in mean,"),
        (Plain(keep_all, seen=[]), "what earlier ones left in seen.0,"),
    ],
)
def test_state_that_no_buffer_can_hold_is_refused(model, message):
    before = repr(vars(model))
    with pytest.raises(tinsmith.UnsupportedError, match=message):
        tinsmith.compile(model, (randn(3),), verify=False)
    assert repr(vars(model)) == before


def test_a_parameter_that_a_call_changes_is_left_as_it_was():
    model = Plain(lambda s, x: s.gain.add_(x) * 2, gain=nn.Parameter(torch.ones(3), False))
    program = interpreted(model, (torch.ones(3),))
    assert model.gain.tolist() == [1, 1, 1]
    assert [program(torch.ones(3))[0] for _ in range(2)] == [4, 6]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_longer_sequence_needs_no_more_nodes(kind):
    layer = kind(3, 4, num_layers=2, bidirectional=True).eval()
    short, long = (import_model(layer, (randn(steps, 1, 3),)).graph for steps in (2, 50))
    assert len(short.nodes) == len(long.nodes)
