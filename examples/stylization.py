"""An image-stylization network, with seeded random weights: instance norm, reflection padding
and channels-last copies, after Johnson and others (2016).

    python -m examples.stylization
"""

import torch
from torch import Tensor, nn

import tinsmith
from examples.common import compare, images, show


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.ReflectionPad2d(size // 2), nn.Conv2d(inputs, outputs, size, stride))


def stage(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    norm = nn.InstanceNorm2d(outputs, affine=True)
    return nn.Sequential(conv(inputs, outputs, size, stride), norm, nn.ReLU())


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = stage(width, width, 3) + stage(width, width, 3)[:-1]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class Stylizer(nn.Module):
    def __init__(self, width: int = 32, blocks: int = 5) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            stage(3, width, 9),
            stage(width, 2 * width, 3, stride=2),
            stage(2 * width, 4 * width, 3, stride=2),
            *(Residual(4 * width) for _ in range(blocks)),
            nn.Upsample(scale_factor=2),
            stage(4 * width, 2 * width, 3),
            nn.Upsample(scale_factor=2),
            stage(2 * width, width, 3),
            conv(width, 3, 9),
        )

    def forward(self, image: Tensor) -> Tensor:
        painted = self.layers(image.clone(memory_format=torch.channels_last))
        return painted.tanh().contiguous(memory_format=torch.channels_last)


def run(model: Stylizer, size: int) -> float:
    example, unseen = images(2, size).contiguous(memory_format=torch.channels_last).split(1)
    program = tinsmith.compile(model.eval(), (example,))
    decibels = compare(program, model, unseen)
    show("float32", program, decibels)
    return decibels


if __name__ == "__main__":
    torch.manual_seed(0)
    run(Stylizer(), 256)
