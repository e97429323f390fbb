#include "ops/call.h"
#include "ops/rotation.h"

#include <inttypes.h>

/* Makes the call's dimensions those of a table: the positions', with the row in the sections'
 * place. */
static lw_status shape_tables(lw_call *call, const lw_rope_tables_options *options,
                              const int64_t *dim, lw_rope_tables_args *args) {
    const lw_tensor *positions = call->view[LW_ROLE_X]->tensor;
    lw_unfolded *dims = &call->dims;
    int64_t in_sections;
    LW_TRY(lw_sum_widths("sections", options->sections, options->section_count, &in_sections));
    args->sections = in_sections ? options->sections : dim;
    args->section_count = in_sections ? options->section_count : 1;
    if (in_sections) {
        if (in_sections != *dim)
            return LW_FAIL(LW_ERROR_VALUE,
                           "sections: add up to %" PRId64 "; expected dim, %" PRId64, in_sections,
                           *dim);
        if (dims->rank == 0 || dims->size[dims->rank - 1] != args->section_count)
            return LW_FAIL(LW_ERROR_SHAPE,
                           "positions: has shape %s; expected a last axis of %" PRId64
                           ", a position for each section",
                           lw_format_shape(positions->rank, positions->shape).text,
                           args->section_count);
        args->section_stride = dims->stride[LW_ROLE_X][--dims->rank];
    }
    const int row = dims->rank++;
    dims->size[row] = args->per_pair ? *dim / 2 : *dim;
    dims->stride[LW_ROLE_X][row] = 0;
    dims->reduced = UINT64_C(1) << row;
    return LW_OK;
}

static lw_status bind_frequencies(lw_call *call, const lw_tensor *frequencies, int64_t pairs,
                                  lw_rope_tables_args *args) {
    LW_TRY(lw_call_admit(call, LW_ROLE_FREQUENCIES, "frequencies", frequencies, LW_FLOATS));
    if (frequencies->rank != 1 || frequencies->shape[0] != pairs)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "frequencies: has shape %s; expected [%" PRId64 "], one for each pair",
                       lw_format_shape(frequencies->rank, frequencies->shape).text, pairs);
    args->frequency_stride = call->view[LW_ROLE_FREQUENCIES]->stride[0];
    return lw_call_align(call, LW_ROLE_FREQUENCIES, 0, 0, LW_FIT_BROADCAST);
}

lw_status lw_rope_tables(const lw_context *context, const lw_tensor *positions, int64_t dim,
                         const lw_rope_tables_options *options, const lw_tensor *cos,
                         const lw_tensor *sin) {
    static const lw_rope_tables_options defaults = LW_ROPE_TABLES_OPTIONS_INIT;
    lw_rope_tables_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &defaults, &completed));
    if (!isfinite(options->base) || options->base <= 0)
        return LW_FAIL(LW_ERROR_VALUE, "base: is %g; expected a finite positive number",
                       options->base);
    lw_rotation whole;
    lw_rope_tables_args args = {
        .rotation = options->rotation, .per_pair = options->per_pair, .base = options->base};
    LW_TRY(lw_choose_rotation("dim", &dim, options->pairing, &whole, &args.rotation));
    if (args.rotation->form != LW_PAIRS)
        return LW_FAIL(LW_ERROR_VALUE, "rotation: the matrix is not half-split or interleaved, so "
                                       "it has no pairs to give frequencies to");
    if (args.rotation->length != dim)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "dim: is %" PRId64 "; expected the %" PRId64 " that the rotation turns", dim,
                       args.rotation->length);

    lw_call call;
    LW_TRY(lw_call_open(&call, context, "positions", positions, LW_FLOATS | LW_INTEGERS));
    LW_TRY(lw_call_require(&call, call.backend->rope_tables, "rope_tables"));
    LW_TRY(shape_tables(&call, options, &dim, &args));
    LW_TRY(lw_call_output(&call, LW_ROLE_COS, "cos", cos, LW_FIT_WHOLE));
    LW_TRY(lw_call_output(&call, LW_ROLE_SIN, "sin", sin, LW_FIT_WHOLE));
    if (options->frequencies)
        LW_TRY(bind_frequencies(&call, options->frequencies, dim / 2, &args));
    call.problem.arithmetic = LW_F64;
    LW_TRY(lw_call_close(&call));
    return lw_call_is_empty(&call) ? LW_OK
                                   : call.backend->rope_tables(call.context, &call.problem, &args);
}
