/* Turns a problem into a job, and the grid to launch it on. */
#ifndef LW_CUDA_PLAN_H
#define LW_CUDA_PLAN_H

#include "cuda/tiling.h"

/* Whether one stride steps through the dimensions [first, end). */
bool lw_cuda_is_even(const lw_problem *problem, const int64_t *stride, int first, int end);

/* For a kernel with no planes. */
void lw_cuda_describe(const lw_problem *problem, const lw_cuda_args *args, lw_cuda_job *job);

lw_cuda_grid lw_cuda_plan(const lw_problem *problem, const lw_cuda_task *task,
                          const lw_cuda_tiling *tiling, lw_cuda_job *job);

#endif
