"""How a routine starts, adds to and stores a vector of sums, of `n` channels from `channel` on.

The sums take four registers, so `n` is up to 16 with vectors of 128 bits, and 128 with 1,024.
"""

from dataclasses import dataclass

import numpy as np

from tinsmith.kernels.code import Code
from tinsmith.kernels.element import Element
from tinsmith.kernels.epilogue import Clip, Requantize
from tinsmith.kernels.isa.finishing import FloatFinish
from tinsmith.kernels.layer import LayerSpec
from tinsmith.kernels.view import Array

_ROUND = "__RISCV_VXRM_RNU"


@dataclass(frozen=True, eq=False)
class VectorSums:
    """`terms` holds two bounds, a zero point, each channel's bias, and then any multipliers."""

    terms: Array
    channels: int
    writes: Element
    stages: int
    has_low: bool = False
    has_high: bool = False

    @staticmethod
    def of(layer: LayerSpec) -> "VectorSums":
        """Takes on a requantization by one multiply, and a clamp. Other sums are stored raw."""
        bias, channels = layer.folded_bias(), layer.channels
        if layer.sums.is_float:
            finish = FloatFinish.of(layer)
            terms = np.concatenate([finish.bounds, [0], bias], dtype=np.float32)
            bounds = (finish.low is not None, finish.high is not None)
            return VectorSums(terms, channels, finish.element, finish.stages, *bounds)
        first, second, *_ = (*layer.epilogue.stages, None, None)
        if not isinstance(first, Requantize) or (multipliers := first.high_multipliers()) is None:
            return VectorSums(np.pad(bias, (3, 0)), channels, Element.INT32, 0)
        low, high, stages = -128, 127, 1
        if isinstance(second, Clip):
            low, high = np.clip([low, high], second.low, second.high).astype(int).tolist()
            stages = 2
        shared = np.array([low, high, first.zero_point])
        own = np.broadcast_to(multipliers, channels)
        terms = np.concatenate([shared, bias, own]).astype(np.int32)
        return VectorSums(terms, channels, Element.INT8, stages, low > -128, high < 127)

    @property
    def element(self) -> Element:
        return Element.of(self.terms.dtype)

    def start(self, code: Code, count: int) -> list[str]:
        kind, suffix = ("float", "f") if self.element.is_float else ("int", "i")
        bias = f"__riscv_vle32_v_{suffix}32m4(terms + 3 + channel, n)"
        first = code.let(f"v{kind}32m4_t", "sum", bias)
        return [first, *(code.let(f"v{kind}32m4_t", "sum", first) for _ in range(1, count))]

    def load(self, code: Code, hint: str, pointer: str) -> str:
        """Loads floats, or bytes as the 16-bit operands of a widening multiply-add."""
        if self.element.is_float:
            return code.let("const vfloat32m4_t", hint, f"__riscv_vle32_v_f32m4({pointer}, n)")
        widened = f"__riscv_vsext_vf2(__riscv_vle8_v_i8m1({pointer}, n), n)"
        return code.let("const vint16m2_t", hint, widened)

    def add(self, code: Code, sum_: str, x: str, weights: str) -> None:
        """Adds the products with `x`, which is a scalar or a vector."""
        instruction = "vfmacc" if self.element.is_float else "vwmacc"
        code.line(f"{sum_} = __riscv_{instruction}({sum_}, {x}, {weights}, n);")

    def store(self, code: Code, sums: list[str]) -> None:
        """Stores each vector in a row of `y`. Each step covers all rows, to set its width once."""
        bounds = [("max", "lt", 0)] * self.has_low + [("min", "gt", 1)] * self.has_high
        if self.writes is Element.INT8:
            place = f"terms + {3 + self.channels} + channel"
            by = code.let("const vint32m4_t", "multipliers", f"__riscv_vle32_v_i32m4({place}, n)")
            steps = [
                ("32m4", f"vsmul({{}}, {by}, {_ROUND}, n)"),
                ("16m2", f"vnclip({{}}, 0, {_ROUND}, n)"),
                ("16m2", "vsadd({}, (int16_t)terms[2], n)"),
                ("8m1", f"vnclip({{}}, 0, {_ROUND}, n)"),
                *(("8m1", f"v{name}({{}}, (int8_t)terms[{at}], n)") for name, _, at in bounds),
            ]
            for kind, step in steps:
                sums = [code.let(f"vint{kind}_t", "t", f"__riscv_{step.format(x)}") for x in sums]
        for row, x in enumerate(sums):
            for _, test, at in bounds if self.writes.is_float else ():  # NaN passes a comparison.
                beyond = f"__riscv_vmf{test}({x}, terms[{at}], n)"
                code.line(f"{x} = __riscv_vfmerge({x}, terms[{at}], {beyond}, n);")
            place = f"y + {row * self.channels} + channel"
            code.line(f"__riscv_vse{8 * self.writes.size}({place}, {x}, n);")

    def __str__(self) -> str:
        """Returns a part of a routine's name that tells apart sums with different code."""
        return f"to_{self.writes.value}{'_low' * self.has_low}{'_high' * self.has_high}"
