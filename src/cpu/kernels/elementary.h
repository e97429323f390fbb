/* Elementary functions on vectors. Each passes a NaN through. */
#ifndef LW_CPU_KERNELS_ELEMENTARY_H
#define LW_CPU_KERNELS_ELEMENTARY_H

#include "cpu/simd/simd.h"

#define LOG2_E 1.4426950408889634
#define LN_2 0.6931471805599453
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* factor * (c[0] + c[1] * x + ...). A constant factor costs nothing. */
INLINE vec polynomial(vec x, const double *c, int count, double factor) {
    vec sum = v_splat((real)(c[count - 1] * factor));
    UNROLLED
    for (int i = count - 2; i >= 0; i--)
        sum = v_fma(sum, x, v_splat((real)(c[i] * factor)));
    return sum;
}

typedef enum precision {
    FOR_16_BITS, /* of an output in f16 or bf16 */
    FOR_REALS,
    NEAR_ZERO /* also of 2^f - 1 for a small f */
} precision;

/* factor * (2^f - 1) / f for f in [0, 1].
 *
 * All are minimax fits by Lawson's iteration. The first two minimise the relative error of 2^f and
 * are exact at both ends, so that exp never falls as its argument rises past a power of two. The
 * others minimise the relative error of the quotient itself. The errors given are those of the
 * fits, which peak several times, as at the f given; docs/accuracy.md has them with rounding. */
INLINE vec exp2_slope(vec f, precision wanted, double factor) {
    /* 1.03e-4 at 0.867 */
    static const double degree_3[] = {0x1.640ea6p-1, 0x1.cf7a9ep-3, 0x1.409592p-4};
    /* 9.24e-8 at 0.944 */
    static const double degree_5[] = {0x1.62e4c8p-1, 0x1.ebd8ap-3, 0x1.c9443cp-5, 0x1.269e02p-7,
                                      0x1.eca6a4p-10};
    /* 1.22e-8 at 0.488 */
    static const double degree_6[] = {0.6931471721377299,    0.2402271381461286,
                                      0.05549656533549185,   0.009650650204885319,
                                      0.0012710065949230907, 0.00020745542852537472};
    /* 2.04e-17 at 0.979 */
    static const double degree_11[] = {
        0.6931471805599453,     0.24022650695909722,    0.05550410866496438,
        0.009618129105363069,   0.0013333558330043468,  0.00015403521742963374,
        1.5252986891047543e-05, 1.3210753671800797e-06, 1.0234567452278663e-07,
        6.641340221315613e-09,  6.10923037995583e-10};
    return LW_WIDE                 ? polynomial(f, degree_11, COUNT(degree_11), factor)
           : wanted == FOR_16_BITS ? polynomial(f, degree_3, COUNT(degree_3), factor)
           : wanted == FOR_REALS   ? polynomial(f, degree_5, COUNT(degree_5), factor)
                                   : polynomial(f, degree_6, COUNT(degree_6), factor);
}

#define MANTISSA_SPAN ((real)((real_bits)1 << MANTISSA_BITS))

/* 2^(whole + lift) for a whole number; 0 just below the normal range. */
INLINE vec power_of_two(vec whole, int lift) {
    return v_from_bits(v_bits(whole + (MANTISSA_SPAN + (real)(EXPONENT_BIAS + lift)))
                       << MANTISSA_BITS);
}

/* Without an instruction that scales, the exponent is kept from wrapping around. */
#define LEAST_EXPONENT(lift) ((real)((CAN_SCALE ? -4 : -1) * EXPONENT_BIAS - (lift)) + (real)0.5)
#define MOST_EXPONENT(lift) ((real)(EXPONENT_BIAS - 2 - (lift)))

/* 2^(f + lift) times 2^floor(t), for f in [0, 1]. */
INLINE vec exp2_from_parts(vec f, vec t, precision wanted, int lift) {
#if CAN_SCALE
    const double factor = (double)(UINT64_C(1) << lift);
    return v_scale(v_fma(exp2_slope(f, wanted, factor), f, v_splat((real)factor)), t);
#else
    return v_fma(exp2_slope(f, wanted, 1), f, v_splat(1)) * power_of_two(v_floor(t), lift);
#endif
}

/* 2^(t + lift), from -inf up. A result below the normal range may be 0, and one near or above its
 * top is merely huge. */
INLINE vec v_exp2(vec t, precision wanted, int lift) {
#if CAN_SCALE
    return exp2_from_parts(v_fraction(t), t, wanted, lift);
#else
    t = v_min(v_splat(MOST_EXPONENT(lift)), v_max(v_splat(LEAST_EXPONENT(lift)), t));
    return exp2_from_parts(t - v_floor(t), t, wanted, lift);
#endif
}

/* A positive factor of exponents, and the range of what it may multiply. */
typedef struct exponent_factor {
    real value, least, most;
} exponent_factor;

INLINE exponent_factor exponent_factor_of(real value, int lift) {
    return (exponent_factor){value, LEAST_EXPONENT(lift) / value, MOST_EXPONENT(lift) / value};
}

/* 2^(z * factor + lift) without rounding the product, so that the error does not grow with z. A
 * result near or above the top of the range is huge, or not a positive number. */
INLINE vec v_exp2_of_product(vec z, exponent_factor factor, precision wanted, int lift) {
    z = v_max(v_splat(factor.least), z);
    if (!CAN_SCALE)
        z = v_min(v_splat(factor.most), z);
    const vec t = z * factor.value;
    return exp2_from_parts(v_fma(z, v_splat(factor.value), -v_floor(t)), t, wanted, lift);
}

/* tanh(z) = m / (m + 2) for m = e^2z - 1, which is formed without cancellation. */
INLINE vec v_tanh(vec z) {
    const vec t = v_min(v_splat(MANTISSA_BITS + 4), v_abs(z) * (real)(2 * LOG2_E));
    const vec whole = v_floor(t), f = t - whole, power = power_of_two(whole, 0);
    const vec m = v_fma(exp2_slope(f, NEAR_ZERO, 1) * f, power, power - 1);
    return v_flip_sign(m / (m + 2), z);
}

/* log(1 + r) for finite r >= 0. With 1 + r = 2^k * (2 + s) / (2 - s) and |s| < 0.344, it is k * ln
 * 2 plus the Taylor series of 2 * atanh(s / 2), cut where its terms pass the last place. */
INLINE vec v_log1p(vec r) {
    static const double series[] = {1.0,      1.0 / 3,  1.0 / 5,  1.0 / 7,  1.0 / 9,
                                    1.0 / 11, 1.0 / 13, 1.0 / 15, 1.0 / 17, 1.0 / 19};
    const vec power = v_binade((r + 1) * (real)1.4142135623730951);
    const vec k = v_from_bits(v_bits(power) >> MANTISSA_BITS | v_bits(v_splat(MANTISSA_SPAN))) -
                  (MANTISSA_SPAN + EXPONENT_BIAS);
    const vec s = (r + (1 - power)) / ((r + (1 + power)) * (real)0.5);
    const vec sum = polynomial(s * s * (real)0.25, series, LW_WIDE ? COUNT(series) : 5, 1);
    return v_fma(k, v_splat((real)LN_2), s * sum);
}

#endif
