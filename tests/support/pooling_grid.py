"""Every small pooling geometry. Height and width differ, so each runs from 4 to 15."""

import itertools

import torch

SIZES = [(height, 19 - height) for height in range(4, 16)]


def pools():
    """Each operator, with its arguments after the input."""
    geometries = itertools.product((1, 2, 3), (1, 2, 3, 4), (0, 1), (False, True))
    for kernel, stride, padding, ceil_mode in geometries:
        if 2 * padding > kernel:
            continue
        window = [kernel] * 2, [stride] * 2, [padding] * 2
        yield torch.ops.aten.max_pool2d.default, (*window, [1, 1], ceil_mode)
        for counted, divisor in itertools.product((False, True), (None, 1, 2, 4, 7)):
            yield torch.ops.aten.avg_pool2d.default, (*window, ceil_mode, counted, divisor)


def image(size):
    """All negative, so that padding with zeros would show in a maximum and in a mean."""
    return -1 - torch.rand(1, 2, *size)
