/* A rotation in the forms that the kernels read, in device memory. */
#ifndef LW_CUDA_ROTATION_TABLES_H
#define LW_CUDA_ROTATION_TABLES_H

#include "cuda/call.h"

/* For a signed permutation: makes operands of the maps in job.h that are not the identity, and
 * gives their roles. */
lw_status lw_cuda_bind_maps(const lw_cuda_call *call, lw_problem *problem, const lw_rope_args *args,
                            bool backward, lw_roles *maps);

/* For a dense rotation: the caller's matrix where it lies, or else the rotation's copy. */
lw_status lw_cuda_get_matrix(const lw_cuda_call *call, const lw_problem *problem,
                             const lw_rope_args *args, bool backward, lw_cuda_matrix *matrix);

#endif
