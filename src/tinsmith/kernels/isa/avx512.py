"""AVX-512 F, BW, DQ and VL, with VNNI."""

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa import piecewise, x86
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import Extension, VectorUnit
from tinsmith.kernels.kernel import Helper
from tinsmith.kernels.layer import A16W8, BFLOAT16, INT8, INT16, Operation
from tinsmith.kernels.library import function
from tinsmith.kernels.microkernel import DotInstruction

_FIRST_LANES = "(__mmask16)((1u << n) - 1)"
_FIRST_WORDS = f"_mm256_maskz_loadu_epi16({_FIRST_LANES}, p)"

_VECTORS = VectorUnit(
    lanes=16,
    registers=32,
    header="immintrin.h",
    attribute='#define TUNED target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")',
    byte_table=lambda entries: entries,
    extensions=(
        Extension("vbmi", ("v_lookup_bytes",)),
        Extension("bf16", ("v_dot_bfloat16", "v_store_bfloat16")),
    ),
    rows={
        "v_splat": "_mm512_set1_ps(x)",
        "vi_splat": "(vi)_mm512_set1_epi32(x)",
        "v_fma": "_mm512_fmadd_ps(a, b, c)",
        "v_max": "_mm512_max_ps(a, b)",
        "v_min": "_mm512_min_ps(a, b)",
        "vi_max": "(vi)_mm512_max_epi32((__m512i)a, (__m512i)b)",
        "vi_min": "(vi)_mm512_min_epi32((__m512i)a, (__m512i)b)",
        "v_sqrt": "_mm512_sqrt_ps(x)",
        "v_floor": "_mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)",
        "v_ceil": "_mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)",
        "v_trunc": "_mm512_roundscale_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)",
        "v_round": "_mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)",
        "v_nearest": "(vi)_mm512_cvtps_epi32(x)",
        "v_lookup": "(vi)_mm512_i32gather_epi32((__m512i)index, table, 4)",
        "v_pick_word": """
            const __m512i index = (__m512i)at, seventh = (__m512i)vi_splat(0x00400040);
            const __m512i low = _mm512_permutex2var_epi16((__m512i)a, index, (__m512i)b);
            const __m512i high = _mm512_permutex2var_epi16((__m512i)c, index, (__m512i)d);
            return (vi)_mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, seventh), low, high);
            """,
        "v_lookup_halves": """
            const __m512i at = (__m512i)index;
            const __mmask16 sixth = _mm512_test_epi32_mask(at, (__m512i)vi_splat(32));
            const __mmask16 seventh = _mm512_test_epi32_mask(at, (__m512i)vi_splat(64));
            const __mmask16 eighth = _mm512_test_epi32_mask(at, (__m512i)vi_splat(128));
            __m512i picked[4];
            _Pragma("GCC unroll 4") for (int i = 0; i < 4; ++i) {
                const vi first = v_load_raw(table + 64 * i), next = v_load_raw(table + 64 * i + 32);
                picked[i] = _mm512_permutex2var_epi32((__m512i)first, at, (__m512i)next);
            }
            const __m512i low = _mm512_mask_blend_epi32(sixth, picked[0], picked[1]);
            const __m512i high = _mm512_mask_blend_epi32(sixth, picked[2], picked[3]);
            const __m512i both = _mm512_mask_blend_epi32(seventh, low, high);
            return (vi)_mm512_mask_blend_epi32(eighth, both, (__m512i)((vu)both << 16)) >> 16;
            """,
        "v_scale": x86.scale(512),
        "v_multiply_high": x86.multiply_high(512),
        "v_pack": x86.pack(512),
        # A masked shuffle moves the low halves of one vector into the high halves of another.
        "v_pack_low_halves": """
            const __m512i raise = (__m512i)((v_lane_numbers() & 3) * 0x04040000 + 0x01000000);
            const __mmask64 high = 0xccccccccccccccccu;
            const __m512i first = _mm512_mask_shuffle_epi8((__m512i)a, high, (__m512i)b, raise);
            const __m512i second = _mm512_mask_shuffle_epi8((__m512i)c, high, (__m512i)d, raise);
            const vi lane = v_lane_numbers();
            const vi apart = (lane & 1) * 0x01010101 + (lane & 2) * 0x04040404;
            const __m512i mixed = _mm512_packs_epi16(first, second);
            const __m512i bytes = _mm512_shuffle_epi8(mixed, (__m512i)(apart + 0x06040200));
            const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
            return (vi)_mm512_permutexvar_epi32((__m512i)order, bytes);
            """,
        "v_load_float16": "_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p))",
        "v_load_int8": "(vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p))",
        "v_load_uint8": "(vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p))",
        "v_load_int16": "(vi)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)p))",
        "v_store_float16": "_mm256_storeu_si256((__m256i *)p, _mm512_cvtps_ph(x, 0))",
        "v_store_int8": "_mm_storeu_si128((__m128i *)p, _mm512_cvtsepi32_epi8((__m512i)x))",
        "v_store_uint8": """
            const __m512i positive = (__m512i)vi_max(x, vi_splat(0));
            _mm_storeu_si128((__m128i *)p, _mm512_cvtusepi32_epi8(positive));
            """,
        "v_store_int16": "_mm256_storeu_si256((__m256i *)p, _mm512_cvtsepi32_epi16((__m512i)x))",
        # As assembly, since GCC copies an intrinsic's sum to another register on every turn.
        "v_dot_pairs": """
            __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
            return sum;
            """,
        "v_dot_quads": """
            __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(activations), "v"(weights));
            return sum;
            """,
        "v_load_quads": """
            const __m512i first = _mm512_castsi256_si512(_mm256_loadu2_m128i(b, a));
            const __m512i second = _mm512_castsi256_si512(_mm256_loadu2_m128i(d, c));
            const vi words = {0, 4, 16, 20, 1, 5, 17, 21, 2, 6, 18, 22, 3, 7, 19, 23};
            const vi bytes = (v_lane_numbers() & 3) * 0x01010101 + 0x0c080400;
            const __m512i gathered = _mm512_permutex2var_epi32(first, (__m512i)words, second);
            return (vi)_mm512_shuffle_epi8(gathered, (__m512i)bytes);
            """,
        "v_splat_raw_2": "uint64_t x;\nmemcpy(&x, p, sizeof x);\nreturn (vi)((vl){0} + x);",
        "v_splat_raw_4": "(vi)_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)p))",
        "v_splat_raw_8": "(vi)_mm512_broadcast_i64x4(_mm256_loadu_si256((const __m256i *)p))",
        "v_load_pairs": "(vi)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p))",
        "v_load_some_float32": f"_mm512_maskz_loadu_ps({_FIRST_LANES}, p)",
        "v_load_some_int32": f"(vi)_mm512_maskz_loadu_epi32({_FIRST_LANES}, p)",
        "v_load_some_float16": f"_mm512_cvtph_ps({_FIRST_WORDS})",
        "v_load_some_int16": f"(vi)_mm512_cvtepi16_epi32({_FIRST_WORDS})",
        "v_load_some_int8": f"(vi)_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8({_FIRST_LANES}, p))",
        # A load must wait for a masked store, even if it reads only what the mask leaves out. That
        # stalls each row of a kernel that works in place, so stores are exact where two will do.
        "v_store_some_float32": f"""
            if (n <= 2 || n % 4 == 0) memcpy(p, &x, n * sizeof *p);
            else _mm512_mask_storeu_ps(p, {_FIRST_LANES}, x);
            """,
        "v_store_some_int8": f"""
            const __m128i bytes = _mm512_cvtsepi32_epi8((__m512i)x);
            _mm_mask_storeu_epi8(p, {_FIRST_LANES}, bytes);
            """,
    },
)

