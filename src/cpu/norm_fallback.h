/* The gradients of the norms and of mean_var for one row of a worker's tile, in extended range.
 *
 * The kernels scale x, but not the gradient or the weight. They flag the rows whose products may
 * have overflowed or underflowed, and these scalar functions redo those rows from x's statistics in
 * the planes. */
#ifndef LW_CPU_NORM_FALLBACK_H
#define LW_CPU_NORM_FALLBACK_H

#include "cpu/reduction.h"

/* Replaces the sums in `stats`, whose moments are set. The planes are as the reduction left them.
 */
void lw_norm_fallback_reduce(const lw_worker *worker, int64_t row, lw_norm_gradient_stats *stats);

/* Overwrites x's gradient, given the whole row's `stats`. */
void lw_norm_fallback_apply(const lw_worker *worker, int64_t row,
                            const lw_norm_gradient_stats *stats);

/* Overwrites x's gradient, with the factors that mean_var_gains was given. */
void lw_mean_var_fallback_apply(const lw_worker *worker, int64_t row, double of_mean,
                                double of_variance);

#endif
