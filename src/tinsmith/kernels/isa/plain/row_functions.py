"""The C functions that the loop nests of microcontrollers call by name, in plain C.

They copy, convert and fill rows, requantize one sum, and add, multiply, look up or sum rows of int8
codes. Another instruction set replaces one by offering a function of the same name.
"""

from tinsmith.kernels.library import function

REQUANTIZE = "int8_t requantize(int32_t sum, int32_t multiplier, int32_t zero_point)"
COMBINE_PARAMETERS = ("int8_t *y", "const int8_t *a", "const int8_t *b", "const int32_t *terms")
SUM_PARAMETERS = ("int32_t *sums", "const int8_t *x", "int rows", "int pitch")

ROW_FUNCTIONS = (
    # In halves, because these cores call a slow library routine for a 64-bit product.
    function(
        REQUANTIZE,
        """
        const int32_t sum_high = sum >> 16, sum_low = sum & 0xFFFF;
        const int32_t high = multiplier >> 16, low = multiplier & 0xFFFF;
        const int32_t crossed = sum_high * low;
        const int32_t carry = (int32_t)((uint32_t)sum_low * (uint32_t)low >> 16);
        const int32_t middle = (crossed & 0x7FFF) + sum_low * high + carry + (1 << 14);
        const int32_t code = 2 * sum_high * high + (crossed >> 15) + (middle >> 15) + zero_point;
        return (int8_t)clamp_int32(code, -128, 127);
        """,
        inline=False,
    ),
    function(
        "void copy_bytes(int8_t *to, const int8_t *from, int count)", "memcpy(to, from, count)"
    ),
    function("void fill_bytes(int8_t *to, int value, int count)", "memset(to, value, count)"),
    function(
        "void widen_codes(int16_t *to, const int8_t *from, int zero_point, int count)",
        "for (int i = 0; i < count; ++i) to[i] = (int16_t)(from[i] - zero_point);",
        inline=False,
    ),
    function(
        "void widen_halves(float *to, const uint16_t *from, int count)",
        "for (int i = 0; i < count; ++i) to[i] = half_to_float(from[i]);",
        inline=False,
    ),
    function(
        "void narrow_to_halves(uint16_t *to, const float *from, int count)",
        "for (int i = 0; i < count; ++i) to[i] = float_to_half(from[i]);",
        inline=False,
    ),
    function(
        f"void add_codes({', '.join(COMBINE_PARAMETERS)})",
        """
        const int32_t for_a = terms[1], for_b = terms[2], offset = terms[3], shift = terms[4];
        const int32_t low = terms[5], high = terms[6];
        for (const int8_t *end = a + terms[0]; a != end;)
            *y++ = (int8_t)clamp_int32((*a++ * for_a + *b++ * for_b + offset) >> shift, low, high);
        """,
        inline=False,
    ),
    function(
        f"void multiply_codes({', '.join(COMBINE_PARAMETERS)})",
        """
        const int32_t zero_a = terms[1], zero_b = terms[2], multiplier = terms[3], zero = terms[4];
        const int32_t low = terms[5], high = terms[6];
        for (const int8_t *end = a + terms[0]; a != end;) {
            const int32_t product = (*a++ - zero_a) * (*b++ - zero_b);
            *y++ = (int8_t)clamp_int32(requantize(product, multiplier, zero), low, high);
        }
        """,
        inline=False,
    ),
    function(
        f"void sum_four_columns({', '.join(SUM_PARAMETERS)})",
        """
        int32_t a = 0, b = 0, c = 0, d = 0;
        for (int at = 0; rows--; at += pitch)
            a += x[at], b += x[at + 1], c += x[at + 2], d += x[at + 3];
        sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
        """,
        inline=False,
    ),
    function(
        "void look_up_codes(int8_t *y, const int8_t *x, const int8_t *table, int count)",
        "for (int i = 0; i < count; ++i) y[i] = table[(uint8_t)x[i]];",
        inline=False,
    ),
)
