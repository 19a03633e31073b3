"""AArch64 NEON. As they run, int8 kernels choose i8mm, the dot product or widening multiplies.

All three forms read the same weights and give the same bits, so one build runs on any Armv8-A.
"""

from dataclasses import replace

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.neon.rows import SHARED_ROWS, lane_statement, widening_products
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import Extension, VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import BFLOAT16, INT8, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import DotInstruction, LaneStep

_VECTORS = VectorUnit(
    lanes=4,
    registers=32,
    header="arm_neon.h",
    attribute="#define TUNED",
    extensions=(
        Extension("dot", ("v_dot_quads", "v_dot_symmetric", "v_sdot_lane")),
        Extension("i8mm", ("v_dot_matrices",)),
        Extension("bf16", ("v_bfdot_lane",)),
    ),
    float_steps=(LaneStep("v_fma_lane"),),
    byte_table=lambda entries: entries,
    rows={
        **SHARED_ROWS,
        "v_sqrt": "vsqrtq_f32(x)",
        "v_floor": "vrndmq_f32(x)",
        "v_ceil": "vrndpq_f32(x)",
        "v_trunc": "vrndq_f32(x)",
        "v_round": "vrndnq_f32(x)",
        "v_nearest": "(vi)vcvtnq_s32_f32(x)",
        "v_lookup_bytes": """
            const uint8x16_t index = (uint8x16_t)bytes;
            int8x16_t result = vqtbl4q_s8(vld1q_s8_x4(table), index);
            result = vqtbx4q_s8(result, vld1q_s8_x4(table + 64), index ^ 64);
            result = vqtbx4q_s8(result, vld1q_s8_x4(table + 128), index ^ 128);
            return (vi)vqtbx4q_s8(result, vld1q_s8_x4(table + 192), index ^ 192);
            """,
        "v_load_float16": "vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)))",
        "v_store_float16": "vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x)))",
        "v_load_word": """
            vi x;
            __asm__("ldr %s0, %1" : "=w"(x) : "m"(*(const char (*)[4])p));
            return x;
            """,
        "v_pack": """
            const int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
            const int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)c), (int32x4_t)d);
            return (vi)vqmovn_high_s16(vqmovn_s16(low), high);
            """,
        "v_pack_low_halves": """
            const int16x8_t low = vuzp1q_s16((int16x8_t)a, (int16x8_t)b);
            return (vi)vqmovn_high_s16(vqmovn_s16(low), vuzp1q_s16((int16x8_t)c, (int16x8_t)d));
            """,
        "v_load_quads": """
            uint32_t w, x, y, z;
            memcpy(&w, a, 4), memcpy(&x, b, 4), memcpy(&y, c, 4), memcpy(&z, d, 4);
            const vi bytes = v_lane_numbers() * 0x01010101 + 0x0c080400;
            return (vi)vqtbl1q_u8((uint8x16_t)(vu){w, x, y, z}, (uint8x16_t)bytes);
            """,
    },
)

