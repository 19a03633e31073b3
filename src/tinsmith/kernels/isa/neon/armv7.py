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

_COMPARISONS = {
    "equal": "vceqq",
    "not_equal": "~vceqq",
    "less": "vcltq",
    "less_equal": "vcleq",
}


def _on_each_lane(instruction: str, *operands: str) -> str:
    """Returns C that runs a scalar instruction in place on the lanes of the first operand.

    Only the first vector registers have names for their lanes: s0 to s3 are q0, s4 to s7 are q1.
    """
    lines = [f'register vf q{i} __asm__("q{i}") = {name};' for i, name in enumerate(operands)]
    text = r"\n\t".join(instruction.format(lane, lane + 4) for lane in range(4))
    inputs = ' : "w"(q1)' if operands[1:] else ""
    return "\n".join([*lines, f'__asm__("{text}" : "+w"(q0){inputs});', "return q0;"])


_VECTORS = VectorUnit(
    lanes=4,
    registers=16,
    header="arm_neon.h",
    attribute="""\
#if !defined __ARM_NEON || !defined __ARM_FEATURE_FMA
#error "This model needs NEON with fused multiply-adds. Add -mfpu=neon-vfpv4."
#endif
#define TUNED""",
    # GCC makes scalar code of the operators, since the vector instructions lose subnormals.
    float_spellings={
        **{name: f"v_{name}({{0}}, {{1}})" for name in ("add", "sub", "mul", "div", "max", "min")},
        **{name: f"v_{name}({{0}}, {{1}}) & 1" for name in _COMPARISONS},
        "reciprocal": "v_div(v_splat(1.0f), {0})",
        "rsqrt": "v_div(v_splat(1.0f), v_sqrt({0}))",
        "whole": "(vi)vcvtq_s32_f32((float32x4_t){0})",
    },
    float_steps=(
        LaneStep("v_multiply_add_lane", take_weights="v_take_floats"),
        LaneStep("v_multiply_add_lane"),
    ),
    byte_table=lambda entries: entries,
    rows={
        **SHARED_ROWS,
        "v_sqrt": _on_each_lane("vsqrt.f32 s{0}, s{0}", "x"),
        "v_pack": r"""
            __asm__("vqmovn.s32 %e0, %q0\n\tvqmovn.s32 %f0, %q1" : "+&w"(a) : "w"(b));
            __asm__("vqmovn.s32 %e0, %q0\n\tvqmovn.s32 %f0, %q1" : "+&w"(c) : "w"(d));
            __asm__("vqmovn.s16 %e0, %q0\n\tvqmovn.s16 %f0, %q1" : "+&w"(a) : "w"(c));
            return a;
            """,
        "v_load_quads": """
            uint32_t w, x, y, z;
            memcpy(&w, a, 4), memcpy(&x, b, 4), memcpy(&y, c, 4), memcpy(&z, d, 4);
            vi quads = (vi)(vu){w, y, x, z};
            __asm__("vzip.8 %e0, %f0\\n\\tvzip.16 %e0, %f0" : "+w"(quads));
            return quads;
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


def _take(name: str, load: str) -> Helper:
    """Returns a macro that loads a vector, and moves the pointer on."""
    return Helper(
        name,
        f"#define {name}(p) __extension__({{ \\\n    vi taken; \\\n"
        f'    __asm__("{load}, [%1]!" : "=w"(taken), "+r"(p) :: "memory"); \\\n'
        "    taken; })",
    )


_HELPERS = (
    *(
        function(f"vf v_{name}(vf a, vf b)", f"(vf)v{name}q_f32((float32x4_t)a, (float32x4_t)b)")
        for name in ("add", "sub", "mul")
    ),
    *(
        function(f"vi v_{name}(vf a, vf b)", f"(vi){text}_f32((float32x4_t)a, (float32x4_t)b)")
        for name, text in _COMPARISONS.items()
    ),
    function("vf v_div(vf a, vf b)", _on_each_lane("vdiv.f32 s{0}, s{0}, s{1}", "a", "b")),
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
    _take("v_take_activations", "vld2.16 {%e0[], %f0[]}"),
    _take("v_take_weights", "vld2.16 {%e0, %f0}"),
    _take("v_take_floats", "vld1.32 {%e0, %f0}"),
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
    step = replace(step, take_weights="v_take_weights", take_activations="v_take_activations")
    return DotInstruction(name, Element.INT8, 4, temporaries=3, per_cycle=0.5, lane_steps=(step,))


_SYMMETRIC = _dot("v_dot_symmetric", LaneStep("v_products_step", finish="v_add_pairs"))
_CHOICES = (
    replace(_SYMMETRIC, needs_symmetric_weights=True),
    _dot("v_dot_quads", LaneStep("v_quads_step")),
)

NEON_ARMV7 = InstructionSetTable(
    {(Operation.DENSE, INT8): _CHOICES, (Operation.DEPTHWISE, INT8): _CHOICES},
    _VECTORS,
    helpers=_HELPERS,
)
