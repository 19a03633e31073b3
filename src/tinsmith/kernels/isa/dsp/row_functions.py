"""The C functions that the DSP extension does better than plain C."""

from collections.abc import Sequence

from tinsmith.kernels.isa.plain.row_functions import COMBINE_PARAMETERS, REQUANTIZE
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import FLOAT_TO_HALF, HALF_TO_FLOAT, function


def _with_fpu(signature: str, lines: Sequence[str], otherwise: str) -> Helper:
    """Returns a function that uses the FPU if the build allows it. Each can convert halves."""
    return function(
        signature, "\n".join(["#ifdef __ARM_FP", *lines, "#else", otherwise.strip(), "#endif"])
    )


def _half_of_word(name: str, index: int) -> Helper:
    """Returns a function that converts one of two halves that start on a word."""
    lines = (
        "float value;",
        f'__asm__("vcvt{"bt"[index]}.f32.f16 %0, %1" : "=t"(value) : "t"(*(const float *)pair));',
        "return value;",
    )
    otherwise = f"return half_to_float(((const uint16_t *)pair)[{index}]);"
    return _with_fpu(f"float {name}_of_halves(const void *pair)", lines, otherwise)


ROW_FUNCTIONS = (
    function(
        REQUANTIZE,
        """
        __asm__("smmlar %0, %0, %1, %2\\n ssat %0, #8, %0"
                : "+r"(sum) : "r"(2 * multiplier), "r"(zero_point) : "cc");
        return (int8_t)sum;
        """,
    ),
    # One instruction clamps to the range of int8, which is what most adds ask for.
    function(
        f"void add_codes({', '.join(COMBINE_PARAMETERS)})",
        """
        const int32_t for_a = terms[1], for_b = terms[2], offset = terms[3], shift = terms[4];
        const int32_t low = terms[5], high = terms[6];
        const int8_t *const end = a + terms[0];
        while (high - low < 255 && a != end)
            *y++ = (int8_t)clamp_int32((*a++ * for_a + *b++ * for_b + offset) >> shift, low, high);
        while (a != end) {
            int32_t code = (*a++ * for_a + *b++ * for_b + offset) >> shift;
            __asm__("ssat %0, #8, %0" : "+r"(code) : : "cc");
            *y++ = (int8_t)code;
        }
        """,
        inline=False,
    ),
    _with_fpu(
        "float half_to_float(uint16_t half)",
        (
            "float value;",
            '__asm__("vmov %0, %1; vcvtb.f32.f16 %0, %0" : "=t"(value) : "r"(half));',
            "return value;",
        ),
        HALF_TO_FLOAT,
    ),
    _with_fpu(
        "uint16_t float_to_half(float value)",
        (
            "uint32_t bits;",
            '__asm__("vcvtb.f16.f32 %1, %1; vmov %0, %1" : "=r"(bits), "+t"(value));',
            "return (uint16_t)bits;",
        ),
        FLOAT_TO_HALF,
    ),
    _half_of_word("first", 0),
    _half_of_word("second", 1),
)
