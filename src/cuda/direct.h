/* Which rows the direct kernels can reach, and their argument. */
#ifndef LW_CUDA_DIRECT_H
#define LW_CUDA_DIRECT_H

#include "cuda/direct_job.h"
#include "cuda/tier.h"

/* Whether an operand's rows are contiguous, and whether each starts on a 16-byte boundary. */
bool lw_cuda_is_contiguous(const lw_problem *problem, lw_roles role);
bool lw_cuda_is_aligned(const lw_problem *problem, lw_roles role);

/* Of the outer dimensions from `first_dimension` on. */
bool lw_cuda_has_32bit_strides(const lw_problem *problem, int first_dimension);

/* Whether lw_cuda_view can describe the rows of every operand. */
bool lw_cuda_has_direct_rows(const lw_problem *problem);

lw_cuda_divisor lw_cuda_make_divisor(int64_t size);

/* Fills in all but the plan and the order of rows. */
void lw_cuda_describe_direct(const lw_problem *problem, const lw_cuda_args *args,
                             lw_cuda_direct_job *job);

#endif
