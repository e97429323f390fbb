/* Copies and conversions of boxes of any rank, by the kernel for two dimensions. */
#ifndef LW_CPU_MOVE_H
#define LW_CPU_MOVE_H

#include "cpu/isa.h"

typedef struct lw_place {
    char *data;
    lw_dtype dtype;
    int64_t stride[LW_DIMS]; /* in bytes */
} lw_place;

void lw_move(const lw_isa *isa, int rank, const int64_t *count, const lw_place *from,
             const lw_place *to, bool stream);

/* Converts `count` neighbouring elements. */
static inline void lw_move_line(const lw_isa *isa, int64_t count, lw_grid from, lw_grid to) {
    lw_kernels_for(isa, LW_F32, from.dtype, to.dtype)
        ->move((const int64_t[]){1, count}, &from, &to);
}

/* From this many bytes on, the partial cache lines at the ends of a run cost little. */
enum { LW_LONG_RUN = 1024 };

/* Whether runs of `bytes` at this address and pitch hold enough whole cache lines to stream. */
static inline bool lw_worth_streaming(const char *data, int64_t pitch, int64_t bytes) {
    return bytes >= LW_LONG_RUN ||
           ((uintptr_t)data | (uintptr_t)pitch | (uintptr_t)bytes) % LW_CACHE_LINE == 0;
}

#endif
