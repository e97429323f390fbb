/* As much of the CUDA runtime as the back end calls, with a GPU's limits on a launch.
 *
 * The devices stand for GPUs of several sizes, so that a test can reach every tier with small
 * arrays. The functions named lw_emulator_* let it see launches, make one fail, and capture a
 * graph. */
#include "cuda/job.h"
#include "launches.h"
#include "threads.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace {

struct Gpu {
    int generation, multiprocessors, shared_bytes, cluster;
};

constexpr int RUNTIME_BYTES = 1 << 10, USUAL_SHARED_BYTES = 48 << 10, PORTABLE_CLUSTER = 8;

/* An H100 with two multiprocessors, an RTX 3090 with one, a whole H100, a T4 and a B200. */
constexpr std::array<Gpu, 5> GPUS = {{{9, 2, 228 << 10, 16},
                                      {8, 1, 100 << 10, 1},
                                      {9, 132, 228 << 10, 16},
                                      {7, 40, 64 << 10, 1},
                                      {10, 148, 228 << 10, 16}}};

struct Limits {
    int shared_bytes = USUAL_SHARED_BYTES, cluster = PORTABLE_CLUSTER;
};

constexpr unsigned MAX_BLOCK_THREADS = 1024;

using emulator::Launch;

std::recursive_mutex one_at_a_time;
thread_local int current = -1; /* the device whose context the thread has, if any */
int64_t selected = 0;          /* the set of devices on which that made a context */
std::map<std::pair<int, const void *>, Limits> limits;
std::vector<Launch> launches;
uint64_t reset_count = 0;
int driver_version = CUDART_VERSION;
int64_t waits = 0, launches_to_failure = -1;

struct Pool {
    int device;
    uint64_t threshold = 0; /* of the bytes that it holds past a wait */
    uint64_t held = 0;
};

std::list<Pool> pools;
int64_t growths = 0, pool_allocations = 0;

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
cudaStream_t captured = nullptr;
bool capture_is_spoilt = false;
std::vector<std::function<void()>> graph;
std::vector<std::function<void()>> graph_destructors;

/* The only stream that the library creates. Waiting for it holds up no work of a caller's. */
const auto private_stream = reinterpret_cast<cudaStream_t>(intptr_t(-16));
int64_t allocations = 0; /* from cudaMalloc, and not yet freed */

