/* The sums that carry the terms of a broadcast operand's gradient to its totals. */
#include "cpu/kernels/fold.h"

INLINE void add_terms(const void *terms, spot here, const facts *row, sums *total) {
    (void)row;
    vec v[UNROLL];
    load_known(REAL_DTYPE, terms, here, v);
    EACH(u, here.count) { total[u].of[0] += v[u]; }
}

void VARIANT(sum_lines)(lw_tile shape, const lw_panel *terms, void *plane_of_sums) {
    const lw_panel copy = *terms;
    fold_along(&(sweep){&copy, shape, .factless = true}, ONE_SUM, add_terms, plane_of_sums);
}

#if LW_WIDE
void VARIANT(add_compensated)(int64_t count, const double *terms, double *totals, double *errors) {
    for (int64_t i = 0; i < count; i += LANES) {
        const int lanes = (int)lw_min(LANES, count - i);
        vec total = v_load(LW_F64, totals + i, lanes), error = v_load(LW_F64, errors + i, lanes);
        accumulate(ONE_SUM, &total, &error, v_load(LW_F64, terms + i, lanes));
        v_store(LW_F64, totals + i, total, lanes);
        v_store(LW_F64, errors + i, restore(ONE_SUM, v_splat(0), error), lanes);
    }
}
#endif