_CPU_CHECK = Helper(
    "CPU_HAS_EXTENSION",
    """\
/* This is 1 with the dot product, 2 with i8mm too, and 3 with BF16 too. Define it as 0 to 3 to
 * build only one form of the kernels. */
#ifndef CPU_HAS_EXTENSION
#if defined __ARM_FEATURE_DOTPROD && defined __ARM_FEATURE_MATMUL_INT8
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define CPU_HAS_EXTENSION 3
#else
#define CPU_HAS_EXTENSION 2
#endif
#elif defined __ARM_FEATURE_DOTPROD
#define CPU_HAS_EXTENSION 1
#elif defined __linux__
#include <sys/auxv.h>
#define CPU_HAS_EXTENSION __extension__({ \\
    const unsigned long later = getauxval(AT_HWCAP2); \\
    getauxval(AT_HWCAP) >> 20 & 1 ? later >> 13 & 1 ? 2 + (later >> 14 & 1) : 1 : 0; })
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

# A target attribute would allow the mnemonics, but it clashes with the user's own -mcpu.
_AS_NUMBER = Helper(
    "AS_NUMBER",
    r"""/* An instruction of three vectors as a number, which an assembler for Armv8.0 takes too. */
#define AS_NUMBER(opcode) \
    ".ifndef .Lnumber_v0\n.irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15," \
    "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n.set .Lnumber_v\\n, \\n\n.endr\n.endif\n" \
    ".inst " opcode " + .Lnumber_%0 + (.Lnumber_%1 << 5) + (.Lnumber_%2 << 16)" """.strip(),
)


def _optional(name: str, feature: str, text: str, opcode: str) -> Helper:
    """Returns a macro for the text of an instruction that the compiler's flags may not allow."""
    return Helper(
        name,
        f'#ifdef __ARM_FEATURE_{feature}\n#define {name} "{text}"\n'
        f'#else\n#define {name} AS_NUMBER("{opcode}")\n#endif',
    )


def _by_lane(name: str, instruction: str) -> Helper:
    return lane_statement(
        name, f'__asm__ volatile({instruction} : "+w"(sum) : "w"(b), "w"(a), "n"(lane))'
    )


def _choice(name: str, widening: str) -> Helper:
    operands = "(sum, v_in_pairs(a), v_in_pairs(b))"
    body = f"(extension ? v_sdot(sum, a, b) : {widening}{operands})"
    return Helper(name, f"#define {name}(sum, a, b) \\\n    {body}")


_PRODUCTS = (
    _optional("SDOT", "DOTPROD", "sdot %0.4s, %1.16b, %2.16b", "0x4e809400"),
    _optional(
        "SDOT_LANE",
        "DOTPROD",
        "sdot %0.4s, %1.16b, %2.4b[%c3]",
        "0x4f80e000 + ((%c3 & 1) << 21) + ((%c3 & 2) << 10)",
    ),
    _optional("SMMLA", "MATMUL_INT8", "smmla %0.4s, %1.16b, %2.16b", "0x4e80a400"),
    *(
        function(
            f"vi {name}(vi sum, vi a, vi b)",
            f'__asm__ volatile({instruction} : "+w"(sum) : "w"(a), "w"(b));\nreturn sum;',
        )
        for name, instruction in (("v_sdot", "SDOT"), ("v_dot_matrices", "SMMLA"))
    ),
    _by_lane("v_sdot_lane", "SDOT_LANE"),
    _optional(
        "BFDOT_LANE",
        "BF16_VECTOR_ARITHMETIC",
        "bfdot %0.4s, %1.8h, %2.2h[%c3]",
        "0x4f40f000 + ((%c3 & 1) << 21) + ((%c3 & 2) << 10)",
    ),
    _by_lane("v_bfdot_lane", "BFDOT_LANE"),
    # With the intrinsic, GCC moves each lane to a register of its own.
    _by_lane("v_fma_lane", '"fmla %0.4s, %1.4s, %2.s[%c3]"'),
    function("vi v_low_halves(vi a, vi b)", "(vi)vzip1q_s64((int64x2_t)a, (int64x2_t)b)"),
    function("vi v_high_halves(vi a, vi b)", "(vi)vzip2q_s64((int64x2_t)a, (int64x2_t)b)"),
    # It puts each lane's first two bytes in the low half, and its last two in the high. A tile uses
    # each operand several times, and shuffles it once.
    function(
        "vi v_in_pairs(vi x)",
        """
        const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
        return (vi)vqtbl1q_s8((int8x16_t)x, order);
        """,
    ),
    function(
        "vi v_lane_in_pairs(vi x, uint8_t lane)",
        """
        const uint8x16_t order = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
        return (vi)vqtbl1q_s8((int8x16_t)x, order + (uint8_t)(4 * lane));
        """,
    ),
    *widening_products(
        low="smull %0.8h, %1.8b, %2.8b",
        high="smull2 %0.8h, %1.16b, %2.16b",
        add_high="smlal2 %0.8h, %1.16b, %2.16b",
        add_pairs="sadalp %0.4s, %1.8h",
    ),
    _choice("v_dot_quads", "v_dot_widening"),
    _choice("v_dot_symmetric", "v_dot_widening_symmetric"),
    lane_statement(
        "v_quads_lane", "sum = v_dot_widening(sum, v_lane_in_pairs(a, lane), v_in_pairs(b))"
    ),
    lane_statement("v_products_lane", "sum = v_products(v_lane_in_pairs(a, lane), v_in_pairs(b))"),
)


def _dot(name: str, baseline: LaneStep) -> DotInstruction:
    steps = (
        LaneStep("v_sdot_lane", extension=2, two_rows="v_dot_matrices"),
        LaneStep("v_sdot_lane", extension=1),
        replace(baseline, span=2, row_registers=2),
    )
    return DotInstruction(name, Element.INT8, 4, temporaries=6, lane_steps=steps)


_SYMMETRIC = _dot("v_dot_symmetric", LaneStep("v_products_lane", finish="v_add_pairs"))
_CHOICES = (
    replace(_SYMMETRIC, needs_symmetric_weights=True),
    _dot("v_dot_quads", LaneStep("v_quads_lane")),
)
_BFLOAT16_PAIRS = DotInstruction(
    "v_dot_bfloat16_widening",
    Element.BFLOAT16,
    2,
    temporaries=6,
    lane_steps=(LaneStep("v_bfdot_lane", extension=3, row_registers=2),),
)

NEON = InstructionSetTable(
    {
        (Operation.DENSE, BFLOAT16): (_BFLOAT16_PAIRS,),
        (Operation.DENSE, INT8): _CHOICES,
        (Operation.DEPTHWISE, INT8): _CHOICES,
    },
    _VECTORS,
    helpers=(_CPU_CHECK, _AS_NUMBER, *_PRODUCTS),
)