/* For what no graph can record. */
cudaError_t check_unrecorded() {
    const bool spoils = captured && capture_mode != cudaStreamCaptureModeRelaxed;
    capture_is_spoilt |= spoils;
    return spoils ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

/* Work on the default stream, and any waiting, spoils a capture. */
cudaError_t enqueue(cudaStream_t stream, const std::function<void()> &work) {
    const std::lock_guard lock(one_at_a_time);
    if (captured && !stream)
        return capture_is_spoilt = true, cudaErrorStreamCaptureImplicit;
    if (captured && stream == captured)
        graph.push_back(work);
    else
        work();
    return cudaSuccess;
}

cudaError_t wait_for_gpu() {
    const std::lock_guard lock(one_at_a_time);
    waits++;
    for (Pool &pool : pools)
        pool.held = std::min(pool.held, pool.threshold);
    capture_is_spoilt |= captured != nullptr;
    return captured ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

CUresult get_context(CUcontext *context) {
    return *context = reinterpret_cast<CUcontext>(intptr_t(current) + 1), CUDA_SUCCESS;
}

CUresult get_context_id(CUcontext, unsigned long long *id) {
    return *id = reset_count * GPUS.size() + current, CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
    return current = int(reinterpret_cast<intptr_t>(context) - 1), CUDA_SUCCESS;
}

cudaError_t allocate(void **data, size_t bytes) {
    if (bytes > size_t(1) << 36 || posix_memalign(data, 256, bytes))
        return cudaErrorMemoryAllocation;
    if (bytes < size_t(1) << 30) /* a larger one is there for its offsets, and stays sparse */
        memset(*data, 0xff, bytes);
    return cudaSuccess;
}

const cudaLaunchAttribute *find_attribute(const cudaLaunchConfig_t &config,
                                          cudaLaunchAttributeID id) {
    for (unsigned i = 0; i < config.numAttrs; i++)
        if (config.attrs[i].id == id)
            return &config.attrs[i];
    return nullptr;
}

emulator::Grid get_grid(const cudaLaunchConfig_t &config) {
    const auto *cluster = find_attribute(config, cudaLaunchAttributeClusterDimension);
    return {config.gridDim.x, config.blockDim.x, cluster ? cluster->val.clusterDim.x : 1,
            config.dynamicSmemBytes};
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "the emulator refused";
}

cudaError_t cudaDriverGetVersion(int *version) { return *version = driver_version, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = GPUS.size(), cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = std::max(current, 0), cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
    const std::lock_guard lock(one_at_a_time);
    selected |= 1 << device;
    return current = device, cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *) {
    *function = strcmp(name, "cuCtxGetCurrent") == 0   ? reinterpret_cast<void *>(get_context)
                : strcmp(name, "cuCtxSetCurrent") == 0 ? reinterpret_cast<void *>(set_context)
                : strcmp(name, "cuCtxGetId") == 0      ? reinterpret_cast<void *>(get_context_id)
                                                       : nullptr;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    const Gpu &gpu = GPUS.at(device);
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = gpu.generation; break;
    case cudaDevAttrComputeCapabilityMinor: *value = 0; break;
    case cudaDevAttrMultiProcessorCount: *value = gpu.multiprocessors; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = gpu.shared_bytes; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = gpu.shared_bytes - RUNTIME_BYTES; break;
    case cudaDevAttrClusterLaunch: *value = gpu.cluster > 1; break;
    default: return cudaErrorInvalidValue;
    }
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    attributes->ptxVersion = 10 * GPUS.at(current).generation;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    const std::lock_guard lock(one_at_a_time);
    Limits &own = limits[{current, kernel}];
    if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed && GPUS.at(current).cluster > 1)
        own.cluster = GPUS.at(current).cluster;
    else if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize &&
             value + RUNTIME_BYTES <= GPUS.at(current).shared_bytes)
        own.shared_bytes = value;
    else
        return cudaErrorInvalidValue;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int *size, const void *kernel,
                                                 const cudaLaunchConfig_t *) {
    const std::lock_guard lock(one_at_a_time);
    return *size = limits[{current, kernel}].cluster, cudaSuccess;
}

cudaError_t cudaMalloc(void **data, size_t bytes) {
    const std::lock_guard lock(one_at_a_time);
    const cudaError_t error =
        check_unrecorded() ? cudaErrorStreamCaptureUnsupported : allocate(data, bytes);
    allocations += !error;
    return error;
}

