/* One call's work on a stream: its scratch and its launches. */
#ifndef LW_CUDA_CALL_H
#define LW_CUDA_CALL_H

#include "cuda/device.h"

typedef struct lw_cuda_call {
    int32_t device;
    const lw_cuda_gpu *gpu;
    cudaStream_t stream;
    char *scratch; /* NULL until the call is known to need some */
    size_t taken;
} lw_cuda_call;

typedef lw_status lw_cuda_steps(lw_cuda_call *call, const lw_problem *problem, const void *args);

/* Runs `steps` on the problem's device and the context's stream. If they take scratch, which they
 * must start to do before their first launch, that run only adds it up, and a second does the work.
 * So a call that cannot have its scratch has written nothing. */
lw_status lw_cuda_run(const lw_context *context, const lw_problem *problem, const void *args,
                      lw_cuda_steps *steps);

/* Rejects an address that is not a multiple of its element's size. */
lw_status lw_cuda_check_address(const void *data, lw_dtype dtype);

/* NULL in a run that only adds up. */
void *lw_cuda_take(lw_cuda_call *call, int64_t bytes);

static inline bool lw_cuda_is_counting(const lw_cuda_call *call) {
    return call->taken && !call->scratch;
}

typedef struct lw_cuda_grid {
    int64_t blocks, threads, shared_bytes, cluster;
} lw_cuda_grid;

lw_status lw_cuda_launch(const lw_cuda_call *call, const void *kernel, lw_cuda_grid grid,
                         const void *argument);

/* For a kernel that goes through `count` items with any grid. */
lw_status lw_cuda_launch_items(const lw_cuda_call *call, const void *kernel, int64_t count,
                               const void *argument);

static inline const void *lw_cuda_kernel_for(lw_cuda_kernel kernel, const lw_problem *problem) {
    return problem->arithmetic == LW_F64 ? kernel.f64 : kernel.f32;
}

#endif
