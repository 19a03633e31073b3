"""Lists the types of the elements in memory, and how C spells each type and its constants."""

import math
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Element(Enum):
    BOOL = "bool"
    UINT8 = "uint8"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    BFLOAT16 = "uint16"
    """Only a dot product reads these. NumPy lacks the type, so an array holds their bits."""

    @staticmethod
    def of(dtype: DTypeLike) -> "Element":
        return Element(np.dtype(dtype).name)

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.numpy.kind == "f"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        if self is Element.BOOL:
            return 0, 1
        return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)

    @property
    def stored(self) -> str:
        """The C type in memory. Not every compiler has a half type, so float16 is its bits."""
        return _STORED.get(self, f"{self.value}_t")

    @property
    def held(self) -> str:
        """The C type of a variable."""
        return "float" if self is Element.FLOAT16 else self.stored

    def literal(self, value: float) -> str:
        """Returns the exact value, as a C constant of the type of a variable."""
        if not self.is_float:
            number = int(value)
            if self.size >= 4 and number == self.limits[0]:
                return f"INT{8 * self.size}_MIN"
            return str(number) if abs(number) < 2**31 else f"INT64_C({number})"
        with np.errstate(over="ignore"):
            exact = self.numpy.type(value)
        if not math.isfinite(exact):
            return "NAN" if math.isnan(exact) else "INFINITY" if exact > 0 else "-INFINITY"
        return str(float(exact)) if self is Element.FLOAT64 else f"{float(str(np.float32(exact)))}f"


_STORED = {
    Element.BOOL: "uint8_t",
    Element.FLOAT16: "uint16_t",
    Element.FLOAT32: "float",
    Element.FLOAT64: "double",
}
