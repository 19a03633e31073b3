"""Makes random models, as Python source.

A case is described by numbers alone: the option that each of its steps took at each choice. A
failing case is shrunk by dropping steps and lowering those numbers.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tinsmith.frontends.torch.scripts import Sample, instantiate
from tinsmith.ir import Shape
from tinsmith.sweep.steps import EXTENTS, ROUGH, STEPS, Snippet

Choices: TypeAlias = tuple[int, ...]
"""The index of the option that each `pick` takes. Once they run out, it takes the first."""

HEADER = """\
import torch
from torch import nn
from torch.nn import functional as F


"""

_CHOICES = 24
_MOST_STEPS = 5
_MOST_ELEMENTS = 12_000
_SOURCE = """\
class Model(nn.Module):
    def __init__(self):
        super().__init__(){layers}

    def forward(self, x):{lines}
        return x


torch.manual_seed({seed})
model = Model().eval().requires_grad_(False)
for name, tensor in model.state_dict().items():
    if tensor.ndim == 1:  # Norms start as the identity, which would hide faults.
        tensor += torch.rand(tensor.shape) / 2
inputs = [torch.randn({shape}){layout} for _ in range(4)]
"""


class _Replay:
    """Takes the options that the choices name, and notes which those were."""

    def __init__(self, choices: Choices) -> None:
        self._choices = iter(choices)
        self.taken: list[int] = []

    def __call__(self, *options: Any) -> Any:
        self.taken.append(next(self._choices, 0) % len(options))
        return options[self.taken[-1]]


@dataclass(frozen=True)
class ChosenStep:
    """Names one step of `STEPS`, with the choices that give its settings."""

    name: str
    choices: Choices


@dataclass(frozen=True)
class Case:
    """A random model that PyTorch can run. Make one with `Case.of`."""

    seed: int
    input_choices: Choices
    steps: tuple[ChosenStep, ...]
    shape: Shape
    channels_last: bool
    lines: tuple[Snippet, ...]

    @staticmethod
    def of(seed: int, input_choices: Choices, steps: Sequence[ChosenStep]) -> "Case":
        """Builds a case from the steps that PyTorch accepts, leaving out the others.

        It stops after a step whose result is not a float tensor of two axes or more.
        """
        pick = _Replay(input_choices)
        spatial = pick(0, 1, 2, 2, 2, 2, 3)
        shape: Shape = (pick(1, 1, 1, 2), pick(*EXTENTS, 48, 64))
        shape += tuple(pick(*EXTENTS[: 20 - 5 * spatial]) for _ in range(spatial))
        channels_last = spatial == 2 and pick(False, False, True)
        case = Case(seed, tuple(pick.taken), (), shape, channels_last, ())
        for step in steps:
            pick = _Replay(step.choices)
            lines = (*case.lines, STEPS[step.name](pick, shape))
            longer = replace(
                case, steps=(*case.steps, ChosenStep(step.name, tuple(pick.taken))), lines=lines
            )
            sample = instantiate(HEADER + longer.source())
            if sample and 0 < sample.outputs[0].size <= _MOST_ELEMENTS and sample.is_ordinary:
                case, shape = longer, sample.outputs[0].shape
                if sample.outputs.dtype.kind != "f" or len(shape) < 2:
                    break
        return case

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)

    @property
    def is_smooth(self) -> bool:
        """Says whether no step jumps, so that small errors in the input stay small."""
        return ROUGH.isdisjoint(self.names)

    def source(self, bits: int | None = None) -> str:
        """Returns the code that follows `HEADER`, which defines `model` and `inputs`.

        With `bits`, each step's input gets the noise of rounding to that many bits, which shows how
        well quantization could do.
        """
        layers = []
        lines = ["first = x"] if any("first" in line.expression for line in self.lines) else []
        for index, (name, line) in enumerate(zip(self.names, self.lines, strict=True)):
            if bits:
                step = f"(x.abs().max() / {2 ** (bits - 1)}).clamp(min=1e-9)"
                lines.append(f"x = x + (torch.rand_like(x) - 0.5) * {step}")
            layers += [f"self.{name}{index} = {line.layer}"] if line.layer else []
            lines.append("x = " + line.expression.replace("{layer}", f"self.{name}{index}"))
        return _SOURCE.format(
            layers="".join(f"\n        {layer}" for layer in layers),
            lines="".join(f"\n        {line}" for line in lines),
            seed=self.seed,
            shape=self.shape,
            layout=".to(memory_format=torch.channels_last)" if self.channels_last else "",
        )

    def sample(self, bits: int | None = None) -> Sample:
        """Runs the source, and returns the model with its inputs and PyTorch's outputs."""
        sample = instantiate(HEADER + self.source(bits))
        assert sample is not None
        return sample

    def simpler(self) -> Iterator["Case"]:
        """Yields simpler cases: each step alone, one step fewer, or a plainer setting."""
        steps, given = self.steps, self.input_choices
        variants: list[tuple[Choices, Sequence[ChosenStep]]] = [(given, (step,)) for step in steps]
        variants += [(given, steps[:i] + steps[i + 1 :]) for i in reversed(range(len(steps)))]
        for index, step in enumerate(steps):
            for choices in _lowered(step.choices):
                variants.append(
                    (given, (*steps[:index], ChosenStep(step.name, choices), *steps[index + 1 :]))
                )
        variants += [(choices, steps) for choices in _lowered(given)]
        for variant in variants:
            case = Case.of(self.seed, *variant)
            if case.steps and case._complexity < self._complexity:
                yield case

    @property
    def _complexity(self) -> tuple[int, int]:
        settings = sum(sum(step.choices) for step in self.steps)
        return len(self.steps), settings + sum(self.input_choices)


def random_cases(seed: int, names: Sequence[str]) -> Iterator[Case]:
    """Yields cases without end. Half have one step, and half have several."""
    source = random.Random(seed)

    def choices() -> Choices:
        return tuple(source.randrange(1 << 16) for _ in range(_CHOICES))

    while True:
        count = source.choice((1, source.randint(2, _MOST_STEPS)))
        steps = [ChosenStep(source.choice(names), choices()) for _ in range(count)]
        case = Case.of(source.randrange(1 << 31), choices(), steps)
        if case.steps and math.prod(case.shape) <= _MOST_ELEMENTS:
            yield case


def _lowered(choices: Choices) -> Iterator[Choices]:
    """Yields the choices with all of them at 0, and then with each in turn at 0 or halved."""
    yield (0,) * len(choices)
    for index, choice in enumerate(choices):
        for lower in dict.fromkeys((0, choice // 2)) if choice else ():
            yield (*choices[:index], lower, *choices[index + 1 :])
