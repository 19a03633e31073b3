"""Armv7-A NEON with VFPv4, as in the Cortex-A7. It has no dot product, so bytes widen to 16 bits.

Its vectors take subnormal floats as zero, and cannot divide, take roots or round. The scalar unit
divides and takes roots exactly, and rounding goes through integers, so those keep subnormals.
"""

from dataclasses import replace

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.neon.rows import SHARED_ROWS, lane_statement, widening_products
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import INT8, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import DotInstruction, LaneStep

_VECTORS = VectorUnit(
    lanes=4,
    registers=16,
    header="arm_neon.h",
    attribute="""\
#if !defined __ARM_NEON || !defined __ARM_FEATURE_FMA
#error "This model needs NEON with fused multiply-adds. Add -mfpu=neon-vfpv4."
#endif
#define TUNED""",
    float_steps=(LaneStep("v_multiply_add_lane"),),
    byte_table=lambda entries: entries,
    rows={
        **SHARED_ROWS,
        "v_sqrt": """
            for (int i = 0; i < 4; ++i) {
                float lane = x[i];
                __asm__("vsqrt.f32 %0, %0" : "+t"(lane));
                x[i] = lane;
            }
            return x;
            """,
        "v_load_word": "v_splat_raw(p)",
        "v_trunc": "v_unless_whole(x, vcvtq_f32_s32(vcvtq_s32_f32((float32x4_t)x)))",
        "v_round": """
            const float32x4_t large = vdupq_n_f32(0x1p23f);
            return v_unless_whole(x, vsubq_f32(vaddq_f32((float32x4_t)v_abs(x), large), large));
            """,
        "v_floor": """
            const vf whole = v_trunc(x);
            const vi is_above = ((vi)whole != (vi)x) & ((vi)x < 0);
            return v_select(is_above, (vf)vsubq_f32((float32x4_t)whole, vdupq_n_f32(1)), whole);
            """,
        "v_ceil": "(vf)((vi)v_floor((vf)((vi)x ^ INT32_MIN)) ^ INT32_MIN)",
        "v_nearest": "(vi)vcvtq_s32_f32((float32x4_t)v_round(x))",
        "v_lookup_bytes": """
            const uint8x16_t index = (uint8x16_t)bytes;
            uint8x8_t low = vget_low_u8(index), high = vget_high_u8(index);
            uint8x8_t first = low, second = high;
            _Pragma("GCC unroll 8") for (int i = 0; i < 256; i += 32, low -= 32, high -= 32) {
                uint8x8x4_t row;
                memcpy(&row, table + i, sizeof row);
                first = vtbx4_u8(first, row, low);
                second = vtbx4_u8(second, row, high);
            }
            return (vi)vcombine_u8(first, second);
            """,
        # GCC has the intrinsics for float16 only under a flag.
        "v_load_float16": """
            vf x;
            __asm__("vcvt.f32.f16 %q0, %P1" : "=w"(x) : "w"(vld1_u16(p)));
            return x;
            """,
        "v_store_float16": """
            uint16x4_t halves;
            __asm__("vcvt.f16.f32 %P0, %q1" : "=w"(halves) : "w"(x));
            vst1_u16(p, halves);
            """,
    },
)


def _take(name: str, registers: str) -> Helper:
    """Returns a macro that loads bytes as `v_in_pairs` leaves them, and moves the pointer on."""
    return Helper(
        name,
        f"#define {name}(p) __extension__({{ \\\n    vi taken; \\\n"
        f'    __asm__("vld2.16 {{{registers}}}, [%1]!" : "=w"(taken), "+r"(p) :: "memory"); \\\n'
        "    taken; })",
    )


_HELPERS = (
    # From 2^23 on, every float is whole.
    function(
        "vf v_unless_whole(vf x, float32x4_t rounded)",
        "v_select((vi)v_abs(x) < 0x4b000000, (vf)((vi)rounded | ((vi)x & INT32_MIN)), x)",
    ),
    # Only the multiply-add that rounds twice can take its factor from a lane.
    lane_statement(
        "v_multiply_add_lane",
        'if (lane < 2) __asm__ volatile("vmla.f32 %q0, %q1, %e2[%c3]" OPERANDS(sum, a, lane, b));'
        ' \\\n    else __asm__ volatile("vmla.f32 %q0, %q1, %f2[%c3]" OPERANDS(sum, a, lane, b))',
    ),
    lane_statement("OPERANDS", ': "+w"(sum) : "w"(b), "t"((vf)a), "n"(lane % 2)'),
    # It puts each lane's first two bytes in the low half, and its last two in the high.
    function("vi v_in_pairs(vi x)", '__asm__("vuzp.16 %e0, %f0" : "+w"(x));\nreturn x;'),
    _take("v_take_activations", "%e0[], %f0[]"),
    _take("v_take_weights", "%e0, %f0"),
    *widening_products(
        low="vmull.s8 %q0, %e1, %e2",
        high="vmull.s8 %q0, %f1, %f2",
        add_high="vmlal.s8 %q0, %f1, %f2",
        add_pairs="vpadal.s16 %q0, %q1",
    ),
    *(
        function(f"vi {name}(vi sum, vi a, vi b)", f"{paired}(sum, v_in_pairs(a), v_in_pairs(b))")
        for name, paired in (
            ("v_dot_quads", "v_dot_widening"),
            ("v_dot_symmetric", "v_dot_widening_symmetric"),
        )
    ),
    lane_statement("v_quads_step", "sum = v_dot_widening(sum, a, b)"),
    lane_statement("v_products_step", "sum = v_products(a, b)"),
)


def _dot(name: str, step: LaneStep) -> DotInstruction:
    step = replace(step, takes=("v_take_activations", "v_take_weights"))
    return DotInstruction(name, Element.INT8, 4, temporaries=3, per_cycle=0.5, lane_steps=(step,))


_SYMMETRIC = _dot("v_dot_symmetric", LaneStep("v_products_step", finish="v_add_pairs"))
_CHOICES = (
    replace(_SYMMETRIC, needs_symmetric_weights=True),
    _dot("v_dot_quads", LaneStep("v_quads_step")),
)

NEON_ARMV7 = InstructionSetTable({(Operation.DENSE, INT8): _CHOICES}, _VECTORS, helpers=_HELPERS)
