#include "cuda/device.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    MIN_ARCHITECTURE = 80,
    HOPPER_ARCHITECTURE = 90,     /* the first with clusters and programmatic dependent launch */
    KEPT_SCRATCH_BYTES = 64 << 20 /* enough for the partial sums of a large layer's gradients */
};

lw_status lw_cuda_check(cudaError_t error, const char *doing) {
    if (error == cudaSuccess)
        return LW_OK;
    (void)cudaGetLastError();
    return LW_FAIL(error == cudaErrorMemoryAllocation ? LW_ERROR_MEMORY : LW_ERROR_DEVICE,
                   "device: CUDA failed to %s: %s", doing, cudaGetErrorString(error));
}

/* ---- Properties ------------------------------------------------------------------------------ */

static lw_status ask(enum cudaDeviceAttr attribute, int32_t index, int64_t *answer) {
    int value = 0;
    LW_TRY(lw_cuda_check(cudaDeviceGetAttribute(&value, attribute, index), "describe the GPU"));
    *answer = value;
    return LW_OK;
}

/* Machine code runs on later GPUs of its major version. PTX runs on any later GPU, if the driver is
 * as recent as the nvcc that wrote it. An architecture is 10 * major + minor. */
static lw_status check_architecture(int32_t index, int architecture, int driver) {
    static const int machine_code[] = {LW_MACHINE_CODE_ARCHITECTURES}; /* each list ends in 0 */
    static const int ptx[] = {LW_PTX_ARCHITECTURES};
    const int major = architecture / 10, minor = architecture % 10;
    if (architecture < MIN_ARCHITECTURE)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "device: cuda:%d has compute capability %d.%d; expected 8.0 or later", index,
                       major, minor);
    for (const int *built = machine_code; *built; built++)
        if (*built / 10 == major && *built <= architecture)
            return LW_OK;
    bool has_ptx = false;
    for (const int *built = ptx; *built; built++)
        has_ptx |= *built <= architecture;
    if (has_ptx && driver >= CUDART_VERSION)
        return LW_OK;
    return LW_FAIL(LW_ERROR_UNSUPPORTED,
                   "device: cuda:%d has compute capability %d.%d, for which this build has %s; "
                   "build with CUDAARCHS=%d",
                   index, major, minor,
                   has_ptx ? "only PTX that is newer than the driver" : "no code", architecture);
}

/* It makes no context, so asking takes none of the GPU's memory. */
lw_status lw_cuda_probe(int32_t index) {
    int driver = 0, count = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "device: no NVIDIA driver is installed");
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error != cudaSuccess)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "device: CUDA %d cannot start on this driver: %s",
                       CUDART_VERSION / 1000, cudaGetErrorString(error));
    if (index >= lw_min(count, LW_CUDA_MAX_DEVICES))
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "device: there is no cuda:%d; found %d GPUs", index,
                       count);
    int64_t major, minor;
    LW_TRY(ask(cudaDevAttrComputeCapabilityMajor, index, &major));
    LW_TRY(ask(cudaDevAttrComputeCapabilityMinor, index, &minor));
    return check_architecture(index, (int)(10 * major + minor), driver);
}

/* Always the same for one kernel, so threads cannot undo each other's. */
lw_status lw_cuda_lift_limits(const void *kernel, const lw_cuda_gpu *gpu, bool in_clusters) {
    LW_TRY(lw_cuda_check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              (int)gpu->block_bytes),
                         "give a kernel shared memory"));
    if (!in_clusters)
        return LW_OK;
    return lw_cuda_check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
        "allow large clusters");
}

static lw_status describe(int32_t index, lw_cuda_gpu *gpu) {
    LW_TRY(ask(cudaDevAttrMultiProcessorCount, index, &gpu->multiprocessors));
    LW_TRY(ask(cudaDevAttrMaxSharedMemoryPerBlockOptin, index, &gpu->block_bytes));
    LW_TRY(ask(cudaDevAttrMaxSharedMemoryPerMultiprocessor, index, &gpu->multiprocessor_bytes));
    int64_t has_clusters;
    LW_TRY(ask(cudaDevAttrClusterLaunch, index, &has_clusters));
    /* A newer GPU may be running code that was built for an older one. */
    const void *kernel = lw_cuda_norm_operator.tiles.f64;
    struct cudaFuncAttributes built;
    LW_TRY(lw_cuda_check(cudaFuncGetAttributes(&built, kernel), "load the kernels"));
    gpu->cluster = 1;
    gpu->has_dependent_launch = built.ptxVersion >= HOPPER_ARCHITECTURE;
    if (!has_clusters || built.ptxVersion < HOPPER_ARCHITECTURE)
        return LW_OK;
    LW_TRY(lw_cuda_lift_limits(kernel, gpu, true));
    const cudaLaunchConfig_t largest = {.gridDim = {LW_MAX_CLUSTER, 1, 1},
                                        .blockDim = {LW_BLOCK_THREADS, 1, 1},
                                        .dynamicSmemBytes = (size_t)gpu->block_bytes};
    int most = 1;
    LW_TRY(lw_cuda_check(cudaOccupancyMaxPotentialClusterSize(&most, kernel, &largest),
                         "size a cluster"));
    while (2 * gpu->cluster <= lw_min(most, LW_MAX_CLUSTER))
        gpu->cluster *= 2;
    return LW_OK;
}

