#include "ops/norm.h"
#include "ops/rotation.h"

#include <inttypes.h>

static lw_status check_width(const lw_view *table, const lw_rope_args *args) {
    const lw_tensor *tensor = table->tensor;
    const int64_t length = args->rotation->length, width = args->per_pair ? length / 2 : length;
    const int64_t given = tensor->rank ? tensor->shape[tensor->rank - 1] : -1;
    if (given == width)
        return LW_OK;
    const char *hint = args->per_pair ? "pair" : "turned element";
    if (given == length / 2 && args->rotation->form == LW_PAIRS)
        hint = "turned element, or else pass per_pair";
    return LW_FAIL(LW_ERROR_SHAPE,
                   "%s: has shape %s; expected a last axis of %" PRId64 ", an entry for each %s",
                   table->name, lw_format_shape(tensor->rank, tensor->shape).text, width, hint);
}

/* With positions, a table is the same for every row of x, and `*row_stride` steps through it. */
static lw_status bind_table(lw_call *call, lw_role role, const char *name, const lw_tensor *table,
                            const lw_rope_args *args, int64_t *row_stride) {
    LW_TRY(lw_call_admit(call, role, name, table, LW_FLOATS));
    const lw_view *view = call->view[role];
    LW_TRY(check_width(view, args));
    const int last = table->rank - 1;
    if (lw_has(&call->problem, LW_ROLE_POSITIONS)) {
        const int64_t rows = call->view[LW_ROLE_COS]->tensor->shape[0];
        if (table->rank != 2 || table->shape[0] != rows)
            return LW_FAIL(LW_ERROR_SHAPE,
                           "%s: has shape %s; with positions, expected [P, width] for both tables",
                           name, lw_format_shape(table->rank, table->shape).text);
        *row_stride = view->stride[0];
        LW_TRY(lw_call_align(call, role, 0, 0, LW_FIT_BROADCAST));
    } else {
        LW_TRY(lw_call_align(call, role, 0, last, LW_FIT_KEPT));
    }
    call->dims.stride[role][call->dims.rank - 1] = view->stride[last];
    return LW_OK;
}

/* What a call may have to make for lw_rope_args.rotation to point at. */
typedef struct rotation_storage {
    lw_rotation borrowed;
    lw_rotation *allocated;
} rotation_storage;

static lw_status bind_matrix(const lw_call *call, const lw_tensor *matrix,
                             rotation_storage *storage, lw_rope_args *args) {
    if (args->rotation)
        return LW_FAIL(LW_ERROR_VALUE, "matrix: is given with rotation; expected only one of them");
    const lw_device_kind device = call->view[LW_ROLE_X]->tensor->device.kind;
    if (device != LW_CPU && !call->backend->reads_device_matrix)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "matrix: is not supported on %s; pass a rotation prepared from it",
                       lw_device_name(device));
    lw_view view;
    LW_TRY(lw_view_matrix(&view, "matrix", matrix));
    LW_TRY(lw_call_check_extra_input(call, &view));
    const int64_t dim = call->dims.size[call->dims.rank - 1];
    if (matrix->shape[0] != dim)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "matrix: has %" PRId64 " rows; expected the size of x's last axis, %" PRId64,
                       matrix->shape[0], dim);
    if (device == LW_CPU) {
        LW_TRY(lw_rotation_from_matrix(matrix, &storage->allocated));
        args->rotation = storage->allocated;
        return LW_OK;
    }
    if (args->per_pair)
        return LW_FAIL(LW_ERROR_VALUE,
                       "per_pair: a matrix in device memory is applied as a dense product; pass "
                       "tables with an entry for each element, or a prepared rotation");
    storage->borrowed = (lw_rotation){.form = LW_DENSE, .dim = dim, .length = dim};
    args->rotation = &storage->borrowed;
    args->matrix.data = matrix->data;
    args->matrix.dtype = matrix->dtype;
    args->matrix.row_stride = view.stride[0];
    args->matrix.column_stride = view.stride[1];
    return LW_OK;
}

static lw_status bind_rotation(const lw_call *call, const lw_rope_options *options,
                               rotation_storage *storage, lw_rope_args *args) {
    const lw_tensor *x = call->view[LW_ROLE_X]->tensor;
    const int64_t *dim = &x->shape[x->rank - 1];
    if (options->matrix)
        LW_TRY(bind_matrix(call, options->matrix, storage, args));
    LW_TRY(lw_choose_rotation("x", dim, options->pairing, &storage->borrowed, &args->rotation));
    if (args->rotation->dim != *dim)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "rotation: is for %" PRId64 " elements; expected x's %" PRId64,
                       args->rotation->dim, *dim);
    if (*dim > LW_MAX_ROTATION)
        return LW_FAIL(LW_ERROR_SHAPE, "x: has a last axis of %" PRId64 "; expected at most %d",
                       *dim, LW_MAX_ROTATION);
    if (args->per_pair && args->rotation->form != LW_PAIRS)
        return LW_FAIL(LW_ERROR_VALUE,
                       "per_pair: the matrix is not half-split or interleaved; pass "
                       "tables with an entry for each element");
    return LW_OK;
}

