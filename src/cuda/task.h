/* An operator's request to the skeleton kernel. */
#ifndef LW_CUDA_TASK_H
#define LW_CUDA_TASK_H

#include "core/dtype.h"
#include "cuda/call.h"

typedef struct lw_cuda_task {
    const lw_cuda_operator *kernels;
    lw_cuda_args args;
    lw_roles read, written; /* the roles with a plane; any other operand has one value a row */
    bool works;             /* there is a plane for LW_ROLE_WORK */
    bool has_statistics;    /* they are given, so the slices of a row have nothing to merge */
    /* A plane may overwrite that of another role, if their elements are of one size. */
    lw_roles over_x, over_residual;
    int32_t width[LW_PLANE_ROLES]; /* as in lw_cuda_operand */
    lw_roles looked_up;
} lw_cuda_task;

static inline lw_roles lw_cuda_planes(const lw_cuda_task *task) {
    return task->read | task->written | (lw_roles)task->works << LW_ROLE_WORK;
}

static inline lw_dtype lw_cuda_plane_type(const lw_problem *problem, lw_roles role) {
    return role == LW_ROLE_WORK ? problem->arithmetic : problem->operand[role].dtype;
}

/* The role whose memory a plane uses. */
static inline lw_roles lw_cuda_host(const lw_problem *problem, const lw_cuda_task *task,
                                    lw_roles role) {
    const lw_roles host = task->over_x >> role & 1          ? LW_ROLE_X
                          : task->over_residual >> role & 1 ? LW_ROLE_RESIDUAL
                                                            : role;
    return lw_dtype_size(lw_cuda_plane_type(problem, host)) ==
                   lw_dtype_size(lw_cuda_plane_type(problem, role))
               ? host
               : role;
}

/* An operand in scratch with `width` values for each row. */
lw_operand lw_cuda_take_rows(lw_cuda_call *call, const lw_problem *problem, lw_dtype dtype,
                             int64_t width);

/* Runs a task, and finishes the sums of its gradients. */
lw_status lw_cuda_run_task(lw_cuda_call *call, const lw_problem *problem, const lw_cuda_task *task);

/* Writes the sum of each row of X to OUT. */
lw_status lw_cuda_sum_rows(lw_cuda_call *call, const lw_problem *problem);

#endif
