"""Routines for float layers with Helium, which add in float32. Weights may be float16.

A product's tile is a few rows by a few vectors of output channels. Each step multiplies a vector
of weights by one activation in a general register. Weights are not padded to whole vectors: the
last vector of a step reads on into the next step's, and its spare lanes are not stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import ceil_div
from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.finishing import FloatFinish
from tinsmith.kernels.isa.thumb import MOST_UNROLLED_TAPS, Assembly, each_tap, over_windows
from tinsmith.kernels.layer import LayerSpec, Operation
from tinsmith.kernels.packing import WeightPacking, interleaved
from tinsmith.kernels.routine import ProductRoutine, WindowRoutine, WindowWalk

FLOAT = Element.FLOAT32
_SUMS = 6
_ROW_POINTERS = ("r1", "r4", "r5")
_UNROLLED = 4


@dataclass(frozen=True)
class FloatTile:
    """The frame of a product routine, with up to six vectors of sums in q0 to q5.

    The routine has y in r0, the weights in r2 and the terms in r3, and the first two terms on top
    of the stack. Its body may use r6 to r11, lr, q6 and q7.
    """

    a: Assembly
    rows: int
    lanes: int
    packing: WeightPacking

    @staticmethod
    def of(layer: LayerSpec, lanes: int) -> "FloatTile":
        rows = min(layer.rows, len(_ROW_POINTERS))
        vectors = _SUMS // (len(_ROW_POINTERS) if layer.shares_weights else rows)
        packing = WeightPacking.exact(layer, vectors * lanes, slack=lanes)
        return FloatTile(Assembly(), rows, lanes, packing)

    @property
    def pointers(self) -> Sequence[str]:
        return _ROW_POINTERS[: self.rows]

    def groups(self, reads: Element, writes: Element) -> Iterator[list[tuple[int, list[str]]]]:
        """Writes the routine around a body for each width of group of output channels.

        It gives each vector of the group as its used lanes, and its sum in each row.
        """
        a, packing = self.a, self.packing
        a("push {r4-r11, lr}", "vpush {d8-d15}", "ldrd r6, r7, [r3], #8", "push {r6, r7}")
        for above, below in zip(self.pointers, self.pointers[1:], strict=False):
            a.add(below, above, packing.depth * reads.size)
        for width in a.pieces(packing.channels, packing.width, "r12"):
            yield [
                (min(self.lanes, width - at), [f"q{j * self.rows + i}" for i in range(self.rows)])
                for j, at in enumerate(range(0, width, self.lanes))
            ]
            for pointer in self.pointers:
                a.add(pointer, pointer, -packing.depth * reads.size, spare="r6")
            a(f"adds r0, #{width * writes.size}")
        a("add sp, #8", "vpop {d8-d15}", "pop {r4-r11, pc}")

    def store(self, vectors: Sequence[tuple[int, list[str]]], element: Element) -> None:
        """Stores a group's results, which have been converted to `element`."""
        a, bits = self.a, 128 // self.lanes
        store = "vstrw" if element is FLOAT else "vstrh"
        if (last := vectors[-1][0]) < self.lanes:
            a(f"movs r6, #{last}", f"vctp.{bits} r6")
        for row in range(self.rows):
            a.add("r6", "r0", row * self.packing.channels * element.size)
            for j, (used, sums) in enumerate(vectors):
                operands = f"{bits} {sums[row]}, [r6, #{j * self.lanes * element.size}]"
                a(f"{store}.{operands}" if used == self.lanes else f"vpst; {store}t.{operands}")


def product(layer: LayerSpec) -> ProductRoutine | None:
    """Multiplies three rows by eight filters, two by 12 or one by 24. Rows are float32."""
    if layer.operation is Operation.MATMUL and layer.rows < len(_ROW_POINTERS):
        return None  # Packing the other operand would cost more than the routine gains.
    finish, tile = FloatFinish.of(layer), FloatTile.of(layer, lanes=4)
    a, packing = tile.a, tile.packing
    for vectors in tile.groups(FLOAT, finish.element):
        for _, (first, *others) in vectors:
            a(f"vldrw.32 {first}, [r3], #16", *(f"vmov {other}, {first}" for other in others))
        for steps in a.pieces(packing.depth, _UNROLLED, "lr"):
            for step in range(steps):
                if step % 2 == 0:
                    _load_activations(a, tile.pointers, is_pair=step + 1 < steps)
                for j, (used, sums) in enumerate(vectors):
                    weights = f"q{6 + j % 2}"
                    _load(a, packing.element, weights, f"[r2], #{used * packing.element.size}")
                    for row, total in enumerate(sums):
                        a(f"vfma.f32 {total}, {weights}, r{6 + 2 * row + step % 2}")
        a("ldrd r6, r7, [sp]")
        _finish(a, finish, [total for _, sums in vectors for total in sums], spare="q6")
        tile.store(vectors, finish.element)
    parameters = packing.parameters(finish.element, FLOAT, FLOAT, False)
    name = f"vector_multiply_float32_by_{packing}_{tile.rows}_rows_{finish}"
    terms = np.concatenate([finish.bounds, np.pad(layer.bias, (0, -layer.channels % 4))])
    return ProductRoutine(
        a.routine(name, parameters, f"{tile.rows} by {packing.width} sums at a time."),
        (packing.pack(layer.filters), terms),
        tile.rows,
        packing.depth,
        packing.channels,
        reads=FLOAT,
        writes=finish.element,
        stages=finish.stages,
        packing=packing,
    )


