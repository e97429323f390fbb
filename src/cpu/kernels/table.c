#include "cpu/kernels/spot.h"

const lw_kernels VARIANT(kernels) = {
    .lanes = LANES,
    .can_stream = CAN_STREAM,
    .softmax_reduce = VARIANT(softmax_reduce),
    .softmax_apply = VARIANT(softmax_apply),
    .softmax_factors = VARIANT(softmax_factors),
    .softmax_log_sum = VARIANT(softmax_log_sum),
    .softmax_widen = VARIANT(softmax_widen),
    .softmax_narrow = VARIANT(softmax_narrow),
    .norm_reduce = VARIANT(norm_reduce),
    .norm_apply = VARIANT(norm_apply),
    .norm_lines = VARIANT(norm_lines),
    .norm_widen = VARIANT(norm_widen),
    .norm_narrow = VARIANT(norm_narrow),
    .softmax_gradient_reduce = VARIANT(softmax_gradient_reduce),
    .softmax_gradient_apply = VARIANT(softmax_gradient_apply),
    .norm_gradient_reduce = VARIANT(norm_gradient_reduce),
    .norm_gradient_apply = VARIANT(norm_gradient_apply),
    .norm_gradient_settle = VARIANT(norm_gradient_settle),
    .norm_gradient_widen = VARIANT(norm_gradient_widen),
    .norm_gradient_narrow = VARIANT(norm_gradient_narrow),
    .norm_gradient_peaks = VARIANT(norm_gradient_peaks),
    .mean_var_gains = VARIANT(mean_var_gains),
    .rope_pairs = VARIANT(rope_pairs),
    .rope_matrix = VARIANT(rope_matrix),
    .add = VARIANT(add),
    .move = VARIANT(move),
#ifdef LW_STORED
    .rope_normed = VARIANT(rope_normed),
#else
    .sum_lines = VARIANT(sum_lines),
#endif
#if !LW_WIDE
    .lanes_update = VARIANT(lanes_update),
#elif !defined(LW_STORED)
    .add_compensated = VARIANT(add_compensated),
    .cos_sin = VARIANT(cos_sin),
#endif
};
