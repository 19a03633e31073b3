/* What each AVX-512 intrinsic of the table means, lane by lane, for CPUs that lack them. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define VECTOR(name, type, bytes) typedef type name __attribute__((vector_size(bytes)))
VECTOR(__m512, float, 64);
VECTOR(__m512i, long long, 64);
VECTOR(__m256i, long long, 32);
VECTOR(__m128i, long long, 16);
VECTOR(i32x16, int32_t, 64);
VECTOR(u32x16, uint32_t, 64);
VECTOR(i16x32, int16_t, 64);
VECTOR(i8x64, int8_t, 64);
VECTOR(u8x64, uint8_t, 64);
VECTOR(i16x16, int16_t, 32);
VECTOR(u16x16, uint16_t, 32);
VECTOR(i8x32, int8_t, 32);
VECTOR(i8x16, int8_t, 16);
VECTOR(u8x16, uint8_t, 16);
typedef uint16_t __mmask16;
typedef uint32_t __mmask32;
typedef uint64_t __mmask64;
enum { _MM_FROUND_TO_NEAREST_INT, _MM_FROUND_TO_NEG_INF, _MM_FROUND_TO_POS_INF, _MM_FROUND_TO_ZERO };
enum { _MM_FROUND_NO_EXC = 8 };

#define MODEL static __attribute__((noinline, unused))
#define EACH(result, lanes, signature, lane)                                      \
    MODEL result signature {                                                      \
        lanes r = {0};                                                            \
        for (int i = 0; i < (int)(sizeof r / sizeof r[0]); ++i) r[i] = (lane);    \
        return (result)r;                                                         \
    }
#define I(x) ((i32x16)(x))[i]
#define LIMIT(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

MODEL float model_half(uint16_t bits) { _Float16 h; memcpy(&h, &bits, 2); return h; }
MODEL uint16_t model_bits(float x) { _Float16 h = x; uint16_t b; memcpy(&b, &h, 2); return b; }
MODEL float model_round(float x, int mode) {
    return mode == 0 ? rintf(x) : mode == 1 ? floorf(x) : mode == 2 ? ceilf(x) : truncf(x);
}
#define PRODUCT(a_type, b_type, at) (uint32_t)(((a_type)a)[at] * ((b_type)b)[at])

EACH(__m512, __m512, _mm512_set1_ps(float x), x)
EACH(__m512i, i32x16, _mm512_set1_epi32(int x), x)
EACH(__m512i, __m512i, _mm512_broadcast_i32x4(__m128i x), x[i % 2])
EACH(__m512i, __m512i, _mm512_broadcast_i64x4(__m256i x), x[i % 4])
EACH(__m512, __m512, _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c), fmaf(a[i], b[i], c[i]))
EACH(__m512, __m512, _mm512_max_ps(__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
EACH(__m512, __m512, _mm512_min_ps(__m512 a, __m512 b), a[i] < b[i] ? a[i] : b[i])
EACH(__m512i, i32x16, _mm512_max_epi32(__m512i a, __m512i b), I(a) > I(b) ? I(a) : I(b))
EACH(__m512i, i32x16, _mm512_min_epi32(__m512i a, __m512i b), I(a) < I(b) ? I(a) : I(b))
EACH(__m512, __m512, _mm512_sqrt_ps(__m512 x), sqrtf(x[i]))
EACH(__m512, __m512, _mm512_roundscale_ps(__m512 x, int mode), model_round(x[i], mode & 3))
EACH(__m512i, i32x16, _mm512_cvtps_epi32(__m512 x),
     fabsf(x[i]) < 0x1p31f ? (int32_t)rintf(x[i]) : INT32_MIN)
EACH(__m512i, i32x16, _mm512_i32gather_epi32(__m512i at, const void *p, int scale),
     *(const int32_t *)((const char *)p + I(at) * scale))
EACH(__m512i, __m512i, _mm512_mul_epi32(__m512i a, __m512i b),
     (long long)(int32_t)a[i] * (int32_t)b[i])
EACH(__m512i, i32x16, _mm512_permutex2var_epi32(__m512i a, __m512i at, __m512i b),
     ((i32x16)(I(at) & 16 ? b : a))[I(at) & 15])
EACH(__m512i, i16x32, _mm512_permutex2var_epi16(__m512i a, __m512i at, __m512i b),
     ((i16x32)(((i16x32)at)[i] & 32 ? b : a))[((i16x32)at)[i] & 31])
EACH(__m512i, i16x32, _mm512_mask_blend_epi16(__mmask32 mask, __m512i a, __m512i b),
     ((i16x32)(mask >> i & 1 ? b : a))[i])
EACH(__m512i, i32x16, _mm512_mask_blend_epi32(__mmask16 mask, __m512i a, __m512i b),
     I(mask >> i & 1 ? b : a))
EACH(i32x16, i8x64, vpermi2b(i32x16 at, i32x16 a, i32x16 b),
     ((i8x64)(((i8x64)at)[i] & 64 ? b : a))[((i8x64)at)[i] & 63])
EACH(__m512i, i8x64, _mm512_mask_blend_epi8(__mmask64 mask, __m512i a, __m512i b),
     ((i8x64)(mask >> i & 1 ? b : a))[i])
EACH(__m512i, __m512i, _mm512_castsi256_si512(__m256i x), i < 4 ? x[i] : -1 /* undefined */)
EACH(__m512i, i8x64, _mm512_shuffle_epi8(__m512i a, __m512i b),
     ((i8x64)b)[i] < 0 ? 0 : ((i8x64)a)[i / 16 * 16 + (((i8x64)b)[i] & 15)])
