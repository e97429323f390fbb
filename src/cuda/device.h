/* GPUs: which can serve, what they hold, and their memory. */
#ifndef LW_CUDA_DEVICE_H
#define LW_CUDA_DEVICE_H

#include "core/error.h"
#include "cuda/job.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

enum { LW_CUDA_MAX_DEVICES = 64 };

typedef struct lw_cuda_gpu {
    int64_t multiprocessors;
    int64_t block_bytes, multiprocessor_bytes; /* the most shared memory */
    int64_t cluster;                           /* the most blocks of that size; a power of two */
    bool has_dependent_launch; /* a kernel may start before the previous one has ended */
} lw_cuda_gpu;

/* The message is "CUDA failed to" do that. */
lw_status lw_cuda_check(cudaError_t error, const char *doing);

/* What a thread had before it entered a GPU. */
typedef struct lw_cuda_visit {
    CUcontext home; /* or NULL */
    bool away;
    enum cudaStreamCaptureMode capture_mode;
} lw_cuda_visit;

lw_status lw_cuda_enter(int32_t index, lw_cuda_visit *visit);

/* Returns `status`, or else its own failure. */
lw_status lw_cuda_leave(lw_cuda_visit visit, lw_status status);

/* These four are for the GPU that has been entered. A reset of it changes the context's id. */
lw_status lw_cuda_get_context_id(uint64_t *id);
lw_status lw_cuda_find_gpu(int32_t index, const lw_cuda_gpu **gpu);
lw_status lw_cuda_find_pool(int32_t index, cudaMemPool_t *pool);
/* Lets a kernel have all of a block's shared memory, and perhaps the largest cluster. */
lw_status lw_cuda_lift_limits(const void *kernel, const lw_cuda_gpu *gpu, bool in_clusters);

/* As in lw_backend. */
lw_status lw_cuda_probe(int32_t index);
lw_status lw_cuda_allocate(const lw_context *context, int32_t index, size_t bytes, void **data);
lw_status lw_cuda_release(const lw_context *context, int32_t index, void *data);
lw_status lw_cuda_copy(const lw_context *context, int32_t index, void *to, const void *from,
                       size_t bytes);

#endif
