"""Lists the precisions that a model can be compiled to."""

from enum import Enum

from tinsmith.errors import InputError


class Precision(Enum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    A16W8 = "a16w8"
    DYNAMIC_INT8 = "dynamic-int8"
    A8W4 = "a8w4"
    DYNAMIC_INT4 = "dynamic-int4"
    BFLOAT16 = "bfloat16"

    @staticmethod
    def named(name: str) -> "Precision":
        """Returns the precision that a user named, or raises `InputError`."""
        known = [choice.value for choice in Precision]
        if name not in known:
            raise InputError(
                f"There is no precision {name!r:.60}.\n  The precisions are {', '.join(known)}."
            )
        return Precision(name)

    @property
    def is_static(self) -> bool:
        """Tells whether activations have fixed scales, which take calibration to find."""
        return self.reads_bytes or self is Precision.A16W8

    @property
    def reads_bytes(self) -> bool:
        """Tells whether activations are int8, with fixed scales."""
        return self in (Precision.INT8, Precision.A8W4)

    @property
    def weight_bits(self) -> int:
        """Returns the width of a static precision's weights."""
        return 4 if self is Precision.A8W4 else 8
