"""Generates RoIAlign over dense, channels-last images. The work is split by boxes."""

from dataclasses import dataclass

from tinsmith.kernels.code import Index
from tinsmith.kernels.element import Element
from tinsmith.kernels.kernel import Failure, Kernel, KernelBuilder
from tinsmith.kernels.view import View


@dataclass(frozen=True)
class RoiSampling:
    """Where the samples of a box lie, and how they are pooled. See the `RoiAlign` operator."""

    scale: float
    samples: int
    most_samples: int
    aligned: bool
    maximum: bool


@dataclass(frozen=True)
class _BoxSide:
    """The C variables that describe one box along one axis."""

    start: str
    bin_width: str
    samples: str


def _side(
    k: KernelBuilder, t: Element, box: str, axis: int, bins: int, how: RoiSampling
) -> _BoxSide:
    real, shift = f"const {t.held}", f" - {t.literal(0.5)}" * how.aligned
    start, stop = (f"{box}[{axis + end}] * {t.literal(how.scale)}{shift}" for end in (0, 2))
    start = k.let(real, "start", start)
    length = k.let(real, "length", f"{stop} - {start}")
    length = length if how.aligned else f"({length} < 1 ? 1 : {length})"
    width = k.let(real, "bin", f"{length} / {bins}")
    ceiling = f"(int){width} + (({t.held})(int){width} < {width})"
    adaptive = f"{width} >= {how.most_samples} ? {how.most_samples} : {width} > 0 ? {ceiling} : 0"
    return _BoxSide(start, width, k.let("const int", "samples", how.samples or adaptive))


def _taps(
    k: KernelBuilder, t: Element, side: _BoxSide, bin_: Index, step: Index, axis: tuple[int, int]
) -> list[tuple[str, str]]:
    """Returns the offset and weight of a sample's two taps, and skips one outside the image."""
    (extent, stride), real = axis, f"({t.held})"
    within = f"({real}{step} + {t.literal(0.5)}) * {side.bin_width} / {real}{side.samples}"
    place = k.let(t.held, "place", f"{side.start} + {real}{bin_} * {side.bin_width} + {within}")
    k.line(f"if (!({place} >= -1 && {place} <= {extent})) continue;")
    k.line(f"{place} = {place} < 0 ? 0 : {place} > {extent - 1} ? {extent - 1} : {place};")
    low = k.let("const int", "low", f"(int){place}")
    high = k.let("const int", "high", f"{low} + ({low} < {extent - 1})")
    fraction = k.let(f"const {t.held}", "fraction", f"{place} - {real}{low}")
    return [(f"{low} * {stride}", f"(1 - {fraction})"), (f"{high} * {stride}", fraction)]


def roi_align(x: View, boxes: View, images: View, output: View, how: RoiSampling) -> Kernel:
    k, t = KernelBuilder("roi_align"), x.element
    count, rows, columns, channels = output.shape
    with k.items(count, "box") as number:
        which = f"{k.reads(images, 'images')}[{number}]"
        if images.data is None or images.data.min() < 0 or images.data.max() >= x.shape[0]:
            k.fail_if(f"{which} < 0 || {which} >= {x.shape[0]}", Failure.INDEX_OUT_OF_RANGE)
        image = k.let(
            f"const {t.held} *", "image", f"{k.reads(x)} + {which} * {x.size // x.shape[0]}"
        )
        box = k.let(f"const {t.held} *", "corners", f"{k.reads(boxes, 'boxes')} + 4 * {number}")
        down, across = _side(k, t, box, 1, rows, how), _side(k, t, box, 0, columns, how)
        product = f"{down.samples} * {across.samples}"
        total = k.let("const int", "total", f"{product} > 1 ? {product} : 1")
        with k.loop("row", rows) as row, k.loop("column", columns) as column:
            start = f"(({number} * {rows} + {row}) * {columns} + {column}) * {channels}"
            pooled = k.let(f"{t.held} *", "pooled", f"{k.writes(output)} + {start}")
            each = f"for (int c = 0; c < {channels}; ++c)"
            k.line(f"{each} {pooled}[c] = {'-INFINITY' if how.maximum else 0};")
            seen = k.let("int", "seen", 0) if how.maximum else None
            with k.loop("i", down.samples) as i:
                vertical = _taps(k, t, down, row, i, (x.shape[1], x.shape[2] * channels))
                with k.loop("j", across.samples) as j:
                    horizontal = _taps(k, t, across, column, j, (x.shape[2], channels))
                    terms = [
                        f"{y_weight} * {x_weight} * {image}[{y} + {x_} + c]"
                        for y, y_weight in vertical
                        for x_, x_weight in horizontal
                    ]
                    with k.block(each):
                        _accumulate(k, t, f"{pooled}[c]", terms, how.maximum)
                    if seen:
                        k.line(f"++{seen};")
            if seen:
                k.line(f"{each}\n    if ({seen} < {total} && {pooled}[c] < 0) {pooled}[c] = 0;")
            else:
                k.line(f"{each} {pooled}[c] /= ({t.held}){total};")
    return k.finish(cost=8 * output.size * max(how.samples, 2) ** 2)


def _accumulate(k: KernelBuilder, t: Element, pooled: str, terms: list[str], maximum: bool) -> None:
    if not maximum:
        k.line(f"{pooled} += " + "\n    + ".join(terms) + ";")
        return
    for term in terms:
        value = k.let(f"const {t.held}", "value", term)
        k.line(f"if ({value} > {pooled} || isnan({value})) {pooled} = {value};")
