/* Arithmetic with f64's precision and an unbounded exponent, for the rare row whose intermediate
 * products leave the range of its type. It stands in for long double, whose range differs between
 * platforms and whose x87 control state is not the library's. */
#ifndef LW_CPU_EXTENDED_H
#define LW_CPU_EXTENDED_H

#include "core/stats.h"

/* The number is value * 2^exponent. */
typedef struct lw_extended {
    double value;
    int exponent;
} lw_extended;

/* Normalises only a value that is far from 1, so that f32 operands need no frexp or ldexp. */
static inline lw_extended lw_extend(double value, int exponent) {
    int shift = 0;
    if (!(fabs(value) > 0x1p-300 && fabs(value) < 0x1p300) && value != 0 && isfinite(value))
        value = frexp(value, &shift);
    return (lw_extended){value, exponent + shift};
}

static inline lw_extended lw_extended_multiply(lw_extended a, lw_extended b) {
    return lw_extend(a.value * b.value, a.exponent + b.exponent);
}

static inline lw_extended lw_extended_scale(lw_extended a, double factor) {
    return lw_extended_multiply(a, lw_extend(factor, 0));
}

/* The exponent under which both can be held: the larger one, ignoring that of a zero. */
static inline int lw_common_exponent(lw_extended a, lw_extended b) {
    return b.value == 0 || (a.value != 0 && a.exponent > b.exponent) ? a.exponent : b.exponent;
}

/* The number in units of 2^exponent. */
static inline double lw_extended_read(lw_extended a, int exponent) {
    return lw_shift(a.value, a.exponent - exponent);
}

static inline lw_extended lw_extended_add(lw_extended a, lw_extended b) {
    const int exponent = lw_common_exponent(a, b);
    return lw_extend(lw_extended_read(a, exponent) + lw_extended_read(b, exponent), exponent);
}

#endif
