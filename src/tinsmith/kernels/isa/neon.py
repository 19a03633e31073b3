"""AArch64 NEON. Kernels use the dot product if the CPU has it, and else widening multiplies.

Both forms read the same weights and give the same bits, so one build runs on any Armv8-A.
"""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import INT8, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import DotInstruction

_FOUR_BYTES = """
    uint32_t word;
    memcpy(&word, p, sizeof word);
    const uint32x2_t bytes = vdup_n_u32(word);"""
_HALVES = """
    const int16x4_t half = vqmovn_s32((int32x4_t)x);
    const int16x8_t both = vcombine_s16(half, half);"""

_VECTORS = VectorUnit(
    lanes=4,
    registers=32,
    header="arm_neon.h",
    attribute="#define TUNED",
    optional_functions=("v_dot_quads",),
    byte_table=lambda entries: entries,
    rows={
        "v_splat": "vdupq_n_f32(x)",
        "vi_splat": "(vi)vdupq_n_s32(x)",
        "v_fma": "vfmaq_f32(c, a, b)",
        "v_max": "vmaxq_f32(a, b)",
        "v_min": "vminq_f32(a, b)",
        "vi_max": "(vi)vmaxq_s32((int32x4_t)a, (int32x4_t)b)",
        "vi_min": "(vi)vminq_s32((int32x4_t)a, (int32x4_t)b)",
        "v_sqrt": "vsqrtq_f32(x)",
        "v_floor": "vrndmq_f32(x)",
        "v_ceil": "vrndpq_f32(x)",
        "v_trunc": "vrndq_f32(x)",
        "v_round": "vrndnq_f32(x)",
        "v_nearest": "(vi)vcvtnq_s32_f32(x)",
        "v_lookup": "(vi){table[index[0]], table[index[1]], table[index[2]], table[index[3]]}",
        "v_lookup_bytes": """
            const uint8x16_t index = (uint8x16_t)bytes;
            int8x16_t result = vqtbl4q_s8(vld1q_s8_x4(table), index);
            result = vqtbx4q_s8(result, vld1q_s8_x4(table + 64), index ^ 64);
            result = vqtbx4q_s8(result, vld1q_s8_x4(table + 128), index ^ 128);
            return (vi)vqtbx4q_s8(result, vld1q_s8_x4(table + 192), index ^ 192);
            """,
        "v_scale": """
            const int32x4_t a = (int32x4_t)x, b = (int32x4_t)multiplier, by = (int32x4_t)-shift;
            const int64x2_t low = vmull_s32(vget_low_s32(a), vget_low_s32(b));
            const int32x2_t first = vmovn_s64(vrshlq_s64(low, vmovl_s32(vget_low_s32(by))));
            return (vi)vmovn_high_s64(first, vrshlq_s64(vmull_high_s32(a, b), vmovl_high_s32(by)));
            """,
        "v_scale_31": "(vi)vqrdmulhq_s32((int32x4_t)x, (int32x4_t)multiplier)",
        "v_load_float16": "vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)))",
        "v_load_int8": f"""{_FOUR_BYTES}
    return (vi)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(bytes))));""",
        "v_load_uint8": f"""{_FOUR_BYTES}
    return (vi)vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(bytes))));""",
        "v_load_int16": "(vi)vmovl_s16(vld1_s16(p))",
        "v_store_float16": "vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x)))",
        "v_store_int8": f"""{_HALVES}
    const uint32_t word = vget_lane_u32(vreinterpret_u32_s8(vqmovn_s16(both)), 0);
    memcpy(p, &word, sizeof word);""",
        "v_store_uint8": f"""{_HALVES}
    const uint32_t word = vget_lane_u32(vreinterpret_u32_u8(vqmovun_s16(both)), 0);
    memcpy(p, &word, sizeof word);""",
        "v_store_int16": "vst1_s16(p, vqmovn_s32((int32x4_t)x))",
        "v_load_quads": """
            uint32_t w, x, y, z;
            memcpy(&w, a, 4), memcpy(&x, b, 4), memcpy(&y, c, 4), memcpy(&z, d, 4);
            const vi bytes = v_lane_numbers() * 0x01010101 + 0x0c080400;
            return (vi)vqtbl1q_u8((uint8x16_t)(vu){w, x, y, z}, (uint8x16_t)bytes);
            """,
    },
)

_HAS_DOT_PRODUCT = Helper(
    "CPU_HAS_EXTENSION",
    """\
/* Whether the CPU has the dot product. Define this as 1 or 0 to build only one form of kernels. */
#ifndef CPU_HAS_EXTENSION
#if defined __ARM_FEATURE_DOTPROD
#define CPU_HAS_EXTENSION 1
#elif defined __linux__
#include <sys/auxv.h>
#define CPU_HAS_EXTENSION (getauxval(AT_HWCAP) >> 20 & 1)
#elif defined __APPLE__
int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);
#define CPU_HAS_EXTENSION __extension__({ \\
    int32_t value = 0; \\
    size_t size = sizeof value; \\
    sysctlbyname("hw.optional.arm.FEAT_DotProd", &value, &size, NULL, 0) == 0 && value; })
#else
#define CPU_HAS_EXTENSION 0
#endif
#endif""",
)

_DOT_PRODUCT = (
    # A target attribute would allow the mnemonic, but it clashes with the user's own -mcpu.
    function(
        "vi v_sdot(vi sum, vi activations, vi weights)",
        r"""
        #ifdef __ARM_FEATURE_DOTPROD
        __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(weights), "w"(activations));
        #else /* The same instruction as a number, which an assembler for Armv8.0 takes too. */
        __asm__(".ifndef .Lnumber_v0\n"
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"
                "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                ".set .Lnumber_v\\n, \\n\n.endr\n.endif\n"
                ".inst 0x4e809400 + .Lnumber_%0 + (.Lnumber_%1 << 5) + (.Lnumber_%2 << 16)"
                : "+w"(sum) : "w"(weights), "w"(activations));
        #endif
        return sum;
        """,
    ),
    # The shuffle puts each lane's first two bytes in the low half, and its last two in the high.
    # A tile uses each operand several times, and shuffles it once.
    function(
        "vi v_sdot_by_pairs(vi sum, vi activations, vi weights)",
        """
        const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
        const int8x16_t a = vqtbl1q_s8((int8x16_t)activations, order);
        const int8x16_t b = vqtbl1q_s8((int8x16_t)weights, order);
        int16x8_t products;
        __asm__("smull %1.8h, %2.8b, %3.8b\\n\\tsadalp %0.4s, %1.8h\\n\\t"
                "smull2 %1.8h, %2.16b, %3.16b\\n\\tsadalp %0.4s, %1.8h"
                : "+&w"(sum), "=&w"(products) : "w"(a), "w"(b));
        return sum;
        """,
    ),
    Helper(
        "v_dot_quads",
        "#define v_dot_quads(...) \\\n"
        "    (has_extension ? v_sdot(__VA_ARGS__) : v_sdot_by_pairs(__VA_ARGS__))",
    ),
)

_QUADS = DotInstruction("v_dot_quads", Element.INT8, 4)

NEON = InstructionSetTable(
    {(Operation.DENSE, INT8): (_QUADS,), (Operation.DEPTHWISE, INT8): (_QUADS,)},
    _VECTORS,
    helpers=(_HAS_DOT_PRODUCT, *_DOT_PRODUCT),
)
