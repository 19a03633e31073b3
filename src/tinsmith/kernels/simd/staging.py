"""Copies activations into the form that a `Dot` reads: its type, and with padding made real."""

import math
from collections.abc import Sequence

from tinsmith.kernels.code import Index, coalesce, offset, times, total, unflatten
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Kernel, KernelBuilder
from tinsmith.kernels.library import function
from tinsmith.kernels.simd.dot import Dot
from tinsmith.kernels.view import View


def memory_order(view: View) -> list[int]:
    return sorted(range(view.rank), key=lambda axis: (view.shape[axis] > 1, -view.strides[axis]))


def has_runs(view: View) -> bool:
    """Says whether the view goes forward through memory, by runs of neighbouring elements."""
    strides = [stride for extent, stride in view.axes if extent > 1]
    return min(strides, default=1) == 1


def convert(
    k: KernelBuilder, dot: Dot, source: Element, to: Index, start: Index, count: Index
) -> None:
    """Converts `count` elements, from the pointer `start` to the pointer `to`."""
    if source is dot.activations:
        k.line(f"memcpy({to}, {start}, (size_t){times(count, source.size)});")
        return
    target = dot.activations
    if target is Element.BFLOAT16:
        assert isinstance(count, int)
        _round_to_bfloat16(k, dot, to, start, count)
        return
    step = 4 * dot.lanes.count // target.size
    if target.size == 1 and isinstance(count, int) and count < step:
        _convert_few_bytes(k, dot, to, start, count)
        return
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


def _round_to_bfloat16(k: KernelBuilder, dot: Dot, to: Index, start: Index, count: int) -> None:
    if count < dot.lanes.count:
        bits = f"v_bfloat16_bits(v_load_some_float32({start}, {count}))"
        k.line(f"v_store_some_int16((int16_t *)({to}), {bits}, {count});")
        return
    with k.overlapping("i", count, dot.lanes.count) as i:
        k.line(f"v_store_bfloat16({total(to, i)}, v_load_float32({total(start, i)}));")


def _convert_few_bytes(k: KernelBuilder, dot: Dot, to: Index, start: Index, count: int) -> None:
    """Converts fewer bytes than a vector holds, as two shorter vectors that may overlap."""
    size = 1 << count.bit_length() - 1
    name = f"convert_{size}_bytes_to_{dot.activations.value}"
    body = f"""
        uint8_t bytes __attribute__((vector_size({size})));
        memcpy(&bytes, x, {size});
        bytes ^= {dot.offset};
        memcpy(y, &bytes, {size});
        """
    k.uses(function(f"void {name}(void *y, const void *x)", body))
    for at in sorted({0, count - size}):
        k.line(f"{name}({total(to, at)}, {total(start, at)});")


def padded(
    dot: Dot, x: View, padding: Sequence[tuple[int, int]], zero_point: int, slack: int
) -> tuple[Kernel, View]:
    """Copies `x`, which `has_runs`, with its padding and in the order of its memory.

    The copy is dense, and is followed by `slack` elements that may be read.
    """
    order = memory_order(x)
    source, pairs = x.transposed(order), [padding[axis] for axis in order]
    shape = [extent + sum(pair) for extent, pair in zip(source.shape, pairs, strict=True)]
    result = View.fresh(dot.activations, shape, slack)
    split = max((axis for axis, pair in enumerate(pairs) if any(pair)), default=max(x.rank - 2, 0))
    unit = math.prod(shape[split + 1 :])
    before, inside, after = (
        unit * n for n in (pairs[split][0], source.shape[split], pairs[split][1])
    )
    *runs, (length, stride) = coalesce(source.axes[split:]) or [(1, 1)]
    if stride != 1:
        runs, length = [*runs, (length, stride)], 1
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
        with k.loop("run", inside // length) as run:
            first = total(start, *skipped, offset(run, runs))
            convert(k, dot, x.element, total(row, before, times(run, length)), first, length)
        fill(before + inside, after)
    return k.finish(4 * result.size), result.transposed([order.index(a) for a in range(x.rank)])