def _load_activations(a: Assembly, pointers: Sequence[str], is_pair: bool) -> None:
    for row, pointer in enumerate(pointers):
        first, second = f"r{6 + 2 * row}", f"r{7 + 2 * row}"
        a(
            f"ldrd {first}, {second}, [{pointer}], #8"
            if is_pair
            else f"ldr {first}, [{pointer}], #4"
        )


def depthwise(layer: LayerSpec) -> WindowRoutine | None:
    """Takes up to four vectors of four channels at a time."""
    finish, walk = FloatFinish.of(layer), WindowWalk.of(layer)
    if walk.channels < 4 or walk.taps > MOST_UNROLLED_TAPS:
        return None
    # A tap costs three instructions for each vector, and about two to find its pixel.
    count = min(
        range(1, min(walk.channels // 4, 4) + 1),
        key=lambda n: ceil_div(walk.channels, 4 * n) * (3 * n + 2),
    )
    sums, size = [f"q{2 + j}" for j in range(count)], 4 * walk.element.size
    a = Assembly()
    with over_windows(a, walk, 4 * count, saved="d8-d11" * (count > 2), header_words=2):
        a(*(f"vldrw.32 {total}, [r3], #16" for total in sums))
        for pointer in each_tap(a, walk):
            for j, total in enumerate(sums):
                _load(a, walk.element, "q0", f"[{pointer}, #{j * size}]")
                _load(a, walk.element, "q1", f"[r3], #{size}")
                a(f"vfma.f32 {total}, q0, q1")
        a("ldr r6, [sp]", "ldrd r6, r7, [r6]")
        _finish(a, finish, sums, spare="q0")
        store = "vstrw.32" if finish.element is FLOAT else "vstrh.32"
        a(*(f"{store} {total}, [r0], #{size}" for total in sums))
    channels = walk.in_groups(4 * count)
    weights = layer.filters[channels].reshape(-1, 4 * count, walk.taps).swapaxes(1, 2)
    header = finish.bounds.view("<i4").tolist()
    stream = interleaved(header, len(weights), [layer.bias[channels], weights])
    name, summary = f"vector_depthwise_{walk}_{finish}", f"{4 * count} channels at a time."
    return WindowRoutine(a.routine(name, walk.parameters(True), summary), stream, finish.stages)


def _load(a: Assembly, element: Element, vector: str, address: str) -> None:
    """Loads four elements as float32."""
    if element is FLOAT:
        a(f"vldrw.32 {vector}, {address}")
    else:
        a(f"vldrh.u32 {vector}, {address}")
        a.convert_halves(FLOAT, vector, vector)


def _finish(a: Assembly, finish: FloatFinish, sums: Sequence[str], spare: str) -> None:
    clamp(a, finish, sums, spare, bits=32)
    if finish.element is Element.FLOAT16:
        for total in sums:
            a.convert_halves(Element.FLOAT16, total, total)


def clamp(a: Assembly, finish: FloatFinish, vectors: Sequence[str], spare: str, bits: int) -> None:
    """Clamps vectors to the bounds in r6 and r7. It compares, since VMAXNM would lose a NaN."""
    for bound, register, operands in (
        (finish.low, "r6", f"{spare}, {{0}}"),
        (finish.high, "r7", f"{{0}}, {spare}"),
    ):
        if bound is not None:
            a(f"vdup.{bits} {spare}, {register}")
            for vector in vectors:
                a(f"vcmp.f{bits} gt, {operands.format(vector)}")
                a(f"vpsel {vector}, {spare}, {vector}")
