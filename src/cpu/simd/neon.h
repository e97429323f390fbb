/* AArch64 Advanced SIMD. avx512.h says what each function does. */
#include <arm_neon.h>

#define REGISTERS 32
#define CAN_STREAM 0
#define CAN_SCALE 0
#define CAN_FUSE 1

typedef float32x4_t floats;
typedef uint16x4_t halves;
typedef uint8x16_t vindex;

#if LW_WIDE
#define OP(name) v##name##_f64
enum { LANES = 2 };
typedef float64x2_t vec;
typedef uint64x2_t vbits;
#else
#define OP(name) v##name##_f32
enum { LANES = 4 };
typedef float32x4_t vec;
typedef uint32x4_t vbits;
#endif
typedef vbits vmask;

INLINE vec v_splat(real value) { return OP(dupq_n)(value); }
INLINE vec v_fma(vec a, vec b, vec c) { return OP(fmaq)(c, a, b); }
INLINE vec v_max(vec a, vec b) { return OP(maxq)(a, b); }
INLINE vec v_min(vec a, vec b) { return OP(minq)(a, b); }
INLINE vec v_sqrt(vec v) { return OP(sqrtq)(v); }
INLINE vec v_floor(vec v) { return OP(rndmq)(v); }

/* The lane that each byte of a vector belongs to, and its place in that lane. */
INLINE uint8x16_t byte_numbers(void) {
    return (uint8x16_t){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}
INLINE uint8x16_t byte_lanes(void) { return byte_numbers() / (uint8_t)sizeof(real); }

INLINE vmask v_less(vec a, vec b) { return OP(cltq)(a, b); }
INLINE vmask v_equal(vec a, vec b) { return OP(ceqq)(a, b); }
INLINE vmask v_first(int n) { return (vmask)vcltq_u8(byte_lanes(), vdupq_n_u8((uint8_t)n)); }
INLINE vec v_select(vmask m, vec yes, vec no) { return OP(bslq)(m, yes, no); }
INLINE bool v_any(vmask m) { return vmaxvq_u32((uint32x4_t)m) != 0; }

/* Up to 8 bytes, gathered in a register so that no load waits for a store. */
INLINE uint64_t load_short(const void *from, int bytes) {
    uint64_t all = 0;
    UNROLLED
    for (int piece = 8; piece > 0; piece /= 2) {
        const int at = bytes & -(2 * piece);
        uint64_t part = 0;
        if (bytes & piece) {
            memcpy(&part, (const char *)from + at, (size_t)piece);
            all |= part << 8 * at;
        }
    }
    return all;
}

INLINE vmask v_load_flags(const void *from, int n) {
    const uint8x16_t flags = vqtbl1q_u8((uint8x16_t)vdupq_n_u64(load_short(from, n)), byte_lanes());
    return (vmask)vtstq_u8(flags, flags);
}

INLINE vindex v_index(const int32_t *lanes) {
    const int32x4_t numbers =
        LW_WIDE ? vcombine_s32(vld1_s32(lanes), vdup_n_s32(0)) : vld1q_s32(lanes);
    const uint8x16_t lane = vqtbl1q_u8((uint8x16_t)numbers, byte_lanes() * 4) % LANES;
    return lane * (uint8_t)sizeof(real) + byte_numbers() % (uint8_t)sizeof(real);
}

INLINE vec v_permute(vec v, vindex index) { return (vec)vqtbl1q_u8((uint8x16_t)v, index); }

INLINE void v_unzip(vec *a, vec *b) {
    const vec even = OP(uzp1q)(*a, *b);
    *b = OP(uzp2q)(*a, *b);
    *a = even;
}

INLINE void v_zip(vec *a, vec *b) {
    const vec low = OP(zip1q)(*a, *b);
    *b = OP(zip2q)(*a, *b);
    *a = low;
}

INLINE void v_swap_neighbours(vec *a, vec *b) {
    *a = LW_WIDE ? OP(extq)(*a, *a, 1) : (vec)vrev64q_f32((floats)*a);
    *b = LW_WIDE ? OP(extq)(*b, *b, 1) : (vec)vrev64q_f32((floats)*b);
}

INLINE floats load_floats(const void *from, int n) {
    if (n == 4)
        return (floats)vld1q_u8(from);
    return (floats)(uint64x2_t){load_short(from, n < 2 ? 4 * n : 8),
                                n == 3 ? load_short((const char *)from + 8, 4) : 0};
}

INLINE void store_floats(void *to, floats f, int n) {
    if (n == 4)
        vst1q_u8(to, (uint8x16_t)f);
    else
        copy_short(to, &f, 4 * (n & 3));
}

INLINE halves load_halves(const void *from, int n) {
    return n == 4 ? (halves)vld1_u8(from) : vcreate_u16(load_short(from, 2 * (n & 3)));
}

INLINE void store_halves(void *to, halves h, int n) {
    if (n == 4)
        vst1_u8(to, (uint8x8_t)h);
    else
        copy_short(to, &h, 2 * (n & 3));
}

INLINE floats from_f16(halves h) { return vcvt_f32_f16(vreinterpret_f16_u16(h)); }
INLINE halves to_f16(floats f) { return vreinterpret_u16_f16(vcvt_f16_f32(f)); }
INLINE floats from_bf16(halves h) { return (floats)vshll_n_u16(h, 16); }

INLINE halves to_bf16(floats f) {
    const uint32x4_t bits = (uint32x4_t)f;
    return vaddhn_u32(bits, (0x7fff + (bits >> 16 & 1)) & vceqq_f32(f, f));
}

#if LW_WIDE
INLINE vec widen(floats f) { return vcvt_f64_f32(vget_low_f32(f)); }
INLINE floats narrow(vec v) { return vcombine_f32(vcvt_f32_f64(v), vdup_n_f32(0)); }
INLINE vec load_doubles(const void *from, int n) { return (vec)load_floats(from, 2 * n); }
INLINE void store_doubles(void *to, vec v, int n) { store_floats(to, (floats)v, 2 * n); }
#endif
