"""State outside buffers is compiled or named, wherever it is kept and whatever the example."""

import collections
import queue

import numpy as np
import pytest
import torch
from torch import nn

import tinsmith
from tinsmith.frontends.torch import import_model
from tinsmith.ir import Interpreter


class Holder(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, x):
        return self.step(self, x)


class Slotted:
    __slots__ = ("last",)

    def __init__(self):
        self.last = torch.zeros(3)


class History(list):
    pass


def delay_line(length=9):
    def step(s, x):
        y = x + s.line[0]
        s.line.append(x)
        return y

    return Holder(step, line=collections.deque([torch.zeros(3)] * length, maxlen=length))


def list_subclass():
    def step(s, x):
        s.line.append(x * 1e-8)
        return s.line.pop(0)

    return Holder(step, line=History([torch.zeros(3)] * 5))


def attributes_that_start_as_one():
    def step(s, x):
        y, s.older, s.old = s.older, s.old, x
        return x - y

    zeros = torch.zeros(3)
    return Holder(step, old=zeros, older=zeros)


def buffers_that_start_as_one():
    model, zeros = attributes_that_start_as_one(), torch.zeros(3)
    for name in ("old", "older"):
        delattr(model, name)
        model.register_buffer(name, zeros)
    return model


def slots():
    def step(s, x):
        y, s.held.last = x * s.held.last, x
        return y

    return Holder(step, held=Slotted())


def closure():
    total = torch.zeros(3)

    def step(s, x):
        nonlocal total
        total = total + x
        return total

    return Holder(step)


def class_attribute():
    class Shared(nn.Module):
        line = collections.deque([torch.zeros(3)] * 6, maxlen=6)  # noqa: RUF012

        def forward(self, x):
            y = x + self.line[0]
            self.line.append(x)
            return y

    return Shared().eval()


def global_variable():
    scope = {"line": [torch.zeros(3)] * 6}
    exec("def step(s, x):\n    line.append(x)\n    return x + line.pop(0)", scope)
    return Holder(scope["step"])


def library_queue():
    def step(s, x):
        s.waiting.put(x)
        return s.waiting.get() + x

    waiting = queue.Queue()
    for _ in range(4):
        waiting.put(torch.zeros(3))
    return Holder(step, waiting=waiting)


@pytest.mark.parametrize(
    "make",
    [
        delay_line,
        list_subclass,
        attributes_that_start_as_one,
        buffers_that_start_as_one,
        slots,
        closure,
        class_attribute,
        global_variable,
        library_queue,
    ],
)
def test_an_example_of_zeros_hides_no_state(make):
    model = make()
    imported = import_model(model, (torch.zeros(3),))
    interpreter = Interpreter(imported.graph)
    assert not imported.warnings
    for x in torch.randn(12, 3, generator=torch.Generator().manual_seed(0)):
        np.testing.assert_allclose(interpreter.run([x.numpy()])[0], model(x), rtol=1e-5)


def cache_the_first_input(s, x):
    if s.keys is None:
        s.keys = x * 2.0
    return x + s.keys


def warm_up(s, x):
    s.calls += 1
    return x * (s.calls > s.limit)


def average_when_full(s, x):
    s.window.append(x)
    return sum(s.window) if len(s.window) == s.window.maxlen else x


def count_in_numpy(s, x):
    s.calls += 1
    return x * float(s.calls[0] % 7 == 6)


def alternate(s, x):
    s.phase = {"a": "b", "b": "c", "c": "d", "d": "a"}[s.phase]
    return -x if s.phase == "a" else x


@pytest.mark.parametrize(
    ("model", "example", "name"),
    [
        (Holder(cache_the_first_input, keys=None), torch.zeros(3), "keys"),
        (Holder(cache_the_first_input, keys=None), torch.tensor([4, 9, 2, 7]), "keys"),
        (Holder(warm_up, calls=0, limit=20), torch.zeros(3), "calls"),
        (Holder(average_when_full, window=collections.deque(maxlen=16)), torch.zeros(3), "window"),
        (Holder(count_in_numpy, calls=np.zeros(1)), torch.zeros(3), "calls"),
        (Holder(alternate, phase="a"), torch.zeros(3), "phase"),
    ],
)
def test_what_no_buffer_can_hold_is_refused_by_name(model, example, name):
    before = repr(vars(model))
    with pytest.raises(tinsmith.UnsupportedError, match=f"left in {name}"):
        import_model(model, (example,))
    assert repr(vars(model)) == before


def test_a_counter_that_matters_only_after_many_calls_is_warned_of():
    imported = import_model(Holder(warm_up, calls=0, limit=1000), (torch.ones(3),))
    assert "Each call changes calls" in imported.warnings[0]


def test_a_cross_attention_cache_is_refused_by_name():
    import transformers

    sizes = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.BartConfig(
        vocab_size=9, d_model=8, decoder_layers=1, encoder_layers=1, decoder_ffn_dim=8, **sizes
    )
    caches = (transformers.StaticCache(config=config, max_cache_len=n) for n in (8, 5))

    def step(s, heard):
        token = torch.tensor([[3]])
        return s.decoder(token, encoder_hidden_states=heard, past_key_values=s.cache)[0]

    decoder = transformers.BartModel(config).decoder
    model = Holder(step, decoder=decoder, cache=transformers.EncoderDecoderCache(*caches))
    with pytest.raises(tinsmith.UnsupportedError, match="cross_attention_cache"):
        import_model(model, (torch.zeros(1, 5, 8),))