_BYTE_LOOKUP = (
    # The low 7 bits of each byte of `at` pick one of the 128 in the other two. This needs VBMI.
    function(
        "vi v_pick_byte(vi at, vi a, vi b)",
        """
        __asm__("vpermi2b %2, %1, %0" : "+v"(at) : "v"(a), "v"(b));
        return at;
        """,
    ),
    function(
        "vi v_lookup_by_bytes(const int8_t *table, vi bytes)",
        """
        const vi positive = v_pick_byte(bytes, v_load_raw(table), v_load_raw(table + 64));
        const vi negative = v_pick_byte(bytes, v_load_raw(table + 128), v_load_raw(table + 192));
        const __mmask64 signs = _mm512_movepi8_mask((__m512i)bytes);
        return (vi)_mm512_mask_blend_epi8(signs, (__m512i)positive, (__m512i)negative);
        """,
    ),
    # Seven bits of an index pick two neighbouring entries, and its lowest bit picks one of those.
    function(
        "vi v_lookup_by_words(const int8_t *table, vi bytes)",
        """
        const vi first = v_load_raw(table), second = v_load_raw(table + 64);
        const vi third = v_load_raw(table + 128), fourth = v_load_raw(table + 192);
        const vi even = v_pick_word(first, second, third, fourth, bytes >> 1);
        const vi odd = v_pick_word(first, second, third, fourth, bytes >> 9);
        const vi earlier = vi_select(vi_splat(0x00ff00ff), even, (vi)((vu)odd << 8));
        const vi later = vi_select(vi_splat(0x00ff00ff), even >> 8, odd);
        const __mmask64 is_later = _mm512_movepi8_mask((__m512i)((vu)bytes << 7));
        return (vi)_mm512_mask_blend_epi8(is_later, (__m512i)earlier, (__m512i)later);
        """,
    ),
    Helper(
        "v_lookup_bytes",
        "#define v_lookup_bytes(...) \\\n"
        "    (extension ? v_lookup_by_bytes(__VA_ARGS__) : v_lookup_by_words(__VA_ARGS__))",
    ),
)

