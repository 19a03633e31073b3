"""HVX's routines for products and for windows, on int8 or int16 codes.

Their terms are the zero point and the two bounds, and then all biases, all multipliers and all
shifts. A product that does not requantize has only biases, and writes its sums.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tinsmith.kernels.code import Code, Index, ceil_div, round_up, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.finishing import IntegerFinish
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.packing import WeightPacking, nibbles
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk
from tinsmith.kernels.view import Array

_BYTES, _HALVES, _WORDS = 128, 64, 32
_MOST_SUMS, _MOST_VECTORS, _MOST_ROWS = 16, 4, 8
_HEADER = "const int32_t zero = terms[0], low = terms[1], high = terms[2];"

Sums: TypeAlias = list[list[str]]
"""The vectors of sums of each row."""


@dataclass(frozen=True, eq=False)
class _Terms:
    finish: IntegerFinish | None
    biases: Array
    order: Array
    """The channel of each lane of the sums."""

    def pack(self) -> Array:
        finish = self.finish
        header = [finish.zero_point, finish.low, finish.high] if finish else [0] * 3
        parts = [self.biases, finish.multipliers, finish.shifts] if finish else [self.biases]
        return np.concatenate([header, *(part[self.order] for part in parts)]).astype("<i4")

    def load(self, part: int, lane: Index, count: int) -> list[str]:
        """Returns the vectors of biases (0), multipliers (1) or shifts (2) for `count` lanes."""
        start = total("terms", lane, 3 + part * len(self.order))
        return [
            f"hvx_load({start}{f' + {at}' * bool(at)}, {4 * min(count - at, _WORDS)})"
            for at in range(0, count, _WORDS)
        ]

    def scaled(self, code: Code, rows: Sums, lane: Index, count: int) -> Sums:
        """Returns the requantized sums, still as words."""
        if self.finish is None:
            return rows
        multipliers, shifts = (
            [code.let("const hvx", hint, load) for load in self.load(part, lane, count)]
            for part, hint in ((1, "multiplier"), (2, "shift"))
        )
        lifted = f"Q6_Vw_vasl_VwR({{}}, {self.finish.lift})" if self.finish.lift else "{}"
        scale = f"hvx_scale({lifted}, {{}}, {{}}, zero)"
        return [list(map(scale.format, row, multipliers, shifts)) for row in rows]


def product(layer: LayerSpec) -> ProductRoutine:
    """Multiplies up to 8 rows by up to 128 filters at a time, in 16 vectors of sums.

    Each turn takes 8 bytes of each row, as two scalars, and two vectors of weights for each vector
    of sums. Signed bytes multiply only unsigned vectors, so int8 weights have 128 added, or 8 if
    they have four bits. That adds a multiple of a row's codes to its sums, which start without it.
    """
    finish, channels = IntegerFinish.of(layer), layer.channels
    has_bytes = layer.x.element is Element.INT8 and layer.right is None
    reads = Element.INT8 if has_bytes else Element.INT16
    writes = finish.element if finish else Element.INT32
    width = _WORDS * min(ceil_div(channels, _WORDS), _MOST_VECTORS)
    rows = range(min(layer.rows, _MOST_SUMS * _WORDS // width, _MOST_ROWS))
    turns = ceil_div(layer.filters.shape[1] * reads.size, 8)
    depth, is_four_bit = turns * 8 // reads.size, layer.formats.is_four_bit
    filters, unpack = _stored_filters(layer, depth, has_bytes)
    step = 4 // filters.itemsize
    slack = -channels % _WORDS * step
    packing = WeightPacking(
        Element.of(filters.dtype), channels, filters.shape[1], width, step, slack
    )
    terms = _Terms(finish, layer.folded_bias() if has_bytes else layer.bias, np.arange(channels))
    multiply = "Q6_Vw_vrmpyacc_VwVubRb" if has_bytes else "Q6_Vw_vdmpyacc_VwVhRh_sat"

    code = Code()
    code.line(_HEADER if finish else "")
    code.line("typedef int64_t __attribute__((may_alias)) eight_bytes;")
    code.line("const eight_bytes *x = (const eight_bytes *)rows;")
    lift = 8 if is_four_bit else 128
    starts = _less_excess(code, rows, turns, lift) if has_bytes else ["{}"] * len(rows)
    for channel, count in code.pieces("channel", channels, width):
        biases = [code.let("const hvx", "bias", load) for load in terms.load(0, channel, count)]
        sums = [[code.let("hvx", "sum", start.format(b)) for b in biases] for start in starts]
        vector = "HVX_UVector" if count % _WORDS else "hvx"
        with code.loop("turn", turns) as turn:
            codes = [
                code.let("const int64_t", "codes", f"x[{total(turn, r * turns)}]") for r in rows
            ]
            for half, j in itertools.product(range(2), range(len(biases))):
                at = (j * _WORDS + (0 if unpack else half * count)) * step
                load = f"*(const {vector} *)({total('weights', at)})"
                w = code.let("const hvx", "w", unpack[half].format(load) if unpack else load)
                for row, word in zip(sums, codes, strict=True):
                    code.line(f"{row[j]} = {multiply}({row[j]}, {w}, {word}{' >> 32' * half});")
            code.line(f"weights += {count * step * (1 if unpack else 2)};")
        runs = terms.scaled(code, sums, channel, count)
        if count == channels and channels % _WORDS == 0:  # The rows are one run of whole vectors.
            runs, count = [list(itertools.chain(*runs))], count * len(rows)
        for r, run in enumerate(runs):
            run = _narrowed(code, run, "vpack_VwVw_sat", writes) if finish else run
            for result, at in zip(run, range(0, count * writes.size, _BYTES), strict=True):
                y = total("y", channel, r * channels + at // writes.size)
                code.line(f"hvx_store({y}, {result}, {min(count * writes.size - at, _BYTES)});")

    kind = f"{reads.value}_by_{packing.element.value}{'_four_bit' * is_four_bit}"
    name = f"multiply_{kind}_{len(rows)}x{depth}x{channels}_{finish or 'to_sums'}"
    parameters = ", ".join(packing.parameters(writes, reads, Element.INT32, has_panel=False))
    return ProductRoutine(
        function(f"void {name}({parameters})", code.text, inline=False),
        (packing.pack(filters), terms.pack()),
        len(rows),
        depth,
        channels,
        reads=reads,
        writes=writes,
        stages=finish.stages if finish else 0,
        packing=packing,
        alignment=8,
    )


def _stored_filters(layer: LayerSpec, depth: int, has_bytes: bool) -> tuple[Array, tuple[str, ...]]:
    """Returns the filters as they are stored, and how a turn's two vectors come out of one.

    They do if weights have half the bits of codes. Otherwise each is loaded as it is.
    """
    filters = np.pad(layer.filters, [(0, 0), (0, depth - layer.filters.shape[1])])
    if layer.formats.is_four_bit:
        halves = (filters + 8).reshape(len(filters), -1, 2, 4)
        packed = nibbles(halves[:, :, 0], halves[:, :, 1]).view(np.int8)
        unpack = "Q6_V_vand_VV({}, Q6_Vb_vsplat_R(15))", "Q6_Vub_vlsr_VubR({}, 4)"
    elif has_bytes or filters.itemsize == 2:
        return filters ^ np.int8(-128) if has_bytes else filters, ()
    else:
        packed = filters.reshape(len(filters), -1, 2, 2).swapaxes(2, 3)
        unpack = "Q6_V_lo_W(Q6_Wh_vsxt_Vb({}))", "Q6_V_hi_W(Q6_Wh_vsxt_Vb({}))"
    return packed.reshape(len(filters), -1), unpack


def _less_excess(code: Code, rows: range, turns: int, lift: int) -> list[str]:
    """Sums `lift` times each row's codes, and returns formats that take that off a vector."""
    pairs = [code.let("int64_t", "excess", 0) for _ in rows]
    lifts = f"(int64_t){0x0101010101010101 * lift:#x}ull"
    with code.loop("turn", turns) as turn:
        for row, pair in enumerate(pairs):
            codes = f"x[{total(turn, row * turns)}]"
            code.line(f"{pair} = __builtin_HEXAGON_M5_vrmacbsu({pair}, {codes}, {lifts});")
    sums = (f"Q6_V_vsplat_R((int32_t)((uint32_t){p} + (uint32_t)({p} >> 32)))" for p in pairs)
    return [f"Q6_Vw_vsub_VwVw({{}}, {code.let('const hvx', 'less', sum_)})" for sum_ in sums]


