"""The C functions that the DSP extension does better than plain C."""

from tinsmith.kernels.isa.plain.row_functions import REQUANTIZE
from tinsmith.kernels.library import function

ROW_FUNCTIONS = (
    function(
        REQUANTIZE,
        """
        __asm__("smmlar %0, %0, %1, %2\\n ssat %0, #8, %0"
                : "+r"(sum) : "r"(2 * multiplier), "r"(zero_point) : "cc");
        return (int8_t)sum;
        """,
    ),
)
