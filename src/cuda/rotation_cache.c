#include "cuda/rotation_cache.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* cudaFree waits for the GPU, so tables that are out of use are freed in batches of this size. */
enum { MAX_RETIRED_BYTES = 16 << 20, MIN_ALLOCATION_BYTES = 512 };

typedef struct cache_key {
    lw_cuda_table_builder *build;
    int64_t dim;
    int32_t device, pairing;
    uint64_t variant, context_id;
} cache_key;

typedef struct cache_entry {
    lw_rotation_attachment attachment;
    cache_key key;
    lw_cuda_table table;
    atomic_long reference_count; /* the rotation's, and one for each captured call */
} cache_entry;

/* For the rotations that a call makes of a `pairing`. Their tables are never freed. */
static lw_rotation_attachment *whole_rotation_entries;

/* For each GPU, the entries that nothing references but work that may still be queued. */
static lw_rotation_attachment *retired_entries[LW_CUDA_MAX_DEVICES];
static atomic_long retired_bytes[LW_CUDA_MAX_DEVICES];

/* It makes no CUDA call, since a graph's destructor may not. */
static void release_entry(void *released) {
    cache_entry *entry = released;
    if (--entry->reference_count > 0)
        return;
    retired_bytes[entry->key.device] += lw_max(entry->table.bytes, MIN_ALLOCATION_BYTES);
    lw_push_attachment(&retired_entries[entry->key.device], &entry->attachment);
}

static void free_retired_entries(int32_t device, uint64_t context_id) {
    retired_bytes[device] = 0;
    lw_rotation_attachment *next =
        __atomic_exchange_n(&retired_entries[device], NULL, __ATOMIC_ACQUIRE);
    while (next) {
        cache_entry *entry = (cache_entry *)next;
        next = next->next;
        if (entry->key.context_id == context_id) /* else its context may be gone */
            (void)cudaFree(entry->table.data);
        free(entry);
    }
}

/* On a stream of its own, it neither waits for the caller's work nor enters the caller's graph. */
static cudaError_t upload_table(lw_cuda_table *table) {
    void *copy = NULL;
    cudaStream_t stream;
    cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (error != cudaSuccess)
        return error;
    error = cudaMalloc(&copy, (size_t)table->bytes);
    if (error == cudaSuccess)
        error = cudaMemcpyAsync(copy, table->data, (size_t)table->bytes, cudaMemcpyDefault, stream);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(stream);
    (void)cudaStreamDestroy(stream);
    if (error != cudaSuccess)
        (void)cudaFree(copy);
    table->data = copy;
    return error;
}

static lw_status create_entry(const lw_rotation *rotation, cache_key key, cache_entry **created) {
    const lw_cuda_table built = key.build(rotation, (unsigned)key.variant);
    cache_entry *entry = built.data ? malloc(sizeof *entry) : NULL;
    lw_status status;
    if (entry) {
        *entry = (cache_entry){{NULL, release_entry}, key, built, 1};
        status = lw_cuda_check(upload_table(&entry->table), "upload a rotation");
    } else {
        status = LW_FAIL(LW_ERROR_MEMORY, "rotation: cannot allocate a table of %" PRId64 " bytes",
                         built.bytes);
    }
    free(built.data);
    if (status == LW_OK)
        *created = entry;
    else
        free(entry);
    return status;
}

static cache_entry *find_entry(lw_rotation_attachment *const *list, const cache_key *key) {
    for (lw_rotation_attachment *at = __atomic_load_n(list, __ATOMIC_ACQUIRE); at; at = at->next)
        if (at->release == release_entry && !memcmp(&((cache_entry *)at)->key, key, sizeof *key))
            return (cache_entry *)at;
    return NULL;
}

/* NULL unless the stream is being captured. */
static lw_status get_captured_graph(cudaStream_t stream, cudaGraph_t *graph) {
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
#if CUDART_VERSION >= 13000
    const cudaError_t error =
        cudaStreamGetCaptureInfo(stream, &status, NULL, graph, NULL, NULL, NULL);
#else
    const cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, NULL, graph, NULL, NULL);
#endif
    *graph = status == cudaStreamCaptureStatusActive ? *graph : NULL;
    return lw_cuda_check(error, "query the stream's capture");
}

static lw_status retain_in_graph(cache_entry *entry, cudaGraph_t graph) {
    cudaUserObject_t reference;
    LW_TRY(lw_cuda_check(
        cudaUserObjectCreate(&reference, entry, release_entry, 1, cudaUserObjectNoDestructorSync),
        "create a reference to a rotation"));
    entry->reference_count++;
    return lw_cuda_check(cudaGraphRetainUserObject(graph, reference, 1, cudaGraphUserObjectMove),
                         "give a graph a reference to a rotation");
}

lw_status lw_cuda_get_table(const lw_cuda_call *call, const lw_rotation *rotation,
                            lw_cuda_table_builder *build, unsigned variant, lw_cuda_table *table) {
    lw_rotation_attachment **list =
        rotation->attachments ? rotation->attachments : &whole_rotation_entries;
    cache_key key = {build, rotation->dim, call->device, rotation->pairing, variant, 0};
    cudaGraph_t graph = NULL;
    LW_TRY(get_captured_graph(call->stream, &graph));
    LW_TRY(lw_cuda_get_context_id(&key.context_id));
    cache_entry *entry = find_entry(list, &key);
    if (!entry) { /* threads that race here each add a copy, which is harmless */
        if (!graph && retired_bytes[key.device] > MAX_RETIRED_BYTES)
            free_retired_entries(key.device, key.context_id);
        LW_TRY(create_entry(rotation, key, &entry));
        lw_push_attachment(list, &entry->attachment);
    }
    *table = entry->table;
    return graph ? retain_in_graph(entry, graph) : LW_OK;
}
