/* How a row is cut among threads and blocks. That fixes the order of its sums, so it depends only
 * on the GPU, and on the row's length, strides and types. */
#ifndef LW_CUDA_TIER_H
#define LW_CUDA_TIER_H

#include "cuda/task.h"

/* Packs for each thread. The most keeps its running sum within the error bounds. */
enum { LW_USUAL_PACKS = 12, LW_MOST_PACKS = 16 };

/* The rows whose gradients a thread adds up in turn, which bounds that sum's error. */
enum { LW_MAX_SUMMED_ROWS = 32 };

/* A dense run of this many columns is worth moving by itself, and not with other rows'. */
enum { LW_LONG_RUN = LW_BLOCK_THREADS };

typedef struct lw_cuda_tier {
    int64_t team;    /* threads for each slice of a row */
    int64_t slice;   /* its columns */
    int64_t slices;  /* of a row */
    bool on_chip;    /* they are in one block or one cluster, so the row is read once */
    int64_t abreast; /* rows that a tile needs to use the memory lines that it touches */
} lw_cuda_tier;

lw_cuda_tier lw_cuda_choose_tier(const lw_cuda_gpu *gpu, const lw_problem *problem,
                                 const lw_cuda_task *task);

static inline uint8_t lw_log2(int64_t power) { return (uint8_t)__builtin_ctzll((uint64_t)power); }

static inline int64_t lw_power_above(int64_t n) {
    return n <= 1 ? 1 : INT64_C(2) << (63 - __builtin_clzll((uint64_t)n - 1));
}

#endif
