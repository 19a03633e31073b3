"""Selects the kernels of a spectrogram: the FFT, and a filter bank that skips its zeros."""

from collections.abc import Sequence

from tinsmith.arithmetic.bands import is_banded
from tinsmith.backends.c import describe
from tinsmith.backends.c.layer import Layer, is_filled, is_float32, selects
from tinsmith.backends.c.tensors import anything
from tinsmith.ir import DType, Node
from tinsmith.kernels.fft import fft
from tinsmith.kernels.general.banded import banded_linear
from tinsmith.kernels.kernel import Kernel
from tinsmith.ops.contraction import Linear
from tinsmith.ops.fourier import Fft, has_fast_form


def _has_fft_kernel(node: Node[Fft]) -> bool:
    is_native = node.inputs[0].dtype is not DType.FLOAT16
    return is_filled(node) and is_native and has_fast_form(node.op)


@selects(Fft, when=_has_fft_kernel)
def _fft(layer: Layer[Fft]) -> Sequence[Kernel]:
    operands = [layer.input(index, anything) for index in range(len(layer.node.inputs))]
    results = [layer.output(index, anything) for index in range(len(layer.results))]
    return [fft(layer.machine, operands, results)]


def _is_filter_bank(node: Node[Linear]) -> bool:
    x, weight, bias = node.inputs
    is_supported = is_float32(node) or (is_filled(node) and x.type.quantization is not None)
    return (
        is_supported
        and bias.data is not None
        and weight.data is not None
        and is_banded(weight.data)
    )


@selects(Linear, when=_is_filter_bank, epilogue=True)
def _filter_bank(layer: Layer[Linear]) -> Sequence[Kernel]:
    return [banded_linear(describe.weighted(layer))]


SELECTORS = (_fft, _filter_bank)
