/* Which rows go to which block. No row's bits depend on it. */
#ifndef LW_CUDA_TILING_H
#define LW_CUDA_TILING_H

#include "cuda/tier.h"

typedef struct lw_cuda_tiling {
    lw_cuda_tier tier;
    lw_roles summed;       /* the planes that add up over a block's tiles */
    int repeated;          /* how many leading dimensions the retained operands broadcast along */
    int64_t rows, threads; /* of a tile, and of a block */
    int64_t period;        /* as in lw_cuda_job */
} lw_cuda_tiling;

/* Groups rows into tiles, and tiles into blocks. It may reorder the problem's kept dimensions. */
lw_cuda_tiling lw_cuda_choose_tiling(const lw_cuda_gpu *gpu, lw_problem *problem,
                                     const lw_cuda_task *task, lw_roles summed);

/* Makes a set of outer dimensions the leading ones, and returns how many lead. Those from `movable`
 * on stay where they are. */
int lw_cuda_lead_with(lw_problem *problem, unsigned dimensions, int movable);

/* The bytes from one row of a role's plane to the next, if it has several. */
int64_t lw_cuda_pitch(const lw_problem *problem, const lw_cuda_task *task,
                      const lw_cuda_tiling *tiling, lw_roles role);

/* Whether an input's plane can serve several rows: the first `dimensions` do not move it. */
bool lw_cuda_repeats(const lw_problem *problem, const lw_cuda_task *task, lw_roles role,
                     int dimensions);

#endif
