"""Writes the kernels that call nnlib for int8 layers.

nnlib's default build rounds twice, and sends some ties down. With a shift of 0 its second rounding
does nothing, and a multiplier for which `is_cheap` holds has no ties, so those are the layers that
call it. No operands may overlap, so these kernels offer no overlaps.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tinsmith.arithmetic.rescale import is_cheap
from tinsmith.kernels.code import Index, times, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import AddCodes, Clip, EpilogueStage, Requantize
from tinsmith.kernels.isa.finishing import largest_sum
from tinsmith.kernels.isa.nnlib.geometry import Core, Windows
from tinsmith.kernels.kernel import Failure, Helper, Kernel, KernelBuilder
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.view import Array

FAILS = Helper("NNLIB_FAILS", '#include "xa_nnlib_api.h"\n#define NNLIB_FAILS(call) ((call) != 0)')
KIND_PREFIX = "nnlib_"

# nnlib's names for number formats, and for channels last.
_CODES, _WEIGHTS, _BYTES, _NHWC = -4, -5, 8, 0
_DEPTHWISE_ALIGNMENT = 8
_ADDED_AT_ONCE = 512


def stages(layer: LayerSpec) -> int:
    """Counts the epilogue's first stages that nnlib does: a requantization, clamps and adds."""

    def is_done(index: int, stage: EpilogueStage) -> bool:
        if isinstance(stage, AddCodes):
            return stage.other.is_dense and 1 <= stage.shift <= 31
        is_first_of_sums = index == 0 and layer.sums is not Element.INT8
        return isinstance(stage, Requantize if is_first_of_sums else Clip)

    return [*itertools.starmap(is_done, enumerate(layer.epilogue.stages)), False].index(False)


def linear(layer: LayerSpec) -> list[Kernel] | None:
    """Takes linear layers, and convolutions that are one."""
    axes = layer.axes if layer.window else []
    is_pointwise = all(a.size == a.stride == 1 and a.outputs == a.extent for a in axes)
    if not is_pointwise or layer.groups > 1 or not _is_exact(layer):
        return None
    call = _LayerCall(layer, "linear")
    channels, depth = layer.filters.shape
    weights, bias, scaling = call.constants(layer.filters)
    sizes = (channels, depth, depth, layer.rows, depth, channels, 1)
    operands = (call.y, weights, call.k.reads(layer.x), bias)
    call.checked("matmul_per_chan_sym8sxasym8s_asym8s", *operands, *sizes, *scaling)
    return call.finish()


def convolution(core: Core, layer: LayerSpec) -> list[Kernel] | None:
    if not (windows := Windows.of(layer)) or layer.groups > 1 or not _is_exact(layer):
        return None
    call = _LayerCall(layer, "convolution")
    x_stride, y_stride, left, top, *outputs = windows.movement
    shape, channels = (*windows.extents, *windows.sizes), layer.channels
    scratch = call.scratch(
        windows.convolution_scratch(core, channels),
        "conv2d_std_getsize",
        *(*shape, windows.channels, y_stride, top, x_stride, left, *outputs, channels),
        *(_CODES, _WEIGHTS, 1, 1, _NHWC),
    )
    weights, bias, scaling = call.constants(layer.weights)
    with call.images() as (y, x):
        arguments = (y, x, weights, bias, *shape, channels, *windows.movement, *scaling)
        call.checked("conv2d_std_per_chan_sym8sxasym8s", *arguments, _NHWC, scratch)
    return call.finish()


def depthwise(core: Core, layer: LayerSpec) -> list[Kernel] | None:
    if not (windows := Windows.of(layer)) or not _is_exact(layer):
        return None
    views = (layer.x, layer.output)
    starts = [view.offset + image * view.strides[0] for view in views for image in (0, 1)]
    if any(start % _DEPTHWISE_ALIGNMENT for start in starts[:: 1 + (layer.x.shape[0] == 1)]):
        return None
    if any(axis.stride > axis.size for axis in layer.axes):
        return None
    call = _LayerCall(layer, "depthwise")
    shape = (*windows.extents, *windows.sizes, 1, *windows.movement)
    reserved = windows.depthwise_scratch(core)
    scratch = call.scratch(reserved, "conv2d_depthwise_getsize", *shape, _CODES, _NHWC)
    weights, bias, scaling = call.constants(np.ascontiguousarray(layer.filters.T))
    with call.images() as (y, x):
        arguments = (y, weights, x, bias, *shape, *scaling, _NHWC, _NHWC, scratch)
        call.checked("conv2d_depthwise_per_chan_sym8sxasym8s", *arguments)
    return call.finish()


