"""Spells a maximum of int8 codes with a lane for each byte, which is four times as many."""

from tinsmith.kernels.code import Index, total
from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.vector import VectorLanes


class ByteLanes(VectorLanes):
    """It only loads, compares and stores whole vectors, as max pooling with no epilogue does."""

    def __init__(self, unit: VectorUnit) -> None:
        super().__init__(unit)
        self.count = 4 * unit.lanes

    def splat(self, element: Element, scalar: str) -> str:
        return f"vi_splat((int32_t)((uint8_t){scalar} * 0x01010101u))"

    def load(self, element: Element, pointer: str, index: Index, width: int | None = None) -> str:
        assert element is Element.INT8 and width in (None, self.count)
        return f"v_load_raw({total(pointer, index)})"

    def store(
        self, element: Element, pointer: str, index: Index, value: str, width: int | None = None
    ) -> str:
        assert element is Element.INT8 and width in (None, self.count)
        return f"v_store_raw({total(pointer, index)}, {value});"

    def call(self, function: str, element: Element, *operands: str) -> str:
        assert function == "max"
        return f"v_max_bytes({', '.join(operands)})"

    def stored_at_once(self, element: Element) -> int:
        return 1
