"""Lists the precisions that a model can be compiled to."""

from enum import Enum


class Precision(Enum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    A16W8 = "a16w8"
    DYNAMIC_INT8 = "dynamic-int8"

    @property
    def is_static(self) -> bool:
        """Tells whether activations have fixed scales, which take calibration to find."""
        return self in (Precision.INT8, Precision.A16W8)
