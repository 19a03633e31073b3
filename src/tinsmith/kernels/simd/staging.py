"""Copies activations into the form that a `Dot` reads: its type, and with padding made real."""

import math
from collections.abc import Sequence

from tinsmith.kernels.code import Index, offset, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.library import function
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import View


def memory_order(view: View) -> list[int]:
    return sorted(range(view.rank), key=lambda axis: (view.shape[axis] > 1, -view.strides[axis]))


def is_dense_in_some_order(view: View) -> bool:
    return view.transposed(memory_order(view)).is_dense


def convert(
    k: KernelBuilder, dot: Dot, source: Element, to: Index, start: Index, count: Index
) -> None:
    """Converts `count` elements, from the pointer `start` to the pointer `to`."""
    if source is dot.activations:
        k.line(f"memcpy({to}, {start}, (size_t){times(count, source.size)});")
        return
    target = dot.activations
    step = 4 * dot.lanes.count // target.size
    vector = (
        "v_load_pairs(x + at)" if target is Element.INT16 else dot.of_bytes("v_load_raw(x + at)")
    )
    body = f"""
        if (count < {step}) {{
            for (int i = 0; i < count; ++i) y[i] = ({target.stored})(x[i] + {dot.offset});
            return;
        }}
        int at = 0;
        for (; at < count - {step}; at += {step}) v_store_raw(y + at, {vector});
        at = count - {step};
        v_store_raw(y + at, {vector});
        """
    name = f"bytes_to_{target.value}"
    k.uses(function(f"void {name}({target.stored} *y, const int8_t *x, int count)", body))
    k.line(f"{name}({to}, {start}, {count});")


def padded(
    dot: Dot, x: View, padding: Sequence[tuple[int, int]], zero_point: int
) -> tuple[Kernel, View]:
    """Copies `x` with its padding, in the order that it is dense in. The copy ends with slack."""
    order = memory_order(x)
    source, pairs = x.transposed(order), [padding[axis] for axis in order]
    shape = [extent + sum(pair) for extent, pair in zip(source.shape, pairs, strict=True)]
    result = View.fresh(dot.activations, shape, slack=dot.depth - 1)
    split = max((axis for axis, pair in enumerate(pairs) if any(pair)), default=max(x.rank - 2, 0))
    unit = math.prod(shape[split + 1 :])
    before, inside, after = (
        unit * n for n in (pairs[split][0], source.shape[split], pairs[split][1])
    )
    k = KernelBuilder("pad")
    start, y = k.reads(source), k.writes(result)
    zero = dot.activations.literal(zero_point + dot.offset)

    def fill(first: int, count: int) -> None:
        if count:
            with k.loop("i", count) as i:
                k.line(f"{row}[{total(first, i)}] = {zero};")

    with k.items(math.prod(shape[:split])) as item:
        row = k.let(
            f"{dot.activations.stored} *", "row", total(y, offset(item, result.axes[:split]))
        )
        places = [
            k.index("at", total(at, -pair[0]))
            for at, pair in zip(unflatten(item, shape[:split]), pairs, strict=False)
        ]
        outside = [
            f"(unsigned){at} >= {extent}"
            for at, extent, pair in zip(places, source.shape, pairs, strict=False)
            if any(pair)
        ]
        if outside:
            with k.block(f"if ({' || '.join(outside)})"):
                fill(0, before + inside + after)
                k.line("continue;")
        fill(0, before)
        skipped = (times(at, stride) for at, stride in zip(places, source.strides, strict=False))
        convert(k, dot, x.element, total(row, before), total(start, *skipped), inside)
        fill(before + inside, after)
    return k.finish(4 * result.size), result.transposed([order.index(a) for a in range(x.rank)])
