#include "ops/rotation.h"

#include "core/control.h"
#include "core/overlap.h"
#include "ops/call.h"

#include <inttypes.h>
#include <stdlib.h>

static lw_status check_paired_length(const char *name, int64_t length) {
    if (length < 0 || length % 2 || length > LW_MAX_ROTATION)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "%s: has %" PRId64 " elements to turn; expected an even number up to %d",
                       name, length, LW_MAX_ROTATION);
    return LW_OK;
}

lw_status lw_sum_widths(const char *name, const int64_t *widths, int64_t count, int64_t *sum) {
    if (count < 0 || count > LW_MAX_ROTATION / 2 || (count && !widths))
        return LW_FAIL(LW_ERROR_VALUE,
                       "%s: has a count of %" PRId64 "; expected 0 to %d, and that many widths",
                       name, count, LW_MAX_ROTATION / 2);
    *sum = 0;
    for (int64_t i = 0; i < count; i++) {
        if (widths[i] < 2 || widths[i] % 2 || widths[i] > LW_MAX_ROTATION)
            return LW_FAIL(LW_ERROR_VALUE,
                           "%s: has a width of %" PRId64 "; expected even ones from 2 to %d", name,
                           widths[i], LW_MAX_ROTATION);
        *sum += widths[i];
    }
    return LW_OK;
}

static lw_status check_pairing(const char *name, lw_pairing pairing) {
    if ((unsigned)pairing > LW_INTERLEAVED)
        return LW_FAIL(LW_ERROR_VALUE, "%s: is %d; expected LW_HALF or LW_INTERLEAVED", name,
                       pairing);
    return LW_OK;
}

lw_status lw_choose_rotation(const char *name, const int64_t *dim, lw_pairing pairing,
                             lw_rotation *whole, const lw_rotation **rotation) {
    if (*rotation)
        return LW_OK;
    LW_TRY(check_pairing("pairing", pairing));
    LW_TRY(check_paired_length(name, *dim));
    *whole = lw_whole_rotation(dim, pairing);
    *rotation = whole;
    return LW_OK;
}

static lw_status hand_over(lw_rotation *made, lw_rotation **rotation) {
    if (!made)
        return LW_FAIL(LW_ERROR_MEMORY, "rotation: there is no memory for it");
    if (!rotation) {
        free(made);
        return LW_FAIL(LW_ERROR_VALUE, "rotation: is NULL; expected a place for the result");
    }
    *rotation = made;
    return LW_OK;
}

lw_status lw_rotation_create(int64_t dim, const lw_rotation_options *options,
                             lw_rotation **rotation) {
    static const lw_rotation_options defaults = LW_ROTATION_OPTIONS_INIT;
    lw_rotation_options completed;
    LW_TRY(LW_COMPLETE_STRUCT("options", options, &defaults, &completed));
    LW_TRY(check_pairing("pairing", options->pairing));
    if (options->output != LW_AS_READ)
        LW_TRY(check_pairing("output", options->output));
    if (dim < 0)
        return LW_FAIL(LW_ERROR_VALUE, "dim: is %" PRId64 "; expected 0 or more", dim);
    if (options->start < 0 || options->start > dim)
        return LW_FAIL(LW_ERROR_VALUE, "start: is %" PRId64 "; expected 0 to %" PRId64,
                       options->start, dim);

    int64_t length = options->length, in_blocks;
    LW_TRY(lw_sum_widths("blocks", options->blocks, options->block_count, &in_blocks));
    const char *source = length != -1 ? "length" : in_blocks ? "blocks" : "dim";
    if (length == -1)
        length = in_blocks ? in_blocks : dim - options->start;
    LW_TRY(check_paired_length(source, length));
    if (length > dim - options->start)
        return LW_FAIL(LW_ERROR_VALUE,
                       "%s: has %" PRId64 " elements to turn; only %" PRId64 " follow the start",
                       source, length, dim - options->start);
    if (in_blocks && in_blocks != length)
        return LW_FAIL(LW_ERROR_VALUE,
                       "blocks: add up to %" PRId64 "; expected the length, %" PRId64, in_blocks,
                       length);

    lw_rotation pairs = lw_whole_rotation(&length, options->pairing);
    pairs.dim = dim;
    pairs.start = options->start;
    pairs.output = options->output == LW_AS_READ ? options->pairing : options->output;
    /* Interleaved pairs are the same however the range is cut. */
    if (in_blocks && (pairs.pairing == LW_HALF || pairs.output == LW_HALF)) {
        pairs.blocks = options->blocks;
        pairs.block_count = options->block_count;
    }
    return hand_over(lw_copy_pairs(&pairs), rotation);
}

lw_status lw_view_matrix(lw_view *view, const char *name, const lw_tensor *matrix) {
    LW_TRY(lw_view_init(view, name, matrix, LW_FLOATS));
    if (matrix->rank != 2 || matrix->shape[0] != matrix->shape[1] ||
        matrix->shape[0] > LW_MAX_ROTATION)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "%s: has shape %s; expected a square matrix of up to %d rows", name,
                       lw_format_shape(matrix->rank, matrix->shape).text, LW_MAX_ROTATION);
    return LW_OK;
}

static lw_status view_host_matrix(lw_view *view, const char *name, const lw_tensor *matrix) {
    LW_TRY(lw_view_matrix(view, name, matrix));
    if (matrix->device.kind != LW_CPU || matrix->device.index)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: is on a device; expected host memory", name);
    return LW_OK;
}

lw_status lw_rotation_from_matrix(const lw_tensor *matrix, lw_rotation **rotation) {
    lw_view view;
    LW_TRY(view_host_matrix(&view, "matrix", matrix));
    const lw_control host = lw_control_enter(false);
    lw_rotation *made = lw_analyse_matrix(&view);
    lw_control_leave(host);
    return hand_over(made, rotation);
}

int64_t lw_rotation_length(const lw_rotation *rotation) { return rotation ? rotation->length : 0; }

lw_status lw_rotation_matrix(const lw_rotation *rotation, const lw_tensor *out) {
    if (!rotation)
        return LW_FAIL(LW_ERROR_VALUE, "rotation: is NULL; expected a prepared rotation");
    if (rotation->pairing != rotation->output)
        return LW_FAIL(LW_ERROR_VALUE,
                       "rotation: writes another pairing than it reads, which no one matrix says");
    lw_view view;
    LW_TRY(view_host_matrix(&view, "out", out));
    if (out->shape[0] != rotation->length)
        return LW_FAIL(LW_ERROR_SHAPE, "out: has %" PRId64 " rows; expected %" PRId64,
                       out->shape[0], rotation->length);
    if (lw_view_overlaps_itself(&view))
        return LW_FAIL(LW_ERROR_OVERLAP, "out: its strides make elements share memory");
    const lw_control host = lw_control_enter(false);
    lw_write_matrix(rotation, &view);
    lw_control_leave(host);
    return LW_OK;
}

void lw_rotation_destroy(lw_rotation *rotation) {
    for (lw_rotation_attachment *next = rotation ? *rotation->attachments : NULL; next;) {
        lw_rotation_attachment *attachment = next;
        next = next->next;
        attachment->release(attachment);
    }
    free(rotation);
}
