/* AVX-512 F, BW, DQ and VL; with BF16 if the compiler is told of it. */
#include "cpu/simd/x86.h"

#define REGISTERS 32
#define CAN_STREAM 1
#define CAN_SCALE 1
#define CAN_FUSE 1 /* v_fma rounds once */

typedef __m512 floats;
typedef __m256i halves;
typedef __m512i vindex;
typedef real_bits vbits __attribute__((vector_size(64)));

#if LW_WIDE
#define OP(name) _mm512_##name##_pd
#define COMPARE _mm512_cmp_pd_mask
enum { LANES = 8 };
typedef __m512d vec;
typedef __mmask8 vmask;
#else
#define OP(name) _mm512_##name##_ps
#define COMPARE _mm512_cmp_ps_mask
enum { LANES = 16 };
typedef __m512 vec;
typedef __mmask16 vmask;
#endif

INLINE vec v_splat(real value) { return OP(set1)(value); }
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmadd)(a, b, c); }
INLINE vec v_max(vec a, vec b) { return OP(max)(a, b); } /* NaN if b is */
INLINE vec v_min(vec a, vec b) { return OP(min)(a, b); }
INLINE vec v_sqrt(vec v) { return OP(sqrt)(v); }
INLINE vec v_floor(vec v) { return OP(roundscale)(v, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC); }
INLINE vec v_fraction(vec v) { return OP(reduce)(v, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC); }
INLINE vec v_scale(vec v, vec exponent) { return OP(scalef)(v, exponent); }

INLINE vmask v_less(vec a, vec b) { return COMPARE(a, b, _CMP_LT_OQ); }
INLINE vmask v_equal(vec a, vec b) { return COMPARE(a, b, _CMP_EQ_OQ); }
INLINE vmask v_first(int n) { return (vmask)_bzhi_u32(~0U, (unsigned)n); }
INLINE vec v_select(vmask m, vec yes, vec no) { return OP(mask_blend)(m, no, yes); }
INLINE bool v_any(vmask m) { return m != 0; }

INLINE vmask v_load_flags(const void *from, int n) {
    const __m128i bytes = _mm_maskz_loadu_epi8(v_first(n), from);
    return (vmask)_mm_test_epi8_mask(bytes, bytes);
}

/* An index counts modulo LANES, or modulo twice that to pick from two vectors. */
INLINE vindex v_index(const int32_t *lanes) {
    return LW_WIDE ? _mm512_cvtepi32_epi64(_mm256_loadu_si256((const void *)lanes))
                   : _mm512_loadu_si512(lanes);
}

INLINE vec v_permute(vec v, vindex index) { return OP(permutexvar)(index, v); }

INLINE vbits lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vbits)v_index(numbers);
}

INLINE vec pick(vec a, vec b, vbits index) { return OP(permutex2var)(a, (vindex)index, b); }

/* Of the sequence a, b: the even elements, then the odd ones. */
INLINE void v_unzip(vec *a, vec *b) {
    const vec even = pick(*a, *b, lane_numbers() * 2);
    *b = pick(*a, *b, lane_numbers() * 2 + 1);
    *a = even;
}

INLINE void v_zip(vec *a, vec *b) {
    const vbits turns = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES;
    const vec low = pick(*a, *b, turns);
    *b = pick(*a, *b, turns + LANES / 2);
    *a = low;
}

INLINE void v_swap_neighbours(vec *a, vec *b) {
    *a = OP(permute)(*a, LW_WIDE ? 0x55 : 0xb1);
    *b = OP(permute)(*b, LW_WIDE ? 0x55 : 0xb1);
}

INLINE bool known(int n, int value) { return __builtin_constant_p(n) && n == value; }

INLINE floats load_floats(const void *from, int n) {
    return known(n, 16)  ? _mm512_loadu_ps(from)
           : known(n, 8) ? _mm512_zextps256_ps512(_mm256_loadu_ps(from))
                         : _mm512_maskz_loadu_ps(v_first(n), from);
}

INLINE void store_floats(void *to, floats f, int n) {
    if (known(n, 16))
        _mm512_storeu_ps(to, f);
    else if (known(n, 8))
        _mm256_storeu_ps(to, _mm512_castps512_ps256(f));
    else
        _mm512_mask_storeu_ps(to, v_first(n), f);
}