def max_pool(core: Core, layer: LayerSpec) -> list[Kernel] | None:
    if not (windows := Windows.of(layer)) or windows.channels == 1:
        return None
    call = _LayerCall(layer, "max_pool")
    height, width, channels = windows.extents
    rest = (*windows.sizes, *windows.movement, _NHWC, _NHWC)
    query = (channels, _BYTES, _BYTES, height, width, *rest)
    scratch = call.scratch(windows.pool_scratch(core), "maxpool_getsize", *query)
    with call.images() as (y, x):
        call.checked("maxpool_8", y, x, *windows.extents, *rest, scratch)
    return call.finish()


def _is_exact(layer: LayerSpec) -> bool:
    """Says whether every build of nnlib gives the layer's sums and their requantization."""
    stage = next(iter(layer.epilogue.stages), None)
    if not isinstance(stage, Requantize) or stage.element is not Element.INT8:
        return False
    scales = zip(stage.multipliers.tolist(), stage.shifts.tolist(), strict=True)
    is_in_range = layer.weights.min() > -128 and largest_sum(layer) < 2**30
    return is_in_range and all(is_cheap(*scale) for scale in scales)


class _LayerCall:
    """The kernel around one function of nnlib, which writes dense codes at the pointer `y`."""

    def __init__(self, layer: LayerSpec, kind: str) -> None:
        self._layer = layer
        self.k = k = KernelBuilder(KIND_PREFIX + kind)
        self.y = k.writes(layer.output)

    def checked(self, function: str, *arguments: Index) -> None:
        call = f"xa_nn_{function}(\n    {', '.join(map(str, arguments))})"
        self.k.fail_if(f"NNLIB_FAILS({call})", Failure.ACCELERATOR_FAILED)

    def scratch(self, reserved: int, query: str, *arguments: int) -> str:
        """Reserves scratch, and fails unless the library agrees that it is enough."""
        k = self.k
        needed = k.let("const int", "needed", f"xa_nn_{query}({', '.join(map(str, arguments))})")
        k.fail_if(f"{needed} < 0 || {needed} > {reserved}", Failure.ACCELERATOR_FAILED)
        return k.scratch(Element.INT8, [reserved])

    def constants(self, weights: Array) -> tuple[str, str, tuple[Index, ...]]:
        """Returns the weights, the bias, and the four arguments that describe the quantization."""
        layer, stage = self._layer, self._layer.epilogue.stages[0]
        assert isinstance(stage, Requantize)

        def words(values: Array | int, hint: str) -> str:
            # WORD32 is int where int32_t may be long, and the convolution's lack const.
            by_channel = np.broadcast_to(values, layer.channels).astype("<i4")
            return f"(WORD32 *){self.k.constant(by_channel, hint)}"

        scales = (words(stage.multipliers, "multipliers"), words(0, "shifts"))
        scaling = (-layer.zero_point, *scales, stage.zero_point)
        return self.k.constant(weights), words(layer.bias, "bias"), scaling

    @contextmanager
    def images(self) -> Iterator[tuple[Index, Index]]:
        """Loops over the batch, and gives each image's output and input."""
        x, y = self._layer.x, self._layer.output
        with self.k.loop("image", x.shape[0]) as image:
            yield (
                total(self.y, times(image, math.prod(y.shape[1:]))),
                total(self.k.reads(x), times(image, math.prod(x.shape[1:]))),
            )

    def finish(self) -> list[Kernel]:
        """Clamps and adds the codes in place, as the epilogue says."""
        y, size = self.y, self._layer.output.size
        for stage in self._layer.epilogue.stages:
            if isinstance(stage, Clip):
                low, high = np.clip([-128, 127], stage.low, stage.high).astype(int).tolist()
                self.checked("vec_activation_min_max_8_8", y, y, low, high, size)
            elif isinstance(stage, AddCodes):
                self._add(stage)
        return [self.k.finish(cost=self._layer.products)]

    def _add(self, stage: AddCodes) -> None:
        """Copies the codes out a piece at a time, since the sum may not overlap an operand."""
        k, y, size = self.k, self.y, self._layer.output.size
        # With each code lifted by 15 bits, the high multiply by `m << 16` is exactly `code * m`.
        first, second = (
            (-zero_point, 0, multiplier << 16)
            for zero_point, multiplier in zip(stage.zero_points, stage.multipliers, strict=True)
        )
        result = (stage.zero_point, 0, 1 << (31 - stage.shift), -128, 127)
        piece = k.scratch(Element.INT8, [min(size, _ADDED_AT_ONCE)], "piece")
        for at, count in k.pieces("at", size, _ADDED_AT_ONCE):
            k.line(f"memcpy({piece}, {total(y, at)}, {count});")
            operands = (piece, *first, total(k.reads(stage.other, "other"), at), *second)
            self.checked(
                "elm_add_asym8sxasym8s_asym8s", total(y, at), *result, *operands, 15, count
            )
