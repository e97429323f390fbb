/* The Sophgo back end: refuses what the chips cannot do, plans the rest, and launches it. */
#include "core/error.h"
#include "npu/call.h"
#include "npu/matrix.h"
#include "npu/refuse.h"
#include "npu/sophgo/runs.h"
#include "npu/sophgo/runtime.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEVICE "sophgo"

_Static_assert(sizeof(lw_sophgo_rope_args) <= 4096, "a launch's limit");

typedef struct job {
    lw_npu_call call;
    const lw_npu_chip *chip;
} job;

static lw_status copy(const lw_npu_call *call, const lw_npu_copy *args) {
    return lw_sophgo_launch(call->context, call->device, LW_SOPHGO_COPY, args, sizeof *args);
}

/* Gives the plan its layout. Unless it fails, lw_npu_close must follow. */
static lw_status open_job(job *j, const lw_context *context, const lw_problem *problem,
                          const lw_rope_args *rope, lw_npu_plan *plan) {
    static const lw_npu_host host = {&lw_sophgo_backend, .alignment = sizeof(float), .copy = copy};
    LW_TRY(lw_sophgo_find_chip(context, problem->device, &j->chip));
    if (context->scratch &&
        !lw_sophgo_in_memory((uintptr_t)context->scratch, context->scratch_size))
        return LW_FAIL(LW_ERROR_VALUE, "context: its scratch is not in the device's memory");
    LW_TRY(lw_npu_check_addresses(DEVICE, problem, rope, lw_sophgo_in_memory));
    LW_TRY(lw_npu_open(&j->call, &host, context, problem, rope));
    plan->layout = j->call.layout;
    return LW_OK;
}

static lw_status refuse_size(const job *j, const char *name) {
    const lw_npu_layout *layout = &j->call.layout;
    return LW_FAIL(LW_ERROR_UNSUPPORTED,
                   "%s: for rows of %" PRId64
                   ", needs more than the %d KiB of a lane of the " DEVICE " device",
                   name, layout->size[layout->reduced], j->chip->scratchpad >> 10);
}

static lw_status launch(const job *j, bool planned, lw_sophgo_entry entry, const void *args,
                        size_t bytes) {
    return planned ? lw_sophgo_launch(j->call.context, j->call.device, entry, args, bytes)
                   : refuse_size(j, "x");
}

/* ---- Softmax and norms ----------------------------------------------------------------------- */

static lw_status softmax(const lw_context *context, const lw_problem *problem,
                         const lw_softmax_args *given) {
    if (given->output == LW_LOG_SUM)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "x: the " DEVICE " device has no logsumexp");
    LW_TRY(lw_npu_check_softmax(DEVICE, problem, given));
    lw_sophgo_softmax_args args = {.scale = lw_npu_split_scale(given->scale),
                                   .logarithms = given->output == LW_LOG_PROBABILITIES,
                                   .zero_masked_rows = given->zero_masked_rows};
    job j;
    LW_TRY(open_job(&j, context, problem, NULL, &args.plan));
    const bool planned = lw_sophgo_plan_softmax(j.chip, &args);
    return lw_npu_close(&j.call, launch(&j, planned, LW_SOPHGO_SOFTMAX, &args, sizeof args));
}

static lw_status run_norm(const lw_context *context, const lw_problem *problem,
                          lw_sophgo_norm_args *args) {
    args->least_unit = lw_npu_least_unit(args->eps);
    job j;
    LW_TRY(open_job(&j, context, problem, NULL, &args->plan));
    const bool planned = lw_sophgo_plan_norm(j.chip, args);
    return lw_npu_close(&j.call, launch(&j, planned, LW_SOPHGO_NORM, args, sizeof *args));
}

/* A sum of mixed types would be rounded twice on its way through f32 to 16 bits. */
static lw_status check_sum(const lw_problem *problem) {
    if (!lw_has(problem, LW_ROLE_SUM))
        return LW_OK;
    const lw_dtype sum = problem->operand[LW_ROLE_SUM].dtype;
    if (sum == LW_F32 || (problem->operand[LW_ROLE_X].dtype == sum &&
                          problem->operand[LW_ROLE_RESIDUAL].dtype == sum))
        return LW_OK;
    return LW_FAIL(LW_ERROR_UNSUPPORTED,
                   "sum: is %s; the " DEVICE
                   " device takes f32, or the type of both x and the residual",
                   lw_dtype_name(sum));
}

