"""PyTorch's twin of each kernel in the tile library, and a ragged case for each."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tinsmith.tile.definition import launch
from tinsmith.tile.harness import make_inputs

TWINS = {
    "rms_norm": lambda x: functional.rms_norm(x, x.shape[1:], eps=1e-6),
    "rms_norm_weighted": lambda x, weight: functional.rms_norm(x, x.shape[1:], weight, 1e-6),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, x.shape[1:], weight, bias),
    "softmax": lambda x: x.softmax(-1),
    "gelu": functional.gelu,
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "elementwise": torch.add,
    "reduce_rows": lambda x: x.sum(1, keepdim=True),
    "reduce_columns": lambda x: x.sum(0, keepdim=True),
    "matmul": torch.matmul,
    "matmul_int8": lambda a, b: a.int() @ b.int(),
    "linear": functional.linear,
    "flash_attention": functional.scaled_dot_product_attention,
    "transpose": lambda x: x.T,
    "split_heads": lambda x: x.transpose(0, 1),
    "crop": lambda x: x[:, 3:-2],
    "concat": lambda *parts: torch.cat(parts, 1),
    "gather": lambda table, indices: functional.embedding(indices, table),
    "top_k": lambda x: tuple(part[:, :4] for part in x.sort(descending=True, stable=True)),
}


def ragged_cases(kernel):
    """A launch in the default tiles, and one in which every axis has a ragged last tile."""
    rank = len(kernel.axes)
    shape, tile = (19, 45, 37)[:rank], (8, 20, 16)[:rank]
    for settled in launch(kernel, shape), launch(kernel, shape, tile):
        yield settled, make_inputs(settled, scale=1.0)


def assert_matches_pytorch(name, inputs, outputs):
    tensors = [torch.from_numpy(x) for x in inputs]
    expected = TWINS[name](*(x.double() if x.is_floating_point() else x for x in tensors))
    wanted = expected if isinstance(expected, tuple) else (expected,)
    for got, want in zip(outputs, wanted, strict=True):
        tolerance = {"float16": 2e-3, "float32": 2e-5}.get(got.dtype.name, 0)
        np.testing.assert_allclose(got, want.numpy(), tolerance, tolerance, err_msg=name)


class DecoderBlock(nn.Module):
    """Llama's: RMSNorm, rotary positions, causal grouped-query attention and SwiGLU."""

    def __init__(self, width=64, heads=4, shared_heads=2, hidden=176):
        super().__init__()
        torch.manual_seed(0)
        self.depth = width // heads
        self.norms = nn.ModuleList(nn.RMSNorm(width, eps=1e-5) for _ in range(2))
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, shared_heads * self.depth, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def rotated(self, x):
        rates = 1e4 ** -(torch.arange(0, self.depth, 2) / self.depth)
        angles = torch.outer(torch.arange(x.shape[2]).float(), rates).repeat(1, 2)
        first, second = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    def forward(self, x):
        h = self.norms[0](x)
        q, k, v = (
            f(h).unflatten(-1, (-1, self.depth)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            self.rotated(q), self.rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))
