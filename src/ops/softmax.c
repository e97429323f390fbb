#include "ops/gradients.h"

static lw_status check_options(const lw_softmax_options *options) {
    if (!isfinite(options->scale))
        return LW_FAIL(LW_ERROR_VALUE, "scale: is %g; expected a finite number", options->scale);
    if (!isfinite(options->softcap) || options->softcap < 0)
        return LW_FAIL(LW_ERROR_VALUE, "softcap: is %g; expected a finite positive number, or none",
                       options->softcap);
    if ((unsigned)options->masked_rows > LW_MASKED_ROWS_ZERO)
        return LW_FAIL(LW_ERROR_VALUE, "masked_rows: is %d; expected NAN (0) or ZERO (1)",
                       options->masked_rows);
    return LW_OK;
}

static lw_status bind_queries(lw_call *call, lw_softmax_args *args) {
    lw_unfolded *dims = &call->dims;
    const int keys = dims->rank - 1, queries = dims->rank - 2;
    if (queries < 0)
        return LW_FAIL(LW_ERROR_SHAPE, "causal: x has rank %d; expected [..., queries, keys]",
                       dims->rank);
    if (dims->reduced != UINT64_C(1) << keys)
        return LW_FAIL(LW_ERROR_VALUE, "causal: needs the last axis, and no other, to be reduced");
    args->first_visible = dims->size[keys] - dims->size[queries] + 1;
    if (dims->size[queries] > 1) { /* a lone query sees every key */
        LW_TRY(lw_call_add_role(call, LW_ROLE_QUERY));
        for (int d = 0; d < dims->rank; d++)
            dims->stride[LW_ROLE_QUERY][d] = d == queries;
    }
    return LW_OK;
}

static const lw_softmax_options defaults = LW_SOFTMAX_OPTIONS_INIT;

/* Takes in all that makes logits of x. */
static lw_status bind_options(lw_call *call, const lw_softmax_options *options,
                              lw_softmax_args *args) {
    LW_TRY(lw_call_option(call, LW_OPTION_SCALE, "scale", options->scale != 1));
    LW_TRY(lw_call_option(call, LW_OPTION_SOFTCAP, "softcap", options->softcap != 0));
    LW_TRY(lw_call_option(call, LW_OPTION_MASKED_ROWS, "masked_rows",
                          options->masked_rows != LW_MASKED_ROWS_NAN));
    args->scale = options->scale;
    args->softcap = options->softcap;
    args->zero_masked_rows = options->masked_rows || options->sink;
    lw_call_allow_for(call, args->scale);
    lw_call_allow_for(call, args->softcap);
    if (args->from_output)
        return LW_OK;
    LW_TRY(lw_call_input(call, LW_ROLE_MASK, "mask", options->mask, LW_FLOATS | 1 << LW_BOOL,
                         LW_FIT_BROADCAST));
    LW_TRY(lw_call_input(call, LW_ROLE_SINK, "sink", options->sink, LW_FLOATS, LW_FIT_PER_ROW));
    return options->causal ? bind_queries(call, args) : LW_OK;
}

static lw_fit fit_of(lw_softmax_output output) {
    return output == LW_LOG_SUM ? LW_FIT_STATISTIC : LW_FIT_WHOLE;
}

static lw_status softmax(const lw_context *context, const lw_tensor *x, lw_axes axes,
                         const lw_softmax_options *options, const lw_tensor *out,
                         lw_softmax_output output) {
    lw_softmax_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &defaults, &completed));
    LW_TRY(check_options(options));
    lw_softmax_args args = {.output = output};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, "x", x, LW_FLOATS));
    LW_TRY(lw_call_require(&call, call.backend->softmax, "softmax"));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(lw_call_output(&call, LW_ROLE_OUT, "out", out, fit_of(output)));
    LW_TRY(bind_options(&call, options, &args));
    LW_TRY(lw_call_close(&call));
    return lw_call_is_empty(&call) ? LW_OK
                                   : call.backend->softmax(call.context, &call.problem, &args);
}

static lw_status backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                          const lw_softmax_options *options, const lw_tensor *out,
                          const lw_gradients *gradients, lw_softmax_output output) {
    lw_softmax_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &defaults, &completed));
    LW_TRY(check_options(options));
    lw_gradients completed_gradients;
    LW_TRY(lw_complete_gradients(&gradients, &completed_gradients));
    if (gradients->sum || gradients->weight || gradients->bias)
        return LW_FAIL(LW_ERROR_VALUE, "gradients: softmax has no sum, weight or bias");
    if (gradients->sink && !options->sink)
        return LW_FAIL(LW_ERROR_VALUE, "sink: is NULL; expected one, as its gradient is asked for");
    lw_softmax_args args = {.output = output,
                            .from_output = out && options->softcap == 0 && !gradients->sink};
    lw_call call;
    LW_TRY(lw_call_open(&call, context, args.from_output ? "out" : "x", args.from_output ? out : x,
                        LW_FLOATS));
    LW_TRY(lw_call_require(&call, call.backend->softmax_backward, "gradient of softmax"));
    LW_TRY(lw_call_reduce(&call, axes));
    LW_TRY(lw_bind_gradients(&call, gradients, fit_of(output), LW_FIT_AFFINE));
    LW_TRY(bind_options(&call, options, &args));
    LW_TRY(lw_call_close(&call));
    if (call.view[LW_ROLE_X]->elements)
        return call.backend->softmax_backward(call.context, &call.problem, &args);
    if (output == LW_LOG_SUM && gradients->sink && call.problem.rows)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "x: has empty rows, whose log-sum is the sink; sum the output's gradient");
    return lw_clear_gradients(&call);
}

lw_status lw_softmax(const lw_context *context, const lw_tensor *x, lw_axes axes,
                     const lw_softmax_options *options, const lw_tensor *out) {
    return softmax(context, x, axes, options, out, LW_PROBABILITIES);
}

lw_status lw_log_softmax(const lw_context *context, const lw_tensor *x, lw_axes axes,
                         const lw_softmax_options *options, const lw_tensor *out) {
    return softmax(context, x, axes, options, out, LW_LOG_PROBABILITIES);
}

lw_status lw_logsumexp(const lw_context *context, const lw_tensor *x, lw_axes axes,
                       const lw_softmax_options *options, const lw_tensor *out) {
    return softmax(context, x, axes, options, out, LW_LOG_SUM);
}

lw_status lw_softmax_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                              const lw_softmax_options *options, const lw_tensor *out,
                              const lw_gradients *gradients) {
    return backward(context, x, axes, options, out, gradients, LW_PROBABILITIES);
}

lw_status lw_log_softmax_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                  const lw_softmax_options *options, const lw_tensor *out,
                                  const lw_gradients *gradients) {
    return backward(context, x, axes, options, out, gradients, LW_LOG_PROBABILITIES);
}

lw_status lw_logsumexp_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                const lw_softmax_options *options, const lw_gradients *gradients) {
    return backward(context, x, axes, options, NULL, gradients, LW_LOG_SUM);
}
