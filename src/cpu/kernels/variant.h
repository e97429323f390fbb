/* The kernels of the variant being compiled, under names of its own. kernels.h describes them. */
#ifndef LW_CPU_KERNELS_VARIANT_H
#define LW_CPU_KERNELS_VARIANT_H

#include "cpu/kernels/kernels.h"

#define PASTE(name, variant) lw_##name##_##variant
#define EXPAND_AND_PASTE(name, variant) PASTE(name, variant)
#define VARIANT(name) EXPAND_AND_PASTE(name, LW_VARIANT_NAME)

/* Declares a kernel with the type of its entry in the table. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a member
#define KERNEL(name) __typeof__(*(lw_kernels){0}.name) VARIANT(name)

KERNEL(softmax_reduce);
KERNEL(softmax_apply);
KERNEL(softmax_factors);
KERNEL(softmax_log_sum);
KERNEL(softmax_widen);
KERNEL(softmax_narrow);
KERNEL(norm_reduce);
KERNEL(norm_apply);
KERNEL(norm_lines);
KERNEL(norm_widen);
KERNEL(norm_narrow);
KERNEL(softmax_gradient_reduce);
KERNEL(softmax_gradient_apply);
KERNEL(norm_gradient_reduce);
KERNEL(norm_gradient_apply);
KERNEL(norm_gradient_settle);
KERNEL(norm_gradient_widen);
KERNEL(norm_gradient_narrow);
KERNEL(norm_gradient_peaks);
KERNEL(mean_var_gains);
KERNEL(rope_pairs);
KERNEL(rope_matrix);
KERNEL(rope_normed);
KERNEL(add);
KERNEL(sum_lines);
KERNEL(add_compensated);
KERNEL(move);
KERNEL(lanes_update);
KERNEL(cos_sin);

#endif