EACH(__m512i, i8x64, _mm512_mask_shuffle_epi8(__m512i kept, __mmask64 mask, __m512i a, __m512i b),
     ((i8x64)(mask >> i & 1 ? _mm512_shuffle_epi8(a, b) : kept))[i])
EACH(__m512i, i32x16, _mm512_permutexvar_epi32(__m512i at, __m512i a), ((i32x16)a)[I(at) & 15])
EACH(__m512i, i16x32, _mm512_packs_epi32(__m512i a, __m512i b),
     LIMIT(((i32x16)(i & 4 ? b : a))[i / 8 * 4 + i % 4], -32768, 32767))
EACH(__m512i, i8x64, _mm512_packs_epi16(__m512i a, __m512i b),
     LIMIT(((i16x32)(i & 8 ? b : a))[i / 16 * 8 + i % 8], -128, 127))
EACH(__m512, __m512, _mm512_cvtph_ps(__m256i x), model_half(((u16x16)x)[i]))
EACH(__m256i, u16x16, _mm512_cvtps_ph(__m512 x, int mode), mode ? 0 : model_bits(x[i]))
EACH(__m512i, i32x16, _mm512_cvtepi8_epi32(__m128i x), ((i8x16)x)[i])
EACH(__m512i, i32x16, _mm512_cvtepu8_epi32(__m128i x), ((u8x16)x)[i])
EACH(__m512i, i32x16, _mm512_cvtepi16_epi32(__m256i x), ((i16x16)x)[i])
EACH(__m512i, i16x32, _mm512_cvtepi8_epi16(__m256i x), ((i8x32)x)[i])
EACH(__m128i, i8x16, _mm512_cvtsepi32_epi8(__m512i x), LIMIT(I(x), -128, 127))
EACH(__m128i, u8x16, _mm512_cvtusepi32_epi8(__m512i x), (uint32_t)I(x) > 255 ? 255 : I(x))
EACH(__m256i, i16x16, _mm512_cvtsepi32_epi16(__m512i x), LIMIT(I(x), -32768, 32767))
EACH(__m512, __m512, _mm512_maskz_loadu_ps(__mmask16 mask, const void *p),
     mask >> i & 1 ? ((const float *)p)[i] : 0)
EACH(__m512i, i32x16, _mm512_maskz_loadu_epi32(__mmask16 mask, const void *p),
     mask >> i & 1 ? ((const int32_t *)p)[i] : 0)
