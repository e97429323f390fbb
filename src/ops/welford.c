/* Means and variances, at once or from chunks. */
#include "ops/norm.h"

static lw_status reduce_rows(lw_call *call, const lw_mean_var_args *args) {
    LW_TRY(lw_call_require(call, call->backend->mean_var, "mean and variance"));
    LW_TRY(lw_call_option(call, LW_OPTION_CORRECTION, "correction", args->correction != 0));
    call->problem.arithmetic = LW_F64;
    LW_TRY(lw_call_close(call));
    return lw_call_is_empty(call) ? LW_OK
                                  : call->backend->mean_var(call->context, &call->problem, args);
}

static lw_status check_correction(double correction) {
    if (!isfinite(correction))
        return LW_FAIL(LW_ERROR_VALUE, "correction: is %g; expected a finite number", correction);
    return LW_OK;
}

lw_status lw_mean_var(const lw_context *context, const lw_tensor *x, lw_axes axes,
                      double correction, const lw_tensor *mean, const lw_tensor *variance) {
    LW_TRY(check_correction(correction));
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(lw_call_reduce(&call, axes));
    if (mean)
        LW_TRY(lw_call_output(&call, LW_ROLE_MEAN, "mean", mean, LW_FIT_STATISTIC));
    if (variance)
        LW_TRY(lw_call_output(&call, LW_ROLE_VARIANCE, "variance", variance, LW_FIT_STATISTIC));
    return reduce_rows(&call, &(lw_mean_var_args){.correction = correction});
}

lw_status lw_mean_var_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                               double correction, const lw_tensor *mean_gradient,
                               const lw_tensor *variance_gradient, const lw_tensor *x_gradient) {
    LW_TRY(check_correction(correction));
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(lw_call_require(&call, call.backend->mean_var_backward, "gradient of mean_var"));
    LW_TRY(lw_call_option(&call, LW_OPTION_CORRECTION, "correction", correction != 0));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(lw_call_input(&call, LW_ROLE_MEAN, "mean_gradient", mean_gradient, LW_FLOATS,
                         LW_FIT_STATISTIC));
    LW_TRY(lw_call_input(&call, LW_ROLE_VARIANCE, "variance_gradient", variance_gradient, LW_FLOATS,
                         LW_FIT_STATISTIC));
    LW_TRY(lw_call_output(&call, LW_ROLE_OUT, "x_gradient", x_gradient, LW_FIT_WHOLE));
    call.replaceable = 0;
    LW_TRY(lw_call_close(&call));
    const lw_mean_var_args args = {.correction = correction};
    return lw_call_is_empty(&call)
               ? LW_OK
               : call.backend->mean_var_backward(call.context, &call.problem, &args);
}

lw_status lw_welford_update(const lw_context *context, const lw_tensor *chunk, lw_axes axes,
                            lw_welford *state) {
    lw_mean_var_args args = {0};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "chunk", chunk, LW_FLOATS));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(lw_call_state(&call, LW_ROLE_MOMENTS_OUT, "state", state, &args.moments_out));
    LW_TRY(reduce_rows(&call, &args));
    state->count += call.problem.length;
    return LW_OK;
}

/* Opens a call with a state in x's place, whose dimensions are those of one plane. */
static lw_status open_on_state(lw_call *call, const lw_context *context, const char *name,
                               const lw_welford *state, lw_state_args *args) {
    LW_TRY(lw_call_open(call, context, name, state ? &state->moments : NULL, 1 << LW_F64));
    call->dims.rank -= call->dims.rank > 0;
    memmove(call->dims.size, call->dims.size + 1, (size_t)call->dims.rank * sizeof(int64_t));
    return lw_call_state(call, LW_ROLE_X, name, state, args);
}

static lw_status run_on_state(lw_call *call, const lw_welford_args *args) {
    LW_TRY(lw_call_require(call, call->backend->welford, "Welford states"));
    LW_TRY(lw_call_close(call));
    return lw_call_is_empty(call) ? LW_OK
                                  : call->backend->welford(call->context, &call->problem, args);
}

lw_status lw_welford_merge(const lw_context *context, const lw_welford *other, lw_welford *state) {
    lw_welford_args args = {0};
    lw_call call;
    LW_TRY(open_on_state(&call, context, "other", other, &args.x));
    LW_TRY(lw_call_state(&call, LW_ROLE_MOMENTS_OUT, "state", state, &args.moments_out));
    LW_TRY(run_on_state(&call, &args));
    state->count += other->count;
    return LW_OK;
}

lw_status lw_welford_read(const lw_context *context, const lw_welford *state,
                          lw_statistic statistic, double parameter, const lw_tensor *out) {
    if ((unsigned)statistic > LW_RSTD)
        return LW_FAIL(LW_ERROR_VALUE, "statistic: is %d; expected an lw_statistic", statistic);
    if (statistic == LW_VARIANCE)
        LW_TRY(check_correction(parameter));
    if (statistic == LW_RSTD)
        LW_TRY(lw_check_eps(parameter));
    lw_welford_args args = {.statistic = statistic, .parameter = parameter};
    lw_call call;
    LW_TRY(open_on_state(&call, context, "state", state, &args.x));
    LW_TRY(lw_call_output(&call, LW_ROLE_OUT, "out", out, LW_FIT_WHOLE));
    return run_on_state(&call, &args);
}
