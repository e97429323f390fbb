/* RoPE by a dense matrix on tensor cores. */
#ifndef LW_CUDA_ROPE_DIRECT_H
#define LW_CUDA_ROPE_DIRECT_H

#include "cuda/direct.h"

/* It depends on the row's length and types alone, and takes any layout. */
bool lw_cuda_can_use_tensor_cores(const lw_problem *problem);
lw_status lw_cuda_rotate_by_matrix(lw_cuda_call *call, lw_problem *problem,
                                   const lw_cuda_args *args);

#endif