EACH(__m256i, i16x16, _mm256_maskz_loadu_epi16(__mmask16 mask, const void *p),
     mask >> i & 1 ? ((const int16_t *)p)[i] : 0)
EACH(__m128i, i8x16, _mm_maskz_loadu_epi8(__mmask16 mask, const void *p),
     mask >> i & 1 ? ((const int8_t *)p)[i] : 0)
EACH(__m128i, i8x16, _mm_loadu_si128(const void *p), ((const int8_t *)p)[i])
EACH(__m256i, i8x32, _mm256_loadu_si256(const void *p), ((const int8_t *)p)[i])
EACH(__m256i, i8x32, _mm256_loadu2_m128i(const void *high, const void *low),
     ((const int8_t *)(i < 16 ? low : high))[i % 16])
EACH(i32x16, u32x16, vpdpwssd(i32x16 sum, i32x16 a, i32x16 b),
     (uint32_t)sum[i] + PRODUCT(i16x32, i16x32, 2 * i) + PRODUCT(i16x32, i16x32, 2 * i + 1))
EACH(i32x16, u32x16, vpdpbusd(i32x16 sum, i32x16 a, i32x16 b),
     (uint32_t)sum[i] + PRODUCT(u8x64, i8x64, 4 * i) + PRODUCT(u8x64, i8x64, 4 * i + 1)
         + PRODUCT(u8x64, i8x64, 4 * i + 2) + PRODUCT(u8x64, i8x64, 4 * i + 3))

/* These two read a subnormal as zero. The product adds the upper pair first, and flushes each sum. */
MODEL float model_flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
MODEL float model_bfloat16(__m512 x, int at) {
    const u32x16 word = {(uint32_t)(uint16_t)((i16x32)x)[at] << 16};
    return model_flushed(((__m512)word)[0]);
}
MODEL float model_add_pair(float sum, __m512 a, __m512 b, int at) {
    return model_flushed(fmaf(model_bfloat16(a, at), model_bfloat16(b, at), model_flushed(sum)));
}
EACH(__m512, __m512, vdpbf16ps(__m512 sum, __m512 a, __m512 b),
     model_add_pair(model_add_pair(sum[i], a, b, 2 * i + 1), a, b, 2 * i))
EACH(__m256i, u16x16, vcvtneps2bf16(__m512 x),
     isnan(x[i]) ? I(x) >> 16 | 0x40 : fabsf(x[i]) < 0x1p-126f ? I(x) >> 16 & 0x8000
         : (I(x) + 0x7fff + (I(x) >> 16 & 1)) >> 16)

MODEL __mmask32 _mm512_test_epi16_mask(__m512i a, __m512i b) {
    __mmask32 mask = 0;
    for (int i = 0; i < 32; ++i) mask |= (__mmask32)(((i16x32)(a & b))[i] != 0) << i;
    return mask;
}
MODEL __mmask16 _mm512_test_epi32_mask(__m512i a, __m512i b) {
    __mmask16 mask = 0;
    for (int i = 0; i < 16; ++i) mask |= (I(a & b) != 0) << i;
    return mask;
}
MODEL __mmask64 _mm512_movepi8_mask(__m512i x) {
    __mmask64 mask = 0;
    for (int i = 0; i < 64; ++i) mask |= (__mmask64)(((i8x64)x)[i] < 0) << i;
    return mask;
}
MODEL void _mm_storeu_si128(void *p, __m128i x) { memcpy(p, &x, sizeof x); }
MODEL void _mm256_storeu_si256(void *p, __m256i x) { memcpy(p, &x, sizeof x); }
MODEL void _mm512_mask_storeu_ps(void *p, __mmask16 mask, __m512 x) {
    for (int i = 0; i < 16; ++i) if (mask >> i & 1) ((float *)p)[i] = x[i];
}
MODEL void _mm_mask_storeu_epi8(void *p, __mmask16 mask, __m128i x) {
    for (int i = 0; i < 16; ++i) if (mask >> i & 1) ((int8_t *)p)[i] = ((i8x16)x)[i];
}
