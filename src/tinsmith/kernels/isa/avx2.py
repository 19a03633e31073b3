"""AVX2 with FMA and F16C."""

import numpy as np

from tinsmith.kernels.element import Element
from tinsmith.kernels.isa import x86
from tinsmith.kernels.isa.table import InstructionSetTable
from tinsmith.kernels.isa.vector_unit import VectorUnit
from tinsmith.kernels.layer import A16W8, INT8, INT16, Operation
from tinsmith.kernels.microkernel import DotInstruction
from tinsmith.kernels.view import Array

_PACKED = """
    const __m256i all = (__m256i)x;
    const __m128i packed =
        _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));"""


def _shuffle_differences(entries: Array) -> Array:
    """Lays out a table for the shuffle, which picks one of 16 bytes, or 0 for a negative index.

    An index goes down by 16 from row to row of its half, so it picks from each row up to its own.
    Each row is stored as its difference from the last, and those picks add up to the entry.
    """
    rows = entries.reshape(2, 8, 16)
    return np.ravel(np.concatenate([rows[:, :1], rows[:, 1:] ^ rows[:, :-1]], 1))


_VECTORS = VectorUnit(
    lanes=8,
    registers=16,
    header="immintrin.h",
    attribute='#define TUNED target("avx2,fma,f16c")',
    byte_table=_shuffle_differences,
    rows={
        "v_splat": "_mm256_set1_ps(x)",
        "vi_splat": "(vi)_mm256_set1_epi32(x)",
        "v_fma": "_mm256_fmadd_ps(a, b, c)",
        "v_max": "_mm256_max_ps(a, b)",
        "v_min": "_mm256_min_ps(a, b)",
        "vi_max": "(vi)_mm256_max_epi32((__m256i)a, (__m256i)b)",
        "vi_min": "(vi)_mm256_min_epi32((__m256i)a, (__m256i)b)",
        "v_sqrt": "_mm256_sqrt_ps(x)",
        "v_floor": "_mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)",
        "v_ceil": "_mm256_round_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)",
        "v_trunc": "_mm256_round_ps(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)",
        "v_round": "_mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)",
        "v_nearest": "(vi)_mm256_cvtps_epi32(x)",
        "v_lookup": "(vi)_mm256_i32gather_epi32((const int *)table, (__m256i)index, 4)",
        "v_lookup_bytes": """
            __m256i low = (__m256i)bytes, high = (__m256i)(bytes ^ ~0x7f7f7f7f);
            const __m256i down = (__m256i)vi_splat(0x10101010);
            vi result = {0};
            _Pragma("GCC unroll 8") for (int i = 0; i < 8; ++i) {
                const __m128i *row = (const __m128i *)table + i;
                const __m256i positive = _mm256_broadcastsi128_si256(_mm_loadu_si128(row));
                const __m256i negative = _mm256_broadcastsi128_si256(_mm_loadu_si128(row + 8));
                result ^= (vi)_mm256_shuffle_epi8(positive, low);
                result ^= (vi)_mm256_shuffle_epi8(negative, high);
                low = _mm256_subs_epi8(low, down);
                high = _mm256_subs_epi8(high, down);
            }
            return result;
            """,
        "v_scale": x86.scale(256),
        "v_multiply_high": x86.multiply_high(256),
        "v_pack": x86.pack(256),
        "v_load_float16": "_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p))",
        "v_load_int8": "(vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p))",
        "v_load_uint8": "(vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)p))",
        "v_load_int16": "(vi)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)p))",
        "v_store_float16": "_mm_storeu_si128((__m128i *)p, _mm256_cvtps_ph(x, 0))",
        "v_store_int8": f"""{_PACKED}
    _mm_storel_epi64((__m128i *)p, _mm_packs_epi16(packed, packed));""",
        "v_store_uint8": f"""{_PACKED}
    _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(packed, packed));""",
        "v_store_int16": f"""{_PACKED}
    _mm_storeu_si128((__m128i *)p, packed);""",
        # As assembly, so that the compiler cannot regroup the sums and spill the tile.
        "v_dot_pairs": r"""
            vi products;
            __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                    : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
            return sum;
            """,
        "v_dot_saturating": r"""
            vi products;
            __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                    : "+x"(sum), "=&x"(products)
                    : "x"(activations), "x"(weights), "x"(vi_splat(0x10001)));
            return sum;
            """,
        "v_dot_halves": r"""
            vi products;
            __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                    : "+x"(sum), "=&x"(products) : "x"(unsigned_bytes), "x"(bytes));
            return sum;
            """,
        "v_splat_raw_2": "uint64_t x;\nmemcpy(&x, p, sizeof x);\nreturn (vi)((vl){0} + x);",
        "v_splat_raw_4": "(vi)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)p))",
        "v_load_pairs": "(vi)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p))",
        "v_load_some_float32": "_mm256_maskload_ps(p, (__m256i)(v_lane_numbers() < n))",
        "v_load_some_int32": "(vi)_mm256_maskload_epi32(p, (__m256i)(v_lane_numbers() < n))",
    },
)

_PAIRS = DotInstruction("v_dot_pairs", Element.INT16, 2, temporaries=1, per_cycle=1.5)
_SATURATING = DotInstruction("v_dot_saturating", Element.UINT8, 4, temporaries=2, saturates=True)

AVX2 = InstructionSetTable(
    {
        (Operation.DENSE, INT8): (_SATURATING, _PAIRS),
        (Operation.DENSE, A16W8): (_PAIRS,),
        (Operation.MATMUL, INT16): (_PAIRS,),
    },
    _VECTORS,
    helpers=(x86.cpu_check(in_ebx=1 << 5, in_ecx=0, registers=0b110), x86.held("x")),
)
