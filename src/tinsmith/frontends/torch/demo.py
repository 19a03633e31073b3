"""Builds the demo's model: a reader of seven-segment digits, trained on synthetic pictures."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn

from tinsmith.ir import Array

SIDE = 24

_STEPS = 150
_BATCH = 48
# The ends of each segment, in a digit that is 1 wide and 2 high: top, then clockwise, then middle.
_SEGMENTS = (
    ((-0.5, -1), (0.5, -1)),
    ((0.5, -1), (0.5, 0)),
    ((0.5, 0), (0.5, 1)),
    ((-0.5, 1), (0.5, 1)),
    ((-0.5, 0), (-0.5, 1)),
    ((-0.5, -1), (-0.5, 0)),
    ((-0.5, 0), (0.5, 0)),
)
_LIT = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


def digits(count: int, seed: int) -> tuple[Array, Array]:
    """Returns noisy, distorted pictures of shape `[count, 1, SIDE, SIDE]`, and their labels."""
    random = torch.Generator().manual_seed(seed)

    def between(low: float, high: float, *shape: int) -> torch.Tensor:
        return low + (high - low) * torch.rand(count, *shape, generator=random)

    labels = torch.randint(10, (count,), generator=random)
    lit = torch.tensor([[name in names for name in "abcdefg"] for names in _LIT])[labels]
    pose = torch.eye(2) * between(0.5, 0.75, 1, 1) + between(-0.1, 0.1, 2, 2)
    ends = torch.tensor(_SEGMENTS).view(14, 2) @ pose + between(-0.15, 0.15, 1, 2)
    start, stop = ends.view(count, 7, 2, 1, 2).unbind(2)
    axis = torch.linspace(-1, 1, SIDE)
    offset, span = torch.cartesian_prod(axis, axis).flip(1) - start, stop - start
    along = ((offset * span).sum(-1) / span.square().sum(-1)).clamp(0, 1)
    distance = (offset - along[..., None] * span).square().sum(-1)
    ink = (torch.exp(-distance / 0.012) * lit[..., None]).amax(1) * between(0.5, 1, 1)
    pictures = ink + 0.2 * torch.randn(ink.shape, generator=random)
    return pictures.view(count, 1, SIDE, SIDE).numpy(), labels.numpy()


def trained_reader(progress: Callable[[str, int, int], None]) -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = OrderedDict(
            strokes=block(1, 16),
            corners=block(16, 32),
            shapes=block(32, 32),
            flatten=nn.Flatten(),
            digit=nn.Linear(32 * (SIDE // 8) ** 2, 10),
        )
    model = nn.Sequential(layers)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=_STEPS)
    for step in range(_STEPS):
        progress("Training, step", step, _STEPS)
        pictures, labels = map(torch.from_numpy, digits(_BATCH, seed=1000 + step))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(pictures), labels))
        optimizer.step()
        schedule.step()
    return model.eval()


def eager(model: nn.Module) -> Callable[[Array], Array]:
    """Returns the model as a function of arrays, set up to run at its fastest on one thread."""
    torch.set_num_threads(1)

    def run(pictures: Array) -> Array:
        with torch.inference_mode():
            scores: torch.Tensor = model(torch.from_numpy(pictures))
        return scores.numpy()

    return run
