#include "cuda/call.h"

#include "core/dtype.h"

#include <inttypes.h>

enum {
    SCRATCH_ALIGNMENT = 256,
    /* A kernel must ask for more than these. */
    PORTABLE_CLUSTER = 8,
    USUAL_SHARED_BYTES = 48 << 10
};

void *lw_cuda_take(lw_cuda_call *call, int64_t bytes) {
    void *start = call->scratch ? call->scratch + call->taken : NULL;
    call->taken += (size_t)lw_round_up(bytes + !bytes, SCRATCH_ALIGNMENT);
    return start;
}

static lw_status run_in(lw_cuda_call *call, void *scratch, const lw_problem *problem,
                        const void *args, lw_cuda_steps *steps) {
    call->scratch = (char *)scratch + -(uintptr_t)scratch % SCRATCH_ALIGNMENT;
    call->taken = 0;
    return steps(call, problem, args);
}

static lw_status run_here(const lw_context *context, const lw_problem *problem, const void *args,
                          lw_cuda_steps *steps) {
    lw_cuda_call call = {.device = problem->device, .stream = context->stream};
    LW_TRY(lw_cuda_find_gpu(problem->device, &call.gpu));
    LW_TRY(steps(&call, problem, args));
    if (!call.taken)
        return LW_OK;
    const size_t needed = call.taken + SCRATCH_ALIGNMENT - 1;
    if (context->scratch && context->scratch_size < needed)
        return LW_FAIL(LW_ERROR_MEMORY, "context: has %zu bytes of scratch; this call needs %zu",
                       context->scratch_size, needed);
    if (context->scratch)
        return run_in(&call, context->scratch, problem, args, steps);
    if (context->allocate_scratch) {
        void *allocated = context->allocate_scratch(context->allocator, needed);
        if (!allocated)
            return LW_FAIL(LW_ERROR_MEMORY, "context: allocate_scratch returned NULL for %zu bytes",
                           needed);
        return run_in(&call, allocated, problem, args, steps);
    }
    cudaMemPool_t pool;
    void *pooled;
    LW_TRY(lw_cuda_find_pool(problem->device, &pool));
    LW_TRY(lw_cuda_check(cudaMallocFromPoolAsync(&pooled, call.taken, pool, call.stream),
                         "allocate scratch"));
    const lw_status status = run_in(&call, pooled, problem, args, steps);
    const cudaError_t error = cudaFreeAsync(pooled, call.stream);
    return status != LW_OK ? status : lw_cuda_check(error, "free scratch");
}

lw_status lw_cuda_check_address(const void *data, lw_dtype dtype) {
    if ((uintptr_t)data & (uintptr_t)(lw_dtype_size(dtype) - 1))
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "device: an operand of %s is at %p; CUDA needs a multiple of its size",
                       lw_dtype_name(dtype), data);
    return LW_OK;
}

lw_status lw_cuda_run(const lw_context *context, const lw_problem *problem, const void *args,
                      lw_cuda_steps *steps) {
    LW_EACH_ROLE(role, problem->roles & ~(1U << LW_ROLE_QUERY)) {
        LW_TRY(lw_cuda_check_address(problem->operand[role].data, problem->operand[role].dtype));
    }
    lw_cuda_visit visit;
    LW_TRY(lw_cuda_enter(problem->device, &visit));
    return lw_cuda_leave(visit, run_here(context, problem, args, steps));
}

typedef struct launch_config {
    cudaLaunchConfig_t config;
    cudaLaunchAttribute attributes[2];
} launch_config;

static lw_status configure_launch(const lw_cuda_call *call, const void *kernel, lw_cuda_grid grid,
                                  launch_config *launch) {
    launch->config = (cudaLaunchConfig_t){.gridDim = {(unsigned)grid.blocks, 1, 1},
                                          .blockDim = {(unsigned)grid.threads, 1, 1},
                                          .dynamicSmemBytes = (size_t)grid.shared_bytes,
                                          .stream = call->stream,
                                          .attrs = launch->attributes};
    if (grid.cluster > 1)
        launch->attributes[launch->config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                  .val.clusterDim = {(unsigned)grid.cluster, 1, 1}};
    if (grid.shared_bytes > USUAL_SHARED_BYTES || grid.cluster > PORTABLE_CLUSTER)
        return lw_cuda_lift_limits(kernel, call->gpu, grid.cluster > PORTABLE_CLUSTER);
    return LW_OK;
}

lw_status lw_cuda_launch(const lw_cuda_call *call, const void *kernel, lw_cuda_grid grid,
                         const void *argument) {
    if (grid.blocks > INT32_MAX)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "x: needs %" PRId64 " blocks; CUDA has at most 2^31 - 1", grid.blocks);
    if (lw_cuda_is_counting(call))
        return LW_OK;
    launch_config launch;
    LW_TRY(configure_launch(call, kernel, grid, &launch));
    if (call->gpu->has_dependent_launch)
        launch.attributes[launch.config.numAttrs++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                  .val.programmaticStreamSerializationAllowed = 1};
    void *arguments[] = {(void *)argument};
    return lw_cuda_check(cudaLaunchKernelExC(&launch.config, kernel, arguments), "launch a kernel");
}

lw_status lw_cuda_launch_items(const lw_cuda_call *call, const void *kernel, int64_t count,
                               const void *argument) {
    const int64_t threads = lw_min(lw_round_up(count, LW_WARP), LW_BLOCK_THREADS);
    const lw_cuda_grid grid = {lw_min(lw_ceil_div(count, threads), INT32_MAX), threads, 0, 1};
    return lw_cuda_launch(call, kernel, grid, argument);
}
