"""Writes a linear layer that skips the zeros around each output's band, as in a mel filter bank.

Only the bands are stored, one after another, with each one's first column and width.
"""

import numpy as np

from tinsmith.arithmetic.bands import bands
from tinsmith.kernels.code import Index, offset, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.general.lines import Line, line, line_count
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.scalar import SCALAR
from tinsmith.kernels.view import View


def banded_linear(layer: LayerSpec) -> Kernel:
    """Computes one row of the input in each work item."""
    k, x, output = KernelBuilder("banded"), layer.x, layer.output
    sums, last = Element.of(layer.bias.dtype), x.rank - 1
    starts, widths = bands(layer.weights)
    packed = np.concatenate(
        [w[s : s + n] for w, s, n in zip(layer.weights, starts, widths, strict=True)]
    )
    spans = k.constant(np.stack([starts, widths], 1).astype(np.int32), "bands")
    bias = layer.bias - layer.zero_point * layer.weights.sum(1, dtype=layer.bias.dtype)
    with k.items(line_count(x, last), "row") as row:
        source = line(k, x, k.reads(x), last, row)
        weight = k.let(f"const {Element.of(packed.dtype).stored} *", "weight", k.constant(packed))
        is_finite = _is_finite(k, source) if sums.is_float else None
        with k.loop("o", len(starts)) as o:
            start = k.let("const int", "start", f"{spans}[2 * {o}]")
            stop = k.let("const int", "stop", f"{start} + {spans}[2 * {o} + 1]")
            sum_ = k.let(sums.held, "sum", f"{k.constant(bias, 'bias')}[{o}]")
            with k.loop("i", stop, start) as i:
                k.line(f"{sum_} += ({sums.held}){source.load(i)} * *{weight}++;")
            if is_finite:
                with k.block(f"if (!{is_finite})"), k.loop("i", x.shape[-1]) as i:
                    k.line(f"if ({i} < {start} || {i} >= {stop}) {sum_} += {source.load(i)} * 0;")

            def locate(view: View, o: Index = o) -> Index:
                return total(offset(row, view.axes[:-1]), offset(o, view.axes[-1:]))

            SCALAR.assign(k, output, layer.epilogue.expression, locate, accumulator=sum_)
    return k.finish(cost=2 * line_count(x, last) * packed.size)


def _is_finite(k: KernelBuilder, source: Line) -> str:
    """Tests a whole row at once. In PyTorch, a zero weight turns an infinity or a NaN into NaN."""
    total_ = k.let("float", "total", 0)
    with k.loop("i", source.view.shape[-1]) as i:
        k.line(f"{total_} += {source.load(i)};")
    return k.let("const int", "is_finite", f"{total_} * 0 == 0")