_BFLOAT16_FUNCTIONS = (
    function(
        "vf v_dpbf16(vf sum, vf a, vf b)",
        """
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
        return sum;
        """,
    ),
    function(
        "void v_store_converted(uint16_t *p, vf x)",
        """
        __m256i bits;
        __asm__("vcvtneps2bf16 %1, %0" : "=v"(bits) : "v"(x));
        _mm256_storeu_si256((__m256i *)p, bits);
        """,
    ),
    Helper(
        "v_dot_bfloat16",
        "#define v_dot_bfloat16(...) \\\n"
        "    (extension >= 2 ? v_dpbf16(__VA_ARGS__) : v_dot_bfloat16_widening(__VA_ARGS__))",
    ),
    Helper(
        "v_store_bfloat16",
        "#define v_store_bfloat16(p, x) \\\n"
        "    (extension >= 2 ? v_store_converted(p, x) \\\n"
        "                    : v_store_int16((int16_t *)(p), v_bfloat16_bits(x)))",
    ),
)

_PAIRS = DotInstruction("v_dot_pairs", Element.INT16, 2)
_QUADS = DotInstruction("v_dot_quads", Element.UINT8, 4)
# Without the instruction, each vector of weights is widened into two.
_BFLOAT16_PAIRS = DotInstruction("v_dot_bfloat16", Element.BFLOAT16, 2, temporaries=7)

AVX512 = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (_QUADS,),
        (Operation.DEPTHWISE, INT8): (_QUADS,),
        (Operation.DENSE, BFLOAT16): (_BFLOAT16_PAIRS,),
        (Operation.DENSE, A16W8): (_PAIRS,),
        (Operation.MATMUL, INT16): (_PAIRS,),
    },
    _VECTORS,
    # AVX2, then AVX-512 F, DQ, BW and VL, and VNNI.
    helpers=(
        x86.cpu_check(1 << 5 | 1 << 16 | 1 << 17 | 1 << 30 | 1 << 31, 1 << 11, 0b11100110),
        x86.held("v"),
        x86.EXTENSION_CHECK,
        *_BYTE_LOOKUP,
        piecewise.gelu("(vf)_mm512_permutexvar_epi32((__m512i)piece, (__m512i){})"),
        *_BFLOAT16_FUNCTIONS,
    ),
)
