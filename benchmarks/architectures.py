"""Compiles a seeded sample of timm's architectures as they are, and compares each with PyTorch.

    python -m benchmarks.architectures [--count 20] [--seed 0] [NAME ...]

It draws families, and takes the first model of each that is small enough. Weights are random, with
real batch statistics.
"""

import argparse
import itertools
import random
import sys
from collections.abc import Iterator

import timm
import torch
from torch import nn

import tinsmith
from benchmarks.tables import figure, table
from examples.common import compare, images, with_batch_statistics

MOST_PARAMETERS = 30e6
TRIES_IN_A_FAMILY = 4


def drawn(seed: int) -> Iterator[str]:
    chance = random.Random(seed)
    families = timm.list_modules()
    for family in chance.sample(families, len(families)):
        names = timm.list_models(module=family)
        for name in chance.sample(names, min(TRIES_IN_A_FAMILY, len(names))):
            if _parameters(name) <= MOST_PARAMETERS:
                yield name
                break


def _parameters(name: str) -> int:
    return sum(x.numel() for x in timm.create_model(name, device="meta").parameters())


def prepared(name: str) -> tuple[nn.Module, int]:
    """The model, and its image size. Many start their head, or each residual branch's gain, at
    about zero, which would hide what comes before it from a comparison."""
    torch.manual_seed(0)
    model = timm.create_model(name)
    for label, parameter in model.named_parameters():
        is_gain = not label.endswith("bias") and parameter.squeeze().ndim < 2
        if is_gain and parameter.abs().max() < 1e-3:
            nn.init.constant_(parameter, 0.2)
        elif parameter.ndim > 1 and not parameter.any():
            nn.init.normal_(parameter, std=0.02)
    size = model.pretrained_cfg["input_size"][-1]
    return with_batch_statistics(model, images(4, size)), size


def outcome(name: str) -> str:
    model, size = prepared(name)
    try:
        program = tinsmith.compile(model, (images(1, size),))
    except tinsmith.Error as error:
        return f"{type(error).__name__}: {str(error).splitlines()[0]}"
    return figure(compare(program, model, images(1, size)), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = []
    for name in options.names or itertools.islice(drawn(options.seed), options.count):
        rows.append((name, outcome(name)))
        print(*rows[-1], file=sys.stderr)
    print(table(("Model", "SQNR on an unseen input, dB"), rows))


if __name__ == "__main__":
    main()
