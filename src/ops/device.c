#include "ops/call.h"

#include <stdio.h>

static const lw_backend *const backends[LW_DEVICE_KINDS] = {
    [LW_CPU] = &lw_cpu_backend,
#ifdef LW_HAS_CUDA
    [LW_CUDA] = &lw_cuda_backend,
#endif
#ifdef LW_HAS_SOPHGO
    [LW_SOPHGO] = &lw_sophgo_backend,
#endif
#ifdef LW_HAS_ASCEND
    [LW_ASCEND] = &lw_ascend_backend,
#endif
};

/* Why the build left out a back end whose tools it found. */
static const char *const failures[LW_DEVICE_KINDS] = {
    [LW_CPU] = NULL,
#ifdef LW_ASCEND_FAILURE
    [LW_ASCEND] = ", since " LW_ASCEND_FAILURE,
#endif
};

const char *lw_device_name(lw_device_kind kind) {
    static const char *const names[LW_DEVICE_KINDS] = {"cpu", "cuda", "sophgo", "ascend"};
    return (unsigned)kind < LW_DEVICE_KINDS ? names[kind] : NULL;
}

lw_device_text lw_format_device(lw_device device) {
    lw_device_text out;
    const char *name = lw_device_name(device.kind);
    if (name)
        (void)snprintf(out.text, sizeof out.text, "%s:%d", name, device.index);
    else
        (void)snprintf(out.text, sizeof out.text, "%d:%d", (int)device.kind, device.index);
    return out;
}

lw_status lw_find_backend(const char *name, lw_device device, const lw_backend **backend) {
    if ((unsigned)device.kind >= LW_DEVICE_KINDS || device.index < 0 ||
        (device.kind == LW_CPU && device.index))
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: there is no device %s", name,
                       lw_format_device(device).text);
    *backend = backends[device.kind];
    if (!*backend)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: this build has no %s back end%s; see docs/%s.md",
                       name, lw_device_name(device.kind),
                       failures[device.kind] ? failures[device.kind] : "",
                       lw_device_name(device.kind));
    return LW_OK;
}

lw_status lw_complete_context(const lw_context **context, lw_context *buffer) {
    static const lw_context defaults = LW_CONTEXT_INIT;
    LW_TRY(LW_COMPLETE_STRUCT("context", *context, &defaults, buffer));
    if ((*context)->threads < 0)
        return LW_FAIL(LW_ERROR_VALUE, "context: threads is %d; expected 0 or more",
                       (*context)->threads);
    return LW_OK;
}

lw_status lw_device_probe(lw_device device) {
    const lw_backend *backend;
    LW_TRY(lw_find_backend("device", device, &backend));
    return backend->probe(device.index);
}

/* What each function on a device's memory starts with. */
typedef struct memory_call {
    const lw_context *context;
    lw_context completed;
    const lw_backend *backend;
} memory_call;

static lw_status open_memory_call(memory_call *call, const lw_context *context, lw_device device) {
    call->context = context;
    LW_TRY(lw_complete_context(&call->context, &call->completed));
    return lw_find_backend("device", device, &call->backend);
}

lw_status lw_device_allocate(const lw_context *context, lw_device device, size_t bytes,
                             void **data) {
    if (!data)
        return LW_FAIL(LW_ERROR_VALUE, "data: is NULL; expected a place for the address");
    memory_call call;
    LW_TRY(open_memory_call(&call, context, device));
    void *address = NULL;
    LW_TRY(bytes ? call.backend->allocate(call.context, device.index, bytes, &address)
                 : call.backend->probe(device.index));
    *data = address;
    return LW_OK;
}

lw_status lw_device_free(const lw_context *context, lw_device device, void *data) {
    memory_call call;
    LW_TRY(open_memory_call(&call, context, device));
    return data ? call.backend->release(call.context, device.index, data) : LW_OK;
}

static lw_status transfer(const lw_context *context, lw_device device, void *to, const void *from,
                          size_t bytes, bool to_host) {
    memory_call call;
    LW_TRY(open_memory_call(&call, context, device));
    if (bytes == 0)
        return LW_OK;
    if (!to || !from)
        return LW_FAIL(LW_ERROR_VALUE, "%s: is NULL; expected %zu bytes", to ? "from" : "to",
                       bytes);
    return (to_host ? call.backend->read : call.backend->write)(call.context, device.index, to,
                                                                from, bytes);
}

lw_status lw_device_write(const lw_context *context, lw_device device, void *to, const void *from,
                          size_t bytes) {
    return transfer(context, device, to, from, bytes, false);
}

lw_status lw_device_read(const lw_context *context, lw_device device, void *to, const void *from,
                         size_t bytes) {
    return transfer(context, device, to, from, bytes, true);
}