cudaError_t cudaFree(void *data) {
    const std::lock_guard lock(one_at_a_time);
    allocations -= data != nullptr;
    return free(data), wait_for_gpu();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return *stream = private_stream,
           flags == cudaStreamNonBlocking ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return stream == private_stream ? check_unrecorded() : wait_for_gpu();
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                     unsigned long long *, cudaGraph_t *handle,
                                     const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *) {
    *status = captured && stream == captured ? cudaStreamCaptureStatusActive
                                             : cudaStreamCaptureStatusNone;
    return *handle = reinterpret_cast<cudaGraph_t>(&graph), cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *pointer, cudaHostFn_t destroy,
                                 unsigned, unsigned) {
    *object =
        reinterpret_cast<cudaUserObject_t>(new std::function<void()>([=] { destroy(pointer); }));
    return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t object, unsigned, unsigned) {
    const std::unique_ptr<std::function<void()>> destructor(
        reinterpret_cast<std::function<void()> *>(object));
    return graph_destructors.push_back(*destructor), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    return enqueue(stream, [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    return std::swap(*mode, capture_mode), cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *where) {
    const std::lock_guard lock(one_at_a_time);
    *pool = reinterpret_cast<cudaMemPool_t>(&pools.emplace_back(Pool{where->location.id}));
    return check_unrecorded();
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) {
    const std::lock_guard lock(one_at_a_time);
    if (attribute != cudaMemPoolAttrReleaseThreshold)
        return cudaErrorInvalidValue;
    reinterpret_cast<Pool *>(pool)->threshold = *static_cast<uint64_t *>(value);
    return check_unrecorded();
}

cudaError_t cudaMallocFromPoolAsync(void **data, size_t bytes, cudaMemPool_t handle,
                                    cudaStream_t stream) {
    const std::lock_guard lock(one_at_a_time);
    Pool &pool = *reinterpret_cast<Pool *>(handle);
    if (pool.device != current)
        return cudaErrorInvalidDevice;
    if (stream != captured && check_unrecorded())
        return cudaErrorStreamCaptureUnsupported;
    pool_allocations++;
    growths += bytes > pool.held;
    pool.held = std::max<uint64_t>(pool.held, bytes);
    const cudaError_t error = allocate(data, bytes);
    return error ? error : enqueue(stream, [start = *data, bytes] { memset(start, 0xff, bytes); });
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t stream) {
    const std::lock_guard lock(one_at_a_time);
    if (!captured || stream != captured)
        return enqueue(stream, [=] { free(data); });
    graph_destructors.emplace_back([=] { free(data); });
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
                                void **arguments) {
    const std::lock_guard lock(one_at_a_time);
    const emulator::Grid grid = get_grid(*config);
    const bool is_dependent =
        find_attribute(*config, cudaLaunchAttributeProgrammaticStreamSerialization);
    const Limits &own = limits[{current, kernel}];
    if (grid.blocks == 0 || grid.blocks > INT32_MAX || grid.blocks % grid.cluster ||
        grid.threads == 0 || grid.threads > MAX_BLOCK_THREADS ||
        (is_dependent && GPUS.at(current).generation < 9) ||
        int(grid.cluster) > std::min(own.cluster, GPUS.at(current).cluster) ||
        grid.shared_bytes > size_t(own.shared_bytes))
        return cudaErrorInvalidConfiguration;
    if (launches_to_failure-- == 0)
        return cudaErrorLaunchFailure;

    Launch &launch = launches.emplace_back(Launch{current, intptr_t(config->stream), grid.blocks,
                                                  grid.threads, grid.cluster, is_dependent});
    const auto *start = static_cast<const char *>(arguments[0]);
    const std::vector<char> copy(start, start + emulator::describe_launch(kernel, start, launch));
    const auto body = reinterpret_cast<void (*)(const void *)>(const_cast<void *>(kernel));
    return enqueue(config->stream, [=] { emulator::run(body, copy.data(), grid); });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* ---- For the tests --------------------------------------------------------------------------- */

/* Hands over the launches since the last time, or the first `room` of them. */
LW_API int64_t lw_emulator_launches(Launch *to, int64_t room) {
    const int64_t count = lw_min(room, int64_t(launches.size()));
    std::copy_n(launches.begin(), count, to);
    launches.clear();
    return count;
}

LW_API int64_t lw_emulator_waits() { return waits; }
LW_API int64_t lw_emulator_allocations() { return allocations; }
LW_API int64_t lw_emulator_pool_allocations() { return pool_allocations; }
LW_API void lw_emulator_replace_contexts() { reset_count++; }
LW_API int64_t lw_emulator_growths() { return growths; }
LW_API int64_t lw_emulator_capture_mode() { return capture_mode; }
LW_API int64_t lw_emulator_swap_device(int64_t device) {
    return std::exchange(current, int(device));
}
LW_API int64_t lw_emulator_selected() { return std::exchange(selected, 0); }
LW_API void lw_emulator_set_driver_age(int64_t age) { driver_version = CUDART_VERSION - int(age); }
LW_API void lw_emulator_fail_after(int64_t successes) { launches_to_failure = successes; }

LW_API void lw_emulator_begin_capture(cudaStream_t stream) {
    for (const auto &destroy : graph_destructors)
        destroy();
    graph_destructors.clear();
    graph.clear();
    captured = stream;
    capture_is_spoilt = false;
}

LW_API bool lw_emulator_end_capture() {
    captured = nullptr;
    return !capture_is_spoilt;
}

LW_API void lw_emulator_replay() {
    for (const auto &work : graph)
        work();
}
}