def windows(layer: LayerSpec) -> WindowRoutine | None:
    """Computes a vector of channels at a time, or of several narrow pixels that lie side by side.

    Each 64 codes are widened to int16, and have a pair of vectors for their even and odd sums.
    A convolution's weights, as int16 and by taps, come before its terms.
    """
    walk, is_maximum = WindowWalk.of(layer), layer.operation is Operation.MAX_POOL
    element, finish = walk.element, None if is_maximum else IntegerFinish.of(layer)
    if not is_maximum and (finish is None or finish.element is not element):
        return None
    lanes, pixel_bytes = _BYTES // element.size, walk.channels * element.size
    pixels = max(lanes // walk.channels, 1) if walk.step == walk.channels else 1
    order = np.arange(round_up(pixels * walk.channels, _HALVES)) % walk.channels
    code, constants, pitch = Code(), None, len(order) * (layer.operation is Operation.DEPTHWISE)
    if finish:
        terms = _Terms(finish, layer.folded_bias(), order.reshape(-1, _WORDS, 2).mT.ravel())
        weights = layer.filters[order[:pitch]].T.astype("<i2").ravel().view("<i4")
        constants = np.concatenate([weights, terms.pack()])
        code.line(f"const int32_t *terms = {total('stream', weights.size)};\n{_HEADER}")
    advance = f"count -= {pixels}, at += {pixels * walk.step}, y += {pixels * walk.channels}"
    with code.block(f"for (int at = 0; count > 0; {advance})"):
        for channel, count in code.pieces("channel", pixels * walk.channels, lanes):
            size: Index = count * element.size
            if pixels > 1:
                size = code.index("size", times(f"min_int32(count, {pixels})", pixel_bytes))
            load = f"hvx_load({total('taps[{}] + at', channel)}, {size})"
            if finish:
                padded = round_up(count, _HALVES)
                sums = _window_sums(
                    code, walk, load, terms.load(0, channel, padded), channel, pitch
                )
                (words,) = terms.scaled(code, [sums], channel, padded)
                (result,) = _narrowed(code, words, "vsat_VwVw", element)
            else:
                result = code.let("hvx", "best", load.format(0))
                larger = "Q6_Vb_vmax_VbVb" if element.size == 1 else "Q6_Vh_vmax_VhVh"
                with code.loop("tap", walk.taps, 1) as tap:
                    code.line(f"{result} = {larger}({result}, {load.format(tap)});")
            code.line(f"hvx_store({total('y', channel)}, {result}, {size});")
    name = f"{layer.operation.value}_{walk}{f'_{finish}' if finish else ''}"
    parameters = ", ".join(walk.parameters(has_constants=finish is not None))
    routine = function(f"void {name}({parameters})", code.text, inline=False)
    return WindowRoutine(routine, constants, finish.stages if finish else 0)


def _window_sums(
    code: Code, walk: WindowWalk, load: str, biases: Sequence[str], channel: Index, pitch: int
) -> list[str]:
    """Adds up a window. Each tap has `pitch` weights, and with none they are all one."""
    starts = map("Q6_W_vcombine_VV({}, {})".format, biases[1::2], biases[::2])
    pairs = [code.let("HVX_VectorPair", "sums", start) for start in starts]
    with code.loop("tap", walk.taps) as tap:
        parts = [code.let("const hvx", "codes", load.format(tap))]
        if walk.element.size == 1:
            parts = [f"Q6_V_{half}_W(Q6_Wh_vunpack_Vb({parts[0]}))" for half in ("lo", "hi")]
        for j, pair in enumerate(pairs):
            at = total("(const int16_t *)stream", times(tap, pitch), channel, j * _HALVES)
            weights = f"*(const hvx *)({at})" if pitch else "Q6_Vh_vsplat_R(1)"
            code.line(f"{pair} = Q6_Ww_vmpyacc_WwVhVh({pair}, {parts[j]}, {weights});")
    return [f"Q6_V_{half}_W({pair})" for pair in pairs for half in ("lo", "hi")]


def _narrowed(code: Code, words: Sequence[str], join: str, element: Element) -> list[str]:
    """Joins vectors of words two by two, clamps the halves, and for int8 joins those too."""

    def joined(vectors: Sequence[str], text: str) -> list[str]:
        pairs = zip(vectors[::2], [*vectors[1::2], "Q6_V_vzero()"], strict=False)
        return [code.let("const hvx", "joined", text.format(high, low)) for low, high in pairs]

    halves = joined(words, f"hvx_clamp(Q6_Vh_{join}({{}},\n    {{}}), low, high)")
    return joined(halves, "Q6_Vb_vpacke_VhVh({}, {})") if element.size == 1 else halves
