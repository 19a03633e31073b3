"""The rows and functions that AArch64's NEON and Armv7's have in common.

Products are volatile assembly, which keeps its order. GCC would otherwise follow one sum at a time,
and spill the others.
"""

from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.library import function

_HALVES = """
    const int16x8_t halves = vcombine_s16(vqmovn_s32((int32x4_t)x), vdup_n_s16(0));"""

SHARED_ROWS = {
    "v_splat": "(vf)vdupq_n_f32(x)",
    "vi_splat": "(vi)vdupq_n_s32(x)",
    "v_fma": "(vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b)",
    "v_max": "(vf)vmaxq_f32((float32x4_t)a, (float32x4_t)b)",
    "v_min": "(vf)vminq_f32((float32x4_t)a, (float32x4_t)b)",
    "vi_max": "(vi)vmaxq_s32((int32x4_t)a, (int32x4_t)b)",
    "vi_min": "(vi)vminq_s32((int32x4_t)a, (int32x4_t)b)",
    "v_lookup": "(vi){table[index[0]], table[index[1]], table[index[2]], table[index[3]]}",
    "v_scale": """
        const int32x4_t a = (int32x4_t)x, b = (int32x4_t)multiplier, by = (int32x4_t)-shift;
        const int64x2_t low = vmull_s32(vget_low_s32(a), vget_low_s32(b));
        const int64x2_t high = vmull_s32(vget_high_s32(a), vget_high_s32(b));
        return (vi)vcombine_s32(vmovn_s64(vrshlq_s64(low, vmovl_s32(vget_low_s32(by)))),
                                vmovn_s64(vrshlq_s64(high, vmovl_s32(vget_high_s32(by)))));
        """,
    "v_scale_31": "(vi)vqrdmulhq_s32((int32x4_t)x, (int32x4_t)multiplier)",
    "v_load_int8": """
        const int8x8_t bytes = vget_low_s8((int8x16_t)v_load_word(p));
        return (vi)vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
        """,
    "v_load_uint8": """
        const uint8x8_t bytes = vget_low_u8((uint8x16_t)v_load_word(p));
        return (vi)vmovl_u16(vget_low_u16(vmovl_u8(bytes)));
        """,
    "v_load_int16": "(vi)vmovl_s16(vld1_s16(p))",
    "v_store_int8": f"""{_HALVES}
    const uint32_t word = vget_lane_u32(vreinterpret_u32_s8(vqmovn_s16(halves)), 0);
    memcpy(p, &word, sizeof word);""",
    "v_store_uint8": f"""{_HALVES}
    const uint32_t word = vget_lane_u32(vreinterpret_u32_u8(vqmovun_s16(halves)), 0);
    memcpy(p, &word, sizeof word);""",
    "v_store_int16": "vst1_s16(p, vqmovn_s32((int32x4_t)x))",
    "v_load_two_words": "(vi)vcombine_s8(vld1_s8(p), vdup_n_s8(0))",
}


def lane_statement(name: str, body: str) -> Helper:
    """Returns a macro of the form that a `LaneStep` calls."""
    return Helper(name, f"#define {name}(sum, a, lane, b) \\\n    {body}")


def widening_products(low: str, high: str, add_high: str, add_pairs: str) -> list[Helper]:
    """Returns dot products of quads for a CPU that has none, from the text of its instructions.

    Their operands are *in pairs*: each lane's first two bytes in the low half of the vector, and
    its last two in the high. Two products share an int16 only in the symmetric form, since
    -128 * -128 twice would overflow.
    """

    def multiplying(name: str, text: str) -> Helper:
        body = f'vi y;\n__asm__ volatile("{text}" : "=&w"(y) : "w"(a), "w"(b));\nreturn y;'
        return function(f"vi {name}(vi a, vi b)", body)

    return [
        multiplying("v_low_products", low),
        multiplying("v_high_products", high),
        multiplying("v_products", rf"{low}\n\t{add_high}"),
        function(
            "vi v_add_pairs(vi sum, vi products)",
            f'__asm__ volatile("{add_pairs}" : "+w"(sum) : "w"(products));\nreturn sum;',
        ),
        function(
            "vi v_dot_widening(vi sum, vi a, vi b)",
            "sum = v_add_pairs(sum, v_low_products(a, b));\n"
            "return v_add_pairs(sum, v_high_products(a, b));",
        ),
        function(
            "vi v_dot_widening_symmetric(vi sum, vi a, vi b)", "v_add_pairs(sum, v_products(a, b))"
        ),
    ]
