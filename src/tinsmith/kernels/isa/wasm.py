"""WebAssembly's SIMD128, which every current browser has.

Relaxed SIMD is left out: Safari lacks it, and its dot product is exact only on 7-bit operands.
"""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa.generic_rows import generic_rows
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.layer import A16W8, INT8, INT16, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import DotInstruction

_HALVES = "const v128_t halves = wasm_i16x8_narrow_i32x4((v128_t)x, (v128_t)x);\n"
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "nearest"}

_VECTORS = VectorUnit(
    lanes=4,
    registers=14,  # An engine on x86-64 has 16, and keeps some for itself.
    header="wasm_simd128.h",
    attribute='#define TUNED target("simd128")',
    byte_table=lambda entries: entries,
    rows={
        **generic_rows(4),
        **{f"v_{name}": f"(vf)wasm_f32x4_{own}((v128_t)x)" for name, own in _ROUNDINGS.items()},
        "v_sqrt": "(vf)wasm_f32x4_sqrt((v128_t)x)",
        "v_max": "(vf)wasm_f32x4_pmax((v128_t)b, (v128_t)a)",
        "v_min": "(vf)wasm_f32x4_pmin((v128_t)b, (v128_t)a)",
        "vi_max": "wasm_i32x4_max(a, b)",
        "vi_min": "wasm_i32x4_min(a, b)",
        "v_nearest": "wasm_i32x4_trunc_sat_f32x4((v128_t)v_round(x))",
        # With twice the multiplier, the result is the high half of each product.
        "v_scale_31": """
            const v128_t twice = multiplier + multiplier, half = wasm_i64x2_splat(INT64_C(1) << 31);
            const v128_t low = wasm_i64x2_add(wasm_i64x2_extmul_low_i32x4(x, twice), half);
            const v128_t high = wasm_i64x2_add(wasm_i64x2_extmul_high_i32x4(x, twice), half);
            return wasm_i32x4_shuffle(low, high, 1, 3, 5, 7);
            """,
        "v_load_int8": "wasm_i32x4_extend_low_i16x8("
        "wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(p)))",
        "v_load_uint8": "wasm_u32x4_extend_low_u16x8("
        "wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(p)))",
        "v_load_int16": "wasm_i32x4_load16x4(p)",
        "v_load_pairs": "wasm_i16x8_load8x8(p)",
        "v_store_int8": f"{_HALVES}"
        "wasm_v128_store32_lane(p, wasm_i8x16_narrow_i16x8(halves, halves), 0);",
        "v_store_uint8": f"{_HALVES}"
        "wasm_v128_store32_lane(p, wasm_u8x16_narrow_i16x8(halves, halves), 0);",
        "v_store_int16": f"{_HALVES}wasm_v128_store64_lane(p, halves, 0);",
        "v_pack": "wasm_i8x16_narrow_i16x8("
        "wasm_i16x8_narrow_i32x4(a, b), wasm_i16x8_narrow_i32x4(c, d))",
        "v_dot_pairs": "wasm_i32x4_add(sum, wasm_i32x4_dot_i16x8(a, b))",
        "v_dot_quads": """
            const vs a = (vs)activations, b = (vs)weights;
            const vs even_a = (vs)wasm_i16x8_shl(activations, 8) >> 8;
            const vs even_b = (vs)wasm_i16x8_shl(weights, 8) >> 8;
            sum = v_dot_pairs(sum, (vi)even_a, (vi)even_b);
            return v_dot_pairs(sum, (vi)(a >> 8), (vi)(b >> 8));
            """,
    },
)

_PAIRS = DotInstruction("v_dot_pairs", Element.INT16, 2, temporaries=1, per_cycle=1.5)

SIMD128 = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (_PAIRS,),
        (Operation.DENSE, A16W8): (_PAIRS,),
        (Operation.MATMUL, INT16): (_PAIRS,),
    },
    _VECTORS,
    # That of wasi-libc gives a number for some large negative operands.
    helpers=(function("float acoshf(float x)", "x < 1 ? NAN : __builtin_acoshf(x)"),),
)
