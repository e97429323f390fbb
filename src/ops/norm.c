#include "ops/norm.h"

#include "ops/gradients.h"

#include <inttypes.h>

lw_status lw_check_eps(double eps) {
    if (!isfinite(eps) || eps < 0)
        return LW_FAIL(LW_ERROR_VALUE, "eps: is %g; expected a finite number, 0 or more", eps);
    return LW_OK;
}

lw_status lw_bind_norm_scale(lw_call *call, const lw_norm_options *options, lw_fit fit,
                             lw_norm_args *args) {
    LW_TRY(lw_check_eps(options->eps));
    if (!isfinite(options->weight_offset))
        return LW_FAIL(LW_ERROR_VALUE, "weight_offset: is %g; expected a finite number",
                       options->weight_offset);
    args->eps = options->eps;
    args->weight_offset = options->weight ? options->weight_offset : 0;
    LW_TRY(lw_call_option(call, LW_OPTION_EPS, "eps", args->eps != 0));
    LW_TRY(
        lw_call_option(call, LW_OPTION_WEIGHT_OFFSET, "weight_offset", args->weight_offset != 0));
    lw_call_allow_for(call, args->eps);
    lw_call_allow_for(call, args->weight_offset);
    return lw_call_input(call, LW_ROLE_WEIGHT, "weight", options->weight, LW_FLOATS, fit);
}

static lw_status bind_operands(lw_call *call, const lw_norm_options *options, lw_fit affine,
                               const lw_tensor *out, lw_norm_args *args) {
    LW_TRY(lw_bind_norm_scale(call, options, affine, args));
    LW_TRY(lw_call_input(call, LW_ROLE_BIAS, "bias", options->bias, LW_FLOATS, affine));
    LW_TRY(lw_call_output(call, LW_ROLE_OUT, "out", out, LW_FIT_WHOLE));
    if (options->sum && !options->residual)
        return LW_FAIL(LW_ERROR_VALUE, "residual: is NULL; expected a tensor, since sum is given");
    if (options->residual) {
        LW_TRY(lw_call_input(call, LW_ROLE_RESIDUAL, "residual", options->residual, LW_FLOATS,
                             LW_FIT_WHOLE));
        LW_TRY(lw_call_output(call, LW_ROLE_SUM, "sum", options->sum, LW_FIT_WHOLE));
    }
    return LW_OK;
}

static lw_status refuse_stats(const lw_norm_options *options) {
    if (options->stats || options->stats_out)
        return LW_FAIL(LW_ERROR_VALUE, "%s: is given; only lw_layer_norm takes it",
                       options->stats ? "stats" : "stats_out");
    return LW_OK;
}

static lw_status bind_stats(lw_call *call, const lw_welford *stats, lw_norm_args *args) {
    if (!stats)
        return LW_OK;
    LW_TRY(lw_call_state(call, LW_ROLE_MOMENTS, "stats", stats, &args->moments));
    if (stats->count == 0 && call->view[LW_ROLE_X]->elements)
        return LW_FAIL(LW_ERROR_VALUE, "stats: is empty; update it with each chunk first");
    return LW_OK;
}

static const lw_norm_options centred_defaults = LW_LAYER_NORM_OPTIONS_INIT;
static const lw_norm_options rms_defaults = LW_RMS_NORM_OPTIONS_INIT;

static lw_status run(lw_call *call, const lw_norm_args *args) {
    LW_TRY(lw_call_require(call, call->backend->norm, "norms"));
    LW_TRY(lw_call_close(call));
    return lw_call_is_empty(call) ? LW_OK
                                  : call->backend->norm(call->context, &call->problem, args);
}

lw_status lw_layer_norm(const lw_context *context, const lw_tensor *x, lw_axes axes,
                        const lw_norm_options *options, const lw_tensor *out) {
    lw_norm_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &centred_defaults, &completed));
    lw_norm_args args = {.centred = true};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(bind_operands(&call, options, LW_FIT_AFFINE, out, &args));
    LW_TRY(bind_stats(&call, options->stats, &args));
    lw_welford empty = {0}; /* for the rows to merge into */
    if (options->stats_out) {
        empty.moments = options->stats_out->moments;
        LW_TRY(lw_call_state(&call, LW_ROLE_MOMENTS_OUT, "stats_out", &empty, &args.moments_out));
    }
    LW_TRY(run(&call, &args));
    if (options->stats_out)
        options->stats_out->count = options->stats ? options->stats->count : call.problem.length;
    return LW_OK;
}

