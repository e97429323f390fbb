/* Welford by lanes. */
#include "core/backend.h"
#include "core/dtype.h"
#include "core/error.h"

#include <inttypes.h>

static lw_status check_lanes(const char *name, const lw_lanes *lanes) {
    if (!lanes || (lanes->count > 0 && (!lanes->mean || !lanes->m2)))
        return LW_FAIL(LW_ERROR_VALUE, "%s: is or holds NULL; expected two arrays", name);
    if (lanes->count < 0 || lanes->count > INT64_MAX / 8)
        return LW_FAIL(LW_ERROR_VALUE, "%s: its count is %" PRId64 "; expected 0 to 2^60", name,
                       lanes->count);
    return LW_OK;
}

typedef struct span {
    const void *data;
    size_t bytes;
} span;

static bool overlap(span a, span b) {
    const uintptr_t p = (uintptr_t)a.data, q = (uintptr_t)b.data;
    return a.bytes && b.bytes && p < q + b.bytes && q < p + a.bytes;
}

/* Whether an array that is written shares memory with any but the input that it replaces. */
static bool clashes(span out, span replaced, span other, span chunk) {
    return (out.data != replaced.data && overlap(out, replaced)) || overlap(out, other) ||
           overlap(out, chunk);
}

lw_status lw_lanes_update(const void *chunk, lw_dtype dtype, int64_t length, float r,
                          const lw_lanes *in, lw_other_lanes others, const lw_lanes *out) {
    LW_TRY(check_lanes("in", in));
    LW_TRY(check_lanes("out", out));
    if (out->count != in->count)
        return LW_FAIL(LW_ERROR_SHAPE, "out: has %" PRId64 " lanes; expected in's %" PRId64,
                       out->count, in->count);
    if (!lw_dtype_in(dtype, LW_FLOATS) || dtype == LW_F64)
        return LW_FAIL(LW_ERROR_TYPE, "dtype: is %s; expected f32, f16 or bf16",
                       lw_dtype_name(dtype));
    if (length < 0 || length > in->count)
        return LW_FAIL(LW_ERROR_VALUE, "length: is %" PRId64 "; expected 0 to %" PRId64, length,
                       in->count);
    if (!chunk && length)
        return LW_FAIL(LW_ERROR_VALUE, "chunk: is NULL; expected %" PRId64 " values", length);
    if ((unsigned)others > LW_OTHER_LANES_SKIP)
        return LW_FAIL(LW_ERROR_VALUE, "others: is %d; expected COPY (0) or SKIP (1)", others);

    const size_t bytes = (size_t)in->count * sizeof(float);
    const span values = {chunk, (size_t)(length * lw_dtype_size(dtype))};
    const span mean = {in->mean, bytes}, m2 = {in->m2, bytes};
    const span new_mean = {out->mean, bytes}, new_m2 = {out->m2, bytes};
    if (clashes(new_mean, mean, m2, values) || clashes(new_m2, m2, mean, values) ||
        overlap(new_mean, new_m2))
        return LW_FAIL(LW_ERROR_OVERLAP,
                       "out: overlaps another array; expected in's very arrays, or separate ones");

    LW_TRY(lw_cpu_lanes_update(chunk, dtype, length, r, in, out));
    if (others == LW_OTHER_LANES_COPY && length < in->count) {
        const size_t rest = bytes - (size_t)length * sizeof(float);
        memmove(out->mean + length, in->mean + length, rest);
        memmove(out->m2 + length, in->m2 + length, rest);
    }
    return LW_OK;
}

lw_status lw_lanes_finalize(const lw_lanes *lanes, const lw_lane_counts *counts, float *mean,
                            float *variance) {
    LW_TRY(check_lanes("lanes", lanes));
    if (!counts || !mean || !variance)
        return LW_FAIL(LW_ERROR_VALUE, "%s: is NULL",
                       !counts ? "counts"
                       : !mean ? "mean"
                               : "variance");
    if (!counts->per_lane && (counts->head_lanes < 0 || counts->head_lanes > lanes->count))
        return LW_FAIL(LW_ERROR_VALUE, "counts: head_lanes is %" PRId64 "; expected 0 to %" PRId64,
                       counts->head_lanes, lanes->count);
    for (int64_t j = 0; j < lanes->count; j++)
        if (lw_lane_count(counts, j) < 0)
            return LW_FAIL(LW_ERROR_VALUE,
                           "counts: lane %" PRId64 " has %" PRId64 "; expected 0 or more", j,
                           lw_lane_count(counts, j));
    lw_cpu_lanes_finalize(lanes, counts, mean, variance);
    return LW_OK;
}
