import importlib
import pkgutil

import numpy as np
import pytest
import torch

from tests.support.tile_cases import assert_matches_pytorch, ragged_cases
from tinsmith import tile
from tinsmith.tile import library
from tinsmith.tile.library import KERNELS
from tinsmith.tile.library.functions import FUNCTIONS
from tinsmith.tile.library.maps import REDUCTIONS


def test_no_kernel_is_left_out_of_the_registry():
    names = (info.name for info in pkgutil.iter_modules(library.__path__))
    modules = [importlib.import_module(f"{library.__name__}.{name}") for name in names]
    defined = {k.function for m in modules for k in vars(m).values() if isinstance(k, tile.Kernel)}
    assert defined == {kernel.function for kernel in KERNELS.values()}


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_passes_the_sweep(name):
    report = tile.check(KERNELS[name])
    assert report.passed, report


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_matches_pytorch_and_its_predicted_counts(name):
    kernels = [KERNELS[name]] + [KERNELS[name].configure(dtype=np.float32)] * ("int8" not in name)
    for settled, inputs in (case for kernel in kernels for case in ragged_cases(kernel)):
        simulation = settled.simulate(inputs)
        assert_matches_pytorch(name, inputs, simulation.outputs)
        assert simulation.counts == settled.counts


VARIANTS = [
    *(("elementwise", {"function": name, "broadcast": ()}) for name in FUNCTIONS),
    ("elementwise", {"function": "sub", "batch": (2, 3), "broadcast": ((0,), (1, 2, 3))}),
    *(
        (name, {"reduction": how})
        for name in ("reduce_rows", "reduce_columns")
        for how in REDUCTIONS
    ),
    ("softmax", {"log": True}),
    ("matmul", {"batch": (2, 3), "broadcast": ((0,), (1,))}),
    ("flash_attention", {"batch": (2, 2), "shared": (1,), "mask": (1, 2), "scale": 0.1}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_each_option_in_float32(name, options):
    kernel = KERNELS[name].configure(dtype=np.float32, **options)
    report = tile.check(kernel, (9, 41, 20)[: len(kernel.axes)], (4, 16, 16)[: len(kernel.axes)])
    assert report.passed, report


@pytest.mark.parametrize("name", ["rms_norm", "rms_norm_weighted"])
@pytest.mark.parametrize("shape", [(16, 512), (16, 1024), (13, 300), (40, 4096), (3, 16384)])
def test_rms_norm_moves_each_byte_once_when_a_row_fits(name, shape):
    inputs = [np.ones(shape, np.float16), np.ones(shape[1], np.float16)][: 1 + ("weighted" in name)]
    simulation = KERNELS[name].simulate(*inputs)
    assert simulation.counts.bytes_moved == sum(x.nbytes for x in (*inputs, *simulation.outputs))


def test_attention_gives_zeros_for_a_query_that_sees_no_key():
    q, k, v = torch.randn(3, 5, 16, generator=torch.Generator().manual_seed(0))
    mask = torch.full((5, 5), -torch.inf).triu()
    kernel = KERNELS["flash_attention"].configure(dtype=np.float32, mask=())
    (y,) = kernel.simulate(q, k, v, mask, tile=(2, 2, 0)).outputs
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
    np.testing.assert_allclose(y, expected, atol=1e-6)
    assert not y[0].any()


def test_top_k_orders_infinities_and_ties_across_tiles():
    x = np.float16([[-np.inf, 2, np.inf, 2, -np.inf, np.nan]])
    values, indices = KERNELS["top_k"].configure(k=6).simulate(x, tile=(1, 2)).outputs
    assert values.tolist() == [[np.inf, 2, 2, -np.inf, -np.inf, -np.inf]]
    assert indices.tolist() == [[2, 1, 3, 0, 4, -1]]


def test_gather_refuses_an_index_out_of_range():
    with pytest.raises(tile.KernelError, match="index 50 is out of range"):
        KERNELS["gather"].simulate(np.ones((50, 4), np.float16), np.int32([0, 50]))