INLINE halves load_halves(const void *from, int n) {
    return known(n, 16)  ? _mm256_loadu_si256(from)
           : known(n, 8) ? _mm256_zextsi128_si256(_mm_loadu_si128(from))
                         : _mm256_maskz_loadu_epi16(v_first(n), from);
}

INLINE void store_halves(void *to, halves h, int n) {
    if (known(n, 16))
        _mm256_storeu_si256(to, h);
    else if (known(n, 8))
        _mm_storeu_si128(to, _mm256_castsi256_si128(h));
    else
        _mm256_mask_storeu_epi16(to, v_first(n), h);
}

INLINE void stream_bytes(void *to, vbits bits) { _mm512_stream_si512(to, (__m512i)bits); }
INLINE void stream_halves(void *to, halves h) { _mm256_stream_si256(to, h); }

INLINE floats from_f16(halves h) { return _mm512_cvtph_ps(h); }
INLINE halves to_f16(floats f) { return _mm512_maskz_cvtps_ph(0xffff, f, _MM_FROUND_NO_EXC); }

INLINE floats from_bf16(halves h) {
    const __m512i to_high_halves =
        _mm512_setr_epi32(0, 1 << 16, 2 << 16, 3 << 16, 4 << 16, 5 << 16, 6 << 16, 7 << 16, 8 << 16,
                          9 << 16, 10 << 16, 11 << 16, 12 << 16, 13 << 16, 14 << 16, 15 << 16);
    return (floats)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, to_high_halves,
                                                  _mm512_castsi256_si512(h));
}

/* Rounds to nearest even in the high half of each lane. */
INLINE __m512i round_to_high_halves(floats f) {
    const __m512i bits = (__m512i)f;
    const __m512i half =
        _mm512_mask_blend_epi32(_mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000)),
                                _mm512_set1_epi32(0x7fff), _mm512_set1_epi32(0x8000));
    return _mm512_mask_add_epi32(bits, _mm512_cmp_ps_mask(f, f, _CMP_ORD_Q), bits, half);
}

INLINE __m512i high_halves(void) {
    static const uint16_t odd[] = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                                   33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return _mm512_loadu_si512(odd);
}

/* The BF16 instructions flush subnormals. */
INLINE bool may_flush(floats f) {
    enum { SUBNORMAL = 0x20 };
    return !KEEP_SUBNORMALS || __builtin_expect(!_mm512_fpclass_ps_mask(f, SUBNORMAL), 1);
}

INLINE halves to_bf16(floats f) {
#ifdef __AVX512BF16__
    if (may_flush(f))
        return (halves)_mm512_cvtneps_pbh(f);
#endif
    return _mm512_castsi512_si256(_mm512_permutexvar_epi16(high_halves(), round_to_high_halves(f)));
}

INLINE vbits to_bf16_pair(floats a, floats b) {
#ifdef __AVX512BF16__
    if (may_flush(a) && may_flush(b))
        return (vbits)_mm512_cvtne2ps_pbh(b, a);
#endif
    return (vbits)_mm512_permutex2var_epi16(round_to_high_halves(a), high_halves(),
                                            round_to_high_halves(b));
}

#ifdef __AVX512BF16__
#define CAN_DOT 1

/* Adds the two products of each lane's pairs of bf16. It takes subnormals for 0. */
INLINE vec v_dot(uint32_t a, const uint32_t *b, vec sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32((int)a),
                            (__m512bh)_mm512_loadu_si512(b));
}
#endif

#if LW_WIDE
INLINE vec widen(floats f) { return _mm512_cvtps_pd(_mm512_castps512_ps256(f)); }
INLINE floats narrow(vec v) { return _mm512_zextps256_ps512(_mm512_cvtpd_ps(v)); }

INLINE vec load_doubles(const void *from, int n) {
    return known(n, 8) ? _mm512_loadu_pd(from) : _mm512_maskz_loadu_pd(v_first(n), from);
}

INLINE void store_doubles(void *to, vec v, int n) {
    if (known(n, 8))
        _mm512_storeu_pd(to, v);
    else
        _mm512_mask_storeu_pd(to, v_first(n), v);
}
#endif