static lw_cuda_gpu gpus[LW_CUDA_MAX_DEVICES];
static atomic_bool described[LW_CUDA_MAX_DEVICES];

lw_status lw_cuda_find_gpu(int32_t index, const lw_cuda_gpu **gpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    *gpu = &gpus[index];
    if (described[index])
        return LW_OK;
    lw_cuda_gpu found;
    LW_TRY(describe(index, &found));
    pthread_mutex_lock(&lock);
    if (!described[index])
        gpus[index] = found;
    described[index] = true;
    pthread_mutex_unlock(&lock);
    return LW_OK;
}

/* ---- Entering and leaving -------------------------------------------------------------------- */

/* The runtime can go back only to a device, and makes a context there if the thread had none. */
static CUresult (*get_context)(CUcontext *), (*set_context)(CUcontext);
static CUresult (*get_context_id)(CUcontext, unsigned long long *);

static void find_driver_calls(void) {
    enum { VERSION = 12000 };
    (void)cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", (void **)&get_context, VERSION,
                                           cudaEnableDefault, NULL);
    (void)cudaGetDriverEntryPointByVersion("cuCtxSetCurrent", (void **)&set_context, VERSION,
                                           cudaEnableDefault, NULL);
    (void)cudaGetDriverEntryPointByVersion("cuCtxGetId", (void **)&get_context_id, VERSION,
                                           cudaEnableDefault, NULL);
}

lw_status lw_cuda_get_context_id(uint64_t *id) {
    unsigned long long current = 0;
    if (!get_context_id || get_context_id(NULL, &current) != CUDA_SUCCESS)
        return LW_FAIL(LW_ERROR_DEVICE, "device: CUDA failed to identify the current context");
    *id = current;
    return LW_OK;
}

lw_status lw_cuda_enter(int32_t index, lw_cuda_visit *visit) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (index >= LW_CUDA_MAX_DEVICES || !described[index])
        LW_TRY(lw_cuda_probe(index));
    pthread_once(&once, find_driver_calls);
    int current = -1;
    if (!get_context || !set_context || get_context(&visit->home) != CUDA_SUCCESS)
        return LW_FAIL(LW_ERROR_DEVICE, "device: CUDA failed to name the current context");
    if (visit->home)
        LW_TRY(lw_cuda_check(cudaGetDevice(&current), "name the current GPU"));
    visit->away = current != index;
    if (visit->away)
        LW_TRY(lw_cuda_check(cudaSetDevice(index), "select the GPU"));
    /* In any other mode, making a pool or allocating from it can spoil a capture on any stream. */
    visit->capture_mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&visit->capture_mode);
    return LW_OK;
}

lw_status lw_cuda_leave(lw_cuda_visit visit, lw_status status) {
    (void)cudaThreadExchangeStreamCaptureMode(&visit.capture_mode);
    if (visit.away && set_context(visit.home) != CUDA_SUCCESS && status == LW_OK)
        return LW_FAIL(LW_ERROR_DEVICE, "device: CUDA failed to return to the caller's context");
    return status;
}

/* ---- Memory ---------------------------------------------------------------------------------- */

/* The default pool gives all of its memory back at each synchronisation, and mapping it again takes
 * longer than most calls. That pool's settings are the program's, so scratch has its own. */
static lw_status make_pool(int32_t index, cudaMemPool_t *pool) {
    const struct cudaMemPoolProps where = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = index}};
    cudaMemPool_t made;
    LW_TRY(lw_cuda_check(cudaMemPoolCreate(&made, &where), "make a pool for scratch"));
    *pool = made;
    uint64_t kept = KEPT_SCRATCH_BYTES;
    return lw_cuda_check(cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &kept),
                         "set up the pool for scratch");
}

lw_status lw_cuda_find_pool(int32_t index, cudaMemPool_t *pool) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static cudaMemPool_t pools[LW_CUDA_MAX_DEVICES];
    pthread_mutex_lock(&lock);
    const lw_status status = pools[index] ? LW_OK : make_pool(index, &pools[index]);
    *pool = pools[index];
    pthread_mutex_unlock(&lock);
    return status;
}

lw_status lw_cuda_allocate(const lw_context *context, int32_t index, size_t bytes, void **data) {
    (void)context;
    lw_cuda_visit visit;
    LW_TRY(lw_cuda_enter(index, &visit));
    return lw_cuda_leave(visit, lw_cuda_check(cudaMalloc(data, bytes), "allocate"));
}

lw_status lw_cuda_release(const lw_context *context, int32_t index, void *data) {
    (void)context;
    lw_cuda_visit visit;
    LW_TRY(lw_cuda_enter(index, &visit));
    return lw_cuda_leave(visit, lw_cuda_check(cudaFree(data), "free"));
}

lw_status lw_cuda_copy(const lw_context *context, int32_t index, void *to, const void *from,
                       size_t bytes) {
    lw_cuda_visit visit;
    LW_TRY(lw_cuda_enter(index, &visit));
    cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context->stream);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(context->stream);
    return lw_cuda_leave(visit, lw_cuda_check(error, "copy"));
}