static lw_status run_rope(const lw_context *context, const lw_tensor *x,
                          const lw_norm_options *norm, const lw_tensor *cos, const lw_tensor *sin,
                          const lw_rope_options *options, const lw_tensor *out, bool backward,
                          rotation_storage *storage) {
    lw_call call;
    LW_TRY(lw_call_open(&call, context, backward ? "out_gradient" : "x", x, LW_FLOATS));
    lw_status (*const run)(const lw_context *, const lw_problem *, const lw_rope_args *) =
        backward ? call.backend->rope_backward : call.backend->rope;
    LW_TRY(lw_call_require(&call, run, backward ? "gradient of RoPE" : "RoPE"));
    LW_TRY(lw_call_option(&call, LW_OPTION_PER_PAIR, "per_pair", options->per_pair));
    LW_TRY(lw_call_option(&call, LW_OPTION_FUSED_NORM, "norm", norm));
    if (x->rank == 0)
        return LW_FAIL(LW_ERROR_SHAPE, "x: has no axis; expected a last one to turn");
    LW_TRY(lw_call_reduce(&call, LW_AXIS(-1)));
    LW_TRY(lw_call_output(&call, LW_ROLE_OUT, backward ? "x_gradient" : "out", out, LW_FIT_WHOLE));

    lw_rope_args args = {.rotation = options->rotation, .per_pair = options->per_pair};
    LW_TRY(bind_rotation(&call, options, storage, &args));
    LW_TRY(lw_call_input(&call, LW_ROLE_POSITIONS, "positions", options->positions, LW_INTEGERS,
                         LW_FIT_KEPT));
    LW_TRY(bind_table(&call, LW_ROLE_COS, "cos", cos, &args, &args.cos_row_stride));
    LW_TRY(bind_table(&call, LW_ROLE_SIN, "sin", sin, &args, &args.sin_row_stride));
    args.table_rows = cos->shape[0];

    lw_norm_args norm_args = {.centred = false};
    if (norm) {
        LW_TRY(lw_bind_norm_scale(&call, norm, LW_FIT_AFFINE, &norm_args));
        if (norm->bias || norm->residual || norm->sum || norm->stats || norm->stats_out)
            return LW_FAIL(LW_ERROR_VALUE, "norm: may give only eps, weight and weight_offset");
        args.norm = &norm_args;
    }
    LW_TRY(lw_call_close(&call));
    return lw_call_is_empty(&call) ? LW_OK : run(call.context, &call.problem, &args);
}

static lw_status rope(const lw_context *context, const lw_tensor *x, const lw_norm_options *norm,
                      const lw_tensor *cos, const lw_tensor *sin, const lw_rope_options *options,
                      const lw_tensor *out, bool backward) {
    static const lw_rope_options defaults = LW_ROPE_OPTIONS_INIT;
    lw_rope_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &defaults, &completed));
    rotation_storage storage;
    storage.allocated = NULL;
    const lw_status status = run_rope(context, x, norm, cos, sin, options, out, backward, &storage);
    if (storage.allocated)
        lw_rotation_destroy(storage.allocated);
    return status;
}

lw_status lw_rope(const lw_context *context, const lw_tensor *x, const lw_tensor *cos,
                  const lw_tensor *sin, const lw_rope_options *options, const lw_tensor *out) {
    return rope(context, x, NULL, cos, sin, options, out, false);
}

lw_status lw_rms_norm_rope(const lw_context *context, const lw_tensor *x,
                           const lw_norm_options *norm, const lw_tensor *cos, const lw_tensor *sin,
                           const lw_rope_options *options, const lw_tensor *out) {
    static const lw_norm_options defaults = LW_RMS_NORM_OPTIONS_INIT;
    lw_norm_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("norm", norm, &defaults, &completed));
    return rope(context, x, norm, cos, sin, options, out, false);
}

lw_status lw_rope_backward(const lw_context *context, const lw_tensor *out_gradient,
                           const lw_tensor *cos, const lw_tensor *sin,
                           const lw_rope_options *options, const lw_tensor *x_gradient) {
    return rope(context, out_gradient, NULL, cos, sin, options, x_gradient, true);
}
