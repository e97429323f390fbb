/* One step of Welford's recurrence in each lane. */
#include "cpu/kernels/spot.h"

INLINE void update(const char *chunk, lw_dtype dtype, float r, lw_lanes in, lw_lanes out,
                   int64_t at, int n) {
    const vec x = v_load(dtype, chunk + at * size_of(dtype), n);
    const vec before = v_load(LW_F32, in.mean + at, n), d = x - before;
    const vec mean = v_fma(d, v_splat(r), before);
    v_store(LW_F32, out.m2 + at, v_fma(d, x - mean, v_load(LW_F32, in.m2 + at, n)), n);
    v_store(LW_F32, out.mean + at, mean, n);
}

void VARIANT(lanes_update)(const void *chunk, lw_dtype dtype, int64_t length, float r,
                           const lw_lanes *in, const lw_lanes *out) {
    const lw_lanes from = *in, to = *out;
    int64_t at = 0;
    for (; at + LANES <= length; at += LANES)
        update(chunk, stored(dtype), r, from, to, at, LANES);
    if (at < length)
        update(chunk, stored(dtype), r, from, to, at, (int)(length - at));
}
