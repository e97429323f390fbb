#include "cuda/operators.h"

static lw_status softmax(const lw_context *context, const lw_problem *problem,
                         const lw_softmax_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_softmax);
}

static lw_status norm(const lw_context *context, const lw_problem *problem,
                      const lw_norm_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_norm);
}

static lw_status mean_var(const lw_context *context, const lw_problem *problem,
                          const lw_mean_var_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_mean_var);
}

static lw_status mean_var_backward(const lw_context *context, const lw_problem *problem,
                                   const lw_mean_var_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_mean_var_backward);
}

static lw_status welford(const lw_context *context, const lw_problem *problem,
                         const lw_welford_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_welford);
}

static lw_status rope(const lw_context *context, const lw_problem *problem,
                      const lw_rope_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_rope);
}

static lw_status rope_backward(const lw_context *context, const lw_problem *problem,
                               const lw_rope_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_rope_backward);
}

static lw_status rope_tables(const lw_context *context, const lw_problem *problem,
                             const lw_rope_tables_args *args) {
    return lw_cuda_run(context, problem, args, lw_cuda_rope_tables);
}

static lw_status clear(const lw_context *context, const lw_problem *problem) {
    return lw_cuda_run(context, problem, NULL, lw_cuda_clear);
}

const lw_backend lw_cuda_backend = {
    .probe = lw_cuda_probe,
    .allocate = lw_cuda_allocate,
    .release = lw_cuda_release,
    .write = lw_cuda_copy,
    .read = lw_cuda_copy,
    .softmax = softmax,
    .norm = norm,
    .mean_var = mean_var,
    .welford = welford,
    .rope = rope,
    .rope_tables = rope_tables,
    .softmax_backward = softmax,
    .norm_backward = norm,
    .mean_var_backward = mean_var_backward,
    .rope_backward = rope_backward,
    .clear = clear,
    .reads_device_matrix = true,
    .options = 1 << LW_OPTION_SCALE | 1 << LW_OPTION_MASKED_ROWS | 1 << LW_OPTION_EPS |
               1 << LW_OPTION_WEIGHT_OFFSET | 1 << LW_OPTION_CORRECTION | 1 << LW_OPTION_PER_PAIR |
               1 << LW_OPTION_SOFTCAP | 1 << LW_OPTION_FUSED_NORM,
};
