/* The Ascend back end: refuses what the chip cannot do, and makes a job of the rest. */
#include "npu/ascend/launch.h"
#include "npu/ascend/rope.h"
#include "npu/ascend/runtime.h"
#include "npu/refuse.h"

#include <inttypes.h>

#define DEVICE "ascend"

static lw_status run(const lw_context *context, const lw_problem *problem, lw_ascend_job *job) {
    lw_npu_call call;
    LW_TRY(lw_ascend_open(&call, context, problem, NULL));
    const lw_status planned = lw_ascend_plan(&call, &call.layout, job);
    return lw_npu_close(&call, planned == LW_OK ? lw_ascend_run(&call, job) : planned);
}

static lw_status softmax(const lw_context *context, const lw_problem *problem,
                         const lw_softmax_args *args) {
    LW_TRY(lw_npu_check_softmax(DEVICE, problem, args));
    static const lw_ascend_kernel kernels[] = {[LW_PROBABILITIES] = LW_ASCEND_SOFTMAX,
                                               [LW_LOG_PROBABILITIES] = LW_ASCEND_LOG_SOFTMAX,
                                               [LW_LOG_SUM] = LW_ASCEND_LOGSUMEXP};
    const double scale = problem->length ? args->scale : 1; /* an empty row stays -inf */
    const bool zero_rows = args->zero_masked_rows && args->output != LW_LOG_SUM;
    lw_ascend_job job = {
        .kernel = kernels[args->output],
        .softmax = {.scale = lw_npu_split_scale(scale), .least_sum = zero_rows ? FLT_MIN : 0}};
    return run(context, problem, &job);
}

static lw_status norm(const lw_context *context, const lw_problem *problem,
                      const lw_norm_args *args) {
    LW_TRY(lw_npu_check_norm(DEVICE, problem, args, 0));
    lw_ascend_job job = {.kernel = args->centred ? LW_ASCEND_LAYER_NORM : LW_ASCEND_RMS_NORM,
                         .norm = {.eps = (float)args->eps,
                                  .least_unit = lw_npu_least_unit(args->eps),
                                  .weight_offset = (float)args->weight_offset}};
    return run(context, problem, &job);
}

static lw_status mean_var(const lw_context *context, const lw_problem *problem,
                          const lw_mean_var_args *args) {
    LW_TRY(lw_npu_check_mean_var(DEVICE, problem));
    const double length = (double)problem->length;
    lw_ascend_job job = {
        .kernel = LW_ASCEND_MEAN_VAR,
        .norm = {.least_unit = lw_npu_least_unit(0),
                 .variance_factor = (float)(length / fmax(length - args->correction, 0))}};
    return run(context, problem, &job);
}

static lw_status rope(const lw_context *context, const lw_problem *problem,
                      const lw_rope_args *args) {
    const lw_rotation *rotation = args->rotation;
    LW_TRY(lw_npu_check_rope(DEVICE, problem));
    if (rotation->form == LW_PAIRS && rotation->output != rotation->pairing)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "rotation: writes another pairing than it reads; the " DEVICE
                       " device takes only what one matrix can say");
    const bool dense = rotation->form == LW_DENSE;
    const int widest = dense ? LW_ASCEND_CUBE_WIDEST : LW_ASCEND_TILE / 2;
    if (rotation->length > widest)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "rotation: turns %" PRId64 " elements; the " DEVICE
                       " device takes up to %d%s",
                       rotation->length, widest, dense ? " with a dense matrix" : "");
    lw_npu_call call;
    LW_TRY(lw_ascend_open(&call, context, problem, args));
    return lw_npu_close(&call, lw_ascend_rope(&call, args));
}

const lw_backend lw_ascend_backend = {
    .probe = lw_ascend_probe,
    .allocate = lw_ascend_allocate,
    .release = lw_ascend_release,
    .write = lw_ascend_write,
    .read = lw_ascend_read,
    .softmax = softmax,
    .norm = norm,
    .mean_var = mean_var,
    .rope = rope,
    .options = 1 << LW_OPTION_SCALE | 1 << LW_OPTION_MASKED_ROWS | 1 << LW_OPTION_EPS |
               1 << LW_OPTION_WEIGHT_OFFSET | 1 << LW_OPTION_CORRECTION | 1 << LW_OPTION_PER_PAIR,
};
