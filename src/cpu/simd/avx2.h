/* AVX2 with FMA and F16C. avx512.h says what each function does. */
#include "cpu/simd/x86.h"

#define REGISTERS 16
#define CAN_STREAM 1
#define CAN_SCALE 0
#define CAN_FUSE 1

typedef __m256 floats;
typedef __m128i halves;
typedef __m256i vindex;
typedef real_bits vbits __attribute__((vector_size(32)));

#if LW_WIDE
#define OP(name) _mm256_##name##_pd
enum { LANES = 4 };
typedef __m256d vec;
#else
#define OP(name) _mm256_##name##_ps
enum { LANES = 8 };
typedef __m256 vec;
#endif
typedef vec vmask;

INLINE vec v_splat(real value) { return OP(set1)(value); }
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec v_max(vec a, vec b) { return OP(max)(a, b); }
INLINE vec v_min(vec a, vec b) { return OP(min)(a, b); }
INLINE vec v_sqrt(vec v) { return OP(sqrt)(v); }
INLINE vec v_floor(vec v) { return OP(round)(v, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC); }

INLINE __m256i first_words(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vmask v_less(vec a, vec b) { return OP(cmp)(a, b, _CMP_LT_OQ); }
INLINE vmask v_equal(vec a, vec b) { return OP(cmp)(a, b, _CMP_EQ_OQ); }
INLINE vmask v_first(int n) { return (vmask)first_words(LW_WIDE ? 2 * n : n); }
INLINE vec v_select(vmask m, vec yes, vec no) { return OP(blendv)(no, yes, m); }
INLINE bool v_any(vmask m) { return OP(movemask)(m) != 0; }

INLINE vmask v_load_flags(const void *from, int n) {
    int64_t flags = 0;
    if (n == 8)
        memcpy(&flags, from, sizeof flags);
    else
        copy_short(&flags, from, n & 7);
    const __m128i bytes = _mm_cvtsi64_si128(flags);
    const __m256i zero = _mm256_setzero_si256();
    return (vmask)(LW_WIDE ? _mm256_cmpgt_epi64(_mm256_cvtepu8_epi64(bytes), zero)
                           : _mm256_cmpgt_epi32(_mm256_cvtepu8_epi32(bytes), zero));
}

INLINE vindex v_index(const int32_t *lanes) {
    if (!LW_WIDE)
        return _mm256_loadu_si256((const void *)lanes);
    const vbits low = (vbits)_mm256_cvtepu32_epi64(_mm_loadu_si128((const void *)lanes)) * 2;
    return _mm256_or_si256((__m256i)low, _mm256_slli_epi64((__m256i)(low + 1), 32));
}

INLINE vec v_permute(vec v, vindex index) {
    return (vec)_mm256_permutevar8x32_ps((__m256)v, index);
}

/* Shuffles work within each half of a vector; this exchanges the two middle quarters. */
INLINE vec cross(vec v) { return (vec)_mm256_permute4x64_pd((__m256d)v, 0xd8); }

INLINE void v_unzip(vec *a, vec *b) {
    const vec even = OP(shuffle)(*a, *b, LW_WIDE ? 0x0 : 0x88);
    *b = cross(OP(shuffle)(*a, *b, LW_WIDE ? 0xf : 0xdd));
    *a = cross(even);
}

INLINE void v_zip(vec *a, vec *b) {
    const vec p = cross(*a), q = cross(*b);
    *a = OP(unpacklo)(p, q);
    *b = OP(unpackhi)(p, q);
}

INLINE void v_swap_neighbours(vec *a, vec *b) {
    *a = OP(permute)(*a, LW_WIDE ? 0x5 : 0xb1);
    *b = OP(permute)(*b, LW_WIDE ? 0x5 : 0xb1);
}

INLINE floats load_floats(const void *from, int n) {
    return n == 8   ? _mm256_loadu_ps(from)
           : n == 4 ? _mm256_zextps128_ps256(_mm_loadu_ps(from))
                    : _mm256_maskload_ps(from, first_words(n));
}

INLINE void store_floats(void *to, floats f, int n) {
    if (n == 8)
        _mm256_storeu_ps(to, f);
    else if (n == 4)
        _mm_storeu_ps(to, _mm256_castps256_ps128(f));
    else
        _mm256_maskstore_ps(to, first_words(n), f);
}

/* Masks reach pairs of halves; an odd last one goes by itself. */
INLINE halves load_halves(const void *from, int n) {
    if (n == 8 || n == 4)
        return n == 8 ? _mm_loadu_si128(from) : _mm_loadu_si64(from);
    const halves pairs = _mm_maskload_epi32(from, _mm256_castsi256_si128(first_words(n / 2)));
    if (n % 2 == 0)
        return pairs;
    int16_t last;
    memcpy(&last, (const char *)from + sizeof last * (size_t)(n - 1), sizeof last);
    const halves place =
        _mm_cmpeq_epi16(_mm_set1_epi16((int16_t)n), _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8));
    return _mm_blendv_epi8(pairs, _mm_set1_epi16(last), place);
}

INLINE void store_halves(void *to, halves h, int n) {
    if (n == 8)
        _mm_storeu_si128(to, h);
    else
        copy_short(to, &h, 2 * (n & 7));
}

INLINE void stream_bytes(void *to, vbits bits) { _mm256_stream_si256(to, (__m256i)bits); }
INLINE void stream_halves(void *to, halves h) { _mm_stream_si128(to, h); }

INLINE floats from_f16(halves h) { return _mm256_cvtph_ps(h); }
INLINE halves to_f16(floats f) { return _mm256_cvtps_ph(f, _MM_FROUND_NO_EXC); }

INLINE floats from_bf16(halves h) {
    const __m256i spread = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908,
                                             -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
    return (floats)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(h), spread);
}

/* Rounds all sixteen at once, as high and low halves. The average's top bit is the carry out of
 * low + 0x7fff + odd. Saturation keeps a NaN from carrying into its sign. */
INLINE vbits to_bf16_pair(floats a, floats b) {
    const __m256i sort = _mm256_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15, 0,
                                          1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i p = _mm256_shuffle_epi8((__m256i)a, sort),
                  q = _mm256_shuffle_epi8((__m256i)b, sort);
    const __m256i low = _mm256_unpacklo_epi64(p, q), high = _mm256_unpackhi_epi64(p, q);
    const __m256i nudge = (high & _mm256_set1_epi16(1)) | _mm256_set1_epi16(0x7ffe);
    const __m256i carry = _mm256_srli_epi16(_mm256_avg_epu16(low, nudge), 15);
    return (vbits)cross((vec)_mm256_max_epu16(_mm256_adds_epi16(high, carry), high));
}

INLINE halves to_bf16(floats f) { return _mm256_castsi256_si128((__m256i)to_bf16_pair(f, f)); }

#if LW_WIDE
INLINE vec widen(floats f) { return _mm256_cvtps_pd(_mm256_castps256_ps128(f)); }
INLINE floats narrow(vec v) { return _mm256_zextps128_ps256(_mm256_cvtpd_ps(v)); }
INLINE vec load_doubles(const void *from, int n) { return (vec)load_floats(from, 2 * n); }
INLINE void store_doubles(void *to, vec v, int n) { store_floats(to, (floats)v, 2 * n); }
#endif