static lw_status norm(const lw_context *context, const lw_problem *problem,
                      const lw_norm_args *given) {
    LW_TRY(lw_npu_check_norm(DEVICE, problem, given, 1 << LW_ROLE_RESIDUAL | 1 << LW_ROLE_SUM));
    LW_TRY(check_sum(problem));
    lw_sophgo_norm_args args = {.form = given->centred ? LW_SOPHGO_LAYER_NORM : LW_SOPHGO_RMS_NORM,
                                .eps = (float)given->eps,
                                .weight_offset = (float)given->weight_offset,
                                .divisor_inverse = (float)(1 / (double)problem->length)};
    return run_norm(context, problem, &args);
}

static lw_status mean_var(const lw_context *context, const lw_problem *problem,
                          const lw_mean_var_args *given) {
    LW_TRY(lw_npu_check_mean_var(DEVICE, problem));
    lw_sophgo_norm_args args = {
        .form = LW_SOPHGO_MEAN_VAR,
        .divisor_inverse = (float)(1 / fmax((double)problem->length - given->correction, 0))};
    return run_norm(context, problem, &args);
}

/* ---- RoPE ------------------------------------------------------------------------------------ */

/* Leaves 2^27 to spare, for a sum of LW_MAX_ROTATION products. */
static float headroom(const uint16_t *matrix, int64_t entries) {
    double largest = 0x1p-26;
    for (int64_t i = 0; i < entries; i++)
        largest = fmax(largest, fabs(lw_read(LW_BF16, &matrix[i])));
    return ldexpf(1, 100 - ilogb(fmin(largest, FLT_MAX)));
}

/* For x in f16, an M that f16 holds exactly takes one product. Any other is in terms of bf16. */
static lw_status send_matrix(job *j, const lw_rotation *rotation, lw_sophgo_rope_args *args) {
    const bool in_f16 = j->call.layout.operand[LW_NPU_X].dtype == LW_F16 &&
                        lw_npu_count_terms(rotation, LW_F16) == 1;
    args->term_dtype = in_f16 ? LW_F16 : LW_BF16;
    args->terms = in_f16 ? 1 : lw_npu_count_terms(rotation, LW_BF16);
    if (!lw_sophgo_plan_rope(j->chip, args))
        return refuse_size(j, "rotation");
    const int64_t n = rotation->length, bytes = args->terms * n * n * (int64_t)sizeof(uint16_t);
    void *terms;
    LW_TRY(lw_npu_make_terms(rotation, (lw_dtype)args->term_dtype, n, args->terms, &terms));
    args->headroom = headroom(terms, n * n);
    const lw_status status = lw_npu_upload(&j->call, terms, bytes, &args->matrix);
    free(terms);
    return status;
}

/* In the cycle model, copies beat the matrix unit even when each moves one element of a row. */
static lw_status turn(job *j, const lw_rotation *rotation, lw_sophgo_rope_args *args) {
    const bool by_matrix = args->run_count < 0;
    if (by_matrix)
        LW_TRY(send_matrix(j, rotation, args));
    const bool planned = by_matrix || lw_sophgo_plan_rope(j->chip, args);
    return launch(j, planned, LW_SOPHGO_ROPE, args, sizeof *args);
}

static lw_status rope(const lw_context *context, const lw_problem *problem,
                      const lw_rope_args *given) {
    LW_TRY(lw_npu_check_rope(DEVICE, problem));
    const lw_rotation *rotation = given->rotation;
    lw_sophgo_rope_args args = {.start = (int32_t)rotation->start,
                                .length = (int32_t)rotation->length,
                                .per_pair = given->per_pair,
                                .moves_straight = rotation->pairing != rotation->output};
    args.run_count = lw_sophgo_find_runs(rotation, args.run);
    if (args.run_count < 0 && (args.per_pair || args.moves_straight))
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "rotation: has %" PRId64
                       " blocks; with per_pair or a change of pairing, the " DEVICE
                       " device takes %d",
                       rotation->block_count, LW_SOPHGO_RUNS / 2);
    job j;
    LW_TRY(open_job(&j, context, problem, given, &args.plan));
    return lw_npu_close(&j.call, turn(&j, rotation, &args));
}

const lw_backend lw_sophgo_backend = {
    .probe = lw_sophgo_probe,
    .allocate = lw_sophgo_allocate,
    .release = lw_sophgo_release,
    .write = lw_sophgo_write,
    .read = lw_sophgo_read,
    .softmax = softmax,
    .norm = norm,
    .mean_var = mean_var,
    .rope = rope,
    .options = 1 << LW_OPTION_SCALE | 1 << LW_OPTION_MASKED_ROWS | 1 << LW_OPTION_EPS |
               1 << LW_OPTION_WEIGHT_OFFSET | 1 << LW_OPTION_CORRECTION | 1 << LW_OPTION_PER_PAIR,
};