lw_status lw_rms_norm(const lw_context *context, const lw_tensor *x, lw_axes axes,
                      const lw_norm_options *options, const lw_tensor *out) {
    lw_norm_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &rms_defaults, &completed));
    lw_norm_args args = {.centred = false};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(bind_operands(&call, options, LW_FIT_AFFINE, out, &args));
    LW_TRY(refuse_stats(options));
    return run(&call, &args);
}

static lw_status check_groups(const lw_tensor *x, int64_t groups) {
    if (x->rank < 2)
        return LW_FAIL(LW_ERROR_SHAPE, "x: has shape %s; expected [N, C, ...]",
                       lw_format_shape(x->rank, x->shape).text);
    if (groups < 1 || x->shape[1] % groups)
        return LW_FAIL(LW_ERROR_VALUE,
                       "groups: is %" PRId64 "; expected a positive divisor of the %" PRId64
                       " channels",
                       groups, x->shape[1]);
    return LW_OK;
}

/* Views [N, C, ...] as [N, groups, ..., C / groups], and reduces all but the first two. */
static void split_channels(lw_call *call, int64_t groups) {
    lw_unfolded *dims = &call->dims;
    const int members = dims->rank++;
    groups = dims->size[1] ? groups : 1;
    dims->size[members] = dims->size[1] / groups;
    dims->size[1] = groups;
    LW_EACH_ROLE(role, call->problem.roles) {
        dims->stride[role][members] = dims->stride[role][1];
        dims->stride[role][1] *= dims->size[members];
    }
    dims->reduced = (UINT64_C(1) << dims->rank) - 4;
}

lw_status lw_group_norm(const lw_context *context, const lw_tensor *x, int64_t groups,
                        const lw_norm_options *options, const lw_tensor *out) {
    lw_norm_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &centred_defaults, &completed));
    lw_norm_args args = {.centred = true};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(check_groups(x, groups));
    LW_TRY(bind_operands(&call, options, LW_FIT_CHANNELS, out, &args));
    LW_TRY(refuse_stats(options));
    split_channels(&call, groups);
    return run(&call, &args);
}

/* ---- Backward -------------------------------------------------------------------------------- */

static lw_status bind_backward(lw_call *call, const lw_norm_options *options, lw_fit affine,
                               const lw_gradients *gradients, lw_norm_args *args) {
    LW_TRY(lw_call_require(call, call->backend->norm_backward, "gradient of norms"));
    lw_gradients completed_gradients;
    LW_TRY(lw_complete_gradients(&gradients, &completed_gradients));
    if (gradients->mask || gradients->sink)
        return LW_FAIL(LW_ERROR_VALUE, "gradients: a norm has no mask or sink");
    LW_TRY(lw_bind_norm_scale(call, options, affine, args));
    return lw_bind_gradients(call, gradients, LW_FIT_WHOLE, affine);
}

static lw_status run_backward(lw_call *call, const lw_norm_args *args) {
    LW_TRY(lw_call_close(call));
    return call->view[LW_ROLE_X]->elements
               ? call->backend->norm_backward(call->context, &call->problem, args)
               : lw_clear_gradients(call);
}

static lw_status backward_on_axes(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                  const lw_norm_options *options, const lw_gradients *gradients,
                                  bool centred) {
    const lw_norm_options *defaults = centred ? &centred_defaults : &rms_defaults;
    lw_norm_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, defaults, &completed));
    lw_norm_args args = {.centred = centred};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(bind_backward(&call, options, LW_FIT_AFFINE, gradients, &args));
    LW_TRY(centred ? bind_stats(&call, options->stats, &args) : refuse_stats(options));
    return run_backward(&call, &args);
}

lw_status lw_layer_norm_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                 const lw_norm_options *options, const lw_gradients *gradients) {
    return backward_on_axes(context, x, axes, options, gradients, true);
}

lw_status lw_rms_norm_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                               const lw_norm_options *options, const lw_gradients *gradients) {
    return backward_on_axes(context, x, axes, options, gradients, false);
}

lw_status lw_group_norm_backward(const lw_context *context, const lw_tensor *x, int64_t groups,
                                 const lw_norm_options *options, const lw_gradients *gradients) {
    lw_norm_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &centred_defaults, &completed));
    lw_norm_args args = {.centred = true};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(check_groups(x, groups));
    LW_TRY(bind_backward(&call, options, LW_FIT_CHANNELS, gradients, &args));
    LW_TRY(refuse_stats(options));
    split_channels(&call, groups);
    return run_backward(&call, &args);
}
