/* What a norm's kernels and those of its gradient share. */
#ifndef LW_CPU_KERNELS_DEVIATIONS_H
#define LW_CPU_KERNELS_DEVIATIONS_H

#include "cpu/kernels/sweep.h"

/* A row's deviations are d = x * SCALE - PIVOT. Their mean is OFFSET and their variance SPREAD, and
 * d * GAIN + SHIFT is the normalised row. */
enum {
    SCALE = LW_SCALE_PLANE,
    PIVOT = LW_PIVOT_PLANE,
    GAIN = LW_GAIN_PLANE,
    SHIFT = LW_SHIFT_PLANE,
    SPREAD = LW_SPREAD_PLANE,
    OFFSET = LW_OFFSET_PLANE
};
enum { WEIGHT, BIAS };

INLINE void to_deviations(spot here, const facts *row, vec *x) {
    EACH(u, here.count) { x[u] = v_fma(x[u], row[u].of[SCALE], -row[u].of[PIVOT]); }
}

INLINE vec normalised(vec d, const facts *row) { return v_fma(d, row->of[GAIN], row->of[SHIFT]); }

INLINE lw_panel or_constant(lw_panel given, const real *value) {
    return given.data ? given
                      : (lw_panel){.data = (char *)value, .dtype = REAL_DTYPE, .uniform = true};
}

/* The second half of norm_reduce, given the plain sums of x^2 and x. */
void VARIANT(norm_conclude)(lw_norm_tile *tile, void *statistics);

#endif
